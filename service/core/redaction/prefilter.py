"""Finds the JSON messages that may hold a sensitive value, in one pass and without parsing them.

It selects every message that `Redactor` would change, and few others. A SIMD pass clears most messages by
their words and digit runs. In the rest, pairs of adjacent bytes select anchors, such as the last letter of a
listed name, and a reversed trie confirms each.
"""

import re
from collections.abc import Iterable
from functools import cache
from string import ascii_letters, ascii_lowercase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....models.arrays import BoolArray, IntArray
from ....models.redaction.names import KINDS_BY_SUFFIX, WHOLE_WORD_SUFFIXES, NameKind
from ....models.redaction.text import MAX_CARD_DIGITS, MAX_MEASUREMENT_DIGITS, MIN_CARD_DIGITS, TRIGGERS
from ..decoding.byte_masks import BLOCK_BYTES, find_first_bit, find_last_bit, match_byte, match_range
from ..decoding.message_buffer import (
    BACKSLASH,
    CLOSE_BRACE,
    COLON,
    COMMA,
    MINUS,
    NINE,
    POINT,
    QUOTE,
    SPACE,
    ZERO,
    ByteArray,
    MessageBuffer,
    as_signed,
    as_unsigned,
    byte_kernel,
    inline_byte_kernel,
)

Trie = NDArray[np.int16]  # Nodes x bytes. Column 0 has the node's value, and column 1 its whole-word flag.

_NAME_ANCHOR, _TRIGGER_ANCHOR, _ESCAPE_ANCHOR = 1, 2, 4
_IDENTIFIER, _QUALIFIER, _AMBIGUOUS, _SECRET = map(
    int, (NameKind.IDENTIFIER, NameKind.QUALIFIER, NameKind.AMBIGUOUS, NameKind.SECRET)
)
_EQUALS, _APOSTROPHE, _SMALL_A, _SMALL_Z, _CASE_BIT = *b"='az", 0x20
_CAPITAL_A, _CAPITAL_Z, _AT, _PERCENT, _UNDERSCORE = b"AZ@%_"
_TRUE, _FALSE, _NULL, _SMALL_U = b"tfnu"


def find_suspect_messages(messages: MessageBuffer) -> BoolArray:
    is_suspect = np.zeros(len(messages), np.bool_)
    data = np.frombuffer(messages.data, np.uint8)
    _scan_messages(data, messages.starts, messages.ends, *_build_tables(), is_suspect)
    return is_suspect


@cache
def _build_tables() -> tuple[ByteArray, ByteArray, Trie, Trie]:
    triggers = [trigger.lower() for trigger in TRIGGERS]
    triggers += [trigger.replace("/", r"\/") for trigger in triggers if "/" in trigger]
    anchors = np.zeros((256, 256), np.uint8)
    non_letters = np.setdiff1d(np.arange(256), list(ascii_letters.encode()))
    for suffix in KINDS_BY_SUFFIX:
        anchors[np.ix_(_list_cases(suffix[-1]), non_letters)] = _NAME_ANCHOR
    for trigger in triggers:
        # A lone "@" counts only after another character of the string, so "@timestamp" does not.
        first = _list_cases(trigger[-2]) if len(trigger) > 1 else np.delete(np.arange(256), [QUOTE, SPACE])
        anchors[np.ix_(first, _list_cases(trigger[-1]))] |= _TRIGGER_ANCHOR
    anchors[BACKSLASH, _SMALL_U] = _ESCAPE_ANCHOR
    names = _build_reversed_trie(KINDS_BY_SUFFIX.items())
    trigrams = np.zeros((32, 32, 32), np.uint8)  # By the low five bits of each byte, which ignores case.
    for trigger in triggers:
        if not re.search("[@%=]", trigger):
            trigrams[*(byte & 31 for byte in trigger.lstrip("-").encode()[:3])] |= _TRIGGER_ANCHOR
    for suffix, kind in KINDS_BY_SUFFIX.items():
        if kind >= NameKind.QUALIFIER:
            index: tuple[Any, ...] = (..., *(byte & 31 for byte in suffix.encode()[-3:]))
            trigrams[index] |= _NAME_ANCHOR
    return (
        trigrams.ravel(),
        anchors.ravel(),
        names,
        _build_reversed_trie((trigger, 1) for trigger in triggers),
    )


def _list_cases(character: str) -> list[int]:
    return list({ord(character), ord(character.upper())})


def _build_reversed_trie(entries: Iterable[tuple[str, int]]) -> Trie:
    nodes = [np.zeros(256, np.int16)]
    for text, value in entries:
        node = nodes[0]
        for byte in text.encode()[::-1]:
            if not node[byte]:
                node[byte] = len(nodes)
                nodes.append(np.zeros(256, np.int16))
            node = nodes[node[byte]]
        node[:2] = value, text in WHOLE_WORD_SUFFIXES
    trie = np.array(nodes)
    trie[:, list(ascii_lowercase.upper().encode())] = trie[:, list(ascii_lowercase.encode())]
    return trie


@inline_byte_kernel
def _is_letter(byte: int) -> bool:
    return _SMALL_A <= byte | _CASE_BIT <= _SMALL_Z


@inline_byte_kernel
def _skip_digits(data: ByteArray, offset: int) -> int:
    while ZERO <= data[as_unsigned(offset)] <= NINE:
        offset += 1
    return offset


@inline_byte_kernel
def _is_word_start(data: ByteArray, start: int, offset: int) -> bool:
    if offset == start or not _is_letter(data[offset - 1]) or data[offset - 2] == BACKSLASH:
        return True
    is_next_lowercase = _SMALL_A <= data[offset + 1] <= _SMALL_Z
    return bool(data[offset] < _SMALL_A and (data[offset - 1] >= _SMALL_A or is_next_lowercase))


@inline_byte_kernel
def _match_name(data: ByteArray, start: int, end: int, names: Trie) -> tuple[int, int]:
    """Return the kind and the offset of the longest listed suffix that ends at `end`, or kind 0."""
    kind, suffix_start, node = 0, end, 0
    for offset in range(end - 1, start - 1, -1):
        byte = data[as_unsigned(offset)]
        if byte in (QUOTE, BACKSLASH) or byte > 0x7F:
            break
        if _is_letter(byte):
            node = names[as_unsigned(node), byte]
            if not node:
                break
            if names[node, 0] and (not names[node, 1] or _is_word_start(data, start, offset)):
                kind, suffix_start = names[node, 0], offset
    return kind, suffix_start


@inline_byte_kernel
def _has_trigger(data: ByteArray, start: int, last: int, triggers: Trie) -> bool:
    node = 0
    for offset in range(last, start - 1, -1):
        node = triggers[node, data[offset]] if data[offset] >= SPACE else 0
        if not node or triggers[node, 0]:
            break
    return bool(node and triggers[node, 0])


@inline_byte_kernel
def _has_card_number(data: ByteArray, start: int) -> bool:
    """Whether the digit groups from `start` pass the Luhn check at any group end of a card's length."""
    if not ZERO + 2 <= data[start] <= ZERO + 6:
        return False
    checksum = shifted_checksum = digit_count = 0
    offset = start
    while digit_count < MAX_CARD_DIGITS and ZERO <= data[offset] <= NINE:
        digit = data[offset] - ZERO
        checksum, shifted_checksum = shifted_checksum + digit, checksum + 2 * digit - 9 * (digit > 4)
        digit_count, offset = digit_count + 1, offset + 1
        if digit_count >= MIN_CARD_DIGITS and not ZERO <= data[offset] <= NINE and checksum % 10 == 0:
            return True
        offset += data[offset] == SPACE or data[offset] == MINUS
    return False


@inline_byte_kernel
def _scan_digit_groups(data: ByteArray, start: int, offset: int) -> int:
    """Return the end of the digit groups around `offset`, or -1 if they may hold a card number."""
    while offset > start and (ZERO <= data[offset - 1] <= NINE or data[offset - 1] in (SPACE, MINUS)):
        offset -= 1
    if offset - 2 >= start and data[offset - 1] == POINT and ZERO <= data[offset - 2] <= NINE:
        offset = _skip_digits(data, offset)  # The fraction of a number.
    while ZERO <= data[offset] <= NINE or data[offset] in (SPACE, MINUS):
        if _has_card_number(data, offset):
            return -1
        offset = max(_skip_digits(data, offset), offset + 1)
    return offset


@inline_byte_kernel
def _get_trigram_flags(data: ByteArray, offset: int, trigrams: ByteArray) -> int:
    index = 0
    for step in range(3):
        index = index << 5 | data[as_unsigned(offset + step)] & 31
    return as_signed(trigrams[as_unsigned(index)])


@inline_byte_kernel
def _has_candidate(
    data: ByteArray, start: int, end: int, trigrams: ByteArray, names: Trie, triggers: Trie
) -> bool:
    """False only if the message has no sensitive name, trigger or card number."""
    offset = start
    while offset < end:
        if offset + BLOCK_BYTES + 2 > len(data):
            return True
        letters = match_range(data, offset, _SMALL_A, _SMALL_Z)
        letters |= match_range(data, offset, _CAPITAL_A, _CAPITAL_Z)
        digits, points = match_range(data, offset, ZERO, NINE), match_byte(data, offset, POINT)
        dashes = match_byte(data, offset, MINUS)
        groups = digits | dashes | match_byte(data, offset, SPACE)
        quotes = match_byte(data, offset, QUOTE)
        # A block ends where no word or number can continue, so nothing is carried into the next.
        length = end - offset
        if length >= BLOCK_BYTES:
            length = find_last_bit(~(letters | groups | points))
            if length <= 0:
                return True
        is_valid = ~(-1 << length)
        previous = data[offset - 1] if offset > start else 0
        slashes = match_byte(data, offset, BACKSLASH)
        symbols = match_byte(data, offset, _AT) & ~(quotes << 1 | as_signed(previous == QUOTE))
        symbols |= slashes & match_byte(data, offset + 1, _SMALL_U)
        if symbols & is_valid:
            return True
        symbols = (match_byte(data, offset, _PERCENT) | match_byte(data, offset, _EQUALS)) & is_valid
        while symbols:
            last = offset + find_first_bit(symbols)
            symbols &= symbols - 1
            if _has_trigger(data, start, last + 2 * (data[last] == _PERCENT), triggers):
                return True

        # Keep the starts of 13 digits and separators that are not the fraction of a number.
        cards = groups & is_valid
        cards &= cards >> 1
        cards &= cards >> 2
        cards &= cards >> 4
        cards &= cards >> MIN_CARD_DIGITS - 8
        cards &= digits & ~(digits << 1) & ~(points << 1 & digits << 2)
        while cards:
            if _has_card_number(data, offset + find_first_bit(cards)):
                return True
            cards &= cards - 1

        letters &= is_valid
        # Each trigger starts with two letters. A letter after a backslash may belong to an escape.
        word_starts = letters & (~(letters << 1) | slashes << 2) & (letters >> 1)
        while word_starts:
            if _get_trigram_flags(data, offset + find_first_bit(word_starts), trigrams) & _TRIGGER_ANCHOR:
                return True
            word_starts &= word_starts - 1

        # The carry moves each word's end past digits and punctuation, so `token_count` has only one.
        joiners = digits | points | dashes | match_byte(data, offset, _UNDERSCORE)
        joiners &= is_valid
        name_ends = (joiners + (~letters & letters << 1)) & ~joiners & ~letters
        has_trigram = letters << 1 & letters << 2
        while name_ends:
            last = find_last_bit(letters & (name_ends ^ name_ends - 1))
            name_ends &= name_ends - 1
            if (
                has_trigram >> last & 1
                and not _get_trigram_flags(data, offset + last - 2, trigrams) & _NAME_ANCHOR
            ):
                continue
            kind, name_start = _match_name(data, start, offset + last + 1, names)
            if kind == _QUALIFIER:
                kind = _match_name(data, start, name_start, names)[0]
            if kind >= _AMBIGUOUS:
                return True
        offset += length
    return False


@inline_byte_kernel
def _is_harmless_value(data: ByteArray, offset: int, kind: int) -> bool:
    """Whether the JSON value at `offset` is a literal, or a measurement under an ambiguous name."""
    if data[offset] in (_TRUE, _FALSE, _NULL):
        return True
    return kind == _AMBIGUOUS and 0 < _skip_digits(data, offset) - offset <= MAX_MEASUREMENT_DIGITS


@inline_byte_kernel
def _is_suspect_message(
    data: ByteArray, start: int, end: int, anchors: ByteArray, names: Trie, triggers: Trie
) -> bool:
    has_pair_name = has_pair_value = False
    offset, previous, digit_count = start, 0, 0
    while offset < end:
        byte = as_signed(data[as_unsigned(offset)])
        anchor = anchors[as_unsigned(previous << 8 | byte)]
        is_digit = as_unsigned(byte - ZERO) < as_unsigned(10)
        digit_count = (digit_count + is_digit) & -as_signed(is_digit | (byte == SPACE) | (byte == MINUS))
        previous, offset = byte, offset + 1
        if not anchor and digit_count < MIN_CARD_DIGITS:
            continue
        if digit_count >= MIN_CARD_DIGITS:
            offset, digit_count = _scan_digit_groups(data, start, offset), 0
            if offset < 0:
                return True
            continue
        if anchor == _ESCAPE_ANCHOR and offset + 4 < end:
            if data[offset] == data[offset + 1] == ZERO and ZERO + 2 <= data[offset + 2] <= ZERO + 7:
                return True  # An escaped ASCII character could hide any trigger.
            start = offset = offset + 4  # No name or number extends back into its hexadecimal digits.
            previous = 0
            continue
        name_end = offset - 1
        if anchor & _TRIGGER_ANCHOR and _has_trigger(data, start, name_end, triggers):
            return True
        kind, name_start = _match_name(data, start, name_end, names) if anchor & _NAME_ANCHOR else (0, 0)
        is_key = byte == QUOTE and data[offset] == COLON
        value_start = offset + 1 + (data[offset + 1] == SPACE) if is_key else offset
        if kind == _IDENTIFIER and is_key:
            digits_end = _skip_digits(data, value_start + (data[value_start] == QUOTE))
            if data[digits_end] in (QUOTE, COMMA, CLOSE_BRACE):
                offset = digits_end
        if kind == _QUALIFIER:
            has_pair_value = True
            kind = _match_name(data, start, name_start, names)[0]
        if kind < _AMBIGUOUS or (is_key and _is_harmless_value(data, value_start, kind)):
            continue
        if is_key or byte in (SPACE, _APOSTROPHE, BACKSLASH):
            return True
        while name_end < end and not (
            _is_letter(data[name_end])
            or data[name_end] in (QUOTE, COLON, _EQUALS, BACKSLASH, SPACE, _APOSTROPHE)
        ):
            name_end += 1
        if _is_letter(data[name_end]):
            continue  # The name goes on, as `token_count` does.
        # An ambiguous word that ends a string value, as in "channel": "email", is usually no name.
        is_value = (
            data[name_end] == QUOTE and name_end + 1 < end and data[name_end + 1] in (COMMA, CLOSE_BRACE)
        )
        while name_start > 0 and data[name_start - 1] != QUOTE:
            name_start -= 1
        if kind == _SECRET or not is_value or data[name_start] == MINUS:
            return True
        has_pair_name = True
    return has_pair_name and has_pair_value


@byte_kernel
def _scan_messages(
    data: ByteArray,
    starts: IntArray,
    ends: IntArray,
    trigrams: ByteArray,
    anchors: ByteArray,
    names: Trie,
    triggers: Trie,
    is_suspect: BoolArray,
) -> None:
    for row in range(len(starts)):
        if _has_candidate(data, starts[row], ends[row], trigrams, names, triggers):
            is_suspect[row] = _is_suspect_message(data, starts[row], ends[row], anchors, names, triggers)
