"""Finds the JSON messages that may hold an envelope, without parsing them.

It selects every message that `EnvelopeUnwrapper` would change.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from ....models.arrays import BoolArray, IntArray
from ..decoding.byte_masks import BLOCK_BYTES, find_first_bit, match_byte, match_range
from ..decoding.message_buffer import (
    BACKSLASH,
    CLOSE_BRACE,
    CLOSE_BRACKET,
    COLON,
    OPEN_BRACE,
    OPEN_BRACKET,
    QUOTE,
    SPACE,
    ByteArray,
    MessageBuffer,
    as_signed,
    as_unsigned,
    byte_kernel,
    inline_byte_kernel,
)

# A message is selected if, without its white space, it has all the markers of a rule. Each has 3 to 8 bytes.
_RULES = (
    (b'"{\\',),
    (b'[{"', b'"value"'),
    (b'[{"', b'"Value"'),
    (b'"op"', b'"after"'),
    (b'"op"', b'"before"'),
    (b'"schema"', b'"payload'),
    (b'"specver',),
    (b'"Feature',),
    (b'"Records',),
    (b"rceSpans",),
    (b"urceLogs",),
    (b"eMetrics",),
    (b'"body"', b'alue"'),
    *((b"\\u00%d" % digit,) for digit in range(4, 8)),  # An escaped letter or brace could hide any marker.
)
_MARKERS = sorted({marker for rule in _RULES for marker in rule})
_LIST_FLAG = 1 << len(_MARKERS)  # The message is a list, or an object whose only member may be one.
# Of the rules that need no list.
_TRIGRAMS = tuple(map(tuple, (b'op"', b"cve", b"Fea", b'ma"', b'dy"', b"\\u0")))
# A multiplicative hash of a marker's last three bytes selects the offsets at which to compare.
_ANCHOR_MASK, _HASH_FACTOR, _HASH_SHIFT, _HASH_MASK = 0xFFFFFF, 0x9E3779B1, 20, 0xFFF

type _Patterns = NDArray[np.uint64]  # For each marker, its bytes as an integer, and their mask.


def find_wrapped_messages(messages: MessageBuffer) -> BoolArray:
    flags, is_wrapped = np.zeros(len(messages), np.int64), np.zeros(len(messages), np.bool_)
    _scan_messages(
        np.frombuffer(messages.data, np.uint8), messages.starts, messages.ends, *_build_tables(), flags
    )
    for mask in _build_rule_masks() if flags.any() else ():
        is_wrapped |= flags & mask == mask
    return is_wrapped


@cache
def _build_rule_masks() -> list[int]:
    return [_LIST_FLAG, *(sum(1 << _MARKERS.index(marker) for marker in rule) for rule in _RULES)]


@cache
def _build_tables() -> tuple[BoolArray, _Patterns]:
    is_anchor = np.zeros(_HASH_MASK + 1, np.bool_)
    for marker in _MARKERS:
        is_anchor[(int.from_bytes(marker) & _ANCHOR_MASK) * _HASH_FACTOR >> _HASH_SHIFT & _HASH_MASK] = True
    return is_anchor, np.array([(int.from_bytes(item), 256 ** len(item) - 1) for item in _MARKERS], np.uint64)


@inline_byte_kernel
def _match_trigram(data: ByteArray, offset: int, trigram: tuple[int, ...]) -> int:
    mask = match_byte(data, offset, trigram[0]) & match_byte(data, offset + 1, trigram[1])
    return mask & match_byte(data, offset + 2, trigram[2])


@inline_byte_kernel
def _may_match_rule(data: ByteArray, start: int, end: int) -> bool:
    """A SIMD test that clears most messages: a rule needs a trigram, JSON text, or a list of objects."""
    if data[start] != OPEN_BRACE or end + BLOCK_BYTES + 2 > len(data):
        return True
    for offset in range(start, end, BLOCK_BYTES):
        braces = match_byte(data, offset + 1, OPEN_BRACE)
        mask = match_byte(data, offset + 2, BACKSLASH) | match_range(data, offset + 2, 0, SPACE)
        mask &= match_byte(data, offset, QUOTE) & braces
        list_starts = (
            braces | match_byte(data, offset + 1, CLOSE_BRACKET) | match_range(data, offset + 1, 0, SPACE)
        )
        mask |= match_byte(data, offset, OPEN_BRACKET) & list_starts
        for trigram in _TRIGRAMS:
            mask |= _match_trigram(data, offset, trigram)
        if mask and offset + find_first_bit(mask) < end:
            return True
    return False


@inline_byte_kernel
def _starts_with_list_member(text: ByteArray) -> bool:
    quote_count = offset = 0
    while offset < len(text) and (quote_count < 2 or text[offset] <= SPACE or text[offset] == COLON):
        quote_count += text[offset] == QUOTE
        offset += 1 + (text[offset] == BACKSLASH)
    return offset < len(text) and bool(text[offset] == OPEN_BRACKET)


@inline_byte_kernel
def _find_markers(text: ByteArray, is_anchor: BoolArray, patterns: _Patterns) -> int:
    flags, window = 0, as_unsigned(0)  # The last eight bytes that are not white space.
    for index in range(len(text)):
        byte = as_unsigned(text[index])
        window = window << as_unsigned(8) | byte if byte > SPACE else window
        if is_anchor[
            as_unsigned((as_signed(window) & _ANCHOR_MASK) * _HASH_FACTOR >> _HASH_SHIFT & _HASH_MASK)
        ]:
            for marker in range(len(patterns)):
                flags |= (window & patterns[marker, 1] == patterns[marker, 0]) << marker
    ends_with_list_member = window & as_unsigned(0xFFFF) == as_unsigned(CLOSE_BRACKET << 8 | CLOSE_BRACE)
    if window & as_unsigned(0xFF) == CLOSE_BRACKET or (
        ends_with_list_member and _starts_with_list_member(text)
    ):
        flags |= _LIST_FLAG
    return flags


@byte_kernel
def _scan_messages(
    data: ByteArray,
    starts: IntArray,
    ends: IntArray,
    is_anchor: BoolArray,
    patterns: _Patterns,
    flags: IntArray,
) -> None:
    for row in range(len(starts)):
        if _may_match_rule(data, starts[row], ends[row]):
            flags[row] = _find_markers(data[starts[row] : ends[row]], is_anchor, patterns)
