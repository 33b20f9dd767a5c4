import csv
import gzip
import json
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from datamodules import DataError, TableDataModule
from datamodules.core.formats import lines
from datamodules.core.text.huggingface import load_pretrained
from tests.lm.files import write
from tests.table.files import examples, spelt

HEADER = ["id", "text", "label"]
ROWS = [
    ["1", '"Quoted" start; and, more', "pos"],
    ["2", "null", "neg"],
    ["3", "NA", "None"],
    ["4", "", "neg"],
    ["5", "很好", "pos"],
]
EXPECTED = [
    ('" quoted " start ; and , more', "pos"),
    ("null", "neg"),
    ("na", "None"),
    ("", "neg"),
    ("很 好", "pos"),
]
TABLE = [HEADER, *ROWS]


def own(content, name="train.csv", **options):
    return TableDataModule(train=write(name, content), val=write(f"val-{name}", content), **options)


def parquet(table):
    header, *records = table
    pq.write_table(pa.table(list(zip(*records, strict=True)), names=header), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


FILES = {
    "clean.csv": spelt(TABLE),
    "bom-lf-unended.csv": "\ufeff" + spelt(TABLE, lineterminator="\n")[:-1],
    "semicolons.csv": "sep=;\r\n" + spelt(TABLE, ";"),
    "bars.txt": spelt(TABLE, "|"),
    "header.csv": spelt([["ID", " Text ", "LABEL"], *ROWS]),
    "blank-rows.csv": "\r\n" + spelt(TABLE).replace("\r\n", "\r\n,,\r\n\r\n"),
    "title.csv": spelt([["Reviews, by text and label", "", ""], ["2019"], [], *TABLE]),
    "reordered.csv": spelt([[row[2], row[1], ""] for row in TABLE]),
    "multi-line.csv": spelt([[cell.replace(" and", "\r\nand") for cell in row] for row in TABLE]),
    "joined.csv": spelt([*TABLE[:3], HEADER, *TABLE[3:]]),
    "label-case.csv": spelt([*TABLE[:5], ["5", "很好", " POS"]]),
    "unquoted.tsv": "".join("\t".join(row) + "\n" for row in TABLE),
    "quoted.tsv": spelt(TABLE, "\t"),
    "all-quoted.tsv": spelt(TABLE, "\t", quoting=csv.QUOTE_ALL),
    "tabs.csv": "".join("\t".join(row) + "\n" for row in TABLE),
    "packed.csv.gz": gzip.compress(spelt(TABLE).encode()),
    "lines.jsonl": "\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS),
    "table.parquet": parquet(TABLE),
}


@pytest.mark.parametrize("block", [16, 1 << 20])
@pytest.mark.parametrize("name", FILES)
def test_files_as_people_save_them_give_the_same_examples(name, block, monkeypatch, tmp_path):
    monkeypatch.setattr(lines, "BLOCK_BYTES", block)
    assert examples(own(FILES[name], name, cache_dir=tmp_path)) == EXPECTED


def test_a_tsv_that_reads_both_with_and_without_quotes_is_refused():
    content = 'text\tlabel\n"one\ta\ntwo\tb\nthree"\ta\n'
    with pytest.raises(DataError, match=r"line 2: .*Set quoted"):
        own(content, "train.tsv").prepare_data()
    assert examples(own(content, "train.tsv", quoted=False)) == [
        ('" one', "a"),
        ("two", "b"),
        ('three "', "a"),
    ]


@pytest.mark.parametrize("separator", [",", "\t", ";"])
def test_a_file_with_no_header(separator):
    assert examples(own(spelt(ROWS, separator), columns=HEADER)) == EXPECTED
    assert examples(own(spelt(TABLE, separator), columns=HEADER)) == EXPECTED


def test_several_files_each_have_their_own_header():
    write("parts/10.csv", spelt([row[::-1] for row in [HEADER, *ROWS[2:]]]))
    write("parts/9.tsv", spelt(TABLE[:3], "\t"))
    write("parts/val.csv", spelt(TABLE))
    data = TableDataModule(train="parts/*", val="parts/val.csv")
    assert examples(data) == EXPECTED
    assert data.report["held-out files left out of training"] == 1


@pytest.mark.parametrize(
    ("variant", "folder", "counts", "classes"),
    [("sst2", "sst2", [67_349, 872, 1821], 2), ("banking77", "banking77", [9003, 1000, 3080], 77)],
)
def test_real_corpora_have_their_published_counts(real, variant, folder, counts, classes):
    data = TableDataModule(variant=variant, root=real(folder))
    found = [
        len(loader.dataset)
        for loader in (data.train_dataloader(), data.val_dataloader(), data.predict_dataloader())
    ]
    assert (found[0] + found[1], found[2]) == (counts[0] + counts[1], counts[2])
    spread = 90 if variant == "banking77" else 0  # three deviations of its hold-out
    assert (found[1], len(data.sizes["classes"])) == (pytest.approx(counts[1], abs=spread), classes)


def test_labels_that_are_numbers():
    def labels(values, separator=",", **options):
        data = own(spelt([["text", "label"], *(["x", value] for value in values)], separator), **options)
        return data.sizes["classes"], [label for _, label in examples(data)]

    assert labels(["10", "2", "2.0", "-1"]) == (["-1", "2", "10"], ["10", "2", "2", "-1"])
    assert labels(["a", "A"]) == (["A", "a"], ["a", "A"])
    assert labels(["1.5", "2", "-0.125"]) == labels(["1,5", "2", "-0,125"], ";") == ([], [1.5, 2, -0.125])
    assert labels(["1", "5"], task="regression") == ([], [1, 5])
    for values, separator in ((["1,500", "2"], ","), (["1.500", "2"], ";"), (["1.234", "2,5"], "\t")):
        with pytest.raises(DataError, match=r"line 2: .*decimal mark, or one of thousands"):
            labels(values, separator)


def test_pairs_are_cut_longest_first_and_marked():
    table = [
        ["a", "b", "label", "n"],
        ["1 2 3 4 5 6", "x", "p", "0.5"],
        ["1", "u v w x y", "q", "2"],
        ["1 2 3", "u v w", "p", "3.5"],
    ]
    data = own(spelt(table), text=["a", "b"], max_length=4, numeric=["n"], shuffle=False)
    assert [text for text, _ in examples(data)] == ["1 2 3 x", "1 u v w", "1 2 u v"]
    (batch,) = data.train_dataloader()
    assert batch.inputs["token_type_ids"].tolist() == [[0, 0, 0, 1], [0, 1, 1, 1], [0, 0, 1, 1]]
    assert (batch.features.tolist(), data.sizes["features"]["mean"]) == ([[0.5], [2], [3.5]], [2])
    assert data.report["train rows cut to max_length"] == 3


@pytest.mark.parametrize(
    ("labels", "above", "below", "message"),
    [
        ("0 1 1", [["", "-"]], [], "line 2: .*'-'.* a row of units"),
        ("0 1 1", [], [["Total", "2"]], "line 14: label is '2', the sum"),
        ("0,5 1,25 2", [], [["SUM:", "3,75"]], "line 14: .* row of totals"),
    ],
)
def test_a_row_of_units_or_totals_is_not_an_example(labels, above, below, message):
    rows = [[f"text {n}", label] for n, label in enumerate(labels.split() + ["0"] * 9)]
    with pytest.raises(DataError, match=message):
        own(spelt([["text", "label"], *above, *rows, *below])).prepare_data()


@pytest.mark.parametrize("labels", ["0 1 0 0", "a b a c", "0.5 1.5 2.5 3.5"])
def test_an_empty_first_text_and_the_word_total_can_be_examples(labels):
    rows = zip(["", "good", "bad", "total"], labels.split(), strict=True)
    assert len(own(spelt([["text", "label"], *rows])).train_dataloader().dataset) == 4


def test_hugging_face_inputs_equal_those_of_transformers(bert):
    firsts, seconds = (
        ["golf winners more rain news", "the", "rain"],
        ["rain", "more more more more more news", "the"],
    )
    data = own(
        spelt([["a", "b", "label"], *zip(firsts, seconds, "pqp", strict=True)]),
        text=["a", "b"],
        tokenizer=bert,
        max_length=8,
        grouping="none",
        shuffle=False,
    )
    (batch,) = data.train_dataloader()
    expected = load_pretrained("AutoTokenizer", bert)(
        firsts, seconds, truncation=True, max_length=8, padding=True
    )
    assert {name: tensor.long().tolist() for name, tensor in batch.inputs.items()} == dict(expected)
    assert data.report["train rows cut to max_length"] == 2


def test_the_held_out_share_is_seeded_and_teaches_no_words():
    labels = ["a"] * 1000 + ["b"] * 300 + ["c"]
    table = [["text", "label"], *([f"w{number}", label] for number, label in enumerate(labels))]
    data = TableDataModule(train=write("t.csv", spelt(table)))
    held_out = Counter(label for _, label in examples(data, "val"))
    assert held_out == {"a": pytest.approx(100, abs=30), "b": pytest.approx(30, abs=16)}  # three deviations
    assert len(set(examples(data))) == 1301 - held_out.total()
    assert {text for text, _ in examples(data, "val")} == {"<unk>"}
    assert examples(replace(data, seed=1)) == examples(data) != examples(replace(data, split_seed=1))


def test_files_without_labels_are_for_predict(messages):
    data = own(spelt(TABLE), test=write("test.csv", 'text\nnull\n"a, b"\n'))
    (batch,) = data.predict_dataloader()
    assert (batch.labels, batch.inputs["attention_mask"].sum(1).tolist()) == (None, [3, 1])
    assert examples(data, "test") == EXPECTED
    assert any("test scores the validation split" in message for message in messages)
    other = replace(data, predict="train.csv")
    assert (len(other.predict_dataloader().dataset), other.sizes) == (5, data.sizes)


def tidy(row):
    return (
        None if row["id"] == "2" else {"text": f"{row['id']} {row['text']}", "label": row["label"] == "pos"}
    )


def test_a_transform_runs_once_and_a_changed_one_runs_again():
    for name in ("clean.csv", "lines.jsonl", "table.parquet"):
        data = own(FILES[name], name, transform=tidy)
        assert examples(data)[1:] == [("3 na", "false"), ("4", "false"), ("5 很 好", "true")]
        assert data.report["rows left out by the transform"] == 2
    assert TableDataModule(**data.hparams).store("train").folder == data.store("train").folder

    def adding(word):
        return lambda row: row | {"text": word}

    assert [examples(replace(data, transform=adding(word)))[0][0] for word in ("x", "y")] == ["x", "y"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (
            spelt(TABLE),
            {"text": "review"},
            r"line 1: there is no column 'review'. The columns are: 'id', 'text', 'label'",
        ),
        (spelt([["A title"], *TABLE], ";"), {"label": "stars"}, r"line 2: .* are: 'id', 'text', 'label'"),
        (spelt(ROWS), {}, "If the file has no header"),
        (spelt([["text", "text", "label"], *ROWS]), {}, "more than one column"),
        (spelt([*TABLE, ["6", "two\nlines", "pos"], ["7", "x"]]), {}, "line 9: the row has 2 fields, not 3"),
        ("text,label\na, b,pos\nc,neg\n", {}, "line 2: the row has 3 fields, not 2"),
        ('text,label\na,pos\n"open,neg\nb,pos\n', {}, "line 3: a quoted cell is not closed"),
        ('text,label\n"one,neg\nb,pos\n"two" words,pos\n', {}, "line 2: a quoted cell is not closed"),
        (spelt([*TABLE, ["6", "x", " "]]), {}, "line 7: the label 'label' is empty"),
        (spelt([*TABLE, ["6", "x", "NaN"]]), {}, "line 7: the label 'label' is 'NaN'"),
        ("text,label\na,0.5\nb,1.5\nc,n/a\n", {}, "line 4: label is 'n/a', which is not a number"),
        (spelt([*TABLE, ["x", "x", "pos"]]), {"numeric": ["id"]}, "line 7: id is 'x', which is not a number"),
        (spelt([HEADER]), {}, "has no rows"),
        ("", {}, "is empty"),
        (spelt(TABLE).encode() + b"6,caf\xe9,pos", {}, "line 7: the text is not UTF-8"),
        (
            '{"text": "a", "label": 1}\n{"text": "b"}',
            {"name": "a.jsonl"},
            "line 2: there is no column 'label'",
        ),
        ('{"text": ["a"], "label": 1}', {"name": "a.jsonl"}, "line 1: 'text' holds a list"),
        (b"PK", {"name": "a.xlsx"}, "a.xlsx: it is cut short or damaged"),
        (spelt(TABLE), {"text": "label"}, "both the label and an input"),
        (spelt(TABLE), {"transform": "no.such"}, "Could not import"),
    ],
    ids=range(20),
)
def test_bad_input_is_named(content, options, message, tmp_path):
    with pytest.raises(DataError, match=message):
        own(content, cache_dir=tmp_path, **options).prepare_data()
    assert not list(tmp_path.glob("stores/*-train-*"))


def test_a_validation_label_unseen_in_training_is_named():
    with pytest.raises(DataError, match=r"val.csv, line 3: the label 'meh' is not among .*'neg'"):
        TableDataModule(
            train=write("t.csv", spelt(TABLE)), val=write("val.csv", "text,label\na,pos\nb,meh")
        ).prepare_data()


@pytest.mark.parametrize("grouping", ["sorting", "bucket", "kmeans"])
def test_limits_are_hard_and_grouping_cuts_padding(grouping):
    def masks(**options):
        return [
            batch.inputs["attention_mask"]
            for batch in TableDataModule(variant="synthetic", **options).train_dataloader()
        ]

    grouped = masks(grouping=grouping, batch_size=20, max_tokens=200)
    assert all(len(mask) <= 20 and mask.numel() <= 200 for mask in grouped)
    assert sum(mask.numel() for mask in grouped) < 0.6 * sum(
        mask.numel() for mask in masks(grouping="none", batch_size=20)
    )
    assert max(map(len, masks(grouping=grouping, max_tokens=200))) > 32
