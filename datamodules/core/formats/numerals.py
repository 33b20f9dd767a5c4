"""Reads many short numbers at once, straight from a buffer of text, eight bytes to a cell."""

import binascii
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from datamodules.core.storage.ragged import Ragged

_ZEROS = 0x3030303030303030
_LAST_BYTES = np.array([(1 << 64) - (1 << 8 * (8 - count)) for count in range(9)], np.uint64)


class Spans(NamedTuple):
    """Cells as the `lengths` bytes before `ends` in `data`. `words` has the eight bytes before each end."""

    data: np.ndarray
    ends: np.ndarray
    lengths: np.ndarray
    words: np.ndarray

    @classmethod
    def at(cls, data: np.ndarray, ends: np.ndarray, lengths: np.ndarray) -> "Spans":
        # NumPy gathers aligned words far faster than others, so there is a copy for each alignment.
        count = len(data) // 8 + 1
        padded = np.concatenate([np.zeros(8, np.uint8), data, np.zeros(8, np.uint8)])
        shifted = np.concatenate([padded[shift : shift + 8 * count] for shift in range(8)]).view("<u8")
        return cls(data, ends, lengths, shifted.take((ends & 7) * count + (ends >> 3)))

    @classmethod
    def of(cls, strings: pa.StringArray) -> "Spans":
        data, bounds = string_buffers(strings)
        return cls.at(data, bounds[1:], np.diff(bounds))

    def columns(self, columns: slice) -> "Spans":
        lengths, words = (np.ascontiguousarray(array[:, columns]) for array in (self.lengths, self.words))
        return Spans(self.data, self.ends[:, columns], lengths, words)

    def strings(self, chosen: np.ndarray) -> pa.StringArray:
        """The cells where `chosen` is true."""
        places = Ragged.ranges((self.ends - self.lengths)[chosen], self.lengths[chosen])
        buffers = pa.py_buffer(places.offsets.astype(np.int32)), pa.py_buffer(self.data[places.values])
        return pa.StringArray.from_buffers(len(places), *buffers)


def string_buffers(strings: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of `strings` and their bounds, without a copy."""
    _, offsets, data = strings.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(strings) + 1, 4 * strings.offset)
    return np.frombuffer(data or b"", np.uint8), bounds


def read_hex(cells: Spans) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's value, and whether it is eight hex digits in either letter case. Others give 0."""
    right = cells.lengths == 8
    digits = (cells.words ^ _ZEROS) * right ^ _ZEROS
    try:
        packed = binascii.unhexlify(digits.data)
    except binascii.Error:
        known = np.isin(digits.view(np.uint8), list(b"0123456789abcdefABCDEF"))
        right &= (~known).view("<u8") == 0
        packed = binascii.unhexlify(np.where(right, digits, np.uint64(_ZEROS)).data)
    return np.frombuffer(packed, ">u4").reshape(right.shape), right


def read_integers(cells: Spans) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's value, and whether it is one to eight digits after an optional minus sign."""
    if not len(cells.data):
        return np.zeros(cells.ends.shape, np.int32), np.zeros(cells.ends.shape, bool)
    negative = (cells.data.take(cells.ends - cells.lengths, mode="clip") == ord("-")) & (cells.lengths > 1)
    count = cells.lengths - negative
    digits = (cells.words ^ _ZEROS) & _LAST_BYTES.take(count, mode="clip")
    plain = ((digits.view(np.uint8) > 9).view("<u8") == 0) & (count > 0) & (count <= 8)
    # Neighbouring digits are combined in pairs, then in fours, then all eight.
    for width, mask in ((1, 0x00FF00FF00FF00FF), (2, 0x0000FFFF0000FFFF), (4, 0x00000000FFFFFFFF)):
        digits *= (10**width << 8 * width) + 1
        digits >>= 8 * width
        digits &= mask
    return digits.astype(np.int32) * (1 - 2 * negative.view(np.int8)), plain
