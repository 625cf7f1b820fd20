"""Detects the dialect of a CSV file: its delimiter, header and decimal marks."""

import csv
import io
import re
from collections import Counter
from enum import IntEnum
from itertools import islice, takewhile

import msgspec

from .....models.fields.role_inference import MIN_CONFORMING_FRACTION, has_leading_zeros
from .....models.fields.value_parsing import (
    NUMERIC_NULL_TOKENS,
    find_decimal_mark,
    is_timestamp,
    parse_number,
)

DELIMITERS = ",;\t|"
DELIMITER_SAMPLE_CHARACTERS = 8192
MAX_SAMPLED_CELLS = 20_000
MIN_SAMPLED_ROWS, MAX_SAMPLED_ROWS = 20, 500
TOTALS_LABELS = frozenset(
    change_case(label + suffix)
    for label in ("total", "totals", "subtotal", "subtotals", "grand total", "grand totals", "sum")
    for suffix in ("", ":")
    for change_case in (str.lower, str.upper, str.title, str.capitalize)
)


class ColumnType(IntEnum):
    TEXT = 0
    NUMBERS = 1
    DECIMAL_COMMA_NUMBERS = 2


class CsvDialect(msgspec.Struct, forbid_unknown_fields=True):
    """Stored in a file's position, under the keys given here."""

    delimiter: str = msgspec.field(name="delimiter")
    names: list[str] = msgspec.field(name="names")
    column_types: list[ColumnType] = msgspec.field(name="kinds")
    allows_short_rows: bool = msgspec.field(name="ragged")
    rejects_totals: bool = msgspec.field(name="totals")  # False if "Total" is an ordinary first cell.
    # Columns whose numbers were all like `1,234`, so that the delimiter decided their type.
    ambiguous_names: list[str] = msgspec.field(name="ambiguous", default_factory=list)
    # False if the names are also values, as `left` and `right` may be, so that a row of them is ambiguous.
    may_reorder: bool = msgspec.field(name="reorders", default=True)


def sniff_dialect(head: str, notes: list[str]) -> tuple[CsvDialect, int]:
    """Return the dialect of the table in `head`, and the number of characters before its data."""
    lines = io.StringIO(head, newline="").readlines()
    delimiter = _detect_delimiter(lines[: max(len(head[:DELIMITER_SAMPLE_CHARACTERS].splitlines()) - 1, 5)])
    if (
        not re.search("[,\t|]", lines[0])
        and len(lines) > 1
        and all(map(_is_comma_number, lines[1:MIN_SAMPLED_ROWS]))
    ):
        delimiter = ";"  # One column with decimal commas.

    rows, ends = _parse_sample(lines, delimiter)
    if not any(map(any, rows)):
        raise ValueError("its rows are empty")
    width = Counter(len(row) for row in reversed(rows) if any(row)).most_common(1)[0][0]
    full_rows = [row for row in rows if len(row) >= width and any(row)]
    typed_columns = [column for column in range(width) if _is_typed([row[column] for row in full_rows[1:]])]
    header, data_start = _find_header(rows, width, typed_columns)
    data = [row for row in rows[data_start:] if any(row)]
    if header is None:
        names = [""] * width
        notes.append("the table has no header, so its columns are called column_1, column_2 and so on")
    else:
        names = rows[header]
        if len(names) < width and sum(any(row[len(names) :]) for row in data) > len(data) / 2:
            names = ["", *names]  # R gives no name to the row names.
    while not names[-1] and not any(any(row[len(names) - 1 :]) for row in data):
        names = names[:-1]
    if skipped_count := sum(any(row) for row in rows[:data_start]) - (header is not None):
        notes.append(
            f"passed over {skipped_count} line{'s' * (skipped_count > 1)} of titles or units above the data"
        )

    names = _normalize_names(names)
    may_reorder = (
        bool(typed_columns) or len(names) > 2 or not any(len(set(names) & set(row)) == 1 for row in data)
    )
    # The rows after a header with another column order must not affect the column types.
    data = list(takewhile(lambda row: match_header(row, names) in (None, names), data))
    columns = [[row[column] for row in data if column < len(row)] for column in range(len(names))]
    short_row_count = sum(len(row) < len(names) for row in data[:-1])
    totals_count = sum(cell in TOTALS_LABELS for cell in columns[0])
    column_types, ambiguous_cells = _find_column_types(names, columns, delimiter)
    if ambiguous_cells and len(data) == sum(map(any, rows[data_start:])):
        later_rows = csv.reader(lines[ends[-1] :], delimiter=delimiter, skipinitialspace=True)
        for row in takewhile(lambda row: match_header(row, names) in (None, names), later_rows):
            for cells, cell in zip(columns, row, strict=False):
                cells.append(cell.strip())
        column_types, ambiguous_cells = _find_column_types(names, columns, delimiter)
    for name, cell in ambiguous_cells.items():
        meaning = "a decimal mark" if delimiter == ";" else "a thousands separator"
        notes.append(
            f"in column {name!r}, the comma in {cell!r} is ambiguous. It is read as {meaning}; the other "
            "reading would scale the whole column by 1,000"
        )
    is_text_like_totals = totals_count > 1 and column_types[0] is ColumnType.TEXT
    dialect = CsvDialect(
        delimiter,
        names,
        column_types,
        allows_short_rows=short_row_count >= max(2, len(data) / 10),
        rejects_totals=not is_text_like_totals,
        ambiguous_names=list(ambiguous_cells),
        may_reorder=may_reorder,
    )
    return dialect, sum(map(len, lines[: ends[data_start - 1]])) if data_start else 0


def match_header(cells: list[str], names: list[str]) -> list[str] | None:
    """Return the column names in the order of `cells` if that row is a header, else None."""
    if not cells or set(names).isdisjoint(cells):
        return None
    header = _normalize_names([cells[0].removeprefix("\ufeff").strip('"'), *cells[1 : len(names)]])
    return header if sorted(header) == sorted(names) else None


def _detect_delimiter(lines: list[str]) -> str:
    """Return the delimiter that gives the most rows of one width, and then the fewest suspect cells."""
    scores = {}
    for delimiter in DELIMITERS:
        rows = [row for row in _parse_sample(lines, delimiter)[0] if any(row)]
        for width, row_count in Counter(map(len, reversed(rows))).most_common(1):
            if width > 1:
                cells = [cell for row in rows for cell in row]
                suspect_count = sum(
                    bool(set(cell) & {*DELIMITERS, '"'}) and not _is_number(cell) for cell in cells
                )
                scores[delimiter] = row_count / len(rows), -suspect_count / len(cells)
    return max(scores, key=scores.__getitem__, default=";")


def _is_comma_number(line: str) -> bool:
    return re.fullmatch(r"\s*(-?\d+(,\d+)?)?\s*", line) is not None


def _parse_sample(lines: list[str], delimiter: str) -> tuple[list[list[str]], list[int]]:
    """Return the first rows, and the number of lines read after each."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows: list[list[str]] = []
    ends, n_cells = [], 0
    for row in islice(reader, MAX_SAMPLED_ROWS):
        rows.append([cell.strip() for cell in row])
        ends.append(reader.line_num)
        n_cells += len(row)
        if len(rows) >= MIN_SAMPLED_ROWS and n_cells > MAX_SAMPLED_CELLS:
            break
    return rows, ends


def _is_number(cell: str) -> bool:
    return bool(parse_number(cell) or parse_number(cell, ","))


def _is_number_or_date(cell: str) -> bool:
    return _is_number(cell) or is_timestamp(cell)


def _drop_nulls(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell.casefold() not in NUMERIC_NULL_TOKENS]


def _is_typed(cells: list[str]) -> bool:
    """Whether a column holds numbers or dates, so that a word in it indicates a header."""
    present = _drop_nulls(cells)[-MIN_SAMPLED_ROWS:]
    return sum(map(_is_number_or_date, present)) > len(present) / 2 or bool(
        present and len(present) < 3 and _is_number_or_date(present[-1])
    )


def _find_header(rows: list[list[str]], width: int, typed_columns: list[int]) -> tuple[int | None, int]:
    """Return the index of the header row, or None, and the index of the first data row."""

    def get_typed_cells(row: list[str]) -> list[str]:
        return _drop_nulls([row[column] for column in typed_columns if column < len(row)])

    def is_data_row(row: list[str]) -> bool:
        cells = get_typed_cells(row)
        return len(row) >= width and bool(cells) and all(map(_is_number_or_date, cells))

    # A title or an export's details may hold a number or a date too, but they leave most cells empty.
    filled_counts = [
        len(set(filter(None, row[1:]))) + 1 if any(row) and len(row) >= width - 1 else 0 for row in rows
    ]
    min_filled = min(max(filled_counts[:MIN_SAMPLED_ROWS]), width // 2 + 1)
    first_filled = next((index for index, count in enumerate(filled_counts) if count >= min_filled), 0)
    data_start = next(
        (
            index
            for index in range(len(rows))
            if is_data_row(rows[index]) and (index >= first_filled or sum(map(bool, rows[index])) > 2)
        ),
        None,
    )
    if data_start is None:
        return first_filled, first_filled + 1
    candidates = [
        index for index in range(data_start) if filled_counts[index] and (len(rows[index]) > 1 or width == 1)
    ]
    if not candidates:
        is_consecutive = _are_consecutive_integers(get_typed_cells(rows[data_start]))
        if is_consecutive and not any(
            _are_consecutive_integers(get_typed_cells(row)) for row in rows[data_start + 1 :]
        ):
            return data_start, data_start + 1  # Columns that are named by numbers or by years.
        return None, data_start
    # The header is the fullest row of the last block of lines above the data.
    blank_rows = [index for index in range(candidates[-1]) if not any(rows[index])]
    header = max(
        (index for index in candidates if not blank_rows or index > blank_rows[-1]),
        key=filled_counts.__getitem__,
    )
    if width == 1:
        header = next(
            index for index in reversed(candidates) if get_typed_cells(rows[index]) or index == candidates[0]
        )
    next_row = rows[header + 1]
    is_units = (
        bool(get_typed_cells(next_row))
        and not any(map(_is_number_or_date, get_typed_cells(next_row)))
        and all(len(cell) <= 12 and not any(map(str.isdigit, cell[:-1])) for cell in next_row)
        and all(column in typed_columns or cell[:1] in "([-" for column, cell in enumerate(next_row))
    )
    is_underline = width > 1 and set("".join(next_row)) == {"-"}  # Underlining, or units where none applies.
    return header, header + 1 + (is_units or is_underline)


def _are_consecutive_integers(cells: list[str]) -> bool:
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) <= 4 for cell in cells):
        return False
    start = int(cells[0])
    return (start == 0 or 1900 < start < 2100) and list(map(int, cells)) == list(
        range(start, start + len(cells))
    )


def _normalize_names(names: list[str]) -> list[str]:
    unique: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        name = " ".join(name.removeprefix("# ").split()) or f"column_{number}"
        unique[f"{name}_{number}" if name in unique else name] = None
        while len(unique) < number:
            unique[name := f"{name}_"] = None
    return list(unique)


def find_column_decimal_mark(cells: list[str]) -> str | None:
    """Like `find_decimal_mark`. Beside `987`, `1,234` is an integer: three fixed decimals give `987,000`."""
    if mark := find_decimal_mark(cells):
        return mark
    has_comma = any("," in cell for cell in cells)
    is_integer = re.compile(r"-?[1-9][0-9]{0,2}").fullmatch
    return "." if has_comma and any(map(is_integer, cells)) else None


def _find_column_types(
    names: list[str], columns: list[list[str]], delimiter: str
) -> tuple[list[ColumnType], dict[str, str]]:
    """Also return a cell of each column whose decimal mark no number shows."""
    present = [_drop_nulls(cells) for cells in columns]
    numeric_flags = [
        sum(map(_is_number, cells[:MAX_SAMPLED_ROWS]))
        >= MIN_CONFORMING_FRACTION * len(cells[:MAX_SAMPLED_ROWS])
        and not has_leading_zeros(cells)
        for cells in present
    ]
    marks = [
        find_decimal_mark(cells) if is_numeric else None
        for cells, is_numeric in zip(present, numeric_flags, strict=True)
    ]
    majority = Counter(filter(None, marks)).most_common(1)
    column_types, ambiguous_cells = [], {}
    for name, cells, is_numeric, mark in zip(names, present, numeric_flags, marks, strict=True):
        if is_numeric and not mark:
            mark = majority[0][0] if majority else find_column_decimal_mark(cells)
        if is_numeric and not mark and (example := next((cell for cell in cells if "," in cell), None)):
            ambiguous_cells[name] = example
            mark = "," if delimiter == ";" else "."  # Spreadsheets pair semicolons with decimal commas.
        numeric_type = ColumnType.DECIMAL_COMMA_NUMBERS if mark == "," else ColumnType.NUMBERS
        column_types.append(numeric_type if is_numeric else ColumnType.TEXT)
    return column_types, ambiguous_cells
