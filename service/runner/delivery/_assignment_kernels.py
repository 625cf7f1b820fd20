"""Writes assignments as JSON Lines without creating a Python object for each."""

import numpy as np

from ....models.arrays import IntArray
from ...core.decoding.message_buffer import (
    CLOSE_BRACE,
    COLON,
    COMMA,
    LF,
    MINUS,
    POINT,
    QUOTE,
    ZERO,
    ByteArray,
    as_signed,
    as_unsigned,
    byte_kernel,
    copy_bytes,
    inline_byte_kernel,
)

SCORE_SCALE = 10_000
MAX_INTEGER_BYTES = len(str(-(2**63)))
PARTITION, OFFSET, CLUSTER, SCORE = range(4)
_NAMES = [b'{"partition":', b',"offset":', b',"cluster":', b',"score":']
MEMBER_NAMES, NAME_STARTS = np.frombuffer(b"".join(_NAMES), np.uint8), np.cumsum([0, *map(len, _NAMES)])
MAX_LINE_BYTES = len(MEMBER_NAMES) + len(_NAMES) * MAX_INTEGER_BYTES + len("}\n")
MAX_KEY_BYTES = 2 * MAX_INTEGER_BYTES + len(":\n")
TOPIC_PREFIX, INDEX_PREFIX = (np.frombuffer(text, np.uint8) for text in (b'"topic":"', b'"index":'))


@byte_kernel
def write_assignments(
    columns: IntArray, details: ByteArray, lines: ByteArray, keys: ByteArray
) -> tuple[int, int]:
    """Write each assignment to `lines`, and its key such as `3:1042` to `keys`. Return both lengths.

    `details` is empty, or has one JSON object on a line for each assignment, whose members are appended.
    If those begin with a topic or an index, the key has them too: `orders:3:1042:0`.
    """
    write_offset = key_offset = read_offset = 0
    for row in range(columns.shape[1]):
        member_offset = read_offset + 1
        if _has_prefix(details, member_offset, TOPIC_PREFIX):
            start = member_offset + len(TOPIC_PREFIX)
            end = _find_value_end(details, start)
            key_offset = copy_bytes(details, start, end, keys, key_offset) + 1
            keys[as_unsigned(key_offset - 1)], member_offset = COLON, end + 2
        for member in range(SCORE + 1):
            start = copy_bytes(
                MEMBER_NAMES, NAME_STARTS[member], NAME_STARTS[member + 1], lines, write_offset
            )
            if member == SCORE:
                write_offset = _write_score(columns[member, row], lines, start)
            else:
                write_offset = _write_integer(columns[member, row], lines, start)
            if member <= OFFSET:
                key_offset = copy_bytes(lines, start, write_offset, keys, key_offset) + 1
                keys[as_unsigned(key_offset - 1)] = LF if member == OFFSET else COLON
        if _has_prefix(details, member_offset, INDEX_PREFIX):
            start = member_offset + len(INDEX_PREFIX)
            keys[as_unsigned(key_offset - 1)] = COLON
            key_offset = copy_bytes(details, start, _find_value_end(details, start), keys, key_offset) + 1
            keys[as_unsigned(key_offset - 1)] = LF
        if len(details):
            end = read_offset
            while details[as_unsigned(end)] != LF:
                end += 1
            if end - read_offset > 2:
                lines[write_offset] = COMMA
                write_offset = copy_bytes(details, read_offset + 1, end - 1, lines, write_offset + 1)
            read_offset = end + 1
        lines[as_unsigned(write_offset)], lines[as_unsigned(write_offset + 1)] = CLOSE_BRACE, LF
        write_offset += 2
    return write_offset, key_offset


@inline_byte_kernel
def _has_prefix(text: ByteArray, offset: int, prefix: ByteArray) -> bool:
    length = 0
    while length < min(len(prefix), len(text) - offset) and text[offset + length] == prefix[length]:
        length += 1
    return length == len(prefix)


@inline_byte_kernel
def _find_value_end(text: ByteArray, offset: int) -> int:
    """For a number or a topic's name, neither of which can contain these bytes."""
    while text[offset] not in (QUOTE, COMMA, CLOSE_BRACE):
        offset += 1
    return offset


@inline_byte_kernel
def _write_integer(number: int, output: ByteArray, write_offset: int) -> int:
    output[as_unsigned(write_offset)] = MINUS
    start, magnitude, ten = write_offset + (number < 0), np.uint64(abs(number)), np.uint64(10)
    end, quotient = start + 1, magnitude
    while quotient >= ten:
        end, quotient = end + 1, quotient // ten
    write_offset = end
    while write_offset > start:
        write_offset -= 1
        output[as_unsigned(write_offset)], magnitude = ZERO + as_signed(magnitude % ten), magnitude // ten
    return end


@inline_byte_kernel
def _write_score(scaled_score: int, output: ByteArray, write_offset: int) -> int:
    """Write a score of at most 1, without trailing zeros."""
    end = _write_integer(SCORE_SCALE + scaled_score % SCORE_SCALE, output, write_offset + 1)
    output[as_unsigned(write_offset)], output[as_unsigned(write_offset + 1)] = (
        ZERO + scaled_score // SCORE_SCALE,
        POINT,
    )
    while (output[as_unsigned(end - 1)] == ZERO) & (end > write_offset + 3):
        end -= 1
    return end
