"""A checkpoint is enough to restore a model, and its weights meet only their own vocabulary."""

import copy
import pickle
import shutil
from pathlib import Path

import pytest
import torch
import transformers

from datamodules import (
    CriteoDataModule,
    DataError,
    DialogDataModule,
    LanguageModelDataModule,
    MindDataModule,
    TableDataModule,
)
from datamodules.cli import main
from models.classifier import Classifier
from models.dialog import HRED
from models.dlrm import DLRM
from models.lstm import LSTM
from models.nrms import NRMS
from tests.helpers import quiet_trainer

SMALL = {
    NRMS: (MindDataModule, {"embedding": 8, "heads": 2, "head_width": 4, "query": 4}),
    Classifier: (TableDataModule, {"width": 8}),
    DLRM: (CriteoDataModule, {"bottom": [4], "top": [4]}),
    LSTM: (LanguageModelDataModule, {"embedding": 8, "hidden": 8}),
    HRED: (DialogDataModule, {"width": 8}),
}
each_task = pytest.mark.parametrize("kind", SMALL)
with_an_encoder = pytest.mark.parametrize("kind", [Classifier, NRMS])


def data_for(kind, **options):
    return SMALL[kind][0](variant="synthetic", batch_size=4, **options)


def build(kind, sizes, **options):
    return kind(sizes, **SMALL[kind][1], **options)


def with_digest(data, digest):
    sizes = {key: value for key, value in data.sizes.items() if key != "vocabulary_digest"}
    return sizes if digest is None else sizes | {"vocabulary_digest": digest}


def train_and_save(model, data):
    trainer = quiet_trainer(max_steps=1, limit_val_batches=0)
    trainer.fit(model, data)
    trainer.save_checkpoint("model.ckpt", weights_only=False)
    return torch.load("model.ckpt", weights_only=True)


def outputs(model, data):
    return model.eval()(next(iter(data.val_dataloader())))


def encoder_of(model):
    return model.encoder if isinstance(model, Classifier) else model.text.model


@pytest.fixture
def encoder(bert, tmp_path):
    """A copy that a test may delete."""
    return str(shutil.copytree(bert, tmp_path / "encoder"))


@with_an_encoder
def test_a_checkpoint_needs_no_encoder_folder(kind, bert, encoder):
    data = data_for(kind, tokenizer=bert)
    model = build(kind, data.sizes, encoder=encoder)
    train_and_save(model, data)
    shutil.rmtree(encoder)

    restored = kind.load_from_checkpoint("model.ckpt", weights_only=True)
    assert torch.equal(outputs(restored, data), outputs(model, data))
    train_and_save(restored, data)
    assert torch.equal(outputs(kind.load_from_checkpoint("model.ckpt"), data), outputs(restored, data))


def test_the_encoder_of_an_encoder_decoder_is_restored_too(bert, encoder):
    config = transformers.T5Config(vocab_size=12, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    transformers.T5Model(config).save_pretrained(encoder)
    data = data_for(Classifier, tokenizer=bert)
    model = Classifier(data.sizes | {"tokenizer": encoder}, encoder=encoder)
    train_and_save(model, data)
    shutil.rmtree(encoder)
    assert torch.equal(outputs(Classifier.load_from_checkpoint("model.ckpt"), data), outputs(model, data))


@pytest.mark.parametrize(("preset", "kind"), [("table", Classifier), ("mind", NRMS)])
def test_the_cli_predicts_with_no_encoder_folder(preset, kind, bert, encoder):
    data_flags = [f"--data={preset}", "--data.variant=synthetic", f"--data.tokenizer={bert}"]
    limits = ["--trainer.max_steps=1", "--trainer.limit_val_batches=0", "--trainer.accelerator=cpu"]
    main(["fit", *data_flags, f"--model.encoder={encoder}", *limits])
    (path,) = Path().glob("lightning_logs/*/checkpoints/*.ckpt")
    shutil.rmtree(encoder)
    main(["predict", f"--ckpt_path={path}", "--trainer.limit_predict_batches=1", "--trainer.accelerator=cpu"])
    assert len(list(Path().glob("prediction.*"))) == 1
    torch.testing.assert_close(kind.load_from_checkpoint(path).state_dict(), torch.load(path)["state_dict"])


@with_an_encoder
@pytest.mark.parametrize("first_use", ["forward", "state_dict", "partial load", "deepcopy", "pickle"])
def test_a_new_model_with_old_hyperparameters_gets_the_pretrained_weights(kind, bert, first_use):
    data = data_for(kind, tokenizer=bert)
    model = kind(**build(kind, data.sizes, encoder=bert).hparams)
    if first_use == "deepcopy":
        model = copy.deepcopy(model)
    if first_use == "pickle":
        model = pickle.loads(pickle.dumps(model))

    if first_use == "state_dict":
        model.state_dict()
    elif first_use == "partial load":
        model.load_state_dict({}, strict=False)
    else:
        with torch.inference_mode():
            outputs(model, data)
    pretrained = transformers.AutoModel.from_pretrained(bert)
    torch.testing.assert_close(list(encoder_of(model).parameters()), list(pretrained.parameters()))
    outputs(model, data)[0, 0].backward()


def test_a_new_model_whose_encoder_is_gone_is_refused_and_not_left_random(bert, encoder):
    data = data_for(Classifier, tokenizer=bert)
    hyperparameters = Classifier(data.sizes, encoder=encoder).hparams
    shutil.rmtree(encoder)
    with pytest.raises(DataError, match="cannot load"):
        quiet_trainer(max_steps=1).fit(Classifier(**hyperparameters), data)


@with_an_encoder
def test_a_checkpoint_without_the_config_loads_by_name(kind, bert):
    data = data_for(kind, tokenizer=bert)
    model = build(kind, data.sizes, encoder=bert)
    checkpoint = train_and_save(model, data)
    del checkpoint["hyper_parameters"]["encoder_config"]
    torch.save(checkpoint, "old.ckpt")
    assert torch.equal(outputs(kind.load_from_checkpoint("old.ckpt"), data), outputs(model, data))


def test_a_config_of_an_unknown_architecture_is_refused(bert):
    saved = {"name": bert, "config": {"model_type": "mine", "auto_map": {"AutoModel": "mine.Model"}}}
    with pytest.raises(DataError, match="from its encoder_config"):
        Classifier(data_for(Classifier, tokenizer=bert).sizes, encoder=bert, encoder_config=saved)


def test_a_checkpoint_needs_no_glove_file():
    data = data_for(NRMS)
    Path("glove.txt").write_text(f"{data.vocabulary()[5]} 1 2 3 4 5 6 7 8\n")
    train_and_save(build(NRMS, data.sizes, glove="glove.txt"), data)
    Path("glove.txt").unlink()
    restored = NRMS.load_from_checkpoint("model.ckpt")
    quiet_trainer(max_steps=2, limit_val_batches=0).fit(restored, data, ckpt_path="model.ckpt")
    assert restored.text.embedding[5].tolist() == pytest.approx(range(1, 9), abs=0.01)


@each_task
def test_weights_of_another_vocabulary_are_refused(kind):
    data = data_for(kind)
    digest = data.sizes["vocabulary_digest"]
    weights = train_and_save(build(kind, with_digest(data, digest)), data)["state_dict"]

    other = build(kind, with_digest(data, "other"))
    before = copy.deepcopy(other.state_dict())
    with pytest.raises(DataError, match=r"another vocabulary.*fitted="):
        other.load_state_dict(weights)
    torch.testing.assert_close(other.state_dict(), before)
    with pytest.raises(DataError, match="another vocabulary"):
        kind.load_from_checkpoint("model.ckpt", sizes=with_digest(data, "other"))

    build(kind, with_digest(data, digest)).load_state_dict(weights)
    unknown = build(kind, with_digest(data, None))
    unknown.load_state_dict(weights)
    other.load_state_dict(unknown.state_dict())
    assert list(weights) == list(unknown.state_dict())


def test_a_model_inside_a_users_module_is_checked_too():
    data = data_for(LSTM)
    one = torch.nn.Sequential(build(LSTM, with_digest(data, "one")))
    other = torch.nn.Sequential(build(LSTM, with_digest(data, "other")))
    with pytest.raises(DataError, match="another vocabulary"):
        other.load_state_dict(one.state_dict())


@each_task
def test_a_checkpoint_with_no_digest_is_known_by_its_datamodules_state(kind):
    data = data_for(kind)
    sizes = with_digest(data, None)
    train_and_save(build(kind, sizes), data)
    digest = data.sizes["vocabulary_digest"]

    restored = kind.load_from_checkpoint("model.ckpt", sizes=sizes)
    assert restored.hparams["sizes"]["vocabulary_digest"] == digest
    assert "vocabulary_digest" not in sizes
    kind.load_from_checkpoint("model.ckpt", sizes=with_digest(data, digest))
    with pytest.raises(DataError, match=r"another vocabulary.*fitted="):
        kind.load_from_checkpoint("model.ckpt", sizes=with_digest(data, "other"))


def test_class_names_that_look_like_numbers_survive_the_cli():
    classes = ["007", "1.10", "1e3", "no", "null1"]
    Path("a.csv").write_text("text,label\n" + "".join(f"w{n},{classes[n % 5]}\n" for n in range(50)))
    main(
        [
            "fit",
            "--data=table",
            "--data.train=a.csv",
            "--data.task=classification",
            "--trainer.max_epochs=1",
            "--trainer.accelerator=cpu",
        ]
    )
    path = next(Path().rglob("*.ckpt"))
    main(["predict", f"--ckpt_path={path}", "--data.predict=a.csv", "--trainer.accelerator=cpu"])
    assert sorted(torch.load(path, weights_only=True)["hyper_parameters"]["sizes"]["classes"]) == classes
    header = next(Path().rglob("prediction*.csv")).read_text().splitlines()[0]
    assert all(name in header for name in classes)
