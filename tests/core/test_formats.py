"""Every format, codec and kind of data in memory gives the batches of the plain CSV."""

import json
import random
from pathlib import Path

import datasets
import pandas as pd
import pyarrow as pa
import pytest

from datamodules import DataError, TableDataModule
from datamodules.core.formats import lines
from tests.helpers import digest
from tests.table_formats import (
    CODECS,
    FORMATS,
    as_arrow,
    as_csv,
    as_json_array,
    as_parquet,
    as_xlsx,
    as_zip,
    in_format,
)

TEXTS = ['café, "so" it\nis', "a;b|c\td", "007", "NA", "null", "[1] {x} & <y>", "1e5", "back\\slash"]
RECORDS = [
    {"id": n, "text": f"{TEXTS[n % 8]}{' more' * (n // 8)}", "label": ["no", "yes"][n % 2], "score": n / 4}
    for n in range(40)
]
TABLE = pa.Table.from_pylist(RECORDS)


def saved(name, content):
    Path(name).write_bytes(content)
    return name


def read(train, **options):
    data = TableDataModule(**({"train": train, "numeric": ["score"], "cache_dir": "cache"} | options))
    return digest([data.sizes, list(data.train_dataloader()), list(data.val_dataloader())])


def plain(records=RECORDS, **options):
    return read(saved("plain.csv", as_csv(records)), **options)


def retyped(**types):
    table = TABLE
    for name, kind in types.items():
        table = table.set_column(table.column_names.index(name), name, table[name].cast(kind))
    return table


def test_the_plain_file_gives_its_own_labels_and_numbers():
    name = saved("plain.csv", as_csv(RECORDS))
    data = TableDataModule(train=name, val=saved("copy.csv", as_csv(RECORDS)), numeric=["score"])
    rows = []
    for batch in data.val_dataloader():
        rows += zip(batch.example_id.tolist(), batch.labels.tolist(), batch.features.tolist(), strict=True)
    assert sorted(rows) == [(n, n % 2, [n / 4]) for n in range(40)]


@pytest.mark.parametrize("codec", ["", *CODECS])
@pytest.mark.parametrize("ending", FORMATS)
def test_each_format_with_each_codec(ending, codec):
    assert read(saved(f"rows{ending}{codec}", in_format(RECORDS, ending + codec))) == plain()


@pytest.mark.parametrize("ending", FORMATS)
def test_each_format_in_a_zip(ending):
    assert read(saved("rows.zip", as_zip({f"rows{ending}": in_format(RECORDS, ending)}))) == plain()


@pytest.mark.parametrize("codec", CODECS)
def test_packed_files_that_were_joined_are_read_to_the_end(codec):
    whole = as_csv(RECORDS)
    assert read(saved(f"rows.csv{codec}", CODECS[codec](whole[:500]) + CODECS[codec](whole[500:]))) == plain()


@pytest.mark.parametrize("ending", [*(f".csv{codec}" for codec in CODECS), *list(FORMATS)[2:]])
def test_a_file_that_is_cut_short_is_refused(ending):
    content = in_format(RECORDS, ending)
    for length in (0, 3, len(content) // 2 + 1, len(content) - 3):
        with pytest.raises(DataError, match=f"rows{ending}"):
            read(saved(f"rows{ending}", content[:length]))


@pytest.mark.parametrize("ending", [".json", ".arrow"])
def test_a_second_array_or_stream_in_a_file_is_not_passed_over(ending):
    with pytest.raises(DataError, match=r"more after the (array|stream)'s end"):
        read(saved(f"rows{ending}", in_format(RECORDS, ending) * 2))


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_is_read_in_pieces_of_any_size(indent, monkeypatch):
    expected = plain()
    monkeypatch.setattr(lines, "BLOCK_BYTES", 7)
    assert read(saved("rows.json", b"\xef\xbb\xbf\r\n" + as_json_array(RECORDS, indent))) == expected


def test_a_bad_record_in_a_json_array_is_named_by_its_line():
    text = "[\n" + ",\n".join(map(json.dumps, RECORDS)).replace('"id": 7,', '"id": 7') + "\n]"
    with pytest.raises(DataError, match=r"rows\.json, line 9"):
        read(saved("rows.json", text.encode()))


TYPED_TABLES = {
    "large": retyped(text=pa.large_string(), score=pa.float32()),
    "views": retyped(text=pa.string_view(), label=pa.string_view()),
    "bytes": retyped(text=pa.binary()),
    "categories": retyped(label=pa.dictionary(pa.int32(), pa.string())),
    "unused nested column": TABLE.append_column("more", pa.array([[{"a": 1}]] * 40)),
}


@pytest.mark.parametrize("name", TYPED_TABLES)
def test_the_types_that_other_writers_choose(name):
    table = TYPED_TABLES[name]
    assert read(saved("rows.parquet", as_parquet(table, row_group_size=7))) == plain()
    assert read(saved("rows.arrow", as_arrow(table, compression="zstd"))) == plain()
    assert read(table) == plain()


def test_categories_as_polars_writes_them():
    labels = pa.DictionaryArray.from_arrays([0, 1] * 20, pa.array(["no", "yes"], pa.string_view()))
    assert read(saved("rows.arrow", as_arrow(TABLE.set_column(2, "label", labels)))) == plain()


@pytest.mark.parametrize("labels", [(0, 1), (0.0, 1.0), (False, True), (0.5, 2.25)])
@pytest.mark.parametrize("ending", [".json", ".parquet", ".arrow", ".xlsx"])
def test_labels_that_are_not_text_and_numbers_that_are_missing(ending, labels):
    records = [record | {"label": labels[record["id"] % 2]} for record in RECORDS]
    records[3]["score"] = None
    spelt = [record | {"label": json.dumps(record["label"]).removesuffix(".0")} for record in records]
    assert read(saved(f"rows{ending}", in_format(records, ending))) == plain(spelt)


def test_a_sheet_with_a_title_a_margin_and_a_sheet_of_notes():
    def decorate(workbook):
        workbook.active.insert_rows(1, 3)
        workbook.active.insert_cols(1)
        workbook.active["B2"] = "Reviews of 2020"
        workbook.active["XFD1048576"].number_format = "0.00"
        workbook.create_sheet("Notes", 0)["A1"] = "Made by the sales team"

    assert read(saved("rows.xlsx", as_xlsx(RECORDS, decorate))) == plain()


def test_two_sheets_with_the_columns_are_refused():
    content = as_xlsx(RECORDS, lambda workbook: workbook.copy_worksheet(workbook.active))
    with pytest.raises(DataError, match="could both be meant"):
        read(saved("rows.xlsx", content))


IN_MEMORY = {
    "dicts": lambda: RECORDS,
    "table": lambda: pa.concat_tables([TABLE[:7], TABLE[7:]]),
    "frame": lambda: pd.DataFrame(RECORDS, index=range(80, 0, -2)),
    "frame of categories": lambda: pd.DataFrame(RECORDS).astype({"label": "category", "text": object}),
    "dataset": lambda: datasets.Dataset.from_list(RECORDS[::-1]).select(range(39, -1, -1)),
    "dataset with classes": lambda: datasets.Dataset.from_list(RECORDS).class_encode_column("label"),
}


@pytest.mark.parametrize("name", IN_MEMORY)
def test_data_in_memory(name):
    assert read(IN_MEMORY[name]()) == plain()


def test_a_datasets_classes_keep_their_names_and_numbers():
    rows = datasets.Dataset.from_dict({"text": [f"row {n}" for n in range(20)], "label": [0, 2] * 10})
    rows = rows.cast_column("label", datasets.ClassLabel(names=["worst", "unused", "best"]))
    data = TableDataModule(train=rows)
    assert data.sizes["classes"] == ["worst", "unused", "best"]
    assert {label for batch in data.train_dataloader() for label in batch.labels.tolist()} == {0, 2}


def test_a_dataset_that_was_saved_is_read_with_its_class_numbers():
    IN_MEMORY["dataset with classes"]().save_to_disk("saved")
    IN_MEMORY["dataset with classes"]().to_parquet("rows.parquet")
    numbered = [record | {"label": record["id"] % 2} for record in RECORDS]
    assert read("saved") == read("rows.parquet") == plain(numbered)


def test_an_edit_to_data_in_memory_is_seen():
    frame = pd.DataFrame(RECORDS)
    before = read(frame)
    frame.loc[0, "label"] = "yes"
    assert read(frame) == plain([RECORDS[0] | {"label": "yes"}, *RECORDS[1:]]) != before


@pytest.mark.parametrize("ending", [".csv", ".csv.gz", ".json"])
@pytest.mark.parametrize("encoding", ["latin-1", "cp1252", "utf-16"])
def test_another_encoding_is_read_only_when_it_is_named(encoding, ending):
    content = FORMATS[ending.removesuffix(".gz")](RECORDS).decode().encode(encoding)
    name = saved(f"rows{ending}", CODECS[".gz"](content) if ending.endswith(".gz") else content)
    with pytest.raises(DataError, match="set encoding"):
        read(name)
    assert read(name, encoding=encoding) == plain()


@pytest.mark.parametrize("delimiter", [";", "|", "\t", "^", " "])
def test_a_delimiter_is_found_or_given(delimiter):
    name = saved("rows.csv", as_csv(RECORDS, delimiter))
    assert read(name, delimiter=delimiter) == plain()
    if delimiter in ";|\t":
        assert read(name) == plain()


BINARY = {
    "noise": random.Random(0).randbytes(5000),
    "gzip": in_format(RECORDS, ".csv.gz"),
    "parquet": as_parquet(RECORDS),
    "xlsx": as_xlsx(RECORDS),
}


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
@pytest.mark.parametrize("name", ["rows.csv", "rows.json", "rows"])
@pytest.mark.parametrize("kind", BINARY)
def test_binary_data_is_not_taken_for_text(kind, name, encoding):
    with pytest.raises(DataError, match="binary"):
        read(saved(name, BINARY[kind]), encoding=encoding)


def test_a_column_of_binary_data_is_not_taken_for_text():
    table = TABLE.set_column(1, "text", pa.array([b"\x89PNG\0\xff"] * 40))
    with pytest.raises(DataError, match="'text' holds binary"):
        read(saved("rows.parquet", as_parquet(table)))
