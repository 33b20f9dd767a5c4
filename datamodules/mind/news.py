"""Reads `news.tsv`, and numbers the articles of one split."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError, bad_line, quote
from datamodules.core.formats.delimited import Rows, map_rows
from datamodules.core.formats.layout import PublishedColumns, find_layout
from datamodules.core.sources.files import RawFile
from datamodules.core.text.vocabulary import PAD, fold

TEXT_FIELDS = ("title", "abstract", "body")
LABEL_FIELDS = ("category", "subcategory", "domain")

_COLUMNS = PublishedColumns(
    patterns={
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


def read_news(file: RawFile, fields: Sequence[str]) -> pa.Table:
    """The columns `id` and `fields`. A row may be repeated, and then counts once."""
    table = pa.concat_tables(
        map_rows(partial(_read_fields, fields=fields), file, find_layout(file, _COLUMNS))
    )
    lines = table["line"]
    table = table.drop_columns("line")
    if len(table["id"].unique()) == len(table):
        return table
    first_rows = pc.index_in(table["id"], table["id"]).to_numpy()
    agrees = _are_equal(table, table.take(first_rows))
    if not agrees.all():
        row = agrees.argmin()
        cause = f"{quote(table['id'][row])} is also on line {lines[first_rows[row]]}, with other content."
        raise bad_line(file, lines[row], cause)
    return table.filter(first_rows == np.arange(len(table)))


def _read_fields(rows: Rows, fields: Sequence[str]) -> pa.Table:
    columns = {"id": rows.column("id")}
    empty_row = pc.index(columns["id"], "").as_py()
    if empty_row >= 0:
        raise rows.error(empty_row, "the news id is empty.")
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


def _are_equal(first: pa.Table, second: pa.Table) -> np.ndarray:
    """Row by row."""
    return np.all([pc.equal(first[name], second[name]).to_numpy() for name in first.column_names], axis=0)


class Articles:
    """Row 0 is padding. Two folders of a split share an article when its id and all its fields agree."""

    def __init__(self, fields: Sequence[str]) -> None:
        self.fields = fields
        self.table = self.blank(pa.array([PAD]))

    def blank(self, ids: pa.Array) -> pa.Table:
        return pa.table({"id": ids} | {field: pa.repeat("", len(ids)) for field in self.fields})

    def add(self, articles: pa.Table) -> np.ndarray:
        """The number of each of some distinct articles."""
        numbers = pc.index_in(articles["id"], self.table["id"]).fill_null(0).to_numpy().copy()
        is_new = numbers == 0
        if not is_new.all():
            is_new |= ~_are_equal(articles, self.table.take(numbers))
        numbers[is_new] = len(self.table) + np.arange(is_new.sum())
        self.table = pa.concat_tables([self.table, articles.filter(is_new)]).combine_chunks()
        return numbers


class FolderNews:
    """What the ids in one folder's behaviours mean. An id that `news.tsv` lacks becomes a blank article."""

    def __init__(self, file: RawFile, table: pa.Table, articles: Articles) -> None:
        self.file = file
        self.articles = articles
        self.missing: list[str] = []
        self.ids = table["id"].combine_chunks()
        self.numbers = articles.add(table)
        self.is_used = np.zeros(len(self.ids), bool)

    def resolve(self, ids: pa.Array) -> np.ndarray:
        """The article number of each id."""
        places = pc.index_in(ids, self.ids)
        if places.null_count:
            missing = ids.filter(places.is_null()).unique()
            self.missing += missing.to_pylist()
            self.ids = pa.concat_arrays([self.ids, missing])
            self.numbers = np.append(self.numbers, self.articles.add(self.articles.blank(missing)))
            self.is_used = np.append(self.is_used, np.zeros(len(missing), bool))
            places = pc.index_in(ids, self.ids)
        self.is_used[places.to_numpy()] = True
        return self.numbers[places.to_numpy()]

    def require_match(self, behaviors: RawFile) -> None:
        """A few missing articles are a gap in the file. Many mean that it is the wrong file."""
        missing = len(self.missing)
        used = int(self.is_used.sum())
        if missing > used / 2 or missing > max(10, used / 20):
            raise DataError(
                f"{self.file} lacks {missing:,} of the {used:,} articles that {behaviors.name} names, "
                f"such as {quote(self.missing[0])}. It seems to belong to another split or edition."
            )
