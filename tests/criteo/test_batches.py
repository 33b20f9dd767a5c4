from dataclasses import replace

import numpy as np
import pytest
import torch

from datamodules import CriteoDataModule, DataError
from datamodules.core.prepare import chunks
from datamodules.core.runtime import loader as loaders
from datamodules.core.sampling.plan import Shard
from datamodules.criteo import vocabulary
from datamodules.criteo.batches import Features
from datamodules.criteo.synthetic import write_log
from tests.criteo.files import assert_same, everything, joined, read_plainly, row, table, tsv, write_generated


def from_rows(folder, rows, **options):
    (folder / "train.txt").write_text(tsv(rows))
    return CriteoDataModule(root=folder / "train.txt", **({"min_count": 1} | options))


@pytest.mark.parametrize(("transform", "shift", "min_count"), [("facebook", 1, 3), ("nvidia", 3, 1)])
def test_many_parts_equal_a_plain_reader(tmp_path, monkeypatch, transform, shift, min_count):
    monkeypatch.setattr(chunks, "PART_BYTES", 50_000)
    monkeypatch.setattr(vocabulary, "_MERGE_AT", 100)
    write_log(tmp_path / "train.txt", 5001)
    data = CriteoDataModule(root=tmp_path, dense_transform=transform, min_count=min_count, batch_size=2500)
    loaders = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
    assert [len(loader.dataset) for loader in loaders] == [4286, 358, 357]
    expected = read_plainly(table(tmp_path / "train.txt"), 4286, min_count, shift)
    assert_same(everything(data), expected)
    assert data.sizes["cardinalities"] == (expected[2].max(0) + 1).tolist()
    batch = next(iter(loaders[0]))
    assert [(t.dtype, t.is_contiguous()) for t in batch[1:]] == [
        (d, True) for d in (torch.float32, torch.int32, torch.float32)
    ]


@pytest.mark.parametrize("name", ["criteo/train.txt", "criteo-terabyte-head/day_0"])
def test_real_rows_equal_a_plain_reader(real, name):
    rows = table(real(name))
    assert_same(everything(CriteoDataModule(root=real(name))), read_plainly(rows, len(rows) * 6 // 7))


@pytest.mark.parametrize("transform", ["facebook", "nvidia"])
def test_dense_values_are_finite_and_do_not_depend_on_the_file(tmp_path, transform):
    values = ["-3", "-2", "-1", "", "0", "1", "65535", "99999999", "231599456", "4000000000", "-70", "2.0"]
    rows = [row(dense=values)] * 14
    dense = everything(from_rows(tmp_path, rows, dense_transform=transform))[1]
    np.testing.assert_allclose(
        dense, read_plainly(rows, 12, shift=1 if transform == "facebook" else 3)[1], 1e-6
    )
    assert dense[0, :5].tolist() == pytest.approx(
        [0] * 5 if transform == "facebook" else np.log([1, 1, 2, 1, 3])
    )
    others = everything(
        from_rows(tmp_path, [rows[0], *[row(dense=["5"] * 13)] * 13], dense_transform=transform)
    )
    assert others[1][0].tolist() == dense[0].tolist()


def test_ids_go_by_count_and_zero_is_rare_missing_or_unseen(tmp_path):
    cells = ["ffffffff"] * 3 + ["FFFFFFFF"] + ["00000000"] * 3 + ["80000000"] * 2 + ["0000000a", "", ""]
    data = from_rows(
        tmp_path, [row(categorical=[cell]) for cell in [*cells, "12345678", "00000000"]], min_count=2
    )
    assert everything(data)[2][:, 0].tolist() == [1, 1, 1, 1, 2, 2, 2, 3, 3, 0, 0, 0, 0, 2]
    assert data.vocabulary("C1").tolist() == [0xFFFFFFFF, 0, 0x80000000]
    assert data.sizes["cardinalities"] == [4] + [1] * 25
    assert sorted(data.report.values()) == [1, 1]
    assert replace(data, min_count=4).sizes["cardinalities"][0] == 2
    assert everything(replace(data, min_count=4))[2].max() == 1


def test_max_cardinality_hashes_the_tail_and_keeps_zero_reserved(tmp_path):
    cells = [f"{value:08x}" for value in range(1, 12)] + ["", "00000001", "ffffffff"]
    data = from_rows(tmp_path, [row(categorical=[cell]) for cell in cells], max_cardinality=4)
    assert everything(data)[2][:, 0].tolist() == [1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 0, 1, 0]
    assert data.sizes["cardinalities"][0] == 4


def test_days_train_in_order_and_the_last_is_halved(tmp_path):
    for day, rows in {2: 30, 10: 20, 23: 11}.items():
        write_log(tmp_path / f"day_{day}", rows, seed=day)
    data = CriteoDataModule(variant="terabyte", root=tmp_path, days=[23, 10, 2])
    assert_same(
        everything(data), read_plainly([r for d in (2, 10, 23) for r in table(tmp_path / f"day_{d}")], 50)
    )
    assert [len(data.val_dataloader().dataset), len(data.test_dataloader().dataset)] == [6, 5]
    assert len(replace(data, days=[2]).train_dataloader().dataset) == 25


def test_predict_reads_the_unlabelled_file_or_else_the_test_rows(tmp_path):
    data = CriteoDataModule(**write_generated(tmp_path / "raw"))
    (batch,) = data.predict_dataloader()
    rows = table(tmp_path / "raw/train.txt")[:60] + [
        ["0", *cells] for cells in table(tmp_path / "raw/test.txt")
    ]
    assert batch.label is None
    assert batch.categorical.tolist() == read_plainly(rows, 60)[2][60:].tolist()
    (tmp_path / "raw/test.txt").unlink()
    assert_same(joined(replace(data).predict_dataloader()), joined(data.test_dataloader()))


def test_subset_columns_and_drop_last_reuse_the_store(tmp_path):
    whole = CriteoDataModule(**write_generated(tmp_path / "raw"), batch_size=4)
    labels, dense, ids = everything(whole)
    data = replace(whole, subset=0.25, columns=["c9", "I13", "C1", "I2"])
    assert_same(joined(data.train_dataloader()), [labels[:15], dense[:15, [12, 1]], ids[:15, [8, 0]]])
    assert data.sizes == whole.sizes | {
        "dense": 2,
        "columns": ["I13", "I2", "C9", "C1"],
        "cardinalities": [whole.sizes["cardinalities"][n] for n in (8, 0)],
    }
    assert [len(batch.label) for batch in replace(data, drop_last=True).train_dataloader()] == [4, 4, 4]
    assert data.store("train").folder == whole.store("train").folder


def test_tables_go_largest_first_to_the_lightest_rank():
    shares = Features(["I1"], ["C1", "C2", "C3", "C4"]).share([5, 100, 60, 50], 2)
    assert shares == [Features(["I1"], ["C1", "C2"]), Features([], ["C3", "C4"])]


def test_more_ranks_than_tables_get_empty_shares(tmp_path, monkeypatch):
    monkeypatch.setattr(loaders, "current_shard", lambda: Shard(2, 3))
    data = CriteoDataModule(**write_generated(tmp_path / "raw"), hybrid_parallel=True, columns=["C1", "I1"])
    assert [tuple(tensor.shape) for tensor in next(iter(data.train_dataloader()))] == [
        (60,),
        (60, 0),
        (60, 0),
        (60,),
    ]


def test_keyed_jagged_tensor(tmp_path):
    pytest.importorskip("torchrec")
    data = CriteoDataModule(**write_generated(tmp_path / "raw"), columns=["C3", "C1"])
    (batch,) = data.val_dataloader()
    jagged = batch.keyed_jagged(data.features.categorical)
    assert [jagged[key].values().tolist() for key in ("C3", "C1")] == batch.categorical.T.tolist()
    assert jagged["C1"].lengths().tolist() == [1] * 5


def test_synthetic_has_the_rows_and_the_cardinalities_asked_for():
    data = CriteoDataModule(variant="synthetic", synthetic_rows=700, synthetic_cardinalities=[5, 2] * 13)
    assert (len(data.train_dataloader().dataset), data.sizes["cardinalities"]) == (600, [6, 3] * 13)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["C27"]}, "Unknown column 'C27'"),
        ({"subset": 0}, "subset must be"),
        ({"days": [0]}, "terabyte"),
        ({"variant": "terabyte", "days": [24]}, "0 to 23"),
        ({"max_cardinality": 1}, "at least 2"),
        ({"dense_transform": "nvida"}, "Did you mean 'nvidia'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(DataError, match=message):
        CriteoDataModule(**options)
