"""Users' own files: which are read, what is held out, and what a checkpoint alone can score."""

import csv
import gzip
import json
import math
import random
import shutil
from collections import Counter
from itertools import pairwise
from pathlib import Path

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest
import torch

from datamodules import DataError
from datamodules import LanguageModelDataModule as Text
from datamodules.core.text.huggingface import load_pretrained
from datamodules.lm import parts, reader
from models.lstm import LSTM
from tests.helpers import quiet_trainer
from tests.lm.files import LINES, plain_words, symbols, write, write_layout

SPLITS = ("train", "val", "test")


@pytest.fixture(autouse=True)
def own_cache(isolated, monkeypatch, tmp_path):
    monkeypatch.setenv("DATAMODULES_CACHE", str(tmp_path / "cache"))


@pytest.fixture(params=[97, 1 << 19], ids=["many blocks", "one block"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_BYTES", request.param)
    monkeypatch.setattr(parts, "PART_BYTES", 3 * request.param)


def save(name, texts, column="text"):
    """Write texts in the format that the name's endings say."""
    path = write(name, "")
    table = pa.table({"id": range(len(texts)), column: texts})
    if path.suffix in (".gz", ".zst"):
        plain = save(path.with_suffix(""), texts, column)
        with pa.output_stream(path) as stream:
            stream.write(plain.read_bytes())
        plain.unlink()
    elif path.suffix == ".parquet":
        pq.write_table(table, path)
    elif path.suffix == ".arrow":
        feather.write_feather(table, path)
    elif path.suffix == ".xlsx":
        table.to_pandas().to_excel(path, index=False)
    elif path.suffix in (".csv", ".tsv"):
        table.to_pandas().to_csv(path, index=False, sep="," if path.suffix == ".csv" else "\t")
    elif path.name == "array.json":
        write(path, json.dumps(table.to_pylist(), indent=1))
    elif path.suffix == ".txt":
        write(path, "".join(f"{text}\n" for text in texts))
    else:
        write(path, "".join(f"{json.dumps(record)}\n" for record in table.to_pylist()))
    return path


def numbered(word, count=30):
    """Four tokens each, with the end symbol."""
    return [f"{word} number {number}" for number in range(count)]


def documents(data, split="train"):
    ends = [0, *data.store(split).array("ends").tolist()]
    return [data.decode(data.tokens(split)[start:stop]) for start, stop in pairwise(ends)]


def with_val(train, **options):
    return Text(train=train, val=write("valid.txt", "the"), **options)


# Which files are read


@pytest.mark.parametrize("option", ["root", "train"])
@pytest.mark.parametrize(
    "name",
    [
        "{}/part0.jsonl",
        "data/{}-00000-of-00001.parquet",
        "stories_{}.txt",
        "c4-{}.00000-of-00001.jsonl.gz",
        "ptb.{}.txt",
    ],
)
def test_files_named_for_a_held_out_split_never_train(name, option):
    words = {"train": "train", "val": "validation", "test": "test"}
    for word in words.values():
        save(f"corpus/{name.format(word)}", numbered(f"{word}word"))
    data = Text(**{option: "corpus"}, tokenizer="byte", document="line")
    for split, word in words.items():
        assert data.decode(data.tokens(split)).splitlines() == numbered(f"{word}word")
    assert [len(Text(**{option: "corpus"}).tokens(split)) for split in SPLITS] == [120, 120, 120]


@pytest.mark.parametrize("option", ["root", "train"])
def test_every_shard_is_read_whatever_its_ending(option):
    for name in ("a.jsonl", "b.json.gz", "c.jsonl.zst", "d.ndjson"):
        save(f"corpus/{name}", numbered(name[0]))
    data = Text(**{option: "corpus"}, val=write("valid.txt", "a").absolute())
    assert symbols(data) == plain_words("\n".join(text for word in "abcd" for text in numbered(word)))
    assert len(data.tokens()) == 480


def test_files_about_the_data_are_reported_and_not_read():
    save("corpus/part0.jsonl", numbered("corpus", 60))
    write("corpus/README.md", "# A card")
    write("corpus/LICENSE", "Some terms")
    write("corpus/cover.png", b"\x89PNG\0")
    data = Text(train="corpus")
    assert sum(len(data.tokens(split)) for split in SPLITS) == 240
    assert data.report["files not read: LICENSE, README.md, cover.png"] == 3


def test_a_file_with_its_gzip_and_its_link_is_read_once():
    path = save("corpus/a.txt", numbered("a", 100))
    write("corpus/a.txt.gz", gzip.compress(path.read_bytes()))
    Path("corpus/b.txt").symlink_to("a.txt")
    data = Text(root="corpus")
    assert [len(data.tokens(split)) for split in SPLITS] == [360, 20, 20]


def test_a_glob_works_in_a_folder_with_a_bracket(monkeypatch):
    save("runs[1]/a.csv", numbered("a"))
    monkeypatch.chdir("runs[1]")
    assert len(with_val("*.csv").tokens()) == 120


def test_a_folder_may_be_a_url(tmp_path):
    for split in SPLITS:
        with fsspec.open(f"memory://{tmp_path.name}/{split}.txt.gz", "wt", compression="gzip") as file:
            file.write(f"the {split} text")
    data = Text(train=f"memory://{tmp_path.name}", tokenizer="byte")
    assert [documents(data, split) for split in SPLITS] == [[f"the {split} text"] for split in SPLITS]


def test_any_variant_takes_your_own_training_files():
    data = with_val(write("mine.txt", "a a a b\n"), variant="lm1b")
    assert symbols(data) == ["<S>", "a", "a", "a", "<UNK>", "</S>"]


def test_wikitext_keeps_the_rows_of_other_parquet_files_apart():
    assert documents(with_val(save("mine.parquet", ["a b", "c"]), variant="wikitext2")) == ["a b\n", "c\n"]


# Formats

TEXTS = ['He said, "no"', "two\nlines", "caf\u00e9; 1.10", " spaced\tout "]


@pytest.mark.parametrize(
    "name", ["a.csv", "a.tsv", "a.csv.gz", "a.xlsx", "a.arrow", "a.parquet", "array.json"]
)
def test_a_table_gives_its_text_column_alone(blocks, name):
    data = with_val(save(name, TEXTS, "body"), text_field="body", tokenizer="byte")
    assert documents(data) == [f"{text}\n" for text in TEXTS]
    with pytest.raises(DataError, match=r"(?s)'text'.*(text_field.*'body'|'body'.*text_field)"):
        with_val(name).prepare_data()


@pytest.mark.parametrize(
    "records",
    [
        pd.DataFrame({"text": TEXTS}),
        pd.DataFrame({"Text": pd.Categorical(TEXTS)}),
        pa.table({"text": TEXTS}),
        [{"text": text} for text in TEXTS],
    ],
    ids=["DataFrame", "categories", "Arrow", "dicts"],
)
def test_data_in_memory_is_read_like_a_file(blocks, records):
    assert documents(with_val(records, tokenizer="byte")) == [f"{text}\n" for text in TEXTS]


def test_a_delimiter_and_an_encoding_can_be_named():
    path = write("a.csv", "id~text\n1~caf\u00e9, noir\n".encode("latin-1"))
    assert documents(with_val(path, delimiter="~", encoding="latin-1")) == ["caf\u00e9, noir\n"]
    assert documents(with_val(write("b.txt", "caf\u00e9".encode("cp1252")), encoding="cp1252")) == [
        "caf\u00e9\n"
    ]


@pytest.mark.parametrize("tokenizer", ["word", "character", "byte"])
@pytest.mark.parametrize("name", ["ids.bin", "ids", "ids.txt"])
def test_binary_data_is_not_taken_for_text(name, tokenizer):
    with pytest.raises(DataError, match="binary"):
        with_val(write(name, b"a b\n" * 100 + b"\x01\0\x02\0" * 50), tokenizer=tokenizer).prepare_data()


@pytest.mark.parametrize("form", ['<doc id="1">\n{}\n</doc>\n', '{{"id": "1", "text": "{}"}}\n'])
def test_wikiextractors_escapes_are_undone_once(form):
    write("w/AA/wiki_00", form.format("AT&amp;T: 1 &lt; 2 &gt; 0, spelt &amp;lt;"))
    write("w/valid.txt", "AT&T")
    assert documents(Text(variant="wiki", root="w")) == ["AT&T: 1 < 2 > 0, spelt &lt;\n"]


# Hold-outs


def test_each_file_gives_its_share_to_the_hold_out(blocks):
    save("corpus/a_large.txt", numbered("large", 1000))
    save("corpus/b_small.txt", numbered("small", 100))
    data = Text(root="corpus")
    counts = [Counter(symbols(data, split)) for split in SPLITS]
    assert [(found["large"], found["small"]) for found in counts] == [(900, 90), (50, 5), (50, 5)]
    assert data.report["val tokens taken from the end of the training text"] == 220


@pytest.mark.parametrize("eos", [True, False])
def test_the_pieces_of_two_whole_files_stay_two_documents(blocks, eos):
    first = "a" * 180 + "b" * 10 + "c" * (10 - eos)
    write("corpus/1.txt", first)
    write("corpus/2.txt", "x" * 360 + "y" * 20 + "z" * 20)
    data = Text(root="corpus", tokenizer="byte", eos=eos)
    end = "\n" * eos
    assert documents(data) == ["a" * 180 + end, "x" * 360]
    assert documents(data, "val") == ["b" * 10 + end, "y" * 20]
    assert documents(data, "test") == [first[190:] + end, "z" * 20]


@pytest.mark.parametrize("eos", [True, False])
@pytest.mark.parametrize("document", ["line", "whole"])
@pytest.mark.parametrize("files", [3, 15, 50])
def test_every_word_is_in_one_split_and_no_document_spans_two_files(blocks, files, document, eos):
    draw = random.Random(files)
    words = []
    for file in range(files):
        own = [f"{file}-{number}" for number in range(draw.choice([0, 1, 7, 40, 300]) if file else 100)]
        write(f"corpus/{file}.txt", "".join(word + draw.choice([" ", " ", "\n", "\n\n"]) for word in own))
        words += own
    data = Text(train="corpus", vocabulary_file=write("words", "\n".join(words)), document=document, eos=eos)
    found = [text.split() for split in SPLITS for text in documents(data, split)]
    assert sorted(word for text in found for word in text) == sorted(words)
    assert all(len({word.partition("-")[0] for word in text}) <= 1 for text in found)


def test_many_small_files_are_held_out_whole(blocks):
    texts = [f"story {number:02} ends here" for number in range(60)]
    for number, text in enumerate(texts):
        write(f"corpus/stories/{number}.txt", text)
    write("corpus/z.txt", "z" * 2000)
    data = Text(root="corpus", tokenizer="byte")
    stories = [f"{text}\n" for text in texts]
    assert documents(data) == [*stories[:54], "z" * 1800]
    assert documents(data, "val") == [*stories[54:57], "z" * 100]
    assert documents(data, "test") == [*stories[57:], "z" * 100]


@pytest.mark.parametrize("options", [{}, {"eos": False}, {"sentence_marks": True}, {"tokenizer": "byte"}])
def test_documents_that_a_given_file_shares_with_training_are_counted(options):
    training = save("a.jsonl", ["a b c d e", "", "b a", "c", "e d c b a"])
    held_out = save("b.jsonl", ["b a", "", "a b", "a e c d e", "e d c b a", "b a"])
    data = Text(train=training, val=held_out, **options)
    assert data.report == {"val rows that are also in training": 3, "records with an empty text": 2}


def test_a_copy_of_a_whole_training_file_is_counted_and_described():
    training = [write("a.txt", LINES), write("b.txt", "another text")]
    data = Text(train=training, val=write("copy.txt", LINES), tokenizer="byte", batch_size=2)
    assert data.report == {"val rows that are also in training": 1}
    (row,) = (line for line in data.describe().splitlines() if "overlap" in line)
    assert row.split()[-1] == "100.00%"


def test_a_published_corpus_is_not_searched_for_shared_lines(tmp_path):
    root = write_layout("ptb", tmp_path / "raw")
    shared = "val rows that are also in training"
    assert shared not in Text(variant="ptb", root=root).report
    assert Text(root=root).report[shared] == 96  # the lines that are not blank


# Tokenisers and parts


def test_a_tokeniser_with_no_end_token_is_refused_where_documents_need_one(bert):
    tokenizer = load_pretrained("AutoTokenizer", bert)
    tokenizer.sep_token = None
    tokenizer.save_pretrained("no-end")
    records = save("a.jsonl", ["golf", "rain"])
    with pytest.raises(DataError, match=r"no end or separator token.*eos=False"):
        with_val(records, tokenizer="no-end").prepare_data()
    assert with_val(records, tokenizer="no-end", eos=False).tokens().tolist() == [5, 8]
    assert with_val(write("a.txt", "golf rain"), tokenizer="no-end").tokens().tolist() == [5, 8]


def test_a_tokeniser_object_serves_like_its_folder(bert):
    data = with_val(
        save("a.jsonl", ["golf winners", "rain"]), tokenizer=load_pretrained("AutoTokenizer", bert)
    )
    assert data.tokens().tolist() == [5, 6, 7, 3, 8, 3]
    data.save_fitted("fitted.pt")
    assert Text(fitted="fitted.pt").encode(["rain"]).targets[:, 0].tolist() == [8, 3]


@pytest.mark.parametrize("name", ["bpe.codes", "chat_template.jinja"])
def test_any_edit_in_a_tokenisers_folder_builds_again(bert, name):
    shutil.copytree(bert, "tokenizer")
    write("a.txt", "golf")
    folders = set()
    for content in ("one", "another"):
        write(f"tokenizer/{name}", content)
        folders.add(with_val("a.txt", tokenizer="tokenizer").fitted_state.folder)
    assert len(folders) == 2


def test_a_zeroed_array_is_built_again():
    options = {"train": write("a.txt", LINES), "val": write("valid.txt", "the")}
    path = Text(**options).store("train").folder / "tokens.bin"
    path.write_bytes(bytes(path.stat().st_size))
    assert symbols(Text(**options)) == plain_words(LINES)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "A b\n"),
        ({"lowercase": True}, "a b\n"),
        ({"eos": False}, "A b"),
        ({"text_field": "title"}, "T\n"),
        ({"tokenizer": "byte"}, "A  b\n"),
    ],
)
def test_parts_outlive_a_failure_and_serve_only_the_same_options(monkeypatch, options, expected):
    monkeypatch.setattr(parts, "PART_BYTES", 1)
    write("corpus/1.jsonl", '{"text": "A  b", "title": "T"}')
    write("corpus/2.jsonl", "broken")
    write("valid.txt", "the")
    with pytest.raises(DataError, match=r"2\.jsonl, line 1"):
        Text(train="corpus", val="valid.txt").prepare_data()

    written = []
    write_part = parts._write_part
    monkeypatch.setattr(
        parts, "_write_part", lambda *args, **kwargs: written.append(write_part(*args, **kwargs))
    )
    write("corpus/2.jsonl", '{"text": "c", "title": "U"}')
    assert documents(Text(train="corpus", val="valid.txt", **options))[0] == expected
    assert len(written) == (3 if options else 2)


# Predicting


def uniform_model(data):
    model = LSTM(data.sizes, embedding=8, hidden=8)
    for parameter in model.head.parameters():
        parameter.data.zero_()
    return model


def predicted_rows(model, data, **options):
    Path("prediction.csv").unlink(missing_ok=True)
    quiet_trainer().predict(model, data, **options)
    return list(csv.DictReader(Path("prediction.csv").read_text().splitlines()))


@pytest.mark.parametrize("eos", [True, False])
@pytest.mark.parametrize("layout", ["contiguous", "shuffled", "sentences"])
@pytest.mark.parametrize("name", ["new.txt", "new.csv", "new.jsonl"])
def test_each_input_document_has_its_row_of_predictions(blocks, name, layout, eos):
    texts = ["", "of the text", "", "", "line " * 40, "the"]
    options = {"layout": layout, "eos": eos, "sequence_length": 4, "context_length": 2, "eval_batch_size": 2}
    data = with_val(write("a.txt", LINES), predict=save(name, texts), **options)
    rows = predicted_rows(uniform_model(data), data)
    counts = [len(text.split()) + eos for text in texts]
    assert [row["tokens"] for row in rows] == [str(count or "") for count in counts]
    assert [row["example_id"] for row in rows] == [str(n) if count else "" for n, count in enumerate(counts)]
    losses = [count * math.log(data.sizes["vocabulary"]) for count in counts]
    assert [float(row["loss"] or 0) for row in rows] == pytest.approx(losses)


def test_empty_files_and_nulls_have_their_rows_too():
    files = [write("1.txt", ""), save("2.parquet", [None, "ab"]), write("3.txt", "abc"), write("4.txt", "")]
    data = with_val(write("a.txt", LINES), predict=files, tokenizer="byte")
    assert [row["tokens"] for row in predicted_rows(uniform_model(data), data)] == ["1", "1", "3", "4", ""]


def test_predict_may_be_set_after_first_use():
    data = with_val(write("a.txt", LINES))
    assert data.predicted_documents(next(iter(data.predict_dataloader()))) is None
    for count in (3, 5):
        data.predict = save(f"{count}.csv", ["the"] * count)
        assert len(predicted_rows(uniform_model(data), data)) == count


@pytest.mark.parametrize("layout", ["contiguous", "shuffled", "sentences"])
def test_encode_gives_the_rows_of_a_file(layout):
    texts = ["of the new text", "", "line 1\nline 2"]
    options = {"layout": layout, "sequence_length": 2, "eval_batch_size": 2, "document_ids": True}
    data = with_val(write("a.txt", LINES), predict=save("new.jsonl", texts), **options)
    fields = [torch.cat(field) for field in zip(*data.predict_dataloader(), strict=True)]
    expected = [field[fields[0].argsort()] for field in fields]
    for records in (texts, [{"text": text} for text in texts], pd.DataFrame({"text": texts})):
        torch.testing.assert_close(list(data.encode(records)), expected)
    assert data.decode(data.encode(texts).targets.flatten()) == "of the <unk> text\n\nline 1\nline 2\n"


def trained(data):
    model = LSTM(data.sizes, embedding=8, hidden=8)
    trainer = quiet_trainer(max_steps=2)
    trainer.fit(model, data)
    trainer.save_checkpoint("model.ckpt", weights_only=False)
    return model


@pytest.mark.parametrize("kind", ["words", "word list", "Hugging Face", "lm1b", "text8"])
def test_a_checkpoint_alone_scores_new_text(bert, kind, tmp_path):
    shutil.copytree(bert, "raw/tokenizer")
    own = {"train": write("raw/a.txt", LINES)}
    options = {
        "words": own | {"lowercase": True, "context_length": 2},
        "word list": own | {"vocabulary_file": write("raw/words", "the\nof\n")},
        "Hugging Face": own | {"tokenizer": "raw/tokenizer"},
        "lm1b": {"variant": "lm1b", "root": write_layout("lm1b", tmp_path / "raw/lm1b")},
        "text8": {"variant": "text8", "root": write_layout("text8", tmp_path / "raw/text8")},
    }[kind]
    new = save("new.jsonl", ["the fox", "", "of the"])
    data = Text(**options, predict=new, batch_size=2, sequence_length=5)
    before = predicted_rows(trained(data), data)
    shutil.rmtree("raw")
    shutil.rmtree("cache")

    model = LSTM.load_from_checkpoint("model.ckpt")
    assert len(before) == 3
    assert predicted_rows(model, Text(predict=new), ckpt_path="model.ckpt") == before
    assert predicted_rows(model, Text(predict=new, fitted="model.ckpt")) == before
    assert Text(fitted="model.ckpt").decode(data.tokens("predict")) == data.decode(data.tokens("predict"))


def test_a_model_is_refused_once_more_text_has_changed_its_vocabulary():
    trained(with_val(write("a.txt", LINES), batch_size=2))
    data = with_val(write("a.txt", LINES + "text text text\n" * 10))
    with pytest.raises(DataError, match="vocabulary"):
        quiet_trainer().test(LSTM.load_from_checkpoint("model.ckpt"), data)
