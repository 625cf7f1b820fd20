"""Splits CSV text into rows, and parses them into columns with Arrow."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
lazy import pyarrow
lazy from pyarrow import compute, csv

from .....models.arrays import IntArray
from .....models.fields.raw_columns import to_object_array
from ....core.decoding.json_parser import mark_invalid
from ....core.decoding.message_buffer import CR, LF, SPACE, MessageBuffer
from ....core.decoding.table_rows import TableRows
from .arrow_text import MAX_EXACT_INTEGER, encode_dictionary, filter_array, parse_numbers, to_numpy
from .base import InputError
from .csv_rows import ParsedRow, check_lines, format_row, join_quoted_lines, parse_row
from .csv_sniffer import TOTALS_LABELS, ColumnType, CsvDialect, find_column_decimal_mark, match_header

MAX_BATCH_CELLS = 2**20  # Bounds the memory for a wide table whose cells are mostly empty.
MAX_PADDING_BYTES = 2**22  # More empty rows than this are not buffered until the next value.

_LINE_BREAKS = re.compile(rb"[\r\n]+")


class CsvFramer:
    """`dialect` is the state to resume from. It changes when a repeated header reorders the columns."""

    def __init__(self, dialect: CsvDialect) -> None:
        self.dialect = dialect
        self._delimiter = ord(dialect.delimiter)
        self._padding_bytes = f"{dialect.delimiter} \r\n".encode()
        self._width = len(dialect.names)
        self._min_cells = 1 if dialect.allows_short_rows else self._width
        self._key_bytes = sum(len(name) + len('"":,') for name in dialect.names)

    def split_records(self, text: bytes, limit: int) -> tuple[Sequence[bytes], int]:
        """Empty rows wait for a later value, since a spreadsheet may pad its export with them."""
        content_end = len(text.rstrip(self._padding_bytes))
        if len(text) - content_end <= MAX_PADDING_BYTES and (match := _LINE_BREAKS.search(text, content_end)):
            text = text[: match.end()] if content_end else b""
        return self._split_rows(text, limit, is_final=False)

    def split_final_records(self, tail: bytes, limit: int) -> tuple[Sequence[bytes], int]:
        if not tail.rstrip(self._padding_bytes):
            return [], len(tail)
        # Only the first row: those after an unclosed quote go through `split_records` and `is_incomplete`.
        rows, consumed = self._split_rows(tail + b"\n", 1, is_final=True)
        return rows, min(consumed, len(tail))

    def is_incomplete(self, tail: bytes) -> bool:
        """Whether the row lacks cells or a closing quote."""
        row = parse_row(tail, 0, self._delimiter, is_final=True)
        if row is None or row.end < len(tail) or (row.cells is not None and not any(row.cells)):
            return False
        return row.cells is None or len(row.cells) < self._min_cells

    def _split_rows(self, text: bytes, limit: int, is_final: bool) -> tuple[Sequence[bytes], int]:
        data = np.frombuffer(text, np.uint8)
        line_breaks = np.flatnonzero((data == LF) | (data == CR) if b"\r" in text else data == LF)
        lines = MessageBuffer.from_line_ends(text, line_breaks)
        lines = lines[
            np.flatnonzero(lines.ends > lines.starts)[: min(limit, MAX_BATCH_CELLS // self._width + 1)]
        ]
        if not len(lines):
            return [], int(line_breaks.max(initial=-1)) + 1
        starts, ends = join_quoted_lines(data, lines.starts, lines.ends.copy(), self._delimiter, self._width)
        check = check_lines(data, starts, ends, self._delimiter, self._width)

        # A row that is not strict may continue over the following lines, or beyond `text`.
        is_row = np.ones(len(starts), np.bool_)
        lenient_rows: dict[int, ParsedRow] = {}
        for line in np.flatnonzero(~check.is_strict).tolist():
            if is_row[line]:
                row = parse_row(text, int(starts[line]), self._delimiter, is_final)
                if row is None:
                    is_row[line:] = False
                    break
                next_line = int(starts.searchsorted(row.end))
                # If the row ends inside joined lines, the next call splits the text after it again.
                is_row[line + 1 : next_line if row.end >= ends[next_line - 1] else None] = False
                lenient_rows[line], ends[line] = row, row.end
        row_lines = np.flatnonzero(is_row)
        if not len(row_lines):
            return [], 0

        strict_lines = np.flatnonzero(is_row & check.is_strict)
        rows = self._parse_rows(
            MessageBuffer(text, starts, check.content_ends)[strict_lines], list(lenient_rows.values())
        )
        if lenient_rows:
            rows = rows[np.argsort(np.r_[strict_lines, list(lenient_rows)])]
        starts, ends = starts[row_lines], ends[row_lines]
        rows.row_sizes = ends - starts + self._key_bytes
        reasons = {
            int(row_lines.searchsorted(line)): reason
            for line, row in lenient_rows.items()
            if (reason := self._check_cell_count(row.cells))
        }
        row_count = self._find_headers_and_totals(rows, text, starts, reasons)
        for index, reason in reasons.items():
            rows.refusals[index] = mark_invalid(reason, text[starts[index] : ends[index]])

        is_record = rows.codes.any(axis=0) | ~np.isnan(rows.numbers).all(axis=0)
        # A row of empty cells keeps its number, as in pandas, so that later offsets match the table's rows.
        is_record |= (data[starts] > SPACE) | (data[starts] == self._delimiter)
        is_record[list(reasons)] = True
        is_record[row_count:] = False
        return rows if is_record.all() else rows[np.flatnonzero(is_record)], int(ends[row_count - 1]) + 1

    def _check_cell_count(self, cells: list[bytes] | None) -> str | None:
        """Return the reason to reject a row of `cells`, or None."""
        if cells is None:
            return "has a quote that is never closed"
        if any(cells) and (len(cells) < self._min_cells or any(cells[self._width :])):
            return f"has {len(cells)} cell{'s' * (len(cells) != 1)} where the table has {self._width}"
        return None

    def _find_headers_and_totals(
        self, rows: TableRows, text: bytes, starts: IntArray, reasons: dict[int, str]
    ) -> int:
        """Add such rows to `reasons`. Return the number of rows up to a header that reorders the columns."""
        dialect = self.dialect
        labels = {*dialect.names, *(TOTALS_LABELS if dialect.rejects_totals else ())}
        if labels.isdisjoint(rows.dictionary):
            return len(rows)
        is_label = np.fromiter(map(labels.__contains__, rows.dictionary), np.bool_)
        # The first cell of a header may be empty, or follow a byte order mark.
        for index in np.flatnonzero(is_label[rows.codes[:2]].any(axis=0)).tolist():
            row = None if index in reasons else parse_row(text, int(starts[index]), self._delimiter, True)
            if not (row and row.cells):
                continue
            cells = [cell.decode() for cell in row.cells[: self._width]]
            if names := match_header(cells, dialect.names):
                reasons[index] = "repeats the header"
                if names != dialect.names:
                    if not dialect.may_reorder:
                        raise InputError(
                            f"the row {names} may be data, or a second header that swaps the columns, since "
                            "the column names are also values. If it is data, give the file a header with "
                            "other names. If files were joined, give them as a directory or a glob"
                        )
                    types = dict(zip(dialect.names, dialect.column_types, strict=True))
                    self.dialect = replace(dialect, names=names, column_types=[types[name] for name in names])
                    return index + 1
            elif dialect.rejects_totals and cells[0] in TOTALS_LABELS:
                reasons[index] = "is a row of totals"
        return len(rows)

    def _parse_rows(self, strict_lines: MessageBuffer, lenient_rows: list[ParsedRow]) -> TableRows:
        """Return the strict rows, followed by the lenient ones."""
        parts = []
        if len(strict_lines):
            text = np.array(strict_lines.to_contiguous())
            text[np.cumsum(strict_lines.ends - strict_lines.starts + 1) - 1] = LF
            cells = self._read_cells(text.data)
            if np.count_nonzero(text <= SPACE) > len(strict_lines):  # More whitespace than the line breaks.
                cells = compute.ascii_trim_whitespace(cells)
            parts.append(self._convert_cells(cells))
        if lenient_rows:
            formatted = b"".join(
                [format_row(row.cells or [], self._delimiter, self._width) for row in lenient_rows]
            )
            parts.append(self._convert_cells(self._read_cells(formatted)))
        return TableRows.concatenate(parts)

    def _read_cells(self, text: bytes | memoryview) -> Any:
        """Parse RFC 4180 `text` into one string array, column after column."""
        names = list(map(str, range(self._width)))
        table = csv.read_csv(
            pyarrow.BufferReader(pyarrow.py_buffer(text)),
            csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
            csv.ParseOptions(
                delimiter=self.dialect.delimiter, newlines_in_values=True, ignore_empty_lines=False
            ),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pyarrow.string())),
        )
        return pyarrow.concat_arrays([chunk for column in table.columns for chunk in column.chunks])

    def _check_decimal_mark(self, column: int, cells: list[str]) -> None:
        """Raise if `cells` show that the earlier numbers of an ambiguous column were misread."""
        mark = "," if self.dialect.column_types[column] is ColumnType.DECIMAL_COMMA_NUMBERS else "."
        if find_column_decimal_mark(["1,234", *cells]) not in (None, mark):
            cell = next(
                cell for cell in cells if find_column_decimal_mark(["1,234", cell]) not in (None, mark)
            )
            raise InputError(
                f"column {self.dialect.names[column]!r} starts with ambiguous numbers like '1,234', "
                f"read as {'1.234' if mark == ',' else '1234'}, but its later value {cell!r} contradicts "
                "that. Move that row to the top of the file, and start again with `drumlin reset`"
            )

    def _convert_cells(self, cells: Any) -> TableRows:
        row_count = len(cells) // self._width
        for name in self.dialect.ambiguous_names:
            column = self.dialect.names.index(name)
            self._check_decimal_mark(column, cells.slice(column * row_count, row_count).to_pylist())
        cell_types = np.repeat(np.array(self.dialect.column_types, np.int8), row_count)
        numbers, is_integer = np.full(len(cells), np.nan), np.zeros(len(cells), np.bool_)
        for column_type in set(self.dialect.column_types) - {ColumnType.TEXT}:
            is_of_type = cell_types == column_type
            decimal_comma = column_type is ColumnType.DECIMAL_COMMA_NUMBERS
            parsed = parse_numbers(filter_array(cells, is_of_type), decimal_comma=decimal_comma)
            numbers[is_of_type], is_integer[is_of_type] = parsed

        codes = np.zeros(len(cells), np.int32)
        is_text = np.isnan(numbers) & (to_numpy(compute.binary_length(cells), np.int32) > 0)
        indices, texts = encode_dictionary(filter_array(cells, is_text))
        codes[is_text] = indices + 1
        is_large = is_integer & (np.abs(numbers) >= MAX_EXACT_INTEGER)
        large_integers = [int(cell.replace(".", "")) for cell in filter_array(cells, is_large).to_pylist()]
        codes[is_large] = np.arange(len(large_integers)) + 1 + len(texts)
        numbers[is_large], is_integer[is_large] = np.nan, False
        return TableRows(
            tuple((name,) for name in self.dialect.names),
            numbers.reshape(self._width, -1),
            is_integer.reshape(self._width, -1),
            codes.reshape(self._width, -1),
            to_object_array([None, *texts, *large_integers]),
            np.zeros(row_count, np.int64),
            np.empty(row_count, object),
        )
