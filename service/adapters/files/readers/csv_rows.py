"""Finds the rows of CSV text, and normalizes those that do not follow RFC 4180.

Arrow's parser reports no byte offsets, which resuming needs, and it cannot recover from a stray quote.
"""

import re
from functools import cache
from typing import NamedTuple

import numpy as np

from .....models.arrays import BoolArray, IntArray
from ....core.decoding.json_parser import MAX_EVENT_BYTES
from ....core.decoding.message_buffer import CR, LF, QUOTE, SPACE, ByteArray

MAX_QUOTED_BYTES = MAX_EVENT_BYTES // 2
BOM_FIRST_BYTE = 0xEF  # Arrow drops a byte order mark, but only from the first row that it is given.

_LINE_BREAK = re.compile(rb"[\r\n]|\Z")


class ParsedRow(NamedTuple):
    cells: list[bytes] | None  # None if a quote is never closed.
    end: int


class LineCheck(NamedTuple):
    is_strict: BoolArray
    content_ends: IntArray  # Before any trailing delimiters.


def check_lines(data: ByteArray, starts: IntArray, ends: IntArray, delimiter: int, width: int) -> LineCheck:
    """Find the lines that are one RFC 4180 row of `width` cells, apart from trailing delimiters."""
    data = data[: ends[-1] + 1]
    delimiters, quotes = np.flatnonzero(data == delimiter), np.flatnonzero(data == QUOTE)
    is_strict = data[starts] != BOM_FIRST_BYTE
    if len(quotes):
        quote_lines = np.searchsorted(ends, quotes)
        first_quotes = np.searchsorted(quotes, starts)
        is_opening = (np.arange(len(quotes)) - first_quotes[quote_lines]) % 2 == 0
        step = np.where(is_opening, 1, -1)
        outer, inner = data[quotes - step], data[quotes + step]  # The last byte of `data` is a line break.
        is_boundary = (outer == delimiter) | (outer == LF) | (outer == CR)
        # Strict rows are trimmed after parsing, which must not remove spaces inside quotes.
        is_valid = np.where(is_boundary, inner > SPACE, outer == QUOTE)
        is_strict[quote_lines[~is_valid]] = False
        is_strict &= np.diff(first_quotes, append=len(quotes)) % 2 == 0
        preceding = np.searchsorted(quotes, delimiters) - 1
        is_quoted = (preceding >= 0) & is_opening[preceding] & is_strict[quote_lines[preceding]]
        delimiters = delimiters[~is_quoted]
    first_delimiters = np.searchsorted(delimiters, starts)
    surplus = np.diff(first_delimiters, append=len(delimiters)) - (width - 1)
    padded = np.append(delimiters, len(data))
    content_ends = np.where(surplus > 0, padded.take(first_delimiters + width - 1, mode="clip"), ends)
    is_strict &= ends - content_ends == surplus
    return LineCheck(is_strict, content_ends)


def join_quoted_lines(
    data: ByteArray, starts: IntArray, ends: IntArray, delimiter: int, width: int
) -> tuple[IntArray, IntArray]:
    """Return `starts` and `ends`, with the lines of each multi-line RFC 4180 row joined into one."""
    quotes = np.flatnonzero(data[: ends[-1]] == QUOTE)
    last_lines = np.flatnonzero(np.searchsorted(quotes, ends) % 2 == 0)
    if len(last_lines) in (0, len(ends)):
        return starts, ends
    first_lines = np.r_[0, last_lines[:-1] + 1]
    is_strict = check_lines(data, starts[first_lines], ends[last_lines], delimiter, width).is_strict
    is_strict &= ends[last_lines] - starts[first_lines] <= MAX_QUOTED_BYTES
    continues = np.zeros(len(ends), np.bool_)
    continues[: last_lines[-1] + 1] = np.repeat(is_strict, last_lines - first_lines + 1)
    continues[last_lines] = False
    return starts[~np.roll(continues, 1)], ends[~continues]


def parse_row(text: bytes, start: int, delimiter: int, is_final: bool) -> ParsedRow | None:
    """Parse the row at `start` leniently. Return None if it may continue after `text`, unless `is_final`."""
    match_cell, cells = _compile_cell_pattern(delimiter).match, []
    while match := match_cell(text, start):
        cell, quoted, closing_quote, suffix = match.groups()
        is_too_long = quoted is not None and len(quoted) > MAX_QUOTED_BYTES
        if match.end() == len(text) and not (is_final or is_too_long):
            return None
        if quoted is not None and closing_quote and not suffix.strip() and not is_too_long:
            cells.append(quoted.replace(b'""', b'"'))
        elif quoted is None or (closing_quote and not is_too_long and not re.search(rb"[\r\n]", quoted)):
            cells.append(cell.strip())
        else:  # A quote that is lines later and followed by text more likely opens another cell.
            return ParsedRow(None, next(_LINE_BREAK.finditer(text, start)).start())
        start = match.end() + 1
        if match.end() == len(text) or text[match.end()] != delimiter:
            break
    return ParsedRow(cells, start - 1)


def format_row(cells: list[bytes], delimiter: int, width: int) -> bytes:
    """Write exactly `width` of `cells` as an RFC 4180 row."""
    cells = cells[:width] + [b""] * (width - len(cells))
    return b'"%b"\n' % (b'"%c"' % delimiter).join([cell.replace(b'"', b'""') for cell in cells])


@cache
def _compile_cell_pattern(delimiter: int) -> re.Pattern[bytes]:
    padding = b" \t".replace(bytes([delimiter]), b"")
    return re.compile(rb'[%b]*+((?:"((?:[^"]++|"")*+)("?))?([^%c\r\n]*+))' % (padding, delimiter))
