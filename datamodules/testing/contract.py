"""The guarantees that one process can show."""

import pickle
import random
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from datamodules.core.errors import DataError
from datamodules.core.runtime import loader as loaders
from datamodules.core.sampling.plan import Shard
from datamodules.testing.case import Case
from datamodules.testing.probe import Probe, digest, digests, ids_of, quiet_trainer


class Contract:
    """Subclass it under a name that starts with `Test`, and set `cases`."""

    cases: ClassVar[Mapping[str, Case]]

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        metafunc.parametrize("case", self.cases.values(), ids=list(self.cases))

    @pytest.fixture
    def data(self, case: Case, tmp_path: Path) -> Any:
        return case.build(tmp_path / "raw", cache_dir=tmp_path / "cache")

    # Batches

    def test_each_epoch_has_every_example_once_in_a_new_order(self, data: Any) -> None:
        loader = data.train_dataloader()
        epochs = [list(loader), list(loader), list(data.train_dataloader())]
        assert [len(batches) for batches in epochs] == [len(loader)] * 3
        assert all(sorted(ids_of(batches)) == list(loader.dataset) for batches in epochs)
        assert len({tuple(ids_of(batches)) for batches in epochs}) == 3
        assert epochs[0][0].example_id.dtype == torch.int64

    @pytest.mark.parametrize("stage", ["val", "test", "predict"])
    def test_what_is_evaluated_does_not_depend_on_the_batch_size(
        self, case: Case, data: Any, stage: str
    ) -> None:
        def evaluated(batch_size: int) -> list[Any]:
            loader = getattr(replace(data, eval_batch_size=batch_size), f"{stage}_dataloader")()
            loader = loader[0] if isinstance(loader, list) else loader
            assert digests(loader) == digests(loader)
            assert sorted(ids_of(loader)) == list(loader.dataset)
            if case.stream_items:
                return sorted(item for batch in loader for item in case.stream_items(batch))
            return sorted((row for batch in loader for row in case.rows(batch)), key=lambda row: row[0])

        one_at_a_time = evaluated(1)
        assert one_at_a_time
        assert one_at_a_time == evaluated(5) == evaluated(1000)

    def test_the_seed_alone_decides_the_batches(self, data: Any) -> None:
        before = _global_random_states()
        ours = digests(data.train_dataloader())  # this also prepares
        assert _global_random_states() == before
        random.seed(1)
        np.random.seed(1)
        torch.manual_seed(1)
        assert digests(replace(data).train_dataloader()) == ours
        assert digests(replace(data, prefetch=3).train_dataloader()) == ours
        assert digests(pickle.loads(pickle.dumps(replace(data))).train_dataloader()) == ours
        # Contiguous text starts at its start under any seed, so the second epochs are compared.
        neighbour = replace(data, seed=1).train_dataloader()
        neighbour.set_epoch(1)
        later_epochs = [digests(data.train_dataloader()), digests(data.train_dataloader())]
        assert digests(neighbour) not in (ours, *later_epochs)

    def test_batches_do_not_share_memory(self, data: Any) -> None:
        kept = list(data.train_dataloader())
        assert digests(kept) == digests(replace(data).train_dataloader())

    def test_two_ranks_of_half_the_size_share_the_same_global_batches(
        self, case: Case, data: Any, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        whole = [case.rows(batch) for batch in data.train_dataloader()]
        halves = []
        for rank in range(2):
            monkeypatch.setattr(loaders, "current_shard", lambda rank=rank: Shard(rank, 2))
            halves.append([case.rows(batch) for batch in replace(data, batch_size=4).train_dataloader()])
        joined = [left + right for left, right in zip(*halves, strict=True)]
        if case.fixed_size:
            assert joined == whole
        else:
            assert _sorted_rows(joined) == _sorted_rows(whole)

    # Resuming

    def test_a_loader_resumes_from_its_state_without_replay(self, data: Any) -> None:
        loader = data.train_dataloader()
        list(loader)
        batches = iter(loader)
        next(batches)
        next(batches)
        state = loader.state_dict()
        expected = digests(batches), digests(loader)

        resumed = replace(data).train_dataloader()
        gather = loaders.gather_of_rank(resumed.gather, Shard())
        gathered = []

        def counting_gather(ids: np.ndarray, epoch: int) -> Any:
            gathered.append(ids)
            return gather(ids, epoch)

        resumed.gather = counting_gather
        resumed.load_state_dict(state)
        assert (digests(resumed), digests(resumed)) == expected
        assert len(gathered) == 2 * len(loader) - 2

    def test_a_trainer_resumes_with_the_batches_of_an_unbroken_run(self, data: Any, tmp_path: Path) -> None:
        unbroken = Probe()
        step = len(data.train_dataloader()) + 2
        saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=step, save_top_k=-1)
        quiet_trainer(max_epochs=3, callbacks=[saver], enable_checkpointing=True).fit(unbroken, data)
        plain = replace(data).train_dataloader()
        assert unbroken.digests == digests(plain) + digests(plain) + digests(plain)

        resumed = Probe()
        path = tmp_path / f"step={step}.ckpt"
        quiet_trainer(max_epochs=3).fit(resumed, type(data).load_from_checkpoint(path), ckpt_path=path)
        assert resumed.digests == unbroken.digests[step:]
        with pytest.raises(DataError, match="seed was 0 and is now 1"):
            quiet_trainer(max_epochs=3).fit(Probe(), replace(data, seed=1), ckpt_path=path)

    # The fitted state

    def test_a_checkpoint_is_enough_to_read_a_new_file(self, case: Case, data: Any, tmp_path: Path) -> None:
        def rows_to_predict(module: Any) -> list[Any]:
            return _sorted_rows([case.rows(batch) for batch in module.predict_dataloader()])

        options = {"predict": copy_of_input(data, tmp_path / "new"), "cache_dir": data.cache_dir}
        trainer = quiet_trainer(max_epochs=1)
        trainer.fit(Probe(), data)
        path = tmp_path / "model.ckpt"
        trainer.save_checkpoint(path)
        torch.load(path, weights_only=True)
        data.save_fitted(tmp_path / "fitted.pt")
        expected = rows_to_predict(replace(data, **options))
        assert expected

        shutil.rmtree(tmp_path / "raw")
        shutil.rmtree(tmp_path / "cache")
        restored = type(data).load_from_checkpoint(path, **options)
        quiet_trainer().predict(Probe(), restored, ckpt_path=path)
        assert rows_to_predict(restored) == expected
        for fitted in (path, tmp_path / "fitted.pt"):
            shipped = type(data)(fitted=fitted, **options)
            assert shipped.sizes == data.sizes
            assert rows_to_predict(shipped) == expected

    @pytest.mark.parametrize("command", ["fit", "validate", "test", "predict"])
    def test_a_model_of_another_vocabulary_is_refused(self, data: Any, command: str) -> None:
        model = Probe()
        model.sizes = data.sizes | {"vocabulary_digest": "another"}
        with pytest.raises(DataError, match="another vocabulary"):
            getattr(quiet_trainer(max_epochs=1), command)(model, datamodule=data)

    def test_nothing_is_learnt_from_held_out_data(self, case: Case, data: Any, tmp_path: Path) -> None:
        other = case.build(tmp_path / "other", held_out=1, cache_dir=data.cache_dir)
        assert _store_digests(other) != _store_digests(data)
        assert other.fitted_state.digests() == data.fitted_state.digests()
        assert other.sizes == data.sizes
        assert digests(other.train_dataloader()) == digests(data.train_dataloader())

    # Stores

    def test_batch_options_reuse_the_stores_and_they_hold_no_pickles(self, data: Any) -> None:
        data.prepare_data()
        files = set(data.cache.glob("stores/*/*"))
        replace(data, batch_size=3, eval_batch_size=2, shuffle=False, drop_last=True, seed=5).prepare_data()
        assert set(data.cache.glob("stores/*/*")) == files
        assert {path.suffix for path in files} == {".bin", ".json"}

    def test_a_store_that_has_changed_is_built_again(self, data: Any) -> None:
        expected = digests(data.train_dataloader())
        victim = _largest_file(data.store("train").folder, "*.bin")
        victim.write_bytes(bytes(victim.stat().st_size))
        assert digests(replace(data).train_dataloader()) == expected

    def test_a_damaged_raw_file_is_named_and_leaves_no_store_of_its_own(
        self, data: Any, tmp_path: Path
    ) -> None:
        victim = _largest_file(tmp_path / "raw", "*")
        content = victim.read_bytes()
        middle = len(content) // 2
        victim.write_bytes(content[:middle] + b"\xff" + content[middle:])
        for _ in range(2):
            with pytest.raises(DataError, match=victim.name):
                replace(data).prepare_data()
        assert not list(data.cache.glob("stores/*.partial"))


def _global_random_states() -> list[Any]:
    return [random.getstate(), pickle.dumps(np.random.get_state()), digest(torch.get_rng_state())]


def copy_of_input(data: Any, folder: Path) -> Path:
    """The files that `data` predicts on, in a new folder."""
    folder.mkdir()
    for file in data.raw_sources(data.origin_of(data.split_for("predict"))):
        with file.open() as stream:
            (folder / file.plain_name).write_bytes(stream.read())
    return folder


def _sorted_rows(batches: list[list[Any]]) -> list[Any]:
    return sorted((row for rows in batches for row in rows), key=lambda row: row[0])


def _store_digests(data: Any) -> dict[str, str]:
    return {split: store.digest for split, store in data.stores_at_hand().items()}


def _largest_file(folder: Path, pattern: str) -> Path:
    files = [path for path in folder.rglob(pattern) if path.is_file()]
    return max(files, key=lambda path: path.stat().st_size)
