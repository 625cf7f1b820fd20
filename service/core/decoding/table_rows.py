"""Rows of a CSV or Parquet file, stored by column.

The decoder reads the columns directly. Each row is also a JSON message, which is rendered only when it
is needed: for the warm-up, the journal, examples, rejects and `--with-event`. Decoding that message gives
the same result as reading the columns.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any, overload

import msgspec
import numpy as np
from numpy.typing import NDArray

from ....models.arrays import BoolArray, FloatArray, IntArray
from ....models.fields import Schema
from ....models.fields.converters import NumberConverter
from ....models.fields.flattening import Path
from ....models.fields.pending_fields import is_blank
from ....models.fields.raw_columns import PRESENT, ObjectArray, ScannedCells
from .json_parser import MAX_EVENT_BYTES

MAX_JSON_EXPANSION = len(r"\u0000")  # Bytes of JSON for one byte of text.


@dataclass(eq=False)
class TableRows(Sequence[bytes]):
    """The matrices are columns x rows. A cell is in `numbers`, or else it is `dictionary[code]`.

    A struct column precedes its children in `paths`, and its cells are `{}` or None.
    """

    paths: tuple[Path, ...]
    numbers: FloatArray  # NaN where the cell is not a number.
    is_integer: BoolArray
    codes: NDArray[np.int32]  # 0 for a number or a null.
    dictionary: ObjectArray  # JSON values. The first is None.
    row_sizes: IntArray  # The estimated size of each message, in bytes.
    refusals: ObjectArray  # For a malformed row, the message that stands for it. Otherwise None.

    @classmethod
    def concatenate(cls, parts: Sequence[TableRows]) -> TableRows:
        """Join `parts`, which must have the same `paths`."""
        if len(parts) == 1:
            return parts[0]
        offsets = np.cumsum([0, *(len(part.dictionary) for part in parts[:-1])]).tolist()
        codes = [
            part.codes + (part.codes > 0) * np.int32(offset)
            for part, offset in zip(parts, offsets, strict=True)
        ]
        return cls(
            parts[0].paths,
            np.hstack([part.numbers for part in parts]),
            np.hstack([part.is_integer for part in parts]),
            np.hstack(codes),
            np.hstack([part.dictionary for part in parts]),
            np.hstack([part.row_sizes for part in parts]),
            np.hstack([part.refusals for part in parts]),
        )

    @property
    def byte_count(self) -> int:
        return int(self.row_sizes.sum())

    def __len__(self) -> int:
        return len(self.row_sizes)

    @overload
    def __getitem__(self, rows: int) -> bytes: ...

    @overload
    def __getitem__(self, rows: slice | IntArray) -> TableRows: ...

    def __getitem__(self, rows: int | slice | IntArray) -> bytes | TableRows:
        if not isinstance(rows, slice | np.ndarray):
            return self[np.array([rows])]._messages[0]
        matrices = self.numbers[:, rows], self.is_integer[:, rows], self.codes[:, rows]
        return TableRows(self.paths, *matrices, self.dictionary, self.row_sizes[rows], self.refusals[rows])

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._messages)

    def read_field(self, name: str) -> list[Any]:
        """Return each row's value of the dotted field `name`, or None."""
        for column, path in enumerate(self.paths):
            if ".".join(path) == name:
                values: list[Any] = np.where(
                    self._is_refused, np.array(None), self.get_values(column)
                ).tolist()
                return values
        return [None] * len(self)

    def replace_cells(self, column: int, rows: IntArray, values: ObjectArray) -> TableRows:
        """Return a copy in which those `rows` of `column` hold `values`, or all hold its only one."""
        numbers, is_integer, codes = self.numbers.copy(), self.is_integer.copy(), self.codes.copy()
        numbers[column, rows], is_integer[column, rows] = np.nan, False
        codes[column, rows] = len(self.dictionary) + np.arange(len(values))
        dictionary = np.hstack([self.dictionary, values])
        return replace(self, numbers=numbers, is_integer=is_integer, codes=codes, dictionary=dictionary)

    def scan_fields(self, schema: Schema) -> tuple[ScannedCells, BoolArray]:
        """Return the cells of the fields of `schema`, and a mask of the rows that they cover.

        The other rows are malformed, may be too large, or have a value in a field that `schema` lacks.
        """
        is_covered = ~self._is_refused & (self.row_sizes <= MAX_EVENT_BYTES // MAX_JSON_EXPANSION)
        has_numbers = (~np.isnan(self.numbers).all(axis=1)).tolist()
        has_codes = self.codes.max(axis=1, initial=0).tolist()
        structs = {path[:-1] for path in self.paths}
        raw_paths = {schema.id_path, schema.text_path, *schema.probed_paths}
        layout, dictionaries = schema.layout, [self.dictionary]
        numbers = np.full((len(self), schema.width), np.nan)
        codes = np.zeros((len(layout.column_indices), len(self)), np.int32)
        for column, path in enumerate(self.paths):
            if path in structs or not (has_numbers[column] or has_codes[column]):
                continue
            if len(path) > 1 and any(path[:depth] in layout.opaque_paths for depth in range(1, len(path))):
                continue
            field = schema.fields_by_path.get(path)
            if field is None:
                is_covered &= np.fromiter(map(is_blank, self.get_values(column)), np.bool_, len(self))
            if (index := layout.column_indices.get(path)) is None:
                continue
            converter = field and field.converter
            if field and isinstance(converter, NumberConverter) and path not in raw_paths:
                numbers[:, field.slot], codes[index] = self.numbers[column], self.codes[column]
            elif not (converter or path in raw_paths):
                codes[index] = PRESENT * ((self.codes[column] > 0) | ~np.isnan(self.numbers[column]))
            elif has_numbers[column]:
                start = sum(map(len, dictionaries))
                is_present = (self.codes[column] > 0) | ~np.isnan(self.numbers[column])
                codes[index] = np.arange(start, start + len(self)) * is_present
                dictionaries.append(self.get_values(column))
            else:
                codes[index] = self.codes[column]
        dictionary = np.concatenate(dictionaries) if len(dictionaries) > 1 else self.dictionary
        return ScannedCells(numbers, codes, dictionary), is_covered

    @property
    def _is_refused(self) -> BoolArray:
        return self.refusals.astype(np.bool_)

    def get_values(self, columns: int | slice) -> ObjectArray:
        values: ObjectArray = self.dictionary[self.codes[columns]]
        numbers, is_integer = self.numbers[columns], self.is_integer[columns]
        is_float = ~(np.isnan(numbers) | is_integer)
        values[is_float], values[is_integer] = numbers[is_float], numbers[is_integer].astype(np.int64)
        return values

    @cached_property
    def _messages(self) -> list[bytes]:
        # In reverse, each struct's children are complete before the struct itself is reached.
        members: dict[Path, dict[str, list[Any]]] = {}
        for path, values in zip(self.paths[::-1], self.get_values(slice(None)).tolist()[::-1], strict=True):
            if path in members:
                pairs = zip(values, _build_objects(members.pop(path)), strict=True)
                values = [None if marker is None else struct for marker, struct in pairs]
            members.setdefault(path[:-1], {})[path[-1]] = values
        messages = list(map(msgspec.json.encode, _build_objects(members[()])))
        for row in np.flatnonzero(self._is_refused).tolist():
            messages[row] = self.refusals[row]
        return messages


def _build_objects(reversed_columns: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    rows = zip(*reversed(reversed_columns.values()), strict=True)
    return map(dict, map(zip, repeat(list(reversed(reversed_columns))), rows))
