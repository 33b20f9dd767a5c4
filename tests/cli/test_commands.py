import csv
import re
import zipfile
from pathlib import Path
from pydoc import locate

import pytest
import torch
import yaml

from datamodules import MindDataModule
from datamodules.cli import main, presets
from models.nrms import NRMS
from tests.helpers import CHECKOUT, quiet_trainer, run_python
from tests.mind.files import write_generated

SMALL = ["--model.embedding=8", "--model.heads=2", "--model.head_width=4", "--model.query=4"]
QUIET = [
    "--trainer.accelerator=cpu",
    "--trainer.enable_progress_bar=false",
    "--trainer.enable_model_summary=false",
]
SAVE = [
    "--trainer.callbacks+=ModelCheckpoint",
    "--trainer.callbacks.every_n_train_steps=3",
    "--trainer.callbacks.save_top_k=-1",
    "--trainer.callbacks.filename={step}",
]


def checkpoint(version, step):
    return f"lightning_logs/version_{version}/checkpoints/step={step}.ckpt"


def last_metrics(version):
    with Path(f"lightning_logs/version_{version}/metrics.csv").open() as file:
        return {
            name: float(value)
            for name, value in list(csv.DictReader(file))[-1].items()
            if value and "/" in name
        }


def refusal(capsys, *args):
    with pytest.raises(SystemExit) as stop:
        main(args)
    assert stop.value.code == 1
    message = capsys.readouterr().err.rpartition("error: ")[2]
    assert 0 < len(message) < 700, message
    return message


@pytest.fixture
def fit(tmp_path):
    root = write_generated(tmp_path / "raw")["root"]
    data = ["--data", "mind", "--data.root", str(root), "--data.batch_size", "16", "--data.title_length", "7"]
    return ["fit", *data, *SMALL, *QUIET, *SAVE, "--trainer.max_epochs", "2"]


@pytest.mark.parametrize("command", ["validate", "test", "predict"])
def test_evaluating_a_checkpoint_warns_of_nothing(command, tmp_path, recwarn):
    main(["fit", "--data=table", "--data.variant=synthetic", "--trainer.max_epochs=1", *QUIET])
    (path,) = tmp_path.glob("lightning_logs/version_0/checkpoints/*.ckpt")
    recwarn.clear()
    main([command, f"--ckpt_path={path}", *QUIET])
    assert [str(warning.message) for warning in recwarn if issubclass(warning.category, UserWarning)] == []


def one_preset_per_model():
    """The corpora's own tests run the others, which differ only in their variant."""
    return list({presets.load(name)["model"]["class_path"]: name for name in presets.names()}.values())


@pytest.mark.parametrize("name", one_preset_per_model())
def test_every_preset_fits_tests_and_predicts(name, tmp_path):
    limits = [f"--trainer.limit_{stage}_batches=2" for stage in ("train", "val", "test", "predict")]
    main(["fit", "--data", name, "--data.variant=synthetic", "--trainer.max_epochs=1", *limits, *QUIET])
    (path,) = tmp_path.glob("lightning_logs/version_0/checkpoints/*.ckpt")
    for command in ("validate", "test", "predict"):
        main([command, "--ckpt_path", str(path), *limits, *QUIET])
    assert last_metrics(1).items() <= last_metrics(0).items()
    assert all(key.startswith("test/") for key in last_metrics(2))
    assert list(tmp_path.glob("prediction*"))


@pytest.mark.parametrize("name", one_preset_per_model())
def test_every_model_can_be_validated_before_it_is_fitted(name):
    preset = presets.load(name)
    data = locate(preset["data"]["class_path"])(
        **preset["data"].get("init_args", {}) | {"variant": "synthetic"}
    )
    model, trainer = (
        locate(preset["model"]["class_path"])(data.sizes),
        quiet_trainer(max_epochs=1, limit_train_batches=1, limit_val_batches=1),
    )
    (before,) = trainer.validate(model, data, verbose=False)
    trainer.fit(model, data)
    assert before.keys() < trainer.callback_metrics.keys()


def test_a_checkpoint_alone_resumes_to_the_same_weights_and_tests(fit):
    main(fit)
    main(["fit", "--ckpt_path", checkpoint(0, 3)])
    torch.testing.assert_close(*(torch.load(checkpoint(v, 12))["state_dict"] for v in (0, 1)), rtol=0, atol=0)
    main(["test", "--ckpt_path", checkpoint(1, 12)])
    assert last_metrics(2)["test/auc"] == last_metrics(0)["val/auc"]


def test_the_same_command_resumes_and_a_new_limit_replaces_the_old(fit):
    main(fit)
    main([*fit, "--ckpt_path", checkpoint(0, 9)])
    assert last_metrics(1) == last_metrics(0)
    main(["fit", "--ckpt_path", checkpoint(0, 9), "--trainer.max_steps=15"])
    assert Path(checkpoint(2, 15)).exists()


def test_flags_win_over_a_checkpoint_or_are_refused(fit, capsys):
    main(fit)
    resume = ["fit", "--ckpt_path", checkpoint(0, 3)]
    main(
        [*resume, "--model.lr=0.5", "--model.dropout=0", "--data.eval_batch_size=3", "--trainer.max_steps=6"]
    )
    saved = torch.load(checkpoint(1, 6))
    assert saved["optimizer_states"][0]["param_groups"][0]["lr"] == 0.5
    assert (
        saved["hyper_parameters"]["dropout"],
        saved["datamodule_hyper_parameters"]["eval_batch_size"],
    ) == (0, 3)
    assert not Path(checkpoint(1, 9)).exists()
    assert "was 16 and is now 8" in refusal(capsys, *resume, "--data.batch_size=8")
    assert "negatives was 4 and is now 2" in refusal(capsys, *resume, "--data.negatives=2")
    assert "do not fit" in refusal(capsys, *resume, "--model.heads=4")
    assert "vocabulary" in refusal(capsys, *resume, "--data.min_count=3")
    assert "another optimiser" in refusal(capsys, *resume, "--optimizer=SGD")
    assert "glove" in refusal(capsys, *resume, "--model.glove=vectors.txt")


def test_a_checkpoint_from_a_plain_trainer_works_too(tmp_path):
    data = MindDataModule(root=write_generated(tmp_path / "raw")["root"], history_length=3)
    (trainer := quiet_trainer(max_epochs=1)).fit(NRMS(data.sizes, embedding=8, heads=2), data)
    trainer.save_checkpoint("plain.ckpt", weights_only=False)
    main(["validate", "--ckpt_path", "plain.ckpt", *QUIET])
    assert last_metrics(0)["val/auc"] == pytest.approx(trainer.callback_metrics["val/auc"].item())


def test_print_config_prepares_nothing_and_its_output_runs(fit, tmp_path, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*fit, f"--data.cache_dir={tmp_path / 'cache'}", "--print_config"])
    Path("run.yaml").write_text(text := capsys.readouterr().out)
    assert yaml.safe_load(text)["data"]["init_args"]["title_length"] == 7
    assert not (tmp_path / "cache").exists()
    main(["prepare", "--config", "run.yaml"])
    assert len(list(tmp_path.glob("cache/stores/*-train-*/manifest.json"))) == 1
    main(["fit", "--config", "run.yaml"])
    main(["test", "--config", "lightning_logs/version_0/config.yaml", "--ckpt_path", checkpoint(0, 12)])
    assert last_metrics(1)["test/auc"] == last_metrics(0)["val/auc"]


def test_a_config_changes_the_preset_and_a_users_model_needs_no_sizes():
    Path("mine.yaml").write_text("data: {variant: synthetic, batch_size: 2000}\ntrainer: {max_epochs: 1}")
    main(["fit", "--config", "mine.yaml", "--data=MIND", "--model", "tests.helpers.Probe", *QUIET])
    assert Path("lightning_logs/version_0/checkpoints/epoch=0-step=2.ckpt").exists()


@pytest.mark.parametrize("flags", [["--data.help", "mind"], ["--data", "mind", "--data.help"]])
def test_data_help_describes_own_and_shared_options(flags, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["fit", *flags])
    text = " ".join(capsys.readouterr().out.split())
    assert "Unclicked candidates drawn for each click" in text
    assert "Training examples per step" in text


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("fit --data mnid", "Did you mean 'mind'"),
        ("fti", "Did you mean 'fit'"),
        ("fit", "Choose a corpus"),
        ("fit --data mind --data.root nowhere", "nowhere does not exist"),
        ("prepare --data mind --data.root .", "has no train/"),
        ("fit --data mind --data.variant huge", "synthetic"),
        ("fit --data mind --data.variant synthetic --data.bacth_size 3", "bacth_size"),
        ("fit --data mind --data.variant synthetic --data.batch_size -1", "batch_size must be"),
        ("fit --data mind --data.variant synthetic --model no.Such", "no.Such"),
        ("fit --data mind --data.variant synthetic --model.heads 0", "heads must be"),
        ("fit --data mind --data.variant synthetic --trainer.accelerator tpu", "torch_xla"),
        ("fit --data mind --data.variant synthetic --trainer.val_check_interval 9999", "val_check_interval"),
        (
            "fit --data text --data.layout shufled",
            r"^(.*\n){0,2}Expected .*shuffled.*\nGiven value: shufled\n$",
        ),
        ("fit --config nowhere.yaml", "nowhere.yaml"),
        ("test --ckpt_path nowhere.ckpt", "no checkpoint at nowhere.ckpt"),
        (f"test --ckpt_path {__file__}", "is not a checkpoint"),
        ("test --data mind --data.variant synthetic --ckpt_path best", "best"),
    ],
)
def test_a_mistake_gets_a_short_message(args, message, capsys):
    assert re.search(message, refusal(capsys, *args.split()))


def test_list_and_the_package_import_nothing_heavy():
    code = "import sys, datamodules.cli as c; c.main(['list']); "
    code += "print({'torch', 'transformers', 'nltk'} & {*sys.modules})"
    output = run_python("-c", code)
    assert re.search(r"mind: .*\n.*84 MB.*\n.*non-commercial", output)
    assert output.endswith("set()\n")


def test_two_devices_train_and_then_score_and_predict_as_one_does(fit):
    def prediction():
        return zipfile.ZipFile("prediction.zip").read("prediction.txt")

    train, two = CHECKOUT / "train.py", ["--trainer.devices", "2", *QUIET]
    run_python(train, *fit, "--data.batch_size=8", *two)
    main(["validate", "--ckpt_path", checkpoint(0, 12), *QUIET])
    assert last_metrics(1) == pytest.approx(last_metrics(0), abs=1e-6)
    main(["predict", "--ckpt_path", checkpoint(0, 12), *QUIET])
    alone = prediction()
    Path("prediction.zip").unlink()
    run_python(train, "predict", "--ckpt_path", checkpoint(0, 12), *two)
    assert prediction() == alone


def test_a_config_of_the_users_is_kept():
    Path("config.yaml").write_text("mine")
    main(
        [
            "fit",
            "--data=table",
            "--data.variant=synthetic",
            "--trainer.max_steps=1",
            "--trainer.logger=false",
            *QUIET,
        ]
    )
    assert Path("config.yaml").read_text() == "mine"
    assert "TableDataModule" in Path("config-1.yaml").read_text()


@pytest.mark.parametrize("preset", ["table", "mind"])
def test_mixed_precision_with_clipping(preset):
    flags = ["--trainer.precision=bf16-mixed", "--trainer.gradient_clip_val=1", "--trainer.max_steps=2"]
    flags += ["--trainer.limit_val_batches=0", *(SMALL if preset == "mind" else [])]
    main(["fit", f"--data={preset}", "--data.variant=synthetic", *flags, *QUIET])
    weights = torch.load(next(Path().rglob("*step=2.ckpt")), weights_only=True)["state_dict"]
    assert all(tensor.isfinite().all() for tensor in weights.values())
