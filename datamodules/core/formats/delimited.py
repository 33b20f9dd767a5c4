"""Tables in text files, cut into cells a block at a time, with each row's line number."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import DataError, bad_line, quote
from datamodules.core.formats import lines
from datamodules.core.formats.layout import Layout, parse_rows
from datamodules.core.formats.lines import Block, block_size, read_blocks
from datamodules.core.formats.numerals import Spans, string_buffers
from datamodules.core.sources.files import RawFile
from datamodules.core.storage.ragged import windows
from datamodules.core.threads import cores, map_ahead

Result = TypeVar("Result")

_SPACES = " \t\r\n\xa0\ufeff"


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
    spanning: int = 0
    """How many of the rows have a cell that spans lines."""

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return name in self.layout.header.places

    def _untrimmed(self, name: str | int) -> pa.Array:
        header = self.layout.header
        place = header.places[name] if isinstance(name, str) else name % header.width
        return self.cells.take(self.starts + place)

    def column(self, name: str | int) -> pa.Array:
        """Cells without the spaces around them. A number counts from the row's end if it is negative."""
        return pc.utf8_trim(self._untrimmed(name), _SPACES + self.ending)

    def verbatim(self, name: str | int) -> pa.Array:
        """Cells as they were written."""
        cells = self._untrimmed(name)
        return pc.utf8_slice_codeunits(cells, 0, -1) if self.ending else cells

    def text(self, name: str | int) -> pa.Array:
        """A column of prose, without the quoting that spreadsheets add to cells with a quote in them."""
        cells = self.column(name)
        if self.layout.quoted or not pc.any(pc.starts_with(cells, '"')).as_py():
            return cells
        is_wrapped = pc.match_substring_regex(cells, r'^"[^"]*(""[^"]*)+"$')
        unwrapped = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
        return pc.if_else(is_wrapped, unwrapped, cells)

    def spans(self, names: Sequence[str]) -> Spans:
        """Some columns as places in a buffer, [rows, columns]."""
        data, bounds = string_buffers(self.cells)
        bounds = windows(bounds, self.starts, self.layout.header.width + 1)
        places = [self.layout.header.places[name] for name in names]
        are_neighbours = np.all(np.diff(places) == 1)
        chosen = slice(places[0], places[-1] + 1) if are_neighbours else places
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


def map_rows(function: Callable[[Rows], Result], file: RawFile, layout: Layout) -> Iterator[Result]:
    """`function` of each block of rows, computed on all cores and returned in the file's order."""
    blocks = whole_records(read_blocks(file, block_size(file, cores())), layout)
    if layout.keep_blank_rows:
        blocks = _without_blank_end(blocks)
    return map_ahead(lambda block: function(split_rows(block, layout)), blocks, cores(), cores())


def whole_records(blocks: Iterator[Block], layout: Layout) -> Iterator[Block]:
    """Join blocks that were cut inside a quoted cell."""
    for block in blocks:
        while layout.quoted and b'"' in block.data and block.data.count(b'"') % 2:
            following = next(blocks, None) if len(block.data) <= lines.MAX_LINE_BYTES else None
            if following is None:
                break
            block = block._replace(data=block.data + following.data)
        yield block


def _without_blank_end(blocks: Iterator[Block]) -> Iterator[Block]:
    """Editors leave empty lines at a file's end. They are no rows."""
    for block, following in pairwise(chain(blocks, [None])):
        if block and following:
            yield block
        elif block and block.data.strip(b"\n"):
            yield block._replace(data=block.data.rstrip(b"\n") + b"\n")


class _Cut(NamedTuple):
    """All cells of a block. Row i has those from `offsets[i]` up to `offsets[i + 1]`."""

    cells: pa.Array
    offsets: np.ndarray
    lines: np.ndarray
    ending: str


def split_rows(block: Block, layout: Layout) -> Rows:
    """A block's rows. Blank ones are passed over; any other with the wrong number of fields is an error."""
    has_quotes = layout.quoted and b'"' in block.data
    cut = _cut_quoted(block, layout) if has_quotes else _cut_at_separators(block, layout)
    cells, offsets, line_numbers, ending = cut
    width = layout.header.width
    widths = np.diff(offsets)
    edges = _SPACES + ending

    keep = line_numbers >= layout.header.first_line
    first_cells = pc.utf8_trim(cells.take(offsets[:-1]), edges)
    may_be_blank = pc.binary_length(first_cells).to_numpy() == 0
    if layout.keep_blank_rows:
        may_be_blank &= widths != width
    keep &= ~(may_be_blank & (widths == 1))
    for row in np.flatnonzero(keep & (may_be_blank | (widths != width))):
        found = [cell.strip(edges) for cell in cells[offsets[row] : offsets[row + 1]].to_pylist()]
        keep[row] = any(found)
        if keep[row] and (len(found) < width or any(found[width:])):
            hint = " If the separator or the quoting was mistaken, set delimiter or quoted."
            cause = f"the row has {len(found)} fields, not {width}."
            raise bad_line(block.file, line_numbers[row], cause + hint if layout.header.names else cause)

    spanning = 0
    if has_quotes:
        line_after_block = block.first_line + lines.count_lines(block.data)
        spanning = int(np.count_nonzero(np.diff(line_numbers, append=line_after_block)[keep] > 1))
    return Rows(block.file, layout, cells, ending, offsets[:-1][keep], line_numbers[keep], spanning)


def _cut_quoted(block: Block, layout: Layout) -> _Cut:
    # One flat list: with a list kept for each row, the garbage collector would take most of the time.
    texts: list[str] = []
    line_numbers = []
    offsets = [0]
    for line, cells in parse_rows(block, layout.separator, quoted=True, strict=True):
        texts += cells or [""]
        line_numbers.append(line)
        offsets.append(len(texts))
    return _Cut(pa.array(texts, pa.string()), np.array(offsets), np.array(line_numbers), ending="")


def _cut_at_separators(block: Block, layout: Layout) -> _Cut:
    """This copies nothing: each cell keeps the separator that ends it, until `Rows.column` trims it."""
    width = layout.header.width
    data = np.frombuffer(block.data, np.uint8)
    is_line_end = data == ord("\n")
    ends = np.flatnonzero(is_line_end | (data == ord(layout.separator)))
    bounds = np.zeros(len(ends) + 1, np.int32)
    np.add(ends, 1, out=bounds[1:], casting="unsafe")
    cells = pa.StringArray.from_buffers(len(ends), pa.py_buffer(bounds), block.text().buffers()[2])

    offsets = np.arange(np.count_nonzero(is_line_end) + 1) * width
    all_rows_are_full = offsets[-1] == len(ends) and is_line_end[ends[width - 1 :: width]].all()
    if not all_rows_are_full:
        offsets = np.append(0, np.flatnonzero(is_line_end.take(ends)) + 1)
    line_numbers = block.first_line + np.arange(len(offsets) - 1)
    return _Cut(cells, offsets, line_numbers, ending=layout.separator)
