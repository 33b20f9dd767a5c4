"""How large Parquet and Arrow data will be in memory, found before it is there."""

import io
import struct
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

ARROW_MAGIC = b"ARROW1"
_HARMLESS_BYTES = 1 << 28
_NUMBER_BYTES = 4
_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3


def decoded_size(array: pa.Array) -> int:
    """The bytes of an array, once each text that it refers to many times stands there as often."""
    total = 0
    for leaf in _leaves(array):
        if pa.types.is_dictionary(leaf.type) and not pa.types.is_primitive(leaf.type.value_type):
            total += pc.sum(_lengths(leaf.dictionary).take(leaf.indices), min_count=0).as_py()
        elif _is_view(leaf):
            total += pc.sum(_lengths(leaf), min_count=0).as_py()
        else:
            total += max(leaf.nbytes, len(leaf))
    return total


def _leaves(array: pa.Array) -> list[pa.Array]:
    """The flat arrays inside lists and structs."""
    if isinstance(array, pa.StructArray):
        return [leaf for field in array.flatten() for leaf in _leaves(field)]
    if isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return _leaves(array.values if isinstance(array, pa.MapArray) else array.flatten())
    return [array]


def _is_view(array: pa.Array) -> bool:
    return pa.types.is_string_view(array.type) or pa.types.is_binary_view(array.type)


def _lengths(texts: pa.Array) -> pa.Array:
    if not _is_view(texts):
        return pc.binary_length(texts)
    # Arrow has no kernel for these. A view is four 32-bit words, of which the first is the length.
    words = np.frombuffer(texts.buffers()[1] or b"", np.uint32, count=4 * (texts.offset + len(texts)))
    return pa.array(words[4 * texts.offset :: 4], mask=np.asarray(texts.is_null()))


def parquet_sizes(stream: IO[bytes], metadata: pq.FileMetaData, wanted: Sequence[str]) -> Iterator[int]:
    """Numbers of bytes that add up to about the size of the wanted columns.

    The footer has the size of every column but those of texts that are stored once and used often.
    """
    for number in range(metadata.num_columns):
        column = metadata.schema.column(number)
        if not any(f"{column.path}.".startswith(f"{name}.") for name in wanted):
            continue
        for group in range(metadata.num_row_groups):
            chunk = metadata.row_group(group).column(number)
            yield chunk.total_uncompressed_size
            if column.max_repetition_level or column.length > 0:  # one batch may hold any amount of these
                yield chunk.num_values * max(column.length, _NUMBER_BYTES)
            largest_possible = chunk.total_uncompressed_size * chunk.num_values
            if chunk.physical_type == "BYTE_ARRAY" and largest_possible > _HARMLESS_BYTES:
                yield from _repeated_texts(stream, metadata, group, chunk)


def _repeated_texts(
    stream: IO[bytes], metadata: pq.FileMetaData, group: int, chunk: pq.ColumnChunkMetaData
) -> Iterator[int]:
    """A chunk's texts are measured as references to its dictionary, which costs no memory."""
    columns = [chunk.path_in_schema]
    if "DELTA_BYTE_ARRAY" in chunk.encodings:  # each text repeats the start of the one before
        parquet = open_parquet(stream, metadata)
        yield from (batch.nbytes for batch in parquet.iter_batches(64, [group], columns, use_threads=False))
        return
    if not chunk.has_dictionary_page or "DELTA_LENGTH_BYTE_ARRAY" in chunk.encodings:
        return
    parquet = open_parquet(stream, metadata, read_dictionary=columns)
    stored_texts = 0
    for batch in parquet.iter_batches(1024, [group], columns, use_threads=False):
        texts = _leaves(batch.column(0))[0]
        yield decoded_size(texts)
        if not pa.types.is_dictionary(texts.type) or not len(texts.dictionary):
            continue
        longest = pc.max(_lengths(texts.dictionary)).as_py()
        is_past_the_dictionary = 0 < stored_texts < len(texts.dictionary)  # the rest is stored in full
        if is_past_the_dictionary or longest * chunk.num_values <= _HARMLESS_BYTES:
            return
        stored_texts = len(texts.dictionary)


def open_parquet(
    stream: IO[bytes], metadata: pq.FileMetaData, read_dictionary: Sequence[str] = ()
) -> pq.ParquetFile:
    """It reads a page at a time, however large the row groups are."""
    return pq.ParquetFile(
        stream,
        metadata=metadata,
        read_dictionary=read_dictionary,
        buffer_size=1 << 20,
        pre_buffer=False,
        page_checksum_verification=True,
    )


def arrow_sizes(stream: IO[bytes], has_footer: bool) -> Iterator[int]:
    """The unpacked size of each compressed buffer in an Arrow file or stream.

    pyarrow unpacks a whole batch at once, and does not tell its size first. The numbers of the fields below
    are those of Arrow's Message.fbs and File.fbs.
    """
    messages = _listed_messages(stream) if has_footer else _streamed_messages(stream)
    for message, body_start in messages:
        kind = message.number(1, "B")
        batch = message.table(2)
        if kind == _DICTIONARY_BATCH and batch:
            batch = batch.table(1)
        is_compressed = kind in (_DICTIONARY_BATCH, _RECORD_BATCH) and batch and batch.table(3)
        if batch and is_compressed:
            for offset, length in batch.structs(2, "<qq"):
                if length:
                    stream.seek(body_start + offset)
                    yield max(_read_number(stream, "<q"), 0)


class _Table:
    """A table in a FlatBuffer, the form of Arrow's metadata. A field that is left out is zero or empty."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self.data = data
        self.start = pointer + self._at(pointer, "I")

    def _at(self, place: int, kind: str) -> int:
        return struct.unpack_from(f"<{kind}", self.data, place)[0]

    def _place(self, field: int) -> int:
        index = self.start - self._at(self.start, "i")
        entry = 4 + 2 * field
        offset = self._at(index + entry, "H") if entry < self._at(index, "H") else 0
        return self.start + offset if offset else 0

    def number(self, field: int, kind: str) -> int:
        place = self._place(field)
        return self._at(place, kind) if place else 0

    def table(self, field: int) -> "_Table | None":
        place = self._place(field)
        return _Table(self.data, place) if place else None

    def structs(self, field: int, layout: str) -> list[tuple[int, ...]]:
        place = self._place(field)
        if not place:
            return []
        vector = place + self._at(place, "I")
        length = self._at(vector, "I") * struct.calcsize(layout)
        return list(struct.iter_unpack(layout, self.data[vector + 4 : vector + 4 + length]))


def _read_number(stream: IO[bytes], layout: str) -> int:
    return struct.unpack(layout, stream.read(struct.calcsize(layout)))[0]


def _read_table(stream: IO[bytes], length: int) -> _Table:
    if not 0 < length <= _HARMLESS_BYTES:
        raise struct.error("its metadata has an impossible length")
    return _Table(stream.read(length))


def _next_message(stream: IO[bytes]) -> _Table | None:
    """None at the mark of the stream's end."""
    length = _read_number(stream, "<i")
    if length == -1:  # since Arrow 0.15, this comes before the length
        length = _read_number(stream, "<i")
    return _read_table(stream, length) if length else None


def _streamed_messages(stream: IO[bytes]) -> Iterator[tuple[_Table, int]]:
    """Each message's metadata, and where its body starts."""
    end = stream.seek(0, io.SEEK_END)
    position = 0
    while position < end:
        stream.seek(position)
        message = _next_message(stream)
        if message is None:
            if stream.tell() < end:
                raise struct.error("there is more after the stream's end")
            return
        body_start = stream.tell()
        yield message, body_start
        position = body_start + message.number(3, "Q")


def _listed_messages(stream: IO[bytes]) -> Iterator[tuple[_Table, int]]:
    footer_end = stream.seek(-4 - len(ARROW_MAGIC), io.SEEK_END)
    length = _read_number(stream, "<I")
    stream.seek(max(footer_end - length, 0))
    footer = _read_table(stream, length)
    for offset, metadata_length, _ in footer.structs(2, "<qi4xq") + footer.structs(3, "<qi4xq"):
        stream.seek(offset)
        message = _next_message(stream)
        if message:
            yield message, offset + metadata_length
