"""Recognizes plain-text logs, and splits them into records. A stack trace belongs to the line before it."""

import csv
import re
from collections import Counter
from collections.abc import Sequence

from ....core.decoding.log_lines import convert_log_record, parse_log_record
from ...addresses import COMPRESSION_SUFFIX
from .csv_sniffer import DELIMITERS

MAX_SAMPLED_LINES = 200
MIN_TABLE_FRACTION = 0.6  # Of the lines that have the commonest number of cells.
MIN_PROSE_FRACTION = 0.3

_TABLE_NAME = re.compile(rf"\.(csv|tsv){COMPRESSION_SUFFIX}?$", re.IGNORECASE)
_PROSE = re.compile(r"[^\W\d_]{2}[:,]? \S|[^\W\d_]{2}=|[\u3040-\ud7a3]{4}")
_LINE = re.compile(rb"[^\n]*\n")
_TRACE_LINE = re.compile(
    rb"Caused by: |Traceback \(most recent call last\)|During handling of the above|The above exception was "
    rb"|goroutine \d+ \[|created by |[\w./*()-]+\.[\w.]+\((?:0x|\{0x|\.\.\.|\))[^ ]*(?: [{0.][^ ]*)*\s*\Z"
)
_EXCEPTION_LINE = re.compile(rb"[\w.$]*(?:Exception|Error|Throwable)[\w$]*(?::|\s*\Z)")
_DIGITS = b"0123456789"  # No line of a stack trace starts with one.
_PYTHON_FRAME = b'\n  File "'


class LogFramer:
    def split_records(self, text: bytes, limit: int, is_final: bool = False) -> tuple[Sequence[bytes], int]:
        """A record is complete once the next one starts, or at the last line break if `is_final`."""
        records: list[bytes] = []
        start = end = 0  # Of the open record.
        is_indented = False
        for match in _LINE.finditer(text, 0, text.rfind(b"\n") + 1):
            line = match[0]
            if line.isspace():
                continue
            if end and (line[0] in _DIGITS or not _is_continuation(line, text, start, end, is_indented)):
                records.append(convert_log_record(text[start:end]))
                start = match.start()
                if len(records) == limit:
                    return records, start
            end, is_indented = match.end(), line[:1].isspace()
        if not end:
            return [], text.rfind(b"\n") + 1
        if is_final:
            return [*records, convert_log_record(text[start:end])], end
        return records, start

    def is_incomplete(self, tail: bytes) -> bool:
        return False

    def split_final_records(self, tail: bytes, limit: int) -> tuple[Sequence[bytes], int]:
        # One at a time, since only a last line without a line break is provisional.
        records, consumed = self.split_records(tail + b"\n", 1, is_final=True)
        return records, min(consumed, len(tail))


def _is_continuation(line: bytes, text: bytes, start: int, end: int, follows_indented_line: bool) -> bool:
    """Whether `line` continues the record `text[start:end]`."""
    if line[:1].isspace():
        return not has_header(line)
    if _TRACE_LINE.match(line):
        return (
            not line.startswith(b"Traceback")
            or text.find(b"\n", start, end - 1) > 0
            or has_header(text[start:end])
        )
    if follows_indented_line:  # The last line of a Python traceback names the exception.
        return text.find(_PYTHON_FRAME, start, end) > 0 and not has_header(line)
    return bool(_EXCEPTION_LINE.match(line)) and has_header(text[start : text.index(b"\n", start + 1)])


def has_header(line: bytes) -> bool:
    return len(parse_log_record(line[:1000].decode(errors="replace"))) > 1


def is_log(name: str, lines: list[str]) -> bool:
    """Whether `lines`, the start of the input `name`, are a log and not a table."""
    lines = [line for line in lines if line.strip() and not line.startswith(("\t", "  "))]
    lines = lines[:MAX_SAMPLED_LINES]
    if not lines or _TABLE_NAME.search(name):
        return False
    records = list(map(parse_log_record, lines))
    are_records = [
        len(record) > 1 and not _is_table_row(line, record)
        for line, record in zip(lines, records, strict=True)
    ]
    prose_count = sum("message" not in record or bool(_PROSE.search(record["message"])) for record in records)
    if prose_count < MIN_PROSE_FRACTION * len(lines):
        return False
    is_table = max(_measure_regularity(lines, delimiter) for delimiter in DELIMITERS) >= MIN_TABLE_FRACTION
    if sum(are_records) >= len(lines) / 2:
        return are_records[0] or not is_table
    return not is_table and (bool(_PROSE.search(lines[0])) or name.endswith(".log"))


def _is_table_row(line: str, record: dict[str, str]) -> bool:
    """Whether a comma or a semicolon follows the time directly, as it does in a row that starts with one."""
    after_time = line.partition(record["time"])[2] if "time" in record else ""
    return after_time.startswith((",", ";")) and not after_time.startswith((", ", "; "))


def _measure_regularity(lines: list[str], delimiter: str) -> float:
    """Return the fraction of `lines` that have the commonest number of cells, if that is more than one."""
    # A header of names shows a table. Without one, a comma before a space is taken as punctuation.
    is_prose = any(cell.strip().count(" ") > 1 for cell in lines[0].split(delimiter))
    rows = list(
        csv.reader(
            [line.replace(f"{delimiter} ", "  ") if is_prose else line for line in lines], delimiter=delimiter
        )
    )
    width, count = Counter(map(len, rows)).most_common(1)[0]
    return count / len(rows) if width > 1 else 0.0
