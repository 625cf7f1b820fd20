"""Groups binary columns into fields, each of which has one level in an event.

A field with k columns has k + 1 levels. The first means that no column is set, so a flag is a field with one
column.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..arrays import BoolArray, Float32Array, FloatArray, IntArray
from ..jit import kernel
from ..persistence import State, read_state
from ..statistics.typed_columns import find_one_hot_groups

TernaryArray = NDArray[np.int8]
"""Rows of SET, UNSET and MISSING."""

MISSING, UNSET, SET = -1, 0, 1
MAX_COLUMNS = 512  # Those with the highest variance are used, which bounds the time of a refit.


@dataclass(frozen=True)
class OneHotLayout:
    columns: IntArray  # Grouped by field.
    starts: IntArray  # Where each field begins in `columns`, and where the last one ends.
    sparse: BoolArray  # Fields whose columns are only ever set or absent, so that absent means unset.

    @classmethod
    def from_indicators(cls, indicators: TernaryArray, names: Sequence[Any]) -> OneHotLayout:
        """Group the columns in order of `names`, so the order of their first occurrence has no effect."""
        order = np.array(
            sorted(range(len(names)), key=lambda column: _get_natural_sort_key(names[column])), np.int64
        )
        n_set, n_unset = (indicators == SET).sum(axis=0), (indicators == UNSET).sum(axis=0)
        minority_counts = np.minimum(n_set, len(indicators) - n_set)[order]
        selected = order[np.sort(np.argsort(-minority_counts, kind="stable")[:MAX_COLUMNS])]
        selected = selected[n_set[selected] + n_unset[selected] > 0]
        groups = [selected[group] for group in find_one_hot_groups(indicators[:, selected] == SET)]
        return cls(
            np.concatenate([np.empty(0, np.int64), *groups]),
            np.cumsum([0, *map(len, groups)]),
            np.array([not n_unset[group].any() for group in groups], np.bool_),
        )

    @property
    def first_levels(self) -> IntArray:
        """Each field's first level."""
        return self.starts[:-1] + np.arange(len(self.sparse))

    @property
    def level_fields(self) -> IntArray:
        """Each level's field."""
        return np.repeat(np.arange(len(self.sparse)), np.diff(self.starts) + 1)

    @property
    def column_levels(self) -> IntArray:
        """The level that each of `columns` stands for."""
        return np.delete(np.arange(len(self.level_fields)), self.first_levels)

    def encode_levels(self, indicators: TernaryArray) -> IntArray:
        """Each row's level in each field, or -1 where the field is missing."""
        return _encode_levels(indicators, self.columns, self.starts, self.sparse)

    def encode_one_hot(self, indicators: TernaryArray) -> Float32Array:
        one_hot = np.zeros((len(indicators), len(self.level_fields) + 1), np.float32)
        np.put_along_axis(one_hot, self.encode_levels(indicators), 1, axis=1)
        return np.ascontiguousarray(one_hot[:, :-1])

    def sum_by_field(self, values: FloatArray) -> FloatArray:
        """For each level (row), the sum over its field."""
        return np.asarray(np.add.reduceat(values, self.first_levels)[self.level_fields])

    def to_state(self) -> State:
        return {"columns": self.columns.copy(), "starts": self.starts.copy(), "sparse": self.sparse.copy()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "one-hot layout") as stored:
            return cls(np.array(stored["columns"]), np.array(stored["starts"]), np.array(stored["sparse"]))


def _get_natural_sort_key(name: Any) -> str:
    """A key under which x9 comes before x10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), str(name))


@kernel
def binarize_rows(rows: FloatArray) -> TernaryArray:
    """A value above zero is set, as for ART1."""
    indicators = np.empty(rows.shape, np.int8)
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            value = rows[row, column]
            indicators[row, column] = (SET if value > 0 else UNSET) if abs(value) < np.inf else MISSING
    return indicators


@kernel
def _encode_levels(
    indicators: TernaryArray, columns: IntArray, starts: IntArray, sparse: BoolArray
) -> IntArray:
    codes = np.empty((len(indicators), len(sparse)), np.int64)
    for row in range(len(indicators)):
        any_set = False
        for column in range(indicators.shape[1]):
            any_set |= indicators[row, column] == SET
        for field in range(len(sparse)):
            is_present, level = sparse[field] and any_set, 0
            for index in range(starts[field], starts[field + 1]):
                value = indicators[row, columns[index]]
                is_present |= value != MISSING
                level = index - starts[field] + 1 if value == SET else level
            codes[row, field] = starts[field] + field + level if is_present else -1
    return codes
