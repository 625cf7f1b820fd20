"""Reduces log messages to their shapes: the text with each evident variable replaced by one byte.

A variable is a token that holds a digit, a path, a URL, an address or a dotted name. Indented lines, such as
the frames of a stack trace, are omitted. Most messages repeat a shape, so only new ones are examined.
"""

import re
from collections.abc import Sequence
from functools import partial
from string import ascii_letters, digits

import numpy as np
from numpy.typing import NDArray

from ..jit import compile_kernel
from ..redaction import MARKER_PREFIX

ByteArray = NDArray[np.uint8]

MASK = "\1"
MARKER = re.compile(rf"{re.escape(MARKER_PREFIX)}[a-z ]{{0,20}}\]")
DELIMITERS = ',;:=()[]{}<>|"`!?#&*'
MAX_SHAPE_BYTES = 1024
MAX_SHAPE_WORDS = 64
MAX_WORD_BYTES = 80  # A longer token is data, such as Base64.
MIN_HEX_LENGTH = 8  # No common word of this length has only the letters a to f.

# The class of each byte, as flags that accumulate over a token.
_DELIMITER, _DIGIT, _NOT_HEX, _LETTER, _POINT, _SLASH, _AT, _WIDE = (1 << bit for bit in range(8))
_MASK, _LF, _SPACE, _TAB, _DOT, _FORWARD_SLASH, _COLON, _QUOTE, _QUESTION_MARK = b'\1\n \t./:"?'
_CAPITAL_A, _CAPITAL_Z = b"AZ"
_LIST_SEPARATORS = tuple(b",;:|#*")
_FIRST_WIDE_BYTE = 0xE3  # From U+3000: scripts that are written without spaces.
_EXCEPTION_ENDINGS = tuple(int.from_bytes(ending) for ending in (b"ption", b"Error"))


def _build_classes() -> ByteArray:
    classes = np.full(256, _NOT_HEX, np.uint8)
    classes[: _SPACE + 1] = classes[list(DELIMITERS.encode())] = _DELIMITER
    classes[0x80:] = classes[list(ascii_letters.encode())] = _LETTER | _NOT_HEX
    classes[list(b"abcdefABCDEF")], classes[list(digits.encode())] = _LETTER, _DIGIT
    classes[_FIRST_WIDE_BYTE:] = _WIDE
    classes[list(b"./\\@")] |= np.array([_POINT, _SLASH, _SLASH, _AT], np.uint8)
    return classes


_CLASSES = _build_classes()


def mask_messages(messages: Sequence[str]) -> list[bytes]:
    """Return the shape of each message, in UTF-8.

    >>> mask_messages(["job 17 read /tmp/a, 3 4 times"])
    [b'job \\x01 read \\x01 times']
    """
    text = "\0".join([*messages, ""])
    if text.count("\0") != len(messages):
        text = "\0".join([*(message.replace("\0", " ") for message in messages), ""])
    if MARKER_PREFIX in text:  # A marker may be part of a token, as in `block_[redacted card]`.
        text = MARKER.sub("0", text)
    data = np.frombuffer(text.encode(errors="replace"), np.uint8)
    output = np.empty(len(data), np.uint8)
    return output[: _mask_variables(data, _CLASSES, output)].tobytes().split(b"\0")[:-1]


@partial(compile_kernel, inner=True, _nrt=False)
def _is_variable_name(data: ByteArray, start: int, end: int, classes: ByteArray) -> bool:
    """Whether the token, which has a point or a slash, is a path, a host or a qualified name."""
    point_count = slash_count = ending = 0
    while end > start and data[end - 1] == _DOT:
        end -= 1
    for offset in range(start, end):
        point_count += (classes[data[offset]] & _POINT) != 0
        slash_count += (classes[data[offset]] & _SLASH) != 0
        ending = (ending << 8 | data[offset]) & 0xFF_FFFF_FFFF
    if slash_count:
        return point_count + slash_count > 1 or (classes[data[start]] & _SLASH) != 0
    is_constant = _CAPITAL_A <= ending & 0xFF <= _CAPITAL_Z  # Such as `intent.action.SCREEN_ON`.
    return (
        point_count > 1
        and not is_constant
        and ending != _EXCEPTION_ENDINGS[0]
        and ending != _EXCEPTION_ENDINGS[1]
    )


@partial(compile_kernel, _nrt=False)
def _mask_variables(data: ByteArray, classes: ByteArray, output: ByteArray) -> int:
    """Write the shapes of the NUL-terminated messages in `data` to `output`. Return their total length."""
    offset = size = shape_start = word_count = 0
    mask_end = -1  # In `output`, while only spaces and separators of a list have followed a mask.
    while offset < len(data):
        byte = data[np.uint64(offset)]
        if byte and (word_count >= MAX_SHAPE_WORDS or size - shape_start >= MAX_SHAPE_BYTES):
            offset += 1
            continue
        if classes[byte] == _DELIMITER:
            offset += 1
            if byte == _LF and size > shape_start and data[offset] in (_SPACE, _TAB):
                while data[offset] and data[offset] != _LF:
                    offset += 1
            elif byte == 0:
                output[size] = 0
                size += 1
                shape_start, word_count, mask_end = size, 0, -1
            elif byte > _SPACE or (size > shape_start and output[size - 1] != _SPACE):
                output[np.uint64(size)] = max(byte, _SPACE)
                size += 1
                if byte > _SPACE and byte not in _LIST_SEPARATORS:
                    mask_end = -1
            continue

        start, flags = offset, 0
        if classes[byte] == _WIDE:
            while data[offset] >= 0x80 and offset - start < MAX_SHAPE_BYTES:
                offset += 1
            flags = _WIDE
        else:
            while not classes[data[np.uint64(offset)]] & (_DELIMITER | _WIDE):
                flags |= classes[data[np.uint64(offset)]]
                offset += 1
                if data[np.uint64(offset)] == _DOT == data[np.uint64(offset + 1)] and flags & _LETTER:
                    break  # Leader dots, as in `retrying...3`.
        is_url = data[offset] == _COLON and data[offset + 1] == _FORWARD_SLASH == data[offset + 2]
        if is_url or (byte == _FORWARD_SLASH and data[offset] == _QUESTION_MARK):
            while data[offset] > _SPACE and data[offset] != _QUOTE:
                offset += 1
        is_variable = flags != _WIDE and (
            is_url
            or (flags & _DIGIT) != 0
            or offset - start > MAX_WORD_BYTES
            or (flags == _LETTER and offset - start >= MIN_HEX_LENGTH)
            or ((flags & _AT) != 0 and offset - start > 1)
            or ((flags & (_POINT | _SLASH)) != 0 and _is_variable_name(data, start, offset, classes))
        )
        if not is_variable:
            for index in range(start, offset):
                output[np.uint64(size + index - start)] = data[np.uint64(index)]
            size += offset - start
            if flags & (_LETTER | _WIDE):
                word_count, mask_end = word_count + 1, -1
        elif mask_end >= 0:
            size = mask_end
        else:
            output[size] = _MASK
            size = mask_end = size + 1
    return size
