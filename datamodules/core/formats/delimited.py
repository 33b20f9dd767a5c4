"""Tables in text files, as people save them, read in blocks with each row's line number.

Tab-separated files have no quoting, because real cells start with `"`. Other separators have CSV quoting.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError, bad_line, quote
from datamodules.core.formats.numerals import Spans, string_buffers
from datamodules.core.sources.files import MAX_LINE_BYTES, Block, RawFile, block_size, read_blocks
from datamodules.core.storage.ragged import windows
from datamodules.core.threads import cores, map_ahead

Result = TypeVar("Result")

SEPARATORS = "\t,;|"
_SPACES = " \t\r\n\xa0\ufeff"
_SAMPLE_ROWS = 50
_SAMPLE_BYTES = 1 << 15


@dataclass(frozen=True)
class Columns:
    """A published table's columns in their order, each with a pattern for the names that headers give it.

    The patterns meet names in lower case, with letters and digits only.
    """

    names: Mapping[str, str]
    required: int
    """How many of the first columns every file has."""

    def named_in(self, cells: Sequence[str]) -> dict[str, int]:
        plain = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
        matches = {
            name: [place for place, cell in enumerate(plain) if re.fullmatch(pattern, cell)]
            for name, pattern in self.names.items()
        }
        return {name: places[0] for name, places in matches.items() if places}

    def is_header(self, cells: Sequence[str]) -> bool:
        return 2 * len(self.named_in(cells)) >= self.required

    def places(self, header: Sequence[str], records: Sequence[Sequence[str]], width: int) -> dict[str, int]:
        """Where each column is, given the header if there is one and the first records."""
        named, published = self.named_in(header), {name: place for place, name in enumerate(self.names)}
        if all(published[name] == place for name, place in named.items()):
            return published
        if missing := [name for name in list(published)[: self.required] if name not in named]:
            raise DataError(f"the columns are in another order, and none is named {missing[0]!r}.")
        return named


@dataclass(frozen=True)
class Layout:
    """How one file is written."""

    separator: str
    quoted: bool
    width: int
    places: Mapping[str, int]
    first_line: int
    """Of the data. A title and a header come before it."""


@dataclass(frozen=True)
class Rows:
    """Some rows of a table."""

    file: RawFile
    layout: Layout
    cells: pa.Array
    ending: str
    """The separator, if each cell still ends with it or with a line feed."""
    starts: np.ndarray
    """Where each row's cells begin."""
    lines: np.ndarray

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return name in self.layout.places

    def column(self, name: str | int) -> pa.Array:
        """Cells without the spaces around them. A number counts from the row's end if it is negative."""
        place = self.layout.places[name] if isinstance(name, str) else name % self.layout.width
        return pc.utf8_trim(self.cells.take(self.starts + place), _SPACES + self.ending)

    def text(self, name: str | int) -> pa.Array:
        """A column of prose, without the quoting that spreadsheets add to cells with a quote in them."""
        cells = self.column(name)
        if self.layout.quoted or not pc.any(pc.starts_with(cells, '"')).as_py():
            return cells
        wrapped = pc.match_substring_regex(cells, r'^"[^"]*(""[^"]*)+"$')
        return pc.if_else(
            wrapped, pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"'), cells
        )

    def spans(self, names: Sequence[str]) -> Spans:
        """Some columns as places in a buffer, [rows, columns]."""
        data, bounds = string_buffers(self.cells)
        bounds = windows(bounds, self.starts, self.layout.width + 1)
        places = [self.layout.places[name] for name in names]
        chosen = slice(places[0], places[-1] + 1) if np.all(np.diff(places) == 1) else places
        ends = bounds[:, 1:][:, chosen] - len(self.ending)
        return Spans.at(data, ends, ends - bounds[:, chosen])

    def where(self, keep: np.ndarray | slice) -> "Rows":
        return replace(self, starts=self.starts[keep], lines=self.lines[keep])

    def error(self, row: int | np.integer, cause: str) -> DataError:
        return bad_line(self.file, int(self.lines[row]), cause)

    def require(self, cells: pa.Array, pattern: str, cause: str) -> None:
        """Stop at the first of a column's `cells` that does not match. `{}` in `cause` is that cell."""
        row = pc.index(pc.match_substring_regex(cells, f"^(?:{pattern})$"), False).as_py()
        if row >= 0:
            raise self.error(row, cause.format(quote(cells[row].as_py())))


def map_rows(
    function: Callable[[Rows], Result], file: RawFile, columns: Columns | Layout
) -> Iterator[Result]:
    """`function` of each block of rows, computed on all cores and returned in the file's order."""
    layout = columns if isinstance(columns, Layout) else find_layout(file, columns)
    blocks = whole_records(read_blocks(file, block_size(file, cores())), layout)
    return map_ahead(lambda block: function(split_rows(block, layout)), blocks, cores(), cores())


def read_head(file: RawFile) -> Block:
    """The first lines, to tell the layout from."""
    head = next((block for block in read_blocks(file, _SAMPLE_BYTES) if block.data.strip()), None)
    if head is None:
        raise DataError(f"{file} is empty.")
    if b"\0" in head.data and head.decode():
        raise DataError(f"{file} is not UTF-8 text: it holds zero bytes. Save the file as UTF-8.")
    return head


def find_layout(file: RawFile, columns: Columns) -> Layout:
    """Work out the separator, the headings and the number of fields from a file's first rows."""
    head = read_head(file)
    widths = {}
    for separator in SEPARATORS:
        widths[separator] = usual_width(sample_rows(head, separator, quoted=separator != "\t"))
        if widths[separator] >= columns.required:
            break
    separator = max(widths, key=widths.__getitem__)
    sample = sample_rows(head, separator, quoted=False)
    quoted = separator != "\t" or all(re.fullmatch('".*"', cells[0]) for _, cells in sample[-3:])
    if quoted:
        sample = sample_rows(head, separator, quoted)

    header: list[str] = []
    for index, (line, cells) in enumerate(sample):
        if columns.is_header(cells):
            header = cells
        elif not _is_title(cells, columns):
            width = max(usual_width(sample[index:]), columns.required)
            try:
                places = columns.places(header, [cells for _, cells in sample[index:]], width)
            except DataError as error:
                raise bad_line(file, sample[index - bool(header)][0], str(error)) from None
            return Layout(separator, quoted, width, {n: p for n, p in places.items() if p < width}, line)
    where = f"{file}, line {sample[0][0]}" if sample else file
    raise DataError(f"{where}: no row has the {columns.required} fields of a record. The file has no data.")


def sample_rows(block: Block, separator: str, quoted: bool) -> list[tuple[int, list[str]]]:
    records = _records(block, separator, quoted, strict=False)
    return list(islice(((line, cells) for line, cells in records if "".join(cells).strip()), _SAMPLE_ROWS))


def usual_width(sample: list[tuple[int, list[str]]]) -> int:
    widths = Counter(len(cells) for _, cells in sample if len(cells) > 1)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _is_title(cells: list[str], columns: Columns) -> bool:
    """Prose above the data, or columns numbered from 0. A short record starts with an id, and is neither."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    numbered = len(filled) >= columns.required and filled == [str(n) for n in range(len(filled))]
    return numbered or (len(filled) <= 2 and not re.match(r"\S*\d\b", filled[0]))


def _records(block: Block, separator: str, quoted: bool, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Each record with the line that it starts on."""
    lines = io.StringIO(block.decode().replace("\r", " "), newline="\n")
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)
    line = block.first_line
    try:
        for cells in reader:
            yield line, cells
            line = block.first_line + reader.line_num
    except csv.Error as error:
        raise bad_line(block.file, line, f"a quoted cell is not closed properly ({error}).") from None


def whole_records(blocks: Iterator[Block], layout: Layout) -> Iterator[Block]:
    """Join blocks that were cut inside a quoted cell."""
    for block in blocks:
        while layout.quoted and b'"' in block.data and block.data.count(b'"') % 2:
            if len(block.data) > MAX_LINE_BYTES or (following := next(blocks, None)) is None:
                break
            block = block._replace(data=block.data + following.data)
        yield block


def split_rows(block: Block, layout: Layout) -> Rows:
    """A block's rows. Blank ones are passed over; any other with the wrong number of fields is an error."""
    if layout.quoted and b'"' in block.data:
        # One flat list: with a list kept for each row, the garbage collector would take most of the time.
        texts, numbers, stops = list[str](), [], [0]
        for number, record in _records(block, layout.separator, quoted=True, strict=True):
            texts += record or [""]
            numbers.append(number)
            stops.append(len(texts))
        cells, offsets, lines, ending = pa.array(texts, pa.string()), np.array(stops), np.array(numbers), ""
    else:
        # No copy: each cell keeps the separator that ends it, until `Rows.column` trims it.
        data = np.frombuffer(block.data, np.uint8)
        line_ends = data == ord("\n")
        ends = np.flatnonzero(line_ends | (data == ord(layout.separator)))
        bounds = np.zeros(len(ends) + 1, np.int32)
        np.add(ends, 1, out=bounds[1:], casting="unsafe")
        cells = pa.StringArray.from_buffers(len(ends), pa.py_buffer(bounds), block.text().buffers()[2])
        offsets = np.arange(np.count_nonzero(line_ends) + 1) * layout.width
        if offsets[-1] != len(ends) or not line_ends[ends[layout.width - 1 :: layout.width]].all():
            offsets = np.append(0, np.flatnonzero(line_ends.take(ends)) + 1)
        lines, ending = block.first_line + np.arange(len(offsets) - 1), layout.separator
    keep, edges = lines >= layout.first_line, _SPACES + ending
    blank_start = pc.binary_length(pc.utf8_trim(cells.take(offsets[:-1]), edges)).to_numpy() == 0
    widths = np.diff(offsets)
    keep &= ~(blank_start & (widths == 1))
    for row in np.flatnonzero(keep & (blank_start | (widths != layout.width))):
        found = [cell.strip(edges) for cell in cells[offsets[row] : offsets[row + 1]].to_pylist()]
        keep[row] = any(found)
        if keep[row] and (len(found) < layout.width or any(found[layout.width :])):
            raise bad_line(block.file, lines[row], f"the row has {len(found)} fields, not {layout.width}.")
    return Rows(block.file, layout, cells, ending, offsets[:-1][keep], lines[keep])
