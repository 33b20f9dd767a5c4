import threading
from contextlib import nullcontext

import pytest
import torch

from datamodules.core.runtime import loader as loaders
from datamodules.core.runtime.loader import TrainLoader
from datamodules.core.sampling.plan import FixedPlan
from tests.helpers import Probe, Tiny, digest, quiet_trainer


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("datamodules")]


def epoch(number):
    loader = Tiny().train_dataloader()
    loader.set_epoch(number)
    return [digest(batch) for batch in loader]


def test_an_error_in_the_prefetch_thread_reaches_the_caller_after_the_good_batches():
    def gather(ids, epoch):
        assert threading.current_thread() is not threading.main_thread()
        return 1 / (4 - int(ids[0]))

    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(TrainLoader(FixedPlan(20, 2), gather, prefetch=3))
    assert seen == [1 / 4, 1 / 2]
    assert not our_threads()


def test_leaving_early_leaks_no_thread_and_no_stale_batch():
    loader = Tiny(prefetch=2).train_dataloader()
    for _ in loader:
        assert our_threads()
        break
    assert not our_threads()
    assert [digest(batch) for batch in loader] == epoch(0)


def test_a_trainer_that_cuts_epochs_short_leaks_no_thread():
    model = Probe()
    quiet_trainer(max_epochs=3, limit_train_batches=2, limit_val_batches=1).fit(model, Tiny(prefetch=2))
    assert model.digests == epoch(0)[:2] + epoch(1)[:2] + epoch(2)[:2]
    assert not our_threads()


def test_the_state_counts_batches_handed_out_and_not_those_prefetched():
    loader, resumed = Tiny(prefetch=3).train_dataloader(), Tiny().train_dataloader()
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    resumed.set_epoch(0)  # as a training loop would
    assert [digest(batch) for batch in resumed] == epoch(0)[1:]


def test_the_state_after_the_last_batch_is_the_next_epoch():
    loader = Tiny().train_dataloader()
    states = [loader.state_dict() for _ in loader]
    assert [(state["epoch"], state["step"]) for state in states] == [(0, 1), (0, 2), (0, 3), (0, 4), (1, 0)]


def test_batches_for_a_gpu_are_pinned_on_the_thread(monkeypatch):
    pinned = []
    monkeypatch.setattr(loaders, "_gpu", lambda: torch.device("cuda", 0))
    monkeypatch.setattr(torch.cuda, "device", lambda _: nullcontext())
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda t: pinned.append(threading.current_thread()) or t)
    assert [digest(batch) for batch in Tiny().train_dataloader()][:1] == epoch(0)[:1]
    assert len(pinned) == 10
    assert threading.main_thread() not in pinned


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_batches_are_pinned_once_cuda_is_in_use():
    torch.cuda.init()
    assert all(batch.example_id.is_pinned() for batch in Tiny().train_dataloader())
