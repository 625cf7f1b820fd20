"""Merges rows into a CSV file. No cell of it is a formula to a spreadsheet."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow
from pyarrow import compute, types
from pyarrow import csv as arrow_csv

from .rows import KEY_COLUMNS, ReplacedRowFinder, cast_table

# The characters that OWASP lists for CSV injection, with their full-width forms.
_FORMULA = r"^(?:[\t\r\n]|[\s\p{Z}]*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])"
_NUMBER = r"^[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$"
_WRITE_OPTIONS = arrow_csv.WriteOptions(include_header=False)
BLOCK_BYTES = 2**24  # A row must fit in one block.


def read_columns(path: Path) -> list[str]:
    with path.open("rb") as file:
        return next(csv.reader([next(_split_records(file), b"").decode("utf-8-sig")]), [])


def merge_rows(old_path: Path | None, new_rows: Any, output: BinaryIO) -> None:
    """New columns are added on the right, so that the old rows are copied without being parsed."""
    old_names = read_columns(old_path) if old_path else []
    new_rows = pyarrow.table(
        [_escape_formulas(column) if types.is_string(column.type) else column for column in new_rows.columns],
        names=_escape_formulas(pyarrow.array(new_rows.column_names)).to_pylist(),
    )
    names = [*old_names, *(name for name in new_rows.column_names if name not in old_names)]
    arrow_csv.write_csv(pyarrow.table([[name] for name in names], names=names), output, _WRITE_OPTIONS)
    if old_path:
        line_ending = b"," * (len(names) - len(old_names)) + b"\n"
        with old_path.open("rb") as file:
            records = _split_records(file)
            next(records)
            pairs = zip(records, _generate_replaced_flags(old_path, old_names, new_rows), strict=True)
            output.writelines(record + line_ending for record, is_replaced in pairs if not is_replaced)
    new_types = {field.name: field.type for field in new_rows.schema}
    schema = pyarrow.schema([(name, new_types.get(name, pyarrow.null())) for name in names])
    arrow_csv.write_csv(cast_table(new_rows, schema), output, _WRITE_OPTIONS)


def _escape_formulas(texts: Any) -> Any:
    is_formula = compute.and_not(
        compute.match_substring_regex(texts, _FORMULA), compute.match_substring_regex(texts, _NUMBER)
    )
    return compute.if_else(is_formula, compute.binary_join_element_wise("'", texts, ""), texts)


def _split_records(file: BinaryIO) -> Iterator[bytes]:
    """A line break after an odd number of quotes is inside a cell."""
    record = b""
    for line in file:
        record += line
        if not record.count(b'"') % 2:
            if record := record.rstrip(b"\r\n"):
                yield record
            record = b""


def _generate_replaced_flags(path: Path, names: list[str], new_rows: Any) -> Iterator[bool]:
    column_types = {name: pyarrow.string() for name in KEY_COLUMNS if name in names}
    finder = ReplacedRowFinder(new_rows)
    with arrow_csv.open_csv(
        path,
        arrow_csv.ReadOptions(use_threads=False, block_size=BLOCK_BYTES),
        arrow_csv.ParseOptions(newlines_in_values=True),
        arrow_csv.ConvertOptions(
            column_types=column_types | {"offset": pyarrow.int64()}, include_columns=list(column_types)
        ),
    ) as reader:
        for batch in reader:
            yield from finder.find_replaced(batch).to_numpy(zero_copy_only=False).tolist()
