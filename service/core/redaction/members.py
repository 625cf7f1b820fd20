"""Splits JSON objects into their top-level members, without parsing them."""

from typing import NamedTuple

import numpy as np

from ....models.arrays import IntArray
from ....models.fields.flattening import MAX_DEPTH, MAX_EVENT_FIELDS
from ..decoding.message_buffer import (
    BACKSLASH,
    CLOSE_BRACE,
    CLOSE_BRACKET,
    COLON,
    COMMA,
    LF,
    OPEN_BRACE,
    OPEN_BRACKET,
    QUOTE,
    ByteArray,
    MessageBuffer,
    as_unsigned,
    byte_kernel,
)

_MIN_MEMBER_BYTES = len('"":1,')
_ROW, _OFFSET, _END = range(3)  # The columns of the kernel's table.


class Members(NamedTuple):
    """Parallel sequences in message order."""

    objects: MessageBuffer  # Each member, with braces in place of the bytes that delimit it.
    rows: IntArray
    offsets: IntArray  # In its message, of the brace or the comma before it.


def split_members(messages: MessageBuffer) -> Members:
    """Each message must be valid JSON from `{` to `}`. One near an event's limits gets no members."""
    output = np.empty(2 * messages.byte_count, np.uint8)  # A comma becomes three bytes.
    table = np.empty((messages.byte_count // _MIN_MEMBER_BYTES + len(messages), 3), np.int64)
    count = _split_messages(
        np.frombuffer(messages.data, np.uint8), messages.starts, messages.ends, output, table
    )
    rows, offsets, ends = table[:count].T.copy()
    data = output[: ends[-1] + 1 if count else 0].tobytes()
    return Members(MessageBuffer.from_line_ends(data, ends), rows, offsets)


@byte_kernel
def _split_messages(
    data: ByteArray, starts: IntArray, ends: IntArray, output: ByteArray, table: IntArray
) -> int:
    """Write a line of `output` and a row of `table` for each member, and return their count."""
    count = size = 0
    for row in range(len(starts)):
        first_count, first_size, offset, member_offset = count, size, starts[row], 0
        depth = max_depth = key_count = 0
        while offset < ends[row]:
            byte = output[as_unsigned(size)] = data[as_unsigned(offset)]
            offset, size = offset + 1, size + 1
            if byte == QUOTE:
                is_escaped = is_closed = False
                while not is_closed:
                    byte = output[as_unsigned(size)] = data[as_unsigned(offset)]
                    offset, size = offset + 1, size + 1
                    is_closed = byte == QUOTE and not is_escaped
                    is_escaped = byte == BACKSLASH and not is_escaped
            elif depth == 1 and byte in (COMMA, CLOSE_BRACE):
                table[count, _ROW], table[count, _OFFSET], table[count, _END] = row, member_offset, size
                output[size - 1], output[size], output[size + 1] = CLOSE_BRACE, LF, OPEN_BRACE
                count, size, member_offset = count + 1, size + 1 + (byte == COMMA), offset - 1 - starts[row]
            else:
                depth += (byte in (OPEN_BRACE, OPEN_BRACKET)) - (byte in (CLOSE_BRACE, CLOSE_BRACKET))
                max_depth, key_count = max(max_depth, depth), key_count + (byte == COLON)
        if max_depth >= MAX_DEPTH or key_count > MAX_EVENT_FIELDS:
            count, size = first_count, first_size
    return count
