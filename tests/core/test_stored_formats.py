"""What users have stored must open in later releases. A failure here calls for a migration, not a new pin."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
import torch

import datamodules
from datamodules import DataError
from datamodules.core.storage.store import Store
from datamodules.testing.contract import copy_of_input
from datamodules.testing.probe import digests
from tests.helpers import Probe, quiet_trainer

FORMAT_1 = Path(__file__).with_name("format_1.zip")
CASES = sorted({name.partition("/")[0] for name in zipfile.ZipFile(FORMAT_1).namelist()})
HOLD_OUTS_BY_AN_OLD_RULE = ["table-hold-out", "chat-hold-out"]


class Stored:
    """One case of the zip, unpacked into the current folder."""

    def __init__(self, name):
        with zipfile.ZipFile(FORMAT_1) as archive:
            archive.extractall(
                "all", [member for member in archive.namelist() if member.startswith(f"{name}/")]
            )
        for path in Path("all", name).iterdir():
            path.rename(path.name)
        self.expected = json.loads(Path("expected.json").read_text())

    def module(self, **options):
        defaults = {"cache_dir": "cache", "batch_size": 8, **self.expected["options"]}
        return getattr(datamodules, self.expected["module"])(**(defaults | options))

    def assert_same_held_out(self, data):
        for stage, expected in self.expected["held_out"].items():
            assert digests(getattr(data, f"{stage}_dataloader")()) == expected


@pytest.mark.parametrize("name", CASES)
def test_a_format_1_checkpoint_resumes_in_mid_epoch_with_the_same_batches_and_weights(name):
    stored = Stored(name)
    data = stored.module()
    model = Probe()
    trainer = quiet_trainer(max_epochs=3)
    trainer.fit(model, data, ckpt_path="model.ckpt")
    assert model.digests == stored.expected["later_batches"]
    torch.testing.assert_close(model.weight.data, torch.tensor(stored.expected["weights"]))
    assert stored.expected["sizes"].items() <= data.sizes.items()
    stored.assert_same_held_out(data)

    trainer.save_checkpoint("new.ckpt")
    stored.assert_same_held_out(stored.module(fitted="new.ckpt"))


@pytest.mark.parametrize("name", [name for name in CASES if name != "criteo-binaries"])
def test_a_format_1_checkpoint_reads_a_new_file_with_only_its_store(name):
    stored = Stored(name)
    new = copy_of_input(stored.module(fitted="model.ckpt"), Path("new").absolute())
    expected = digests(stored.module(fitted="model.ckpt", predict=new).predict_dataloader())
    shutil.rmtree("raw")
    shipped = stored.module(fitted="model.ckpt", predict=new)
    assert digests(shipped.predict_dataloader()) == expected != []

    shipped.save_fitted("fitted.pt")
    shutil.rmtree("cache")
    assert digests(stored.module(fitted="fitted.pt", predict=new).predict_dataloader()) == expected


@pytest.mark.parametrize("name", ["mind", "mind-everything", "criteo", "lm-contiguous", "lm-hold-out"])
def test_a_format_1_store_is_used_as_it_is(name):
    stored = Stored(name)
    before = list(Path("cache/stores").iterdir())
    data = stored.module()
    data.prepare_data()
    stored.assert_same_held_out(data)
    assert list(Path("cache/stores").iterdir()) == before


@pytest.mark.parametrize("name", ["mind", "criteo", "lm-contiguous", "table"])
def test_without_its_store_a_format_1_checkpoint_resumes_from_the_same_files(name):
    stored = Stored(name)
    shutil.rmtree("cache")
    model = Probe()
    quiet_trainer(max_epochs=3).fit(model, stored.module(), ckpt_path="model.ckpt")
    assert model.digests == stored.expected["later_batches"]


@pytest.mark.parametrize("name", HOLD_OUTS_BY_AN_OLD_RULE)
def test_a_format_1_checkpoint_is_never_scored_on_a_new_hold_out(name):
    stored = Stored(name)
    shutil.rmtree("cache")
    with pytest.raises(DataError, match="Put the store"):
        quiet_trainer().validate(Probe(), stored.module(), ckpt_path="model.ckpt")


def test_a_store_written_by_hand_opens(tmp_path):
    (tmp_path / "rows.values.bin").write_bytes(bytes([1, 0, 2, 1, 3, 0]))
    (tmp_path / "rows.offsets.bin").write_bytes(b"".join(n.to_bytes(8, "little") for n in (0, 2, 3)))
    arrays = {
        "rows.values": {"dtype": "<u2", "shape": [3], "digest": ""},
        "rows.offsets": {"dtype": "<i8", "shape": [3], "digest": ""},
    }
    manifest = {"format": 2, "key": {}, "meta": {}, "arrays": arrays}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    rows = Store.open(tmp_path).ragged("rows")
    assert [rows[0].tolist(), rows[1].tolist()] == [[1, 258], [3]]
