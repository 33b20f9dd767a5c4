"""The guarantees that one process can show, for every corpus."""

import pickle
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from datamodules import DataError
from datamodules.core.runtime import loader as loaders
from datamodules.core.sampling.plan import Shard
from tests.contract.corpora import CASES
from tests.helpers import Probe, digest, ids_of, quiet_trainer


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture
def data(case, tmp_path):
    return case.build(tmp_path / "raw", cache_dir=tmp_path / "cache")


def digests(loader):
    return [digest(batch) for batch in loader]


def first(loaders):
    return loaders[0] if isinstance(loaders, list) else loaders


def test_each_epoch_has_every_example_once_in_a_new_order(data):
    loader = data.train_dataloader()
    epochs = [list(loader), list(loader), list(data.train_dataloader())]
    assert [len(batches) for batches in epochs] == [len(loader)] * 3
    assert all(sorted(ids_of(batches)) == list(loader.dataset) for batches in epochs)
    assert len({tuple(ids_of(batches)) for batches in epochs}) == 3
    assert epochs[0][0].example_id.dtype == torch.int64


@pytest.mark.parametrize("stage", ["val", "test", "predict"])
def test_evaluation_rows_do_not_depend_on_the_batch_size(case, data, stage):
    def rows(size):
        loader = first(getattr(replace(data, eval_batch_size=size), f"{stage}_dataloader")())
        assert digests(loader) == digests(loader)
        assert sorted(ids_of(loader)) == list(loader.dataset)
        return sorted((row for batch in loader for row in case.rows(batch)), key=lambda row: row[0])

    one, some, every = rows(1), rows(5), rows(1000)
    assert case.streams or one == some == every


def test_the_seed_alone_decides_the_batches(data):
    def states():
        return random.getstate(), np.random.get_state()[1].tobytes(), digest(torch.get_rng_state())

    before = states()
    ours = digests(data.train_dataloader())  # this also prepares
    assert states() == before
    random.seed(1), np.random.seed(1), torch.manual_seed(1)
    assert digests(replace(data).train_dataloader()) == ours
    assert digests(replace(data, prefetch=3).train_dataloader()) == ours
    assert digests(pickle.loads(pickle.dumps(replace(data))).train_dataloader()) == ours
    # Contiguous text starts at its start under any seed, so the second epochs are compared.
    neighbour = replace(data, seed=1).train_dataloader()
    neighbour.set_epoch(1)
    assert digests(neighbour) not in (
        ours,
        digests(data.train_dataloader()),
        digests(data.train_dataloader()),
    )


def test_batches_do_not_share_memory(data):
    kept = list(data.train_dataloader())
    assert [digest(batch) for batch in kept] == digests(replace(data).train_dataloader())


def test_a_loader_resumes_from_its_state_without_replay(data):
    loader = data.train_dataloader()
    list(loader)
    batches = iter(loader)
    next(batches), next(batches)
    state = loader.state_dict()
    expected = digests(batches), digests(loader)

    resumed, built = replace(data).train_dataloader(), []
    gather = (
        resumed.gather.gather_for(Shard()) if isinstance(resumed.gather, loaders.PerRank) else resumed.gather
    )
    resumed.gather = lambda ids, epoch: built.append(ids) or gather(ids, epoch)
    resumed.load_state_dict(state)
    assert (digests(resumed), digests(resumed)) == expected
    assert len(built) == 2 * len(loader) - 2


def test_a_trainer_resumes_with_the_batches_of_an_unbroken_run(data, tmp_path):
    unbroken, step = Probe(), len(data.train_dataloader()) + 2
    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=step, save_top_k=-1)
    quiet_trainer(max_epochs=3, callbacks=[saver], enable_checkpointing=True).fit(unbroken, data)
    plain = replace(data).train_dataloader()
    assert unbroken.digests == digests(plain) + digests(plain) + digests(plain)

    resumed, path = Probe(), tmp_path / f"step={step}.ckpt"
    quiet_trainer(max_epochs=3).fit(resumed, type(data).load_from_checkpoint(path), ckpt_path=path)
    assert resumed.digests == unbroken.digests[step:]
    with pytest.raises(DataError, match="seed was 0 and is now 1"):
        quiet_trainer(max_epochs=3).fit(Probe(), replace(data, seed=1), ckpt_path=path)


def test_two_ranks_of_half_the_size_share_the_same_global_batches(case, data, monkeypatch):
    if not case.fixed_size:
        pytest.skip("the guarantee is for batches of a fixed size")
    whole = [case.rows(batch) for batch in data.train_dataloader()]
    halves = []
    for rank in range(2):
        monkeypatch.setattr(loaders, "current_shard", lambda rank=rank: Shard(rank, 2))
        halves.append([case.rows(batch) for batch in replace(data, batch_size=4).train_dataloader()])
    assert [left + right for left, right in zip(*halves, strict=True)] == whole


def test_batch_options_reuse_the_store_and_it_holds_no_pickles(data):
    other = replace(data, batch_size=3, eval_batch_size=2, shuffle=False, drop_last=True, seed=5)
    assert other.store.folder == data.store.folder
    assert {path.suffix for path in data.store.folder.iterdir()} == {".bin", ".json"}


def test_nothing_is_learnt_from_held_out_data(case, data, tmp_path):
    other = case.build(tmp_path / "other", held_out=1, cache_dir=data.cache_dir)
    assert other.store.folder != data.store.folder
    assert other.sizes == data.sizes
    assert other.state_dict() == data.state_dict()
    assert digests(other.train_dataloader()) == digests(data.train_dataloader())


def test_a_damaged_raw_file_is_named_and_leaves_no_store(data, tmp_path):
    victim = max(
        (path for path in (tmp_path / "raw").rglob("*") if path.is_file()), key=lambda p: p.stat().st_size
    )
    content = victim.read_bytes()
    victim.write_bytes(content[: len(content) // 2] + b"\xff" + content[len(content) // 2 :])
    with pytest.raises(DataError, match=victim.name):
        data.prepare_data()
    assert not [path for path in (tmp_path / "cache").glob("stores/*") if path.is_dir()]
