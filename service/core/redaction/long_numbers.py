"""Finds the integers of a card's length in JSON messages, with the field of each, without parsing them."""

from typing import NamedTuple

import numpy as np

from ....models.arrays import BoolArray, IntArray
from ....models.redaction.text import MAX_CARD_DIGITS, MIN_CARD_DIGITS
from ..decoding.byte_masks import BLOCK_BYTES, find_first_bit, match_byte, match_range
from ..decoding.message_buffer import (
    BACKSLASH,
    CLOSE_BRACE,
    COLON,
    COMMA,
    NINE,
    OPEN_BRACE,
    POINT,
    QUOTE,
    ZERO,
    ByteArray,
    MessageBuffer,
    as_signed,
    as_unsigned,
    byte_kernel,
    inline_byte_kernel,
)

_MIN_ISSUER_DIGIT, _MAX_ISSUER_DIGIT = b"26"
# Blocks overlap, so that the first digits of each number lie in one, with the two bytes before them.
_LOOKBEHIND_BYTES = 2
_BLOCK_STRIDE = BLOCK_BYTES - MIN_CARD_DIGITS - _LOOKBEHIND_BYTES
_MAX_DEPTH = 128  # Deeper objects share a hash. Such an event is rejected.
_MAX_KEY_BYTES = 256
_FNV_PRIME = 0x100000001B3


class LongNumbers(NamedTuple):
    """Parallel arrays in message order. A field hash, which is stored, covers a path and a digit count."""

    rows: IntArray
    field_hashes: IntArray
    values: IntArray
    passes_luhn: BoolArray


def find_long_numbers(messages: MessageBuffer) -> LongNumbers:
    """Also searches strings, where the keys of embedded JSON extend the path."""
    lengths = np.zeros(len(messages), np.int64)
    _find_scan_lengths(np.frombuffer(messages.data, np.uint8), messages.starts, messages.ends, lengths)
    rows = np.flatnonzero(lengths)
    padded = MessageBuffer.concatenate([messages[rows], [bytes(BLOCK_BYTES)]])
    data, stack = np.frombuffer(padded.data, np.uint8), np.zeros((_MAX_DEPTH, 2), np.int64)
    output = np.empty((len(data) // MIN_CARD_DIGITS, len(LongNumbers._fields)), np.int64)
    starts = padded.starts[:-1]
    count = _scan_messages(data, starts, starts + lengths[rows], stack, output)
    indices, field_hashes, values, checksums = output[:count].T
    return LongNumbers(rows[indices], field_hashes, values, checksums % 10 == 0)


@inline_byte_kernel
def _match_block_bytes(start: int, end: int, offset: int) -> int:
    """Return the mask of the message's bytes that the block at `offset` covers, and no other block does."""
    length = min(end - offset, _BLOCK_STRIDE + _LOOKBEHIND_BYTES)
    return ~(-1 << length) & -1 << _LOOKBEHIND_BYTES * (offset > start)


@inline_byte_kernel
def _match_number_starts(data: ByteArray, offset: int) -> int:
    """Return the mask of the issuer digits that start MIN_CARD_DIGITS digits, other than a fraction's."""
    digits = match_range(data, offset, ZERO, NINE)
    runs = digits & digits >> 1
    runs &= runs >> 2
    runs &= runs >> 4
    runs &= runs >> MIN_CARD_DIGITS - 8
    runs &= match_range(data, offset, _MIN_ISSUER_DIGIT, _MAX_ISSUER_DIGIT)
    return as_signed(runs & ~(digits << 1) & ~(match_byte(data, offset, POINT) << 1 & digits << 2))


@byte_kernel
def _find_scan_lengths(data: ByteArray, starts: IntArray, ends: IntArray, lengths: IntArray) -> None:
    """Cover each message up to its last block that starts a long number or reaches past `data`."""
    for row in range(len(starts)):
        start, end = starts[row], ends[row]
        for offset in range(start, end, _BLOCK_STRIDE):
            if offset + BLOCK_BYTES > len(data) or (
                _match_number_starts(data, offset) & _match_block_bytes(start, end, offset)
            ):
                lengths[row] = min(end, offset + _BLOCK_STRIDE + _LOOKBEHIND_BYTES) - start


@inline_byte_kernel
def _hash_path(data: ByteArray, start: int, colon_offset: int, parent_hash: int) -> int:
    """Extend `parent_hash` by the key that ends at `colon_offset`, without its spaces and quotes."""
    path_hash = (parent_hash ^ POINT) * _FNV_PRIME
    for offset in range(colon_offset - 1, max(start, colon_offset - _MAX_KEY_BYTES), -1):
        byte = as_signed(data[as_unsigned(offset)])
        if byte in (COMMA, OPEN_BRACE):
            break
        if byte > QUOTE:
            path_hash = (path_hash ^ byte) * _FNV_PRIME
    return path_hash


@inline_byte_kernel
def _read_number(data: ByteArray, start: int) -> tuple[int, int, int]:
    """Return the count, the value and the Luhn sum of the digits from `start`."""
    offset, value, checksum, shifted_checksum = start, 0, 0, 0
    while ZERO <= data[as_unsigned(offset)] <= NINE:
        digit = as_signed(data[as_unsigned(offset)]) - ZERO
        offset, value = offset + 1, 10 * value + digit
        checksum, shifted_checksum = shifted_checksum + digit, checksum + 2 * digit - 9 * (digit > 4)
    return offset - start, value, checksum


@byte_kernel
def _scan_messages(
    data: ByteArray, starts: IntArray, ends: IntArray, stack: IntArray, output: IntArray
) -> int:
    """Write a row of `output` for each number, and return their count. `data` is padded by a block.

    `stack` has the path hash of each open object, and the offset of the colon before it. The end of a string
    restores the depth, so that a brace or a colon in it cannot change the path of a later field.
    """
    count = 0
    for row in range(len(starts)):
        start, end = starts[row], ends[row]
        depth, colon_offset, escaped_offset = 0, start, -1
        is_in_string, outer_depth, outer_colon_offset = False, 0, start
        for block_offset in range(start, end, _BLOCK_STRIDE):
            marks = _match_number_starts(data, block_offset)
            for mark in (QUOTE, COLON, BACKSLASH, OPEN_BRACE, CLOSE_BRACE):
                marks |= match_byte(data, block_offset, mark)
            marks &= _match_block_bytes(start, end, block_offset)
            while marks:
                offset = block_offset + find_first_bit(marks)
                byte = data[as_unsigned(offset)]
                marks &= marks - 1
                if offset == escaped_offset:
                    continue
                if byte == QUOTE:
                    if is_in_string:
                        depth, colon_offset = outer_depth, outer_colon_offset
                    is_in_string, outer_depth, outer_colon_offset = not is_in_string, depth, colon_offset
                elif byte == COLON:
                    colon_offset = offset
                elif byte == BACKSLASH:
                    escaped_offset = offset + 1
                elif byte == OPEN_BRACE:
                    path_hash = _hash_path(data, start, colon_offset, stack[depth, 0])
                    depth = min(depth + 1, _MAX_DEPTH - 1)
                    stack[depth, 0], stack[depth, 1] = path_hash, colon_offset
                elif byte == CLOSE_BRACE:
                    if depth > outer_depth * is_in_string:
                        depth, colon_offset = depth - 1, stack[depth, 1]
                else:
                    digit_count, output[count, 2], output[count, 3] = _read_number(data, offset)
                    output[count, 0] = row
                    output[count, 1] = _hash_path(data, start, colon_offset, stack[depth, 0]) ^ digit_count
                    count += digit_count <= MAX_CARD_DIGITS
    return count
