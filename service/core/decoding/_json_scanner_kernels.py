"""A JSON scanner that extracts known fields without creating a Python object for each value.

Plain numbers are parsed into their slots. Any other value is a token: its text is interned for each field,
and a JSON library later validates and decodes it. A message with anything else is left unscanned.
No loop checks the bounds of the buffer, since the newline after each message is a sentinel.
"""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from ....models.arrays import BoolArray, FloatArray, IntArray
from ....models.fields.raw_columns import PRESENT, CodeArray
from .byte_masks import BLOCK_BYTES, find_first_bit, load_word, match_byte, match_range
from .json_parser import REGISTRY_HEADER_BYTES
from .message_buffer import (
    BACKSLASH,
    CAPITAL_E,
    CLOSE_BRACE,
    CLOSE_BRACKET,
    COLON,
    COMMA,
    CR,
    LF,
    MINUS,
    NINE,
    OPEN_BRACE,
    OPEN_BRACKET,
    PLUS,
    POINT,
    QUOTE,
    SMALL_E,
    SPACE,
    TAB,
    ZERO,
    ByteArray,
    as_signed,
    as_unsigned,
    byte_kernel,
    copy_bytes,
    inline_byte_kernel,
)

# How a field is scanned. UNKNOWN values are tokens of a path with no role. SKIPPED ones are only validated.
TOKENS, UNKNOWN, SKIPPED, NUMBERS, QUOTED_NUMBERS, VECTORS = range(6)
# The columns of a trie node, which is a path of keys. Node 0 is the event. The scan writes the last two.
PARENT, KIND, SLOT, WIDTH, COLUMN, MAX_NESTING, MAY_DESCEND, LAST_ROW, LAST_TOKEN = range(9)
# The columns of a hash table entry, which is a text in the pool: a key of its parent, or a token of its
# node. A key's CODE is its node and a token's its number, from 1. NEXT_KEY predicts the key that follows it.
OWNER, START, END, CODE, NEXT_IN_CHAIN, NEXT_KEY = range(6)
ENTRY_COUNT, POOL_SIZE = range(2)

MAX_CHAIN_LENGTH = 16  # Beyond it a token is stored again, which bounds the cost of hash collisions.
SMALL_N, SMALL_U, SMALL_L = b"nul"
MAX_ASCII, WORD_BYTES = 127, 8
HASH_FACTOR = 0x1E3779B97F4A7C15
MAX_POWER = 64
MAX_EXACT_POWER, MAX_EXACT_INTEGER = 22, 2**53  # Powers of ten and integers that are exact in float64.
_POWERS = [Fraction(10) ** power for power in range(-MAX_POWER, MAX_POWER + 1)]
POWERS = np.array([float(power) for power in _POWERS])
POWER_ERRORS = np.array([float(power - Fraction(float(power))) for power in _POWERS])


@byte_kernel
def scan_messages(
    text: ByteArray,
    starts: IntArray,
    ends: IntArray,
    nodes: IntArray,
    pool: ByteArray,
    entries: IntArray,
    buckets: NDArray[np.int32],
    sizes: IntArray,
    numbers: FloatArray,
    codes: CodeArray,
    is_scanned: BoolArray,
) -> None:
    """Fill `numbers` by row and slot, and `codes` by column and row."""
    key_count = sizes[ENTRY_COUNT]
    for key in range(1, key_count):
        bucket = _hash_to_bucket(pool, entries[key, START], entries[key, END], entries[key, OWNER], buckets)
        entries[key, NEXT_IN_CHAIN], buckets[bucket] = buckets[bucket], key

    for row in range(len(starts)):
        offset, end = starts[row], ends[row]
        if (
            text[as_unsigned(offset)] == 0
            and offset + REGISTRY_HEADER_BYTES < end
            and text[offset + REGISTRY_HEADER_BYTES] == OPEN_BRACE
        ):
            offset += REGISTRY_HEADER_BYTES
        offset = _skip_whitespace(text, offset, end)
        parent, key, is_first = 0, 0, True
        has_member = text[as_unsigned(offset)] == OPEN_BRACE
        while has_member:
            offset = _skip_whitespace(text, offset + 1, end)
            if not (is_first and text[as_unsigned(offset)] == CLOSE_BRACE):
                previous_key, key = key, entries[as_unsigned(key), NEXT_KEY]
                if not _matches_entry(text, offset, parent, pool, entries, key):
                    bucket = _hash_to_bucket(text, offset, _skip_string(text, offset), parent, buckets)
                    key = _find_entry(text, offset, parent, pool, entries, buckets[bucket])
                    if not 0 < key < key_count:
                        break
                    entries[previous_key, NEXT_KEY] = key
                node = as_unsigned(entries[as_unsigned(key), CODE])
                offset = _skip_whitespace(
                    text, offset + entries[as_unsigned(key), END] - entries[as_unsigned(key), START], end
                )
                if text[as_unsigned(offset)] != COLON or nodes[node, LAST_ROW] == row:
                    break
                nodes[node, LAST_ROW] = row
                offset = _skip_whitespace(text, offset + 1, end)
                if text[as_unsigned(offset)] == OPEN_BRACE and nodes[node, MAY_DESCEND]:
                    parent, is_first = as_signed(node), True
                    continue

                value_end = -1
                if nodes[node, KIND] == SKIPPED and text[as_unsigned(offset)] != SMALL_N:
                    codes[nodes[node, COLUMN], row] = PRESENT
                if nodes[node, KIND] >= SKIPPED:
                    kind, slot, width = nodes[node, KIND], nodes[node, SLOT], nodes[node, WIDTH]
                    value_end = _read_numbers(text, offset, end, kind, width, numbers, row, slot)
                token = nodes[node, LAST_TOKEN]
                if (
                    value_end < 0
                    and token
                    and _matches_entry(text, offset, -as_signed(node), pool, entries, token)
                ):
                    codes[nodes[node, COLUMN], row] = entries[token, CODE]
                    value_end = offset + entries[token, END] - entries[token, START]
                if value_end < 0:
                    value_end, is_plain_string = _skip_value(text, offset, end, nodes[node, MAX_NESTING])
                    if value_end < 0:
                        break
                    if not (
                        _is_null(text, offset, value_end)
                        or (is_plain_string and nodes[node, KIND] == SKIPPED)
                    ):
                        token = _intern_token(
                            text, offset, value_end, -as_signed(node), pool, entries, buckets, sizes
                        )
                        entries[token, CODE] = codes[nodes[node, COLUMN], row] = token - key_count + 1
                        # Fields often repeat their last value. Only a string cannot be a prefix of another.
                        nodes[node, LAST_TOKEN] = token if text[as_unsigned(offset)] == QUOTE else 0
                offset = _skip_whitespace(text, value_end, end)

            while parent >= 0 and text[as_unsigned(offset)] == CLOSE_BRACE:
                offset, parent = _skip_whitespace(text, offset + 1, end), nodes[parent, PARENT]
            is_scanned[row] = parent < 0 and offset == end
            has_member, is_first = parent >= 0 and text[as_unsigned(offset)] == COMMA, False


@inline_byte_kernel
def _skip_whitespace(text: ByteArray, offset: int, end: int) -> int:
    while text[as_unsigned(offset)] <= SPACE and offset < end:
        byte = text[as_unsigned(offset)]
        if not (byte == SPACE) | (byte == LF) | (byte == CR) | (byte == TAB):
            break
        offset += 1
    return offset


@inline_byte_kernel
def _is_null(text: ByteArray, offset: int, end: int) -> bool:
    return end - offset == 4 and bool(
        (text[offset] == SMALL_N)
        & (text[offset + 1] == SMALL_U)
        & (text[offset + 2] == SMALL_L)
        & (text[offset + 3] == SMALL_L)
    )


@inline_byte_kernel
def _skip_string(text: ByteArray, offset: int) -> int:
    """Return the offset after the string at `offset`, or -1."""
    if text[as_unsigned(offset)] != QUOTE:
        return -1
    offset += 1
    while True:
        offset = _skip_plain_bytes(text, offset)
        byte = text[as_unsigned(offset)]
        if byte == QUOTE:
            return offset + 1
        if byte < SPACE or (byte == BACKSLASH and text[as_unsigned(offset + 1)] < SPACE):
            return -1
        offset += 1 + (byte == BACKSLASH)


@inline_byte_kernel
def _skip_plain_bytes(text: ByteArray, offset: int) -> int:
    """Return the offset of the next byte that is a quote, a backslash, a control character or not ASCII."""
    while offset + BLOCK_BYTES <= len(text):
        mask = match_byte(text, offset, QUOTE) | match_byte(text, offset, BACKSLASH)
        mask |= ~match_range(text, offset, SPACE, MAX_ASCII)
        if mask:
            return offset + as_signed(find_first_bit(mask))
        offset += BLOCK_BYTES
    while SPACE <= text[offset] <= MAX_ASCII and (text[offset] != QUOTE) & (text[offset] != BACKSLASH):
        offset += 1
    return offset


@inline_byte_kernel
def _skip_value(text: ByteArray, offset: int, end: int, max_depth: int) -> tuple[int, bool]:
    """Return the offset after the value at `offset` or -1, and whether it is an unescaped ASCII string."""
    start, depth = offset, 0
    if text[as_unsigned(offset)] == QUOTE:
        offset = _skip_plain_bytes(text, offset + 1)
        if text[as_unsigned(offset)] == QUOTE:
            return offset + 1, True
        offset = start
    while 0 <= offset < end:
        byte = text[as_unsigned(offset)]
        is_closing = (byte == CLOSE_BRACE) | (byte == CLOSE_BRACKET)
        if depth == 0 and is_closing | (byte == COMMA) | (byte <= SPACE):
            return (offset if offset > start else -1), False
        depth += as_signed((byte == OPEN_BRACE) | (byte == OPEN_BRACKET)) - as_signed(is_closing)
        if depth > max_depth:
            break
        offset = _skip_string(text, offset) if byte == QUOTE else offset + 1
    return -1, False


@inline_byte_kernel
def _read_numbers(
    text: ByteArray, offset: int, end: int, kind: int, width: int, numbers: FloatArray, row: int, slot: int
) -> int:
    """Store a number, or a list of `width` numbers. Return the offset after it, or -1 if it is neither."""
    is_quoted = (kind == QUOTED_NUMBERS) & (text[as_unsigned(offset)] == QUOTE)
    if kind == VECTORS and text[as_unsigned(offset)] != OPEN_BRACKET:
        return -1
    item = 0
    while True:
        offset = _skip_whitespace(text, offset + 1, end) if kind == VECTORS else offset + is_quoted
        offset, number = _read_number(text, offset)
        if offset < 0:
            return -1
        if kind != SKIPPED:
            numbers[as_unsigned(row), as_unsigned(slot + item)] = number
        if kind != VECTORS:
            return -1 if is_quoted and text[as_unsigned(offset)] != QUOTE else offset + is_quoted
        offset, item = _skip_whitespace(text, offset, end), item + 1
        if text[as_unsigned(offset)] != (CLOSE_BRACKET if item == width else COMMA):
            return -1
        if item == width:
            return offset + 1


@inline_byte_kernel
def _read_digits(text: ByteArray, offset: int, mantissa: int) -> tuple[int, int]:
    """Append digits to `mantissa`. This stops before an overflow, so a digit may still follow."""
    while ZERO <= text[as_unsigned(offset)] <= NINE and mantissa < 10**17:
        offset, mantissa = offset + 1, 10 * mantissa + (text[as_unsigned(offset)] - ZERO)
    return offset, mantissa


@inline_byte_kernel
def _read_number(text: ByteArray, offset: int) -> tuple[int, float]:
    """Return the offset after a JSON number and the nearest float, or -1 to use the fallback parser."""
    is_negative = text[as_unsigned(offset)] == MINUS
    start = offset + is_negative
    offset, mantissa = _read_digits(text, start, 0)
    is_valid, power = (offset > start) & ((text[as_unsigned(start)] != ZERO) | (offset == start + 1)), 0
    if text[as_unsigned(offset)] == POINT:
        start = offset + 1
        offset, mantissa = _read_digits(text, start, mantissa)
        is_valid, power = is_valid & (offset > start), start - offset
    if (text[as_unsigned(offset)] == SMALL_E) | (text[as_unsigned(offset)] == CAPITAL_E):
        sign = text[as_unsigned(offset + 1)]
        start = offset + 1 + ((sign == MINUS) | (sign == PLUS))
        offset, exponent = _read_digits(text, start, 0)
        is_valid, power = is_valid & (offset > start), power + (-exponent if sign == MINUS else exponent)
    if not is_valid or ZERO <= text[as_unsigned(offset)] <= NINE or not -MAX_POWER <= power <= MAX_POWER:
        return -1, 0.0
    if (mantissa <= MAX_EXACT_INTEGER) & (power >= -MAX_EXACT_POWER) & (power <= 0):
        number = mantissa / POWERS[as_unsigned(MAX_POWER - power)]
    else:
        number = _scale_mantissa(mantissa, power)
    return (offset if number >= 0 else -1), number * (1 - 2 * is_negative)


@inline_byte_kernel
def _scale_mantissa(mantissa: int, power: int) -> float:
    """Return `mantissa * 10**power` by Dekker's product, or -1 if it is too near a rounding tie."""
    left, right = float(mantissa), POWERS[MAX_POWER + power]
    left_high, right_high = left * (2**27 + 1), right * (2**27 + 1)
    left_high, right_high = left_high - (left_high - left), right_high - (right_high - right)
    left_low, right_low, product = left - left_high, right - right_high, left * right
    error = left_high * right_high - product + left_high * right_low + left_low * right_high
    error += left_low * right_low
    error += left * POWER_ERRORS[MAX_POWER + power] + (mantissa - int(left)) * right
    tolerance = product * 2.0**-96
    return float(product + error if product + (error - tolerance) == product + (error + tolerance) else -1.0)


@inline_byte_kernel
def _hash_to_bucket(text: ByteArray, offset: int, end: int, owner: int, buckets: NDArray[np.int32]) -> int:
    """Return the bucket of `text[offset:end]`, by Fibonacci hashing."""
    hash_value = owner
    while offset + WORD_BYTES <= end:
        hash_value = (hash_value ^ hash_value >> 29 ^ load_word(text, offset)) * HASH_FACTOR
        offset += WORD_BYTES
    while offset < end:
        offset, hash_value = offset + 1, 33 * hash_value + text[as_unsigned(offset)]
    return ((hash_value ^ hash_value >> 29) * HASH_FACTOR >> 32) & (len(buckets) - 1)


@inline_byte_kernel
def _matches_entry(
    text: ByteArray, offset: int, owner: int, pool: ByteArray, entries: IntArray, entry: int
) -> bool:
    """Return whether `entry` belongs to `owner`, and its text occurs at `offset`."""
    start, length = (
        entries[as_unsigned(entry), START],
        entries[as_unsigned(entry), END] - entries[as_unsigned(entry), START],
    )
    if (entries[as_unsigned(entry), OWNER] != owner) | (offset + length >= len(text)):
        return False
    differences = index = 0
    while (index + WORD_BYTES <= length) & (differences == 0):
        differences = load_word(text, offset + index) ^ load_word(pool, start + index)
        index += WORD_BYTES
    while (index < length) & (differences == 0):
        index, differences = index + 1, text[as_unsigned(offset + index)] ^ pool[as_unsigned(start + index)]
    return differences == 0


@inline_byte_kernel
def _find_entry(
    text: ByteArray, offset: int, owner: int, pool: ByteArray, entries: IntArray, first: int
) -> int:
    entry, steps = as_signed(first), 0
    while (entry > 0) & (steps < MAX_CHAIN_LENGTH):
        if _matches_entry(text, offset, owner, pool, entries, entry):
            return int(entry)
        entry, steps = entries[entry, NEXT_IN_CHAIN], steps + 1
    return 0


@inline_byte_kernel
def _intern_token(
    text: ByteArray,
    offset: int,
    end: int,
    owner: int,
    pool: ByteArray,
    entries: IntArray,
    buckets: NDArray[np.int32],
    sizes: IntArray,
) -> int:
    """Return the token's entry. A new token is appended to the pool after a comma.

    `owner` is its negated node, which distinguishes the node's tokens from its keys.
    """
    bucket = _hash_to_bucket(text, offset, end, owner, buckets)
    entry = _find_entry(text, offset, owner, pool, entries, buckets[bucket])
    if not entry or entries[entry, END] - entries[entry, START] != end - offset:
        entry, start = sizes[ENTRY_COUNT], sizes[POOL_SIZE] + 1
        pool[start - 1] = COMMA
        sizes[ENTRY_COUNT], sizes[POOL_SIZE] = entry + 1, copy_bytes(text, offset, end, pool, start)
        entries[entry, OWNER], entries[entry, START], entries[entry, END] = owner, start, sizes[POOL_SIZE]
        entries[entry, NEXT_IN_CHAIN], buckets[bucket] = buckets[bucket], entry
    return int(entry)
