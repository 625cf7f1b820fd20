"""Reads text files and pipes: JSON Lines, JSON arrays, CSV and logs, plain or compressed."""

import codecs
import csv
import fcntl
import os
import re
import select
import signal
import sys
import time
import zlib
from collections.abc import Callable, Sequence
from io import BufferedReader
from typing import Literal, Protocol

import msgspec
lazy import chardet

from ....core.decoding.json_parser import MAX_EVENT_BYTES, TOO_LARGE, mark_invalid
from ...addresses import COMPRESSION_SUFFIX
from .base import EmptyInputError, InputError, Position, Reader
from .csv_framing import CsvFramer
from .csv_sniffer import CsvDialect, sniff_dialect
from .decompression import DECOMPRESSION_ERRORS, open_decompressed
from .json_framing import JsonArrayFramer, JsonLinesFramer
from .log_framing import LogFramer, has_header, is_log

BLOCK_BYTES = 2**21
HEAD_BYTES = 2**19  # The prefix from which the format is detected.
MAX_WRITE_PAUSE_SECONDS = 600  # After a longer pause, an unterminated row is read provisionally.
HEAD_LINES = 5  # Detection waits for this many lines of a pipe, unless the first is JSON or a log's.
CONTINUATION_TIMEOUT_SECONDS = 0.05  # How long a log record in a pipe waits for the rest of a stack trace.

_UTF8_JSON_PREFIX = b'{"'
_JSON_NAME = re.compile(rf"\.(json|jsonl|ndjson){COMPRESSION_SUFFIX}?$", re.IGNORECASE)
_ARRAY_START = re.compile(r"\s*\[(?=\s*(?:[{[\]]|$))")
_ARRAY_LINES = re.compile(r"\s*+\[(?>[^\n]*\])[ \t\r]*\n\s*+\[")  # A batch on each line.
_WRAPPED_LIST = re.compile(rb'\s*\{[^{\[]*"([^"]{1,40})"\s*:\s*\[\s*\{')
# `{"`, but not the doubled quotes of a CSV cell; or a colon in braces, which a `{GUID}` lacks.
_JSON_OBJECT_LINE = re.compile(r'\{(?!\s*"")(?:\s*"|[^}]*:|\s*\}$)')
_FRAMERS: dict[str, Callable[[], Framer]] = {
    "lines": JsonLinesFramer,
    "values": JsonArrayFramer,
    "log": LogFramer,
}
_UNSUPPORTED_FORMATS = {
    b"PK\3\4": "a zip archive or an Excel workbook; unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    b"Obj\1": "compressed Avro; unpack it first",
    b"PAR1": "compressed Parquet; unpack it first",
}


Framing = Literal["lines", "values", "log"] | CsvDialect


class FileFormat(msgspec.Struct, forbid_unknown_fields=True):
    encoding: str = msgspec.field(name="encoding")
    framing: Framing = msgspec.field(name="form")


class Framer(Protocol):
    def split_records(self, text: bytes, limit: int) -> tuple[Sequence[bytes], int]:
        """Return up to `limit` complete records, and the number of bytes consumed, blank lines included."""

    def is_incomplete(self, tail: bytes) -> bool:
        """Whether `tail`, at the end of a file, is the start of a record and not a whole one."""

    def split_final_records(self, tail: bytes, limit: int) -> tuple[Sequence[bytes], int]:
        """Like `split_records`, at the end of the input."""


class TextReader(Reader):
    def __init__(self, file: BufferedReader, name: str, position: Position, resumable: bool) -> None:
        super().__init__(file, name, position, resumable)
        self._source = open_decompressed(file)
        self._may_grow = resumable and self._source is file
        self._buffer = b""  # UTF-8 that has been read but not consumed.
        self._at_end = False
        self._pending_error: InputError | None = None
        if position.length and resumable:
            if not position.file_format.startswith("{"):  # The position is that of a Parquet file.
                self._check_unchanged(position, (0, 0))
            self._set_format(msgspec.json.decode(position.file_format, type=FileFormat))
            self._seek_position(position)
        else:
            self._detect_format()

    def _read_messages(self, max_records: int) -> Sequence[bytes]:
        if self._resumable and len(self._buffer) < BLOCK_BYTES // 2:
            self._fill_buffer()
        while True:
            messages, consumed = self._framer.split_records(self._buffer, max_records)
            if not consumed and isinstance(self._framer, LogFramer) and self._is_record_final():
                messages, consumed = self._framer.split_records(self._buffer, 1, is_final=True)
            if not consumed and len(self._buffer) > MAX_EVENT_BYTES:
                return [self._skip_long_record()]
            if not consumed and self._at_end:
                if self._pending_error:
                    raise self._pending_error
                if not self._buffer or self._defer_last_record():
                    return []
                messages, consumed = self._framer.split_final_records(self._buffer, max_records)
                self._is_provisional = self._has_open_cell() and consumed == len(self._buffer)
            self._consume_bytes(consumed)
            if messages:
                if isinstance(self._framer, CsvFramer):
                    file_format = FileFormat(self._encoding, self._framer.dialect)
                    self._file_format = msgspec.json.encode(file_format).decode()
                return messages
            if not consumed:
                self._fill_buffer()

    def _detect_format(self) -> None:
        head = self._read_head()
        for signature, description in _UNSUPPORTED_FORMATS.items():
            if head.startswith(signature):
                raise InputError(f"{self.name} is {description}")
        encoding = "utf-8" if head.startswith(_UTF8_JSON_PREFIX) else _detect_encoding(head)
        text = head.decode(encoding, errors="backslashreplace").replace("\0", "")
        if not text.strip():
            raise self._pending_error or EmptyInputError(f"{self.name} is empty")
        if len(re.findall("[\1-\x08]", text[:4096])) > 2 + len(text[:4096]) / 20:
            raise InputError(f"{self.name} is not text; give JSON, CSV, a log, Parquet or an Avro container")
        lines = text[: HEAD_BYTES // 8].strip().splitlines()
        framing: Framing
        if (array := _ARRAY_START.match(text)) and _ARRAY_LINES.match(text):
            framing, preamble = "lines", ""
        elif array:
            framing, preamble = "values", array[0]
        elif lines and lines[0].strip() == "{" and not any(line.startswith('{"') for line in lines[1:2]):
            framing, preamble = "values", ""
        elif _JSON_NAME.search(self.name) or _are_json_lines(lines):
            framing, preamble = "lines", ""
        elif is_log(self.name, lines):
            framing, preamble = "log", ""
        else:
            framing, preamble = self._sniff_table(text)
        self._set_format(FileFormat(encoding, framing))
        self._buffer = self._convert_to_utf8(head)
        self._consume_bytes(len(preamble.encode()))
        if not array:
            self._reject_wrapped_list()

    def _read_head(self) -> bytes:
        head = b""
        while not self._at_end and len(head) < MAX_EVENT_BYTES:
            head += self._read_block(min(HEAD_BYTES, BLOCK_BYTES))
            n_lines = max(head.count(b"\n"), head.count(b"\r"))
            if n_lines >= HEAD_LINES or (n_lines and head.startswith(_UTF8_JSON_PREFIX)):
                break
            if n_lines and has_header(head) and is_log(self.name, head.decode(errors="replace").splitlines()):
                break
        return head

    def _sniff_table(self, text: str) -> tuple[CsvDialect, str]:
        if len(text) > HEAD_BYTES and not re.search(r"[\r\n]", text[:HEAD_BYTES]):
            raise InputError(
                f"{self.name} is neither JSON nor a table: line 1 is over {HEAD_BYTES:,} characters long"
            )
        if not self._at_end:
            text = text[: max(text.rfind("\n"), text.rfind("\r")) + 1] or text
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        try:
            dialect, start = sniff_dialect(text, self.notes)
        except ValueError as error:
            raise InputError(f"{self.name} is neither JSON nor a table: {error}") from None
        return dialect, text[:start]

    def _reject_wrapped_list(self) -> None:
        """Raise for a file that starts with a batch too large to be one message."""
        if self._resumable and (match := _WRAPPED_LIST.match(self._buffer[:4096])):
            while not (
                self._at_end
                or len(self._buffer) > MAX_EVENT_BYTES
                or self._framer.split_records(self._buffer, 1)[0]
            ):
                self._fill_buffer()
            messages = self._framer.split_records(self._buffer, 1)[0]
            if len(messages[0] if messages else self._buffer) > MAX_EVENT_BYTES:
                key = match[1].decode(errors="replace")
                raise InputError(
                    f"{self.name} is one JSON object that {TOO_LARGE}, with its records in {key!r}; "
                    f"pipe them in with jq -c '.{key}[]'"
                )

    def _set_format(self, file_format: FileFormat) -> None:
        self._file_format = msgspec.json.encode(file_format).decode()
        self._encoding, framing = file_format.encoding, file_format.framing
        self._framer: Framer = CsvFramer(framing) if isinstance(framing, CsvDialect) else _FRAMERS[framing]()
        self._is_json_in_utf8 = framing in ("lines", "values") and file_format.encoding == "utf-8"
        self._is_utf8 = file_format.encoding == "utf-8"
        self._decoder = codecs.getincrementaldecoder(file_format.encoding)("backslashreplace")

    def _seek_position(self, position: Position) -> None:
        """Verify the content up to `position`. If its last row has grown since, stop before that row."""
        while self._length + len(self._buffer) <= position.length and not self._at_end:
            is_too_long = len(self._buffer) > MAX_EVENT_BYTES
            self._consume_bytes(len(self._buffer) if is_too_long else _find_last_line(self._buffer))
            self._fill_buffer()
        known = self._buffer[: position.length - self._length]
        self._check_unchanged(position, (self._length + len(known), zlib.crc32(known, self._checksum)))
        line_start, next_byte = _find_last_line(known), self._buffer[len(known) : len(known) + 1]
        self.has_revised_record = (
            isinstance(self._framer, CsvFramer | LogFramer)
            and line_start < len(known)
            and next_byte not in b"\r\n"
        )
        self._consume_bytes(line_start if self.has_revised_record else len(known))

    def _is_record_final(self) -> bool:
        """Whether the log record in the buffer is too long to wait for more lines, or a pipe has paused."""
        if len(self._buffer) > MAX_EVENT_BYTES:
            return True
        if self._resumable or self._source is not self._file or not self._buffer.endswith(b"\n"):
            return False
        return not select.select([self._file], [], [], CONTINUATION_TIMEOUT_SECONDS)[0]

    def _has_open_cell(self) -> bool:
        """Whether the buffer ends in a CSV cell or a log line that may grow. JSON shows its own end."""
        is_unterminated = _find_last_line(self._buffer) < len(self._buffer)
        return self._may_grow and isinstance(self._framer, CsvFramer | LogFramer) and is_unterminated

    def _defer_last_record(self) -> bool:
        if self._has_open_cell() and _is_open_for_writing(self._file):
            cause = "is still being written"
        elif self._may_grow and self._framer.is_incomplete(self._buffer):
            cause = "is incomplete"
        else:
            return False
        self.notes.append(f"the last record of {self.name} {cause}: a later run reads it once it is finished")
        self._buffer, self.has_deferred_record = b"", True
        return True

    def _skip_long_record(self) -> bytes:
        if isinstance(self._framer, JsonArrayFramer):
            raise InputError(
                f"record {self._record_count:,} of {self.name} {TOO_LARGE}, or a bracket in it is not closed"
            )
        start = self._buffer[:1000]
        self._skip_line()
        return mark_invalid(TOO_LARGE, start)

    def _skip_line(self) -> None:
        while not (line_end := re.search(rb"[\r\n]", self._buffer)) and not self._at_end:
            self._consume_bytes(len(self._buffer))
            self._fill_buffer()
        self._consume_bytes(line_end.end() if line_end else len(self._buffer))

    def _consume_bytes(self, n_bytes: int) -> None:
        self._length += n_bytes
        self._checksum = zlib.crc32(memoryview(self._buffer)[:n_bytes], self._checksum)
        self._buffer = self._buffer[n_bytes:]

    def _fill_buffer(self) -> None:
        if not self._at_end:
            self._buffer += self._convert_to_utf8(self._read_block(BLOCK_BYTES))

    def _convert_to_utf8(self, block: bytes) -> bytes:
        """Convert `block`, and remove the NUL bytes that pad fixed-width exports and truncated logs."""
        # JSON is not decoded, so a record with an invalid byte is rejected, as it would be from Kafka.
        is_plain = self._is_utf8 and block.isascii() and not self._decoder.getstate()[0]
        if not (self._is_json_in_utf8 or is_plain):
            block = self._decoder.decode(block).encode(errors="backslashreplace")
        return block.replace(b"\0", b"")

    def _read_block(self, byte_count: int) -> bytes:
        """Read `byte_count` bytes of a file, or the bytes that are available in a pipe."""
        chunks, size = [], 0
        while not self._at_end and size < (byte_count if self._resumable else 1):
            try:
                chunks.append(self._source.read1(byte_count - size))
            except DECOMPRESSION_ERRORS as error:
                # Raised after the records before the damage have been returned.
                self._pending_error = InputError(f"cannot read the rest of {self.name}: {error}")
                chunks.append(b"")
            size += len(chunks[-1])
            self._at_end = not chunks[-1]
        self.bytes_read = self._file.tell() if self._resumable else self.bytes_read + size
        return b"".join(chunks)


def _find_last_line(text: bytes) -> int:
    """Return the offset after the last line break, or 0."""
    return max(text.rfind(b"\n"), text.rfind(b"\r")) + 1


def _is_open_for_writing(file: BufferedReader) -> bool:
    """Linux refuses a read lease on such a file. It answers only the file's owner."""
    if sys.platform != "linux":
        return False
    try:
        # A writer that opens the file during the lease raises this signal, which is ignored, and not SIGIO.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        # A network file system refuses a lease in the same way, so confirm it by a recent change.
        return (
            isinstance(error, BlockingIOError)
            and time.time() - os.fstat(file.fileno()).st_mtime < MAX_WRITE_PAUSE_SECONDS
        )
    return False


def _detect_encoding(head: bytes) -> str:
    encoding = chardet.detect(head)["encoding"]
    return "utf-8" if encoding in (None, "ascii") else str(encoding)


def _are_json_lines(lines: list[str]) -> bool:
    """The thresholds are low, since a file may start with a run of damaged lines."""
    lines = list(filter(None, map(str.strip, lines)))
    object_count = sum(_JSON_OBJECT_LINE.match(line) is not None for line in lines)
    array_count = sum(line[0] + line[-1] == "[]" and "] " not in line for line in lines)
    return object_count > len(lines) / 4 or array_count > len(lines) / 2
