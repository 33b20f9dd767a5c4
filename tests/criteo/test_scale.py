import gzip
from pathlib import Path

import pytest
import torch

from datamodules import CriteoDataModule, DataError
from datamodules.core.prepare import chunks, jobs
from datamodules.criteo import logs
from datamodules.criteo.schema import CATEGORICAL, DENSE
from datamodules.criteo.synthetic import write_log
from models.dlrm import DLRM
from tests.criteo.files import assert_same, everything, read_plainly, table, write_generated
from tests.helpers import free_port, quiet_trainer, run_python


@pytest.fixture
def days(tmp_path):
    """A plain day and a packed one."""
    (root := tmp_path / "days").mkdir()
    write_log(root / "day_0", 600)
    write_log(tmp_path / "second", 400, seed=1)
    (root / "day_1.gz").write_bytes(gzip.compress((tmp_path / "second").read_bytes()))
    return root


def test_dask_writes_the_same_bytes_and_reports_bad_input_and_dead_workers(days):
    Path("bad.txt").write_text((days / "day_0").read_text() + "1\t2\n")
    output = run_python(Path(__file__).with_name("on_dask.py"), days)
    local, dask = (
        {p.relative_to(name): p.read_bytes() for p in Path(name).glob("stores/*/*")}
        for name in ("local", "dask")
    )
    assert next(Path("local").glob("stores/*-train-*/ids.bin")).stat().st_size == 600 * 26 * 4
    assert local == dask
    assert "busy workers: 2" in output
    assert "bad.txt, line 601: the row has 2 fields" in output
    assert "dead worker: Dask workers died" in output


def test_a_scheduler_that_does_not_answer(days, monkeypatch):
    monkeypatch.setattr(jobs, "_CONNECT_SECONDS", 0.2)
    with pytest.raises(DataError, match="Could not reach the Dask scheduler"):
        CriteoDataModule(root=days / "day_0", scheduler=f"tcp://127.0.0.1:{free_port()}").prepare_data()


@pytest.mark.parametrize("cause", ["a failed job", "a cut file that is then mended"])
def test_finished_parts_outlive_a_failure(days, tmp_path, monkeypatch, cause):
    monkeypatch.setattr(chunks, "PART_BYTES", 10_000)
    parsed, parse, whole = [], logs.parse_rows, (days / "day_1.gz").read_bytes()

    def counting(rows):
        if broken and cause == "a failed job" and rows.file.name == "day_1.gz":
            raise MemoryError
        parsed.append(len(rows))
        return parse(rows)

    def prepared():
        return everything(CriteoDataModule(variant="terabyte", days=[0, 1], root=days, cache_dir=tmp_path))

    monkeypatch.setattr(logs, "parse_rows", counting)
    broken = True
    (days / "day_1.gz").write_bytes(whole if cause == "a failed job" else whole[:-20])
    with pytest.raises((MemoryError, DataError)):
        prepared()
    assert not list(tmp_path.glob("stores/*"))

    broken = False
    parsed.clear()
    (days / "day_1.gz").write_bytes(whole)
    assert_same(prepared(), read_plainly(table(days / "day_0") + table(tmp_path / "second"), 600))
    assert sum(parsed) == 400
    assert not [path for path in tmp_path.glob("work/*") if path.is_dir()]


def test_on_two_ranks_column_shards_make_the_batch_and_dlrm_trains_as_on_one(tmp_path):
    root = write_generated(tmp_path / "raw")["root"]
    run_python(Path(__file__).with_name("two_ranks.py"), root)
    (left, weights, metrics), (right, other_weights, _) = (torch.load(f"rank-{rank}.pt") for rank in range(2))
    for whole, *shards in zip(
        CriteoDataModule(root=root, batch_size=8).train_dataloader(), left, right, strict=True
    ):
        for field, names in {"dense": DENSE, "categorical": CATEGORICAL}.items():
            order = [names.index(name) for features, _ in shards for name in features[field]]
            assert sorted(order) == list(range(len(names)))
            assert torch.equal(
                torch.cat([batch[field] for _, batch in shards], 1), getattr(whole, field)[:, order]
            )
        assert all(
            torch.equal(batch["label"], whole.label) and batch["categorical"].numel() for _, batch in shards
        )

    data, trainer = (
        CriteoDataModule(root=root, batch_size=10),
        quiet_trainer(max_epochs=2, accumulate_grad_batches=2),
    )
    torch.manual_seed(0)
    model = DLRM(data.sizes, bottom=[8], top=[8])
    model.configure_optimizers = lambda: torch.optim.SGD(model.parameters(), lr=0.5)
    trainer.fit(model, data)
    torch.testing.assert_close(weights, other_weights, rtol=0, atol=0)
    torch.testing.assert_close(weights, model.state_dict(), rtol=1e-5, atol=1e-7)
    assert metrics["val/log_loss"] == pytest.approx(trainer.callback_metrics["val/log_loss"])
