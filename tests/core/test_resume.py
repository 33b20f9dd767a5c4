"""The exhaustive resume matrix, on the tiny corpus: 18 examples, 5 steps an epoch."""

import shutil
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback, LightningDataModule
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from datamodules import DataError, ExactResume
from tests.helpers import Probe, Tiny, quiet_trainer

HOOKS = [
    "on_train_start",
    "on_train_epoch_start",
    "on_train_batch_start",
    "on_train_batch_end",
    "on_validation_batch_start",
    "on_validation_batch_end",
    "on_validation_end",
    "on_train_epoch_end",
    "on_train_end",
]
RUNS = {
    "epochs": {"max_epochs": 3},
    "steps": {"max_steps": 13},
    "frequent validation": {"max_epochs": 2, "val_check_interval": 2},
    "validation across epochs": {"max_steps": 11, "val_check_interval": 3, "check_val_every_n_epoch": None},
    "no validation": {"max_epochs": 2, "limit_val_batches": 0},
    "limited batches": {"max_epochs": 3, "limit_train_batches": 3},
    "accumulation": {"max_epochs": 2, "accumulate_grad_batches": 2},
    "reloaded loaders": {"max_epochs": 3, "reload_dataloaders_every_n_epochs": 1},
}


class SaveEverywhere(Callback):
    """Saves in every hook, and notes how many batches had reached the weights by then."""

    def __init__(self, folder, hooks=HOOKS):
        self.folder, self.saved, self.applied = Path(folder), [], 0
        for hook in hooks:
            setattr(self, hook, lambda trainer, *_, hook=hook, **__: self.save(trainer, hook))

    def on_before_optimizer_step(self, trainer, model, optimizer):
        self.applied = len(model.digests)

    def save(self, trainer, hook):
        path = self.folder / f"{len(self.saved)}-{hook}.ckpt"
        trainer.save_checkpoint(path, weights_only=False)
        self.saved.append((path, self.applied))


class Wrapped(LightningDataModule):
    def train_dataloader(self):
        return Tiny().train_dataloader()

    def val_dataloader(self):
        return Tiny().val_dataloader()


def fit(options, callbacks=(), path=None, model=None, data=None):
    model = model or Probe(dropout=0.5)
    torch.manual_seed(99 if path else 7)
    trainer = quiet_trainer(callbacks=[ExactResume(), *callbacks], **options)
    trainer.fit(model, data or Tiny(), ckpt_path=path)
    return model


def assert_continues(resumed, unbroken, applied, label):
    assert resumed.digests == unbroken.digests[applied:], label
    assert torch.equal(resumed.weight, unbroken.weight), label


@pytest.mark.parametrize("run", RUNS)
def test_every_checkpoint_resumes_to_the_same_batches_and_weights(run, tmp_path):
    saver = SaveEverywhere(tmp_path)
    unbroken = fit(RUNS[run], [saver])
    assert len(saver.saved) > 20
    for path, applied in saver.saved:
        resumed = fit(RUNS[run], path=path)
        assert_continues(resumed, unbroken, applied, path.name)
        assert resumed.evaluated == [[0, 1, 2, 3], [4, 5, 6]] * (len(resumed.evaluated) // 2), path.name


@pytest.mark.parametrize("run", ["epochs", "steps", "accumulation"])
@pytest.mark.parametrize("hook", ["on_train_batch_end", "on_validation_end", "on_train_epoch_end"])
def test_a_chain_of_resumes(run, hook, tmp_path):
    unbroken, path, done, links = fit(RUNS[run]), None, 0, 0
    while done < len(unbroken.digests):
        saver = SaveEverywhere(tmp_path / str(links), [hook])
        assert_continues(fit(RUNS[run], [saver], path), unbroken, done, path)
        if not (further := [saved for saved in saver.saved if saved[1]]):
            break
        path, done, links = further[0][0], done + further[0][1], links + 1
    assert links >= 2


@pytest.mark.parametrize("data", [Wrapped, lambda: Tiny().train_dataloader()], ids=["wrapped", "bare"])
def test_loaders_resume_without_our_datamodule(data, tmp_path):
    saver = SaveEverywhere(tmp_path, ["on_train_batch_end", "on_train_epoch_end"])
    unbroken = fit({"max_epochs": 2}, [saver], data=data())
    assert unbroken.digests == fit({"max_epochs": 2}).digests
    for path, applied in saver.saved:
        assert_continues(fit({"max_epochs": 2}, path=path, data=data()), unbroken, applied, path.name)


@pytest.mark.parametrize("stop", [3, 5, 7])
@pytest.mark.parametrize("how", ["should_stop", "max_steps"])
def test_a_run_that_stopped_early_goes_on_within_its_epoch(stop, how, tmp_path):
    class Stop(Callback):
        def on_train_batch_end(self, trainer, *_):
            trainer.should_stop = how == "should_stop" and trainer.global_step == stop

    saver = ModelCheckpoint(tmp_path, "stopped")
    limit = {"max_steps": stop} if how == "max_steps" else {"max_epochs": 3}
    fit(limit | {"enable_checkpointing": True}, [Stop(), saver])
    resumed = fit({"max_epochs": 3}, path=saver.best_model_path)
    assert_continues(resumed, fit({"max_epochs": 3}), stop, how)


def test_callbacks_that_monitor_validation_survive_every_resume(tmp_path):
    def monitors():
        return [EarlyStopping("mean_id", patience=9), ModelCheckpoint(tmp_path / "best", monitor="mean_id")]

    options = {"max_epochs": 2, "enable_checkpointing": True}
    saver = SaveEverywhere(tmp_path, ["on_train_batch_end", "on_validation_end"])
    unbroken = fit(options, [saver, *monitors()])
    for path, applied in saver.saved:
        shutil.rmtree(tmp_path / "best", ignore_errors=True)
        assert_continues(fit(options, monitors(), path), unbroken, applied, path.name)


class EstimatesSteps(Probe):
    def __init__(self, hook):
        super().__init__(dropout=0.5)
        self.hook = hook

    def setup(self, stage):
        if self.hook == "setup":
            assert self.trainer.estimated_stepping_batches == 15

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches == 15
        return super().configure_optimizers()


@pytest.fixture
def checkpoints(tmp_path):
    """The checkpoint after each number of steps."""
    saver = SaveEverywhere(tmp_path, ["on_train_batch_end"])
    fit({"max_epochs": 3}, [saver])
    return {applied: path for path, applied in saver.saved}


@pytest.mark.parametrize("hook", ["setup", "configure_optimizers"])
def test_estimated_stepping_batches_keeps_the_position_and_the_checks(hook, checkpoints):
    resumed = fit({"max_epochs": 3}, path=checkpoints[7], model=EstimatesSteps(hook))
    assert_continues(resumed, fit({"max_epochs": 3}), 7, hook)
    with pytest.raises(DataError, match="seed was 0 and is now 3"):
        fit({"max_epochs": 3}, path=checkpoints[7], model=EstimatesSteps(hook), data=Tiny(seed=3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batch_size": 6}, "batch_size x devices was 4 and is now 6"),
        ({"shuffle": False}, "shuffle was True and is now False"),
        ({"drop_last": True}, "drop_last was False and is now True"),
        ({"count": 19}, "examples was 18 and is now 19"),
    ],
)
def test_another_plan_is_refused_in_mid_epoch(change, message, checkpoints):
    with pytest.raises(DataError, match=f"step 2 of epoch 1: .*{message}"):
        fit({"max_epochs": 3}, path=checkpoints[7], data=Tiny(**change))


@pytest.mark.parametrize("limit", [{"max_epochs": 3}, {"max_steps": 11}])
def test_a_new_batch_size_is_fine_at_the_end_of_an_epoch(limit, checkpoints):
    resumed = fit(limit, path=checkpoints[5], data=Tiny(batch_size=6))
    assert resumed.digests == fit({"max_epochs": 3}, data=Tiny(batch_size=6)).digests[3:]


@pytest.mark.parametrize("command", ["fit", "validate", "test", "predict"])
def test_a_checkpoint_brings_its_own_vocabulary(command, checkpoints):
    data = Tiny(words=["b", "a"])
    assert data.vocabulary("words") == ["b", "a"]
    getattr(quiet_trainer(max_epochs=3), command)(Probe(), datamodule=data, ckpt_path=checkpoints[5])
    assert data.vocabulary("words") == ["a", "b"]


def test_without_the_callback_dropout_differs(checkpoints):
    """The matrix above would pass for the wrong reason if the probe ignored dropout."""
    model = Probe(dropout=0.5)
    with pytest.warns(UserWarning, match="ExactResume"):
        quiet_trainer(max_epochs=3).fit(model, Tiny(), ckpt_path=checkpoints[7])
    unbroken = fit({"max_epochs": 3})
    assert model.digests == unbroken.digests[7:]
    assert not torch.equal(model.weight, unbroken.weight)
