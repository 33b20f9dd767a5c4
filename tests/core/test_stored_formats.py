"""What users have stored must open in later releases. A failure here calls for a migration, not a new pin."""

import json

import pytest

import datamodules
from datamodules.core.storage.store import Store, digest_of
from tests.helpers import Tiny

PINS = {
    "MindDataModule": ("mind-synthetic-4fb10f2a04e6fbbf", "d3141c0c0d3c8f87"),
    "CriteoDataModule": ("criteo-synthetic-a6f1b5a3d2b6162e", "503be24b16fa4ab8"),
    "LanguageModelDataModule": ("lm-synthetic-0b45e3db2c725e54", "b3f7ef259084c27b"),
    "TableDataModule": ("table-synthetic-666944d70baa2a4a", "55c3d8ae9911af62"),
}


def test_a_format_1_store_written_by_hand_opens(tmp_path):
    (tmp_path / "rows.values.bin").write_bytes(bytes([1, 0, 2, 1, 3, 0]))
    (tmp_path / "rows.offsets.bin").write_bytes(b"".join(n.to_bytes(8, "little") for n in (0, 2, 3)))
    arrays = {
        "rows.values": {"dtype": "<u2", "shape": [3], "digest": ""},
        "rows.offsets": {"dtype": "<i8", "shape": [3], "digest": ""},
    }
    (tmp_path / "manifest.json").write_text(
        json.dumps({"format": 1, "key": {}, "meta": {}, "arrays": arrays})
    )
    rows = Store(tmp_path).ragged("rows")
    assert [rows[0].tolist(), rows[1].tolist()] == [[1, 258], [3]]


@pytest.mark.parametrize("name", PINS)
def test_stores_keep_their_names_and_checkpoints_their_vocabularies(name):
    data = getattr(datamodules, name)(variant="synthetic")
    assert (data.store.folder.name, digest_of(data.state_dict())) == PINS[name]


def test_a_stored_position_in_mid_epoch_is_accepted():
    loader = Tiny().train_dataloader()
    loader.load_state_dict(
        {
            "epoch": 0,
            "step": 2,
            "plan": {
                "examples": 18,
                "batch_size x devices": 4,
                "steps": 5,
                "shuffle": True,
                "drop_last": False,
                "seed": 0,
                "eval_count": 7,
                "words": ["a", "b"],
                "the training data's digest": "dfe2bf5385542530",
            },
        }
    )
    assert len(list(loader)) == 3
