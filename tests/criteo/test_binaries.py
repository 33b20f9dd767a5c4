import json
import os
from dataclasses import replace

import numpy as np
import pytest
import yaml

from datamodules import CriteoDataModule, DataError
from tests.criteo.files import assert_same, everything, joined, write_generated

SIZES = [126, 127, 32_766, 32_767, 20_000_000] + [3] * 21
WIDTHS = ["i1", "i2", "i2", "i4", "i4"] + ["i1"] * 21


def sample(rows, seed):
    random = np.random.default_rng(seed)
    ids = random.integers(0, SIZES, (rows, 26))
    ids[0] = np.array(SIZES) - 1
    ids[1, 4] = 16_777_217  # float32 cannot hold it
    return random.integers(0, 2, rows), random.integers(-2, 5000, (rows, 13)), ids


def logged(counts):
    return np.log1p(np.maximum(counts, 0)).astype(np.float32)


SPLITS = {"train": sample(50, 0), "validation": sample(9, 1), "test": sample(7, 2)}
LABELS, COUNTS, IDS = (np.concatenate(column) for column in zip(*SPLITS.values(), strict=True))


def write_split(root, widths=WIDTHS):
    for split, (labels, counts, ids) in SPLITS.items():
        (root / split).mkdir(parents=True)
        labels.astype(bool).tofile(root / split / "label.bin")
        logged(counts).astype(np.float16).tofile(root / split / "numerical.bin")
        for column, width in enumerate(widths):
            ids[:, column].astype(width).tofile(root / split / f"cat_{column}.bin")
    (root / "model_size.json").write_text(
        json.dumps({f"_c{n + 14}": size - 1 for n, size in enumerate(SIZES)})
    )
    return root


def write_single(root, raw, splits=SPLITS):
    root.mkdir(exist_ok=True)
    for split, (labels, counts, ids) in splits.items():
        dense = counts if raw else logged(counts).view(np.int32)
        np.column_stack([labels, dense, ids]).astype("<i4").tofile(root / f"{split}_data.bin")
    return root


@pytest.mark.parametrize("widths", [WIDTHS, ["i1", "i1", "i2", "i2", *WIDTHS[4:]]], ids=["now", "off by one"])
def test_the_split_layout_is_read_in_place(tmp_path, widths):
    data = CriteoDataModule(root=write_split(tmp_path / "b", widths), batch_size=8)
    assert_same(everything(data), [LABELS, logged(COUNTS), IDS], 1e-3)
    assert data.sizes["cardinalities"] == SIZES
    assert sum(path.stat().st_size for path in data.store("train").folder.glob("*.bin")) < 400
    chosen = replace(data, columns=["C5", "I2"], max_cardinality=100)
    assert_same(everything(chosen), [LABELS, logged(COUNTS)[:, [1]], 1 + (IDS[:, [4]] - 1) % 99], 1e-3)


def test_a_feature_spec_gives_the_order_and_the_sizes(tmp_path):
    root, names = write_split(tmp_path / "b"), [f"cat_{n}.bin" for n in range(26)]
    features = {name: {"cardinality": size} for name, size in zip(names, SIZES, strict=True)}
    spec = {"channel_spec": {"categorical": names[::-1]}, "feature_spec": features}
    (root / "feature_spec.yaml").write_text(yaml.safe_dump(spec))
    data = CriteoDataModule(root=root)
    assert (everything(data)[2].tolist(), data.sizes["cardinalities"]) == (IDS[:, ::-1].tolist(), SIZES[::-1])


@pytest.mark.parametrize("raw", [True, False])
def test_a_single_binarys_dense_encoding_is_checked(tmp_path, raw, messages):
    data = CriteoDataModule(root=write_single(tmp_path / "b", raw), batch_size=8)
    assert_same(everything(data), [LABELS, logged(COUNTS), IDS])
    assert data.sizes["cardinalities"] == SIZES
    assert any(f"are {'raw' if raw else 'logged'}" in message for message in messages)
    with pytest.raises(DataError, match="binary_dense is"):
        everything(replace(data, binary_dense="logged" if raw else "raw"))


def test_an_unclear_encoding_is_asked_for_and_a_lone_file_is_split_by_time(tmp_path):
    data = CriteoDataModule(root=write_single(tmp_path / "b", True, {"train": (LABELS, 0 * COUNTS, IDS)}))
    with pytest.raises(DataError, match="Set binary_dense"):
        everything(data)
    data = replace(data, binary_dense="raw")
    assert_same(joined(data.val_dataloader()), [LABELS[56:61], 0 * COUNTS[56:61], IDS[56:61]])


@pytest.mark.parametrize("sizes_from", ["feature_spec.yaml", "model_size.json"])
def test_an_export_reads_back_the_same(tmp_path, sizes_from):
    data = CriteoDataModule(**write_generated(tmp_path / "raw"))
    data.export_split_binary(out := tmp_path / "out")
    assert np.fromfile(out / "train/cat_3.bin", np.int8).tolist() == everything(data)[2][:60, 3].tolist()
    (out / ({"feature_spec.yaml", "model_size.json"} - {sizes_from}).pop()).unlink()
    assert_same(everything(CriteoDataModule(root=out)), everything(data), 1e-3)
    assert CriteoDataModule(root=out).sizes == data.sizes
    with pytest.raises(DataError, match="not empty"):
        data.export_split_binary(out)


@pytest.mark.parametrize(
    ("victim", "damage", "message"),
    [
        (
            "test/cat_4.bin",
            lambda path: os.truncate(path, 14),
            "cat_4.bin has 14 bytes, and the 7 rows .* need 28",
        ),
        ("train/numerical.bin", lambda path: os.truncate(path, 26), "numerical.bin has 26 bytes"),
        ("train/cat_9.bin", os.unlink, "cat_9.bin is missing"),
        (
            "test/cat_9.bin",
            lambda path: path.write_bytes(b"\0\0\3\0\0\0\0"),
            "row 3, column 9: an id is outside",
        ),
        ("test/label.bin", lambda path: path.write_bytes(b"\0\2\0\0\0\0\0"), "row 2: the label"),
        ("model_size.json", lambda path: path.write_text("{}"), "sizes from .*model_size.json"),
    ],
)
def test_bad_split_binaries(tmp_path, victim, damage, message):
    damage(write_split(tmp_path / "b") / victim)
    with pytest.raises(DataError, match=message):
        everything(CriteoDataModule(root=tmp_path / "b"))


def test_a_cut_single_binary(tmp_path):
    os.truncate(write_single(tmp_path / "b", True) / "test_data.bin", 500)
    with pytest.raises(DataError, match=r"test_data\.bin ends 20 bytes into row 4"):
        everything(CriteoDataModule(root=tmp_path / "b"))
