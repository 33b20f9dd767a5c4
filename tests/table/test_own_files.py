"""Users' own tables: nothing leaks, is lost or is misread."""

import csv
import gzip
import json
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pytest

from datamodules import DataError, TableDataModule
from datamodules.core.sources.names import split_of
from tests.lm.files import write
from tests.table.files import examples, spelt

HEADER = ["text", "label"]
ROWS = [[f"note {number}", "ab"[number % 2]] for number in range(20)]


def both(name, content, **options):
    """With the same rows for validation, so that none is held out."""
    return TableDataModule(train=write(name, content), val=write(f"copy/{name}", content), **options)


def json_lines(labels):
    return "".join(
        json.dumps({"text": f"claim {n}", "label": label}) + "\n" for n, label in enumerate(labels)
    )


def labelled(labels):
    return spelt([HEADER, *([f"note {number}", label] for number, label in enumerate(labels))])


def count(data):
    return len(data.train_dataloader().dataset) + len(data.val_dataloader().dataset)


def held_out_rows(table, name):
    """The numbers of the rows that are held out."""
    data = TableDataModule(train=write(name, spelt([HEADER, *table])))
    return set(data.store("val").array("input_row").tolist())


def test_a_marker_in_a_spark_folder_is_not_data():
    write("spark/_SUCCESS", "")
    write("spark/part-00000.csv", spelt([HEADER, *ROWS]))
    data = TableDataModule(train="spark")
    assert count(data) == 20
    assert data.report["files not read: _SUCCESS"] == 1


def test_a_blank_text_keeps_its_row_in_a_file_to_predict_on():
    write("new.csv", 'text\nnote 1\n""\nnote 2\n\nnote 3\nnote 4\n')
    data = both("a.csv", spelt([HEADER, *ROWS]), predict="new.csv", grouping="none")
    (batch,) = data.predict_dataloader()
    assert batch.inputs["attention_mask"].sum(1).tolist() == [2, 0, 2, 0, 2, 2]


@pytest.mark.parametrize(
    ("name", "content"),
    [("ids.tsv", "text\tlabel\na\t3\nb\t17\nc\t8,20\n"), ("lists.csv", labelled(["[0, 1, 0]", "[1, 0, 0]"]))],
)
def test_cells_of_several_labels_are_refused(name, content):
    with pytest.raises(DataError, match='task="multilabel"'):
        both(name, content).prepare_data()


def test_minus_one_beside_classes_from_zero_needs_a_choice():
    data = both("nli.jsonl", json_lines([0, 1, 2, -1] * 5))
    with pytest.raises(DataError, match=r"minus_one=.*unlabelled.*minus_one=.*class|class.*unlabelled"):
        data.prepare_data()
    assert replace(data, minus_one="class").sizes["classes"] == ["-1", "0", "1", "2"]
    left_out = replace(data, minus_one="unlabelled")
    assert (left_out.sizes["classes"], len(examples(left_out))) == (["0", "1", "2"], 15)


@pytest.mark.parametrize("labels", [[-1, 1], [-1, 0, 1]])
def test_minus_one_in_a_scale_is_a_class(labels):
    assert both("a.jsonl", json_lines(labels * 5)).sizes["classes"] == list(map(str, labels))


@pytest.mark.parametrize(("labels", "hidden"), [([0, 1, 2], -1), ([0.0, 0.25, 0.5], -1.0)])
def test_a_test_file_of_all_minus_one_is_unlabelled(labels, hidden):
    data = both("a.jsonl", json_lines(labels * 5), test=write("hidden.jsonl", json_lines([hidden] * 4)))
    (batch,) = data.predict_dataloader()
    assert (batch.labels, len(batch.example_id), len(data.test_dataloader().dataset)) == (None, 4, 15)


@pytest.mark.parametrize("classes", [["1.1", "1.10", "2.1", "2.2"], ["02134", "2134", "007", "90210"]])
def test_classes_that_look_like_numbers_are_named_as_written(classes):
    data = both("a.csv", labelled(classes * 3), task="classification")
    assert [label for _, label in examples(data)] == classes * 3


def test_missing_numbers_get_the_training_mean():
    table = [["text", "age", "label"], ["a", "30", "x"], ["b", "", "y"], ["c", "NA", "x"], ["d", "40", "y"]]
    data = both("a.csv", spelt(table), numeric=["age"], grouping="none", shuffle=False)
    (batch,) = data.train_dataloader()
    assert batch.features.flatten().tolist() == [30, 35, 35, 40]
    assert data.report["train numbers that are missing, given the training mean"] == 2


@pytest.mark.parametrize(("place", "header"), [(0, ["Class Index", "Description"]), (2, ["topic", "story"])])
def test_a_header_is_no_row_in_a_file_that_was_said_to_have_none(place, header):
    table = [[1 + number % 2, f"story {number}"] for number in range(20)]
    table.insert(place, header)
    with pytest.raises(DataError, match=f"line {place + 1}: .*header"):
        both("a.csv", spelt(table), columns=["label", "text"]).prepare_data()


@pytest.mark.parametrize(
    ("text", "words", "quoting"),
    [
        ("good, cheap", "good , cheap", csv.QUOTE_NONNUMERIC),
        ("first\nsecond", "first second", csv.QUOTE_MINIMAL),
        ("From: a\nSubject:\tb", "from : a subject : b", csv.QUOTE_MINIMAL),
        ("good", "good", csv.QUOTE_ALL),
    ],
)
def test_quoted_cells_between_tabs_lose_their_quotes(text, words, quoting):
    table = [HEADER, *([f"{text} {number}", number % 2] for number in range(20))]
    data = both("a.tsv", spelt(table, "\t", quoting=quoting))
    assert examples(data) == [(f"{words} {number}", str(number % 2)) for number in range(20)]


def test_cells_that_span_lines_are_counted():
    data = TableDataModule(train=write("a.csv", spelt([HEADER, *ROWS, ["two\nlines", "a"]])))
    assert (count(data), data.report["rows with a quoted cell that spans lines"]) == (21, 1)


def test_a_json_array_is_a_table():
    records = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    assert examples(both("a.json", json.dumps(records, indent=1))) == list(map(tuple, ROWS))


def test_another_encoding_must_be_named():
    data = both("a.csv", spelt([HEADER, ["café", "a"], *ROWS]).encode("latin-1"))
    with pytest.raises(DataError, match="set encoding"):
        data.prepare_data()
    assert examples(replace(data, encoding="latin-1"))[0] == ("café", "a")


def test_one_more_row_moves_no_other():
    table = [[f"note {number}", "ab"[number % 2]] for number in range(10_000)]
    before = held_out_rows(table, "before.csv")
    assert len(before) == pytest.approx(1000, abs=90)  # three deviations
    assert held_out_rows([*table, ["new", "a"]], "after.csv") - {10_000} == before
    assert {row - 1 for row in held_out_rows([["new", "a"], *table], "first.csv")} - {-1} == before


def test_copies_of_a_row_stay_on_one_side():
    spellings = ["note {}", "Note {}.", " NOTE  {}"]
    table = [[text.format(number), "ab"[number % 7 % 2]] for text in spellings for number in range(300)]
    held_out = held_out_rows(table, "a.csv")
    assert held_out == {row % 300 + copy for row in held_out for copy in (0, 300, 600)} != set()


def test_a_file_and_its_packed_copy_or_link_count_once():
    content = spelt([HEADER, *ROWS])
    write("rows/a.csv", content)
    write("rows/a.csv.gz", gzip.compress(content.encode()))
    Path("rows/b.csv").symlink_to("a.csv")
    assert count(TableDataModule(train="rows")) == 20


def test_rows_that_a_given_file_shares_with_training_are_counted():
    val = write("b.csv", spelt([HEADER, *ROWS[:3], ["note", "a"]]))
    data = TableDataModule(train=write("a.csv", spelt([HEADER, *ROWS])), val=val)
    assert data.report["val rows that are also in training"] == 3


def test_a_glob_in_a_folder_with_a_bracket_in_its_name(monkeypatch):
    write("run [1]/a.csv", spelt([HEADER, *ROWS]))
    assert count(TableDataModule(root="run [1]", train="*.csv")) == 20
    monkeypatch.chdir("run [1]")
    assert count(TableDataModule(train="*.csv")) == 20


@dataclass
class Config:
    word: str


def test_a_transform_counts_by_what_it_returns_unless_it_has_a_version():
    config = Config("x")
    calls = []

    def transform(row):
        calls.append(row)
        return row | {"text": config.word}

    def first_text(**options):
        return examples(both("a.csv", spelt([HEADER, *ROWS]), transform=transform, **options))[0][0]

    assert (first_text(), first_text(transform_version="1")) == ("x", "x")
    config.word = "y"
    assert first_text() == "y"
    calls.clear()
    assert (first_text(transform_version="1"), calls) == ("x", [])
    assert first_text(transform_version="2") == "y"


def test_a_transform_keeps_its_own_error():
    with pytest.raises((DataError, FileNotFoundError), match=r"stopwords\.txt") as caught:
        both(
            "a.csv", spelt([HEADER, *ROWS]), transform=lambda row: Path("stopwords.txt").read_text()
        ).prepare_data()
    assert "cache" not in str(caught.value)


def test_a_folder_as_other_tools_leave_it():
    for name, rows in {
        "trainset": ROWS[:9],
        "extra": ROWS[9:12],
        "devset": ROWS[12:17],
        "testdata": ROWS[17:],
    }.items():
        write(f"root/{name}.csv", spelt([HEADER, *rows]))
    write("root/part-00000.csv", "")
    write("root/cache-0123456789abcdef.arrow", "")
    data = TableDataModule(root="root")
    assert [len(examples(data, stage)) for stage in ("train", "val", "test")] == [12, 5, 3]
    assert data.report["files that name no split, trained on: extra.csv"] == 1
    assert data.report["files not read: cache-0123456789abcdef.arrow, part-00000.csv"] == 2


def test_a_training_file_of_only_minus_one_needs_a_choice():
    write("root/train.jsonl", json_lines([0, 1] * 9))
    write("root/unsupervised.jsonl", json_lines([-1] * 4))
    with pytest.raises(DataError, match=r"unsupervised.jsonl, line 1: .*minus_one"):
        TableDataModule(root="root").prepare_data()


@pytest.mark.parametrize("mark", ["NA", "NULL", "\\N", "-100", "-----"])
def test_a_mark_for_no_label_is_no_class(mark):
    with pytest.raises(DataError, match=r"line 6: .*marks a row with no label"):
        both("a.csv", labelled([0, 1, 0, 1, mark, 0])).prepare_data()


def test_rows_that_r_has_numbered():
    content = '"text"\t"label"\n' + "".join(
        f'"{n}"\t"{text}"\t"{x}"\n' for n, (text, x) in enumerate(ROWS, 1)
    )
    assert examples(both("a.tsv", content)) == list(map(tuple, ROWS))


FRAME = pd.DataFrame(ROWS, columns=HEADER)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        *(
            ("a.json", FRAME.to_json(orient=form), 'orient="records"')
            for form in ("columns", "index", "split", "table")
        ),
        ("a.csv", FRAME.to_parquet(), r"should end in \.parquet"),
        ("a.csv", gzip.compress(b"text,label"), r"should end in \.gz"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.csv", 'text,label\n"say \\"a, b\\" now",x\n', "must be doubled"),
    ],
    ids=range(8),
)
def test_a_form_that_is_not_read_is_named(name, content, message):
    with pytest.raises(DataError, match=message):
        both(name, content).prepare_data()


@pytest.mark.parametrize(
    ("path", "split"),
    [
        ("val_test/a.csv", "test"),
        ("SemEval2017/train.csv", "train"),
        ("SemEval2018-T3-train.csv", "train"),
        ("tweet_eval/train.csv", "train"),
        ("tweet_eval/test.csv", "test"),
        ("dev/train.csv", "val"),
        ("train/test.csv", "test"),
        ("myTestSet.csv", "test"),
        ("The Test of Courage.txt", None),
        ("Copy of test.txt", "test"),
        ("latest/contest.csv", None),
    ],
)
def test_the_split_that_a_path_names(path, split):
    assert split_of(path) == split


def test_a_folder_with_no_validation_file_does_not_stand_for_its_test_file():
    for name in ("train", "test"):
        write(f"root/{name}.csv", spelt([HEADER, *ROWS]))
    with pytest.raises(DataError, match="val names only files of other splits"):
        TableDataModule(train="root", val="root").prepare_data()


def test_rows_that_a_column_marks_as_held_out_do_not_train():
    table = [[*HEADER, "split"], *([*row, "test" if n > 15 else "train"] for n, row in enumerate(ROWS))]
    with pytest.raises(DataError, match="marks some rows as held out"):
        TableDataModule(train=write("a.csv", spelt(table))).prepare_data()


def test_a_text_with_a_separator_and_the_columns_name_is_no_header():
    data = both("a.csv", spelt([HEADER, *ROWS]), predict=write("new.csv", "text\na\nb|text\nc|d\n"))
    assert len(data.predict_dataloader().dataset) == 3


def test_labels_that_could_be_a_datasets_class_names_or_numbers_are_refused():
    from datasets import ClassLabel, Dataset

    def stars(numbers):
        rows = Dataset.from_dict({"text": [f"note {n}" for n in range(len(numbers))], "label": numbers})
        return rows.cast_column("label", ClassLabel(names=["1", "2", "3"]))

    data = TableDataModule(train=stars([0, 1, 2] * 9), test=stars([1, 2]))
    assert [label for _, label in examples(data, "test")] == ["2", "3"]
    with pytest.raises(DataError, match="names or their numbers"):
        replace(data, test=data.test.to_pandas()).prepare_data()
