"""Reads `news.tsv`, and numbers the articles of all splits."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError, bad_line, quote
from datamodules.core.formats.delimited import Columns, Rows, map_rows
from datamodules.core.sources.files import RawFile
from datamodules.core.text.vocabulary import PAD, fold
from datamodules.mind.sources import SplitFiles

TEXT_FIELDS = ("title", "abstract", "body")
LABEL_FIELDS = ("category", "subcategory", "domain")

_COLUMNS = Columns(
    {
        "id": "(news|article|doc|item|n)?id",
        "category": "(news)?category|vertical",
        "subcategory": "(news)?subcategory|subvertical",
        "title": "(news)?title|headline",
        "abstract": "(news)?abstract",
        "url": "(news)?url",
        "title entities": "titleentit(y|ies)",
        "abstract entities": "abstractentit(y|ies)",
        "body": "(news)?body",
    },
    required=4,
)
_HOST = r"^(?:[a-z]+://)?(?:www\.)?([^/:?#]*).*"


def _read_fields(rows: Rows, fields: Sequence[str]) -> pa.Table:
    columns = {"id": rows.column("id")}
    if (row := pc.index(columns["id"], "").as_py()) >= 0:
        raise rows.error(row, "the news id is empty.")
    if "abstract" in rows and pc.all(pc.starts_with(rows.where(slice(9)).column("abstract"), "http")).as_py():
        raise rows.error(0, "the abstract's column holds URLs, so a column before it is missing.")
    for field in fields:
        name = "url" if field == "domain" else field
        if name not in rows:
            hint = " Published MIND has none: put it in a ninth column." if field == "body" else ""
            raise DataError(f"{rows.file} has no {name} column, and fields asks for {field!r}.{hint}")
        cells = rows.text(name) if field in TEXT_FIELDS else fold(rows.column(name))
        columns[field] = pc.replace_substring_regex(cells, _HOST, r"\1") if field == "domain" else cells
    return pa.table(columns | {"line": rows.lines})


def _same(first: pa.Table, second: pa.Table) -> np.ndarray:
    return np.all([pc.equal(first[name], second[name]).to_numpy() for name in first.column_names], axis=0)


def read_news(file: RawFile, fields: Sequence[str]) -> pa.Table:
    """The columns `id` and `fields`. A row may be repeated, and then counts once."""
    table = pa.concat_tables(map_rows(partial(_read_fields, fields=fields), file, _COLUMNS))
    lines, table = table["line"], table.drop_columns("line")
    if len(table["id"].unique()) == len(table):
        return table
    firsts = pc.index_in(table["id"], table["id"]).to_numpy()
    for row in np.flatnonzero(~_same(table, table.take(firsts)))[:1]:
        cause = f"{quote(table['id'][row])} is also on line {lines[firsts[row]]}, with other content."
        raise bad_line(file, lines[row], cause)
    return table.filter(firsts == np.arange(len(table)))


class Articles:
    """Row 0 is padding. A split shares an earlier split's article when the id and all fields agree."""

    def __init__(self, fields: Sequence[str]) -> None:
        self.fields = fields
        self.table = self.blank(pa.array([PAD]))

    def blank(self, ids: pa.Array) -> pa.Table:
        return pa.table({"id": ids} | {field: pa.repeat("", len(ids)) for field in self.fields})

    def add(self, articles: pa.Table) -> np.ndarray:
        """The number of each of some distinct articles."""
        numbers = pc.index_in(articles["id"], self.table["id"]).fill_null(0).to_numpy().copy()
        new = ~_same(articles, self.table.take(numbers)) | (numbers == 0)
        numbers[new] = len(self.table) + np.arange(new.sum())
        self.table = pa.concat_tables([self.table, articles.filter(new)]).combine_chunks()
        return numbers


class SplitNews:
    """What the ids in one split's behaviours mean. An id that `news.tsv` lacks becomes a blank article."""

    def __init__(self, files: SplitFiles, table: pa.Table, articles: Articles) -> None:
        self.files = files
        self.articles = articles
        self.missing: list[str] = []
        self.ids = table["id"].combine_chunks()
        self.numbers = articles.add(table)
        self.used = np.zeros(len(self.ids), bool)

    def resolve(self, ids: pa.Array) -> np.ndarray:
        """The article number of each id."""
        places = pc.index_in(ids, self.ids)
        if places.null_count:
            missing = ids.filter(places.is_null()).unique()
            self.missing += missing.to_pylist()
            self.ids = pa.concat_arrays([self.ids, missing])
            self.numbers = np.append(self.numbers, self.articles.add(self.articles.blank(missing)))
            self.used = np.append(self.used, np.zeros(len(missing), bool))
            places = pc.index_in(ids, self.ids)
        self.used[places.to_numpy()] = True
        return self.numbers[places.to_numpy()]

    def require_match(self) -> None:
        """A few missing articles are a gap in the file. Many mean that it is the wrong file."""
        missing, used = len(self.missing), int(self.used.sum())
        if missing > used / 2 or missing > max(10, used / 20):
            raise DataError(
                f"{self.files.news} lacks {missing:,} of the {used:,} articles that "
                f"{self.files.behaviors[0].name} names, such as {quote(self.missing[0])}. "
                "It seems to belong to another split or edition."
            )
