"""Training loaders that are cycled, chained or combined."""

from itertools import chain

import pytest
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.utilities import CombinedLoader

from tests.helpers import Probe, Tiny, quiet_trainer


class Recorder(Probe):
    """For each step, the ids from each loader."""

    def training_step(self, batches):
        batches = list(batches.values()) if isinstance(batches, dict) else [batches]
        self.trained.append([batch and batch.example_id.tolist() for batch in batches])
        return self.weight.sum()


class Wrapped:
    def __init__(self, make, length):
        self.make = make
        self.length = length

    def __iter__(self):
        yield from self.make()

    def __len__(self):
        return self.length


def endless(loader):
    while True:
        yield from loader


def combine(how):
    """Of a loader of 9 batches and one of 2."""
    long, short = (Tiny(count=count).train_dataloader() for count in (36, 8))
    if how == "chained":
        return Wrapped(lambda: chain(long, short), 11)
    if how == "endless":
        return Wrapped(lambda: endless(short), 7)
    if how == "zipped":
        return Wrapped(
            lambda: ({"short": a, "long": b} for a, b in zip(endless(short), long, strict=False)), 9
        )
    return CombinedLoader({"short": short, "long": long}, how)


STEPS = {"max_size_cycle": 9, "max_size": 9, "min_size": 2, "chained": 11, "endless": 7, "zipped": 9}


def fit(how, path=None, **options):
    model = Recorder()
    quiet_trainer(max_epochs=2, **options).fit(model, combine(how), Tiny().val_dataloader(), ckpt_path=path)
    return model


@pytest.mark.parametrize("how", ["max_size_cycle", "endless", "zipped"])
def test_a_cycled_loader_gives_whole_passes_in_new_orders(how):
    model = fit(how)
    assert (len(model.trained), len(model.evaluated)) == (2 * STEPS[how], 2 * 2)
    short = [step[0] for step in model.trained]
    passes = [short[start] + short[start + 1] for start in (0, 2, 4, STEPS[how])]
    assert all(sorted(ids) == list(range(8)) for ids in passes)
    assert len(set(map(tuple, passes))) == 4


def test_chained_loaders_give_all_their_batches():
    ids = [number for (batch,) in fit("chained").trained for number in batch]
    assert [sorted(ids[:36]), sorted(ids[36:44]), len(ids)] == [list(range(36)), list(range(8)), 88]


@pytest.mark.parametrize("how", STEPS)
def test_every_checkpoint_resumes_with_the_batches_of_an_unbroken_run(how, tmp_path):
    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    unbroken = fit(how, callbacks=[saver], enable_checkpointing=True).trained
    assert len(unbroken) == 2 * STEPS[how]
    for step in range(1, len(unbroken)):
        assert fit(how, tmp_path / f"step={step}.ckpt").trained == unbroken[step:], step
