import pytest
from lightning.pytorch import Callback
from lightning.pytorch.tuner import Tuner

from tests.helpers import Probe, Tiny, digest, ids_of, quiet_trainer


def fit(data=None, **options):
    model = Probe()
    quiet_trainer(**options).fit(model, data or Tiny())
    return model


def epochs(number, **options):
    loader = Tiny(**options).train_dataloader()
    return [[batch.example_id.tolist() for batch in loader] for _ in range(number)]


def test_fast_dev_run_takes_that_many_batches():
    model = fit(fast_dev_run=2)
    assert (model.trained, len(model.evaluated)) == (epochs(1)[0][:2], 2)


def test_overfit_batches_repeats_the_very_same_batches():
    model = fit(overfit_batches=2, max_epochs=3)
    assert model.trained == [[0, 1, 2, 3], [4, 5, 6, 7]] * 3
    assert model.digests == model.digests[:2] * 3


@pytest.mark.parametrize("limit", [2, 0.4])
def test_limited_epochs_each_start_a_new_order(limit):
    model = fit(limit_train_batches=limit, limit_val_batches=1, max_epochs=3)
    assert model.trained == [batch for epoch in epochs(3) for batch in epoch[:2]]
    assert model.evaluated == [[0, 1, 2, 3]] * 3


@pytest.mark.parametrize(("interval", "validations"), [(2, 4), (0.2, 10)])
def test_val_check_interval_leaves_training_alone(interval, validations):
    model = fit(val_check_interval=interval, max_epochs=2, num_sanity_val_steps=1)
    assert model.trained == [batch for epoch in epochs(2) for batch in epoch]
    assert model.evaluated == [[0, 1, 2, 3]] + [[0, 1, 2, 3], [4, 5, 6]] * validations


def test_estimated_stepping_batches_is_the_number_of_steps_taken():
    trainer = quiet_trainer(max_epochs=3, accumulate_grad_batches=2)
    trainer.fit(Probe(), Tiny())
    assert trainer.estimated_stepping_batches == trainer.global_step == 9


@pytest.mark.parametrize(("memory", "found"), [(20, 16), (1000, 128)])
def test_the_batch_size_finder_stops_at_memory_or_at_the_data_and_training_starts_afresh(memory, found):
    class Small(Probe):
        def training_step(self, batch):
            if len(batch.example_id) > memory:
                raise RuntimeError("CUDA out of memory.")
            return super().training_step(batch)

    model, data, trainer = Small(), Tiny(count=100), quiet_trainer(max_epochs=2)
    assert Tuner(trainer).scale_batch_size(model, datamodule=data) == data.batch_size == found
    model.trained.clear()
    trainer.fit(model, data)
    assert model.trained == [batch for epoch in epochs(2, count=100, batch_size=found) for batch in epoch]
    assert data.hparams["batch_size"] == found


def test_a_users_own_pass_inside_a_hook_is_whole_and_disturbs_nothing():
    class Count(Callback):
        def on_train_batch_end(self, trainer, *_):
            assert sorted(ids_of(trainer.datamodule.train_dataloader())) == list(range(18))

    assert fit(max_epochs=2, callbacks=[Count()]).digests == fit(max_epochs=2).digests


def test_a_second_fit_with_a_new_trainer_starts_at_the_first_epoch():
    data = Tiny()
    assert fit(data, max_epochs=2).digests == fit(data, max_epochs=2).digests
    assert [digest(batch) for batch in data.train_dataloader()] == fit(max_epochs=1).digests
