"""The guarantees in real DDP processes, with a user's own model and a plain Trainer."""

import json
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.contract.corpora import CASES
from tests.helpers import Probe, Tiny, finish, free_port, ids_of, python, quiet_trainer, run_python

SCRIPT = Path(__file__).with_name("ranks.py")
LAUNCHES = {
    "lightning-1": 1,
    "lightning-2": 2,
    "lightning-3": 3,
    "torchrun-shared-cache": 2,
    "torchrun-separate-caches": 2,
}


def prepared(folder):
    for name, case in CASES.items():
        case.write(folder / "raw" / name, 0)
    trainer = quiet_trainer(max_steps=2)
    trainer.fit(Probe(), Tiny(count=50, batch_size=12, cache_dir=folder / "own-cache"))
    trainer.save_checkpoint(folder / "one-rank.ckpt", weights_only=False)
    return folder


def results(folder, world):
    def seen(name):
        return [json.loads((folder / f"seen-{name}-{rank}.json").read_text()) for rank in range(world)]

    return SimpleNamespace(folder=folder, world=world, seen=seen)


@pytest.fixture(scope="module", params=LAUNCHES)
def launch(request, tmp_path_factory):
    folder, world = prepared(tmp_path_factory.mktemp("launch")), LAUNCHES[request.param]
    if request.param.startswith("lightning"):
        run_python(SCRIPT, "ddp", world, 1, cwd=folder, DATAMODULES_CACHE=folder / "cache")
        return results(folder, world)
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1", "--master-addr=127.0.0.1"]
    torchrun.append(f"--master-port={free_port()}")
    with ExitStack() as stack:
        nodes = []
        for node in range(2):
            cache = folder / ("cache" if "shared" in request.param else f"cache-{node}")
            command = [*torchrun, f"--node-rank={node}", SCRIPT, "ddp", 1, 2]
            nodes.append(stack.enter_context(python(*command, cwd=folder, DATAMODULES_CACHE=cache)))
        for node in nodes:
            finish(node)
    return results(folder, world)


def global_batches(ranks, key="trained"):
    """Fails if the ranks took unequal numbers of steps."""
    return [[n for ids in step for n in ids] for step in zip(*(rank[key] for rank in ranks), strict=True)]


def flat(batches):
    return [number for batch in batches for number in batch]


def check_fit(launch, name):
    data = CASES[name].build(launch.folder / "raw" / name, batch_size=4 * launch.world)
    ranks, loader = launch.seen(name), data.train_dataloader()
    steps = global_batches(ranks)
    first, second = steps[: len(steps) // 2], steps[len(steps) // 2 :]
    assert sorted(flat(first)) == sorted(flat(second)) == list(loader.dataset)
    assert first != second
    assert all(ids for rank in ranks for ids in rank["trained"])
    if CASES[name].fixed_size:
        assert steps == [batch.example_id.tolist() for _ in range(2) for batch in loader]

    examples = data.val_dataloader().dataset
    assert sorted(flat(global_batches(ranks, "evaluated"))) == sorted([*examples, *examples])
    assert [rank["mean"] for rank in ranks] == pytest.approx([(len(examples) - 1) / 2] * launch.world)


@pytest.mark.parametrize("name", CASES)
def test_training_and_validation_see_each_example_once(launch, name):
    check_fit(launch, name)


def test_ddp_spawn_sees_each_example_once(tmp_path):
    run_python(SCRIPT, "spawn", 2, 1, cwd=prepared(tmp_path))
    check_fit(results(tmp_path, 2), next(iter(CASES)))


@pytest.mark.parametrize("name", CASES)
def test_every_rank_resumes_with_its_own_batches(launch, name):
    for unbroken, resumed in zip(launch.seen(name), launch.seen(f"{name}-resumed"), strict=True):
        assert resumed["digests"] == unbroken["digests"][3:]


@pytest.mark.parametrize("name", CASES)
def test_predict_returns_each_example_once(launch, name):
    examples = CASES[name].build(launch.folder / "raw" / name).predict_dataloader().dataset
    assert sorted(flat(rank["predicted"] for rank in launch.seen(f"{name}-more"))) == list(examples)


@pytest.mark.parametrize("name", CASES)
def test_without_a_trainer_loaders_follow_torch_distributed(launch, name):
    for fit, more in zip(launch.seen(name), launch.seen(f"{name}-more"), strict=True):
        assert more["without_trainer"] == flat(fit["trained"][len(fit["trained"]) // 2 :])


def test_fewer_evaluation_examples_than_ranks(launch):
    ranks = launch.seen("one-eval-example")
    assert global_batches(ranks, "evaluated") == [[0], [0]]
    assert [rank["mean"] for rank in ranks] == [0] * launch.world


def test_fewer_training_examples_than_ranks_is_an_error_on_every_rank(launch):
    for rank in launch.seen("too-few"):
        assert f"{launch.world - 1} examples, fewer than the {launch.world} ranks" in rank["error"]


def test_ranks_with_different_data_are_refused(launch):
    if launch.world == 1:
        pytest.skip("one rank cannot differ")
    assert all("different files or options" in rank["error"] for rank in launch.seen("unlike"))


def test_a_loader_passed_without_its_datamodule_is_sharded_once(launch):
    loader = Tiny(batch_size=4 * launch.world).train_dataloader()
    assert flat(global_batches(launch.seen("bare"))) == ids_of(loader) + ids_of(loader)


def test_a_one_device_trainer_inside_a_distributed_job_sees_everything(launch):
    assert all(flat(rank["evaluated"]) == list(range(7)) for rank in launch.seen("alone"))


def test_a_checkpoint_moves_between_device_counts_in_both_directions(launch):
    unbroken, resumed = Probe(), Probe()
    quiet_trainer(max_epochs=2).fit(unbroken, Tiny(count=50, batch_size=12))
    assert global_batches(launch.seen("from-one-rank")) == unbroken.trained[2:]
    path = launch.folder / "checkpoints-wide" / "step=3.ckpt"
    quiet_trainer(max_epochs=2).fit(resumed, Tiny(count=50, batch_size=12), ckpt_path=path)
    assert resumed.trained == unbroken.trained[3:]
