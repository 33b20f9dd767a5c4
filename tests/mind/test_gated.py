import zipfile
from dataclasses import replace

import pytest
from huggingface_hub import constants

from datamodules import DataError, MindDataModule
from datamodules.mind.variants import VARIANTS
from tests.helpers import Probe, quiet_trainer
from tests.mind.files import write_generated
from tests.server import serve


@pytest.mark.parametrize(("token", "predicted"), [("", 23), ("hf_accepted", 11), ("hf_other", None)])
def test_only_predicting_with_a_token_fetches_the_gated_test_split(tmp_path, monkeypatch, token, predicted):
    root = write_generated(tmp_path / "raw")["root"]
    zips = {}
    for split in ("train", "dev", "test"):
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            for path in (root / split).iterdir():
                archive.write(path, f"MINDlarge_{split}/{path.name}")
        zips[f"MINDlarge_{split}.zip"] = (tmp_path / "a.zip").read_bytes()
    zips["datasets/yjw1029/MIND/resolve/main/MINDlarge_test.zip"] = zips.pop("MINDlarge_test.zip")
    unchecked = [replace(file, size=None, checksum=None) for file in VARIANTS["large"].downloads]
    monkeypatch.setitem(VARIANTS, "large", replace(VARIANTS["large"], downloads=unchecked))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "none"))
    monkeypatch.setenv("HF_TOKEN", token)
    with serve(zips) as server:
        monkeypatch.setenv("DATAMODULES_MIRROR", f"{server.url}/good")
        monkeypatch.setenv("HF_ENDPOINT", f"{server.url}/gated")
        data = MindDataModule(variant="large", cache_dir=tmp_path / "cache")
        quiet_trainer(max_steps=1).fit(Probe(), datamodule=data)
        assert len(data.test_dataloader().dataset) == 23
        assert len(server.requests) == 2
        if predicted:
            assert sum(len(ids) for ids in quiet_trainer().predict(Probe(), datamodule=data)) == predicted
        else:
            with pytest.raises(DataError, match=r"Accept the terms at .*yjw1029/MIND"):
                data.predict_dataloader()
