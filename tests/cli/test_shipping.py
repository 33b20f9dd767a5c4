"""Train, delete the training files and the cache, and predict on a new file from the checkpoint alone."""

import csv
import shutil
import zipfile
from pathlib import Path

import pytest

from datamodules.cli import main
from datamodules.criteo.synthetic import write_corpus as write_clicks
from datamodules.dialog.synthetic import write_split as write_dialogues
from datamodules.lm.synthetic import write_text
from datamodules.mind.synthetic import write_corpus as write_news
from tests.cli.test_commands import QUIET, SMALL
from tests.lm.files import write

# By preset: the real corpus's folder, the file whose first lines are the new input, and flags.
CORPORA = {
    "mind": ("mind", "dev/behaviors.tsv", SMALL),
    "criteo": ("criteo", "test.txt", []),
    "ptb": ("ptb", "ptb.test.txt", []),
    "dailydialog": ("dailydialog", "test/dialogues_test.txt", ["--data.batch_size=8"]),
    "sst2": ("sst2", "test.tsv", []),
}
NEW_ROWS = 5


def generate(preset, root):
    root.mkdir()
    if preset == "mind":
        write_news(root)
    elif preset == "criteo":
        write_clicks(root, 200)
    elif preset == "ptb":
        for seed, split in enumerate(["train", "valid", "test"]):
            write_text(root / f"ptb.{split}.txt", 200, words=30, seed=seed)
    elif preset == "dailydialog":
        for seed, split in enumerate(["train", "validation", "test"]):
            write_dialogues(root, split, 20, 64, seed)
    else:
        for split in ("train", "dev", "test"):
            write(
                root / f"{split}.tsv",
                "sentence\tlabel\n" + "".join(f"{split} w{n}\t{n % 2}\n" for n in range(50)),
            )


def new_input(source):
    """What to pass as predict."""
    lines = [line for line in source.read_text().splitlines(keepends=True) if line.strip()]
    has_header = source.name == "test.tsv"
    new = write(f"new/{source.name}", "".join(lines[: NEW_ROWS + has_header]))
    if source.name != "behaviors.tsv":
        return new
    shutil.copy(source.with_name("news.tsv"), "new")
    return "new"


def rows_in(path):
    if path.suffix == ".zip":
        return zipfile.Path(path, "prediction.txt").read_text().splitlines()
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("is_real", [False, True], ids=["generated", "real"])
@pytest.mark.parametrize("preset", CORPORA)
def test_a_checkpoint_is_enough_to_predict(preset, is_real, real, tmp_path, monkeypatch):
    folder, source, flags = CORPORA[preset]
    root = tmp_path / "root"
    if is_real:
        shutil.copytree(real(folder), root)
    else:
        generate(preset, root)
    new = new_input(root / source)
    monkeypatch.setenv("DATAMODULES_CACHE", str(tmp_path / "cache"))
    brief = ["--trainer.max_steps=3", "--trainer.limit_val_batches=0"]
    main(["fit", f"--data={preset}", f"--data.root={root}", *flags, *brief, *QUIET])
    (checkpoint,) = Path().rglob("*.ckpt")
    predict = ["predict", f"--ckpt_path={checkpoint}", f"--data.predict={new}", *QUIET]

    main(predict)
    shutil.rmtree(root)
    shutil.rmtree("cache")
    main(predict)
    before, after = map(rows_in, Path().glob("prediction*"))
    assert before == after
    assert len(after) == NEW_ROWS
    assert [store.name.split("-")[-2] for store in Path("cache/stores").iterdir()] == ["predict"]


def test_kept_columns_and_every_probability_are_written_for_each_input_row():
    write("a.csv", "text,label\n" + "".join(f"w{n},{'abc'[n % 3]}\n" for n in range(60)))
    main(["fit", "--data=table", "--data.train=a.csv", "--trainer.max_epochs=1", *QUIET])
    (checkpoint,) = Path().rglob("*.ckpt")
    write("new.csv", "id,text\n007,w1 w2 w3\n1.10,\n 3,w2\n")
    main(["predict", f"--ckpt_path={checkpoint}", "--data.predict=new.csv", "--data.keep=[id]", *QUIET])
    rows = rows_in(Path("prediction.csv"))
    assert [row["id"] for row in rows] == ["007", "1.10", " 3"]
    for row in rows:
        assert sum(float(row[f"probability_{name}"]) for name in "abc") == pytest.approx(1, abs=1e-5)
        assert row["probability"] == row[f"probability_{row['prediction']}"]


def test_a_new_model_can_be_trained_with_a_saved_state(capsys):
    write("a.csv", "review,stars\n" + "".join(f"w{n},{n % 2}\n" for n in range(60)))
    columns = ["--data.text=[review]", "--data.label=stars"]
    main(["fit", "--data=table", "--data.train=a.csv", *columns, "--trainer.max_epochs=1", *QUIET])
    (checkpoint,) = Path().rglob("*.ckpt")
    Path("a.csv").unlink()
    write("b.csv", "review,stars\n" + "".join(f"new{n},{n % 2}\n" for n in range(60)))
    main(["describe", f"--data.fitted={checkpoint}", "--data.train=b.csv"])
    assert "unknown tokens" in (text := capsys.readouterr().out)
    assert "100.00%" in text.partition("unknown tokens")[2].splitlines()[0]
