import re
from dataclasses import replace
from pathlib import Path

import pytest

from datamodules import DataError
from datamodules.cli import main
from datamodules.extend import Download
from examples import new_corpus
from tests.examples.tagging import rows
from tests.helpers import CHECKOUT, run_python
from tests.server import serve

EXAMPLES = CHECKOUT / "examples"
CONLLU = "# text = It's so\n1-2\tIt's|\n1\tIt\t_\tPRON|\n2\t's\t_\tAUX|\n2.1\tx\t_\tX|\n\n1\tSo\t_\tADV|\n\n"


def test_own_models_learn_on_two_devices():
    output = run_python(EXAMPLES / "own_models.py", 2)
    assert float(re.search(r"'val/precision@1': ([\d.]+)", output)[1]) > 0.15
    assert float(re.search(r"'val/auc': ([\d.]+)", output)[1]) > 0.65


def test_an_own_dataset_is_seen_once_under_ddp():
    assert "The last epoch had 1001 examples." in run_python(EXAMPLES / "own_dataset.py")


def test_fine_tuning_lowers_perplexity_and_saves_a_model(bert, tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

    GPT2LMHeadModel(GPT2Config(vocab_size=12, n_embd=32, n_layer=1, n_head=2)).save_pretrained("tiny")
    AutoTokenizer.from_pretrained(bert).save_pretrained("tiny")
    Path("text.txt").write_text("more golf news the winners rain\n" * 8000)
    output = run_python(EXAMPLES / "finetune.py", "tiny", "text.txt", "tuned")
    before, after = map(float, re.search(r"perplexity ([\d.]+) -> ([\d.]+)", output).groups())
    assert after < 0.8 * before
    assert AutoModelForCausalLM.from_pretrained("tuned").config.n_embd == 32


def test_the_new_corpus_is_short_and_works_on_the_command_line(capsys):
    assert len((EXAMPLES / "new_corpus.py").read_text().splitlines()) < 100
    data = ["--data", "examples.new_corpus.TaggingDataModule", "--data.variant", "synthetic"]
    main(["describe", *data])
    assert re.search(r"examples +50 +50 +50", capsys.readouterr().out)
    main(
        [
            "fit",
            *data,
            "--model",
            "tests.helpers.Probe",
            "--trainer.max_epochs=1",
            "--trainer.accelerator=cpu",
        ]
    )
    assert Path("lightning_logs/version_0/checkpoints/epoch=0-step=1.ckpt").exists()


def test_the_new_corpus_downloads_and_reads_conllu(tmp_path, monkeypatch):
    text = re.sub(r"(.*)\|", lambda row: row[1] + "\t_" * (9 - row[1].count("\t")), CONLLU)
    with serve(dict.fromkeys(new_corpus.FILES, text.encode())) as server:
        downloads = [Download(name, (f"{server.url}/ok/{name}",)) for name in new_corpus.FILES]
        monkeypatch.setitem(
            new_corpus.VARIANTS, "ewt", replace(new_corpus.VARIANTS["ewt"], downloads=downloads)
        )
        data = new_corpus.TaggingDataModule(cache_dir=tmp_path)
        (batch,) = data.val_dataloader()
    words, tags = data.vocabulary("words"), data.vocabulary("tags")
    found = [[(words[w], tags[t]) for w, t in zip(*row[1:], strict=True)] for row in sorted(rows(batch))]
    assert found == [[("it", "PRON"), ("'s", "AUX")], [("so", "ADV")]]
    with pytest.raises(DataError, match="has no file to train on"):
        new_corpus.TaggingDataModule(root=tmp_path / "stores").prepare_data()
