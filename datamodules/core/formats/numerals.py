"""Reads many short numbers at once, straight from a buffer of text, eight bytes to a cell.

A cell's last eight bytes are held as one little-endian uint64, its word, so that one array operation works on
all its characters. The cell's last character is the word's highest byte.
"""

import binascii
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from datamodules.core.storage.ragged import Ragged

_ASCII_ZEROS = 0x3030303030303030
"""The word for "00000000". XOR with it turns each digit's character into its value."""
_LAST_BYTES = np.array([(1 << 64) - (1 << 8 * (8 - count)) for count in range(9)], np.uint64)
"""Item n masks a word's last n characters."""
_HEX_DIGITS = list(b"0123456789abcdefABCDEF")


class Spans(NamedTuple):
    """Cells as the `lengths` bytes before `ends` in `data`. `words` has the eight bytes before each end."""

    data: np.ndarray
    """[bytes], uint8."""
    ends: np.ndarray
    """[cells] or [rows, columns], as are `lengths` and `words`."""
    lengths: np.ndarray
    words: np.ndarray

    @classmethod
    def at(cls, data: np.ndarray, ends: np.ndarray, lengths: np.ndarray) -> "Spans":
        # With eight bytes in front, the word that ends at `end` in `data` starts at `end` in `padded`.
        margin = np.zeros(8, np.uint8)
        padded = np.concatenate([margin, data, margin])
        # NumPy gathers aligned words far faster than others, so there is a copy for each alignment.
        words_per_copy = len(data) // 8 + 1
        copies = [padded[shift : shift + 8 * words_per_copy] for shift in range(8)]
        aligned_words = np.concatenate(copies).view("<u8")
        # The word at `end` is number `end // 8` in copy `end % 8`.
        places = (ends & 7) * words_per_copy + (ends >> 3)
        return cls(data=data, ends=ends, lengths=lengths, words=aligned_words.take(places))

    @classmethod
    def of(cls, strings: pa.StringArray) -> "Spans":
        data, bounds = string_buffers(strings)
        return cls.at(data, ends=bounds[1:], lengths=np.diff(bounds))

    def columns(self, columns: slice) -> "Spans":
        return Spans(
            data=self.data,
            ends=self.ends[:, columns],
            lengths=np.ascontiguousarray(self.lengths[:, columns]),
            words=np.ascontiguousarray(self.words[:, columns]),
        )

    def strings(self, chosen: np.ndarray) -> pa.StringArray:
        """The cells where `chosen` is true."""
        starts = (self.ends - self.lengths)[chosen]
        places = Ragged.ranges(starts, self.lengths[chosen])
        offsets = pa.py_buffer(places.offsets.astype(np.int32))
        text = pa.py_buffer(self.data[places.values])
        return pa.StringArray.from_buffers(len(places), offsets, text)


def string_buffers(strings: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of `strings` and their [strings + 1] bounds, without a copy."""
    _, offsets, data = strings.buffers()
    bounds = np.frombuffer(offsets, np.int32, count=len(strings) + 1, offset=4 * strings.offset)
    return np.frombuffer(data or b"", np.uint8), bounds


def read_hex(cells: Spans) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's value, and whether it is eight hex digits in either letter case. Others give 0."""
    valid = cells.lengths == 8
    # Cells of another length become "00000000": x ^ zeros ^ zeros is x, and 0 ^ zeros is zeros.
    digits = cells.words ^ _ASCII_ZEROS
    digits *= valid
    digits ^= _ASCII_ZEROS
    try:
        packed = binascii.unhexlify(digits.data)
    except binascii.Error:  # bad characters are rare, so they are looked for only now
        is_hex_digit = np.isin(digits.view(np.uint8), _HEX_DIGITS)
        valid &= _none_in_word(~is_hex_digit)
        digits = np.where(valid, digits, np.uint64(_ASCII_ZEROS))
        packed = binascii.unhexlify(digits.data)
    values = np.frombuffer(packed, ">u4").reshape(valid.shape)
    return values, valid


def read_integers(cells: Spans) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's value, and whether it is one to eight digits after an optional minus sign."""
    if not len(cells.data):
        return np.zeros(cells.ends.shape, np.int32), np.zeros(cells.ends.shape, bool)
    first_bytes = cells.data.take(cells.ends - cells.lengths, mode="clip")
    negative = (first_bytes == ord("-")) & (cells.lengths > 1)
    digit_counts = cells.lengths - negative

    # Each byte becomes its digit's value, and the bytes before the first digit become leading zeros.
    digits = cells.words ^ _ASCII_ZEROS
    digits &= _LAST_BYTES.take(digit_counts, mode="clip")
    valid = _none_in_word(digits.view(np.uint8) > 9)
    valid &= digit_counts > 0
    valid &= digit_counts <= 8

    # Neighbouring digits are combined in pairs, then in fours, then all eight. The product adds each group,
    # times 10**width, to the group after it. The shift and the mask keep every second such sum.
    for width, mask in ((1, 0x00FF00FF00FF00FF), (2, 0x0000FFFF0000FFFF), (4, 0x00000000FFFFFFFF)):
        group_bits = 8 * width
        digits *= (10**width << group_bits) + 1
        digits >>= group_bits
        digits &= mask
    signs = 1 - 2 * negative.view(np.int8)
    values = digits.astype(np.int32)
    values *= signs
    return values, valid


def _none_in_word(byte_flags: np.ndarray) -> np.ndarray:
    """[..., 8 * cells] flags to [..., cells]: true where none of a cell's eight is set."""
    return byte_flags.view("<u8") == 0
