"""Splits JSON text into messages."""

from collections.abc import Sequence

import numpy as np

from .....models.arrays import IntArray
from .....models.fields.flattening import UnusableEventError
from ....core.decoding.json_parser import parse_event
from ....core.decoding.message_buffer import (
    BACKSLASH,
    CLOSE_BRACE,
    CLOSE_BRACKET,
    COMMA,
    CR,
    LF,
    OPEN_BRACE,
    OPEN_BRACKET,
    QUOTE,
    SPACE,
    ByteArray,
    MessageBuffer,
    byte_kernel,
)


class JsonLinesFramer:
    def split_records(self, text: bytes, limit: int) -> tuple[Sequence[bytes], int]:
        data = np.frombuffer(text, np.uint8)
        ends = np.flatnonzero((data == LF) | (data == CR) if b"\r" in text else data == LF)
        lines = MessageBuffer.from_line_ends(text, ends)
        lines = lines[np.flatnonzero(lines.ends > lines.starts)[:limit]]
        consumed = int((lines.ends if len(lines) == limit else ends)[-1]) + 1 if len(ends) else 0
        if (data[lines.starts] <= SPACE).any() or (data[lines.ends - 1] <= SPACE).any():
            return list(filter(None, map(bytes.strip, lines))), consumed
        return lines, consumed

    def is_incomplete(self, tail: bytes) -> bool:
        try:
            parse_event(tail)
        except UnusableEventError:
            return tail.lstrip().startswith(b"{")
        return False

    def split_final_records(self, tail: bytes, limit: int) -> tuple[Sequence[bytes], int]:
        return [_join_lines(tail)] if tail.strip() else [], len(tail)


class JsonArrayFramer(JsonLinesFramer):
    """Splits the items of one array, or a sequence of indented objects."""

    def split_records(self, text: bytes, limit: int) -> tuple[Sequence[bytes], int]:
        spans = np.empty((min(limit, len(text)), 2), dtype=np.int64)
        complete_spans = spans[: _find_values(np.frombuffer(text, np.uint8), spans)].tolist()
        # The text after the last item is not consumed, so appending items preserves the fingerprint.
        consumed = complete_spans[-1][1] if complete_spans else 0
        return [_join_lines(text[start:end]) for start, end in complete_spans], consumed

    def is_incomplete(self, tail: bytes) -> bool:
        return not tail.rstrip().endswith(b"]") and super().is_incomplete(tail.lstrip(b", \t\r\n"))

    def split_final_records(self, tail: bytes, limit: int) -> tuple[Sequence[bytes], int]:
        return super().split_final_records(tail.strip(b",] \t\r\n"), limit)[0], len(tail)


def _join_lines(record: bytes) -> bytes:
    return record.strip().replace(b"\n", b" ").replace(b"\r", b" ")


@byte_kernel
def _find_values(text: ByteArray, spans: IntArray) -> int:
    """Fill `spans` with the start and end of each complete value, by counting brackets outside strings."""
    span_count, start, depth, in_string, escaped = 0, -1, 0, False, False
    for offset in range(len(text)):
        byte, end = text[offset], -1
        if in_string:
            # A string cannot contain a line break, so a stray quote affects only its own line.
            in_string = byte >= SPACE and (escaped or byte != QUOTE)
            escaped = in_string and byte == BACKSLASH and not escaped
            continue
        if start < 0:
            if byte <= SPACE or byte in (COMMA, CLOSE_BRACKET):
                continue
            start = offset
        if byte == QUOTE:
            in_string = True
        elif byte in (OPEN_BRACE, OPEN_BRACKET):
            depth += 1
        elif depth == 0 and byte in (COMMA, CLOSE_BRACKET, LF):
            end = offset
        elif depth > 0 and byte in (CLOSE_BRACE, CLOSE_BRACKET):
            depth -= 1
            end = offset + 1 if depth == 0 else -1
        if end >= 0:
            spans[span_count, 0], spans[span_count, 1] = start, end
            span_count, start = span_count + 1, -1
            if span_count == len(spans):
                break
    return span_count
