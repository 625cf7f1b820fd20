"""Splits a matrix into numeric and binary columns, and groups one-hot columns into categories."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import BoolArray, FloatArray, IntArray

# Those with the highest variance are kept. The dependence tests are quadratic in this.
MAX_BINARY_COLUMNS = 256

# Bits that never co-occur form one category if at least this many co-occurrences were expected (p < 0.001).
MIN_EXPECTED_COOCCURRENCES = 7.0


@dataclass(frozen=True)
class TypedColumns:
    """The non-constant columns. Those with two values are `bits`. NaN is a missing value in both parts."""

    numbers: FloatArray
    numeric_indices: IntArray
    bits: FloatArray
    binary_indices: IntArray

    @classmethod
    def from_matrix(cls, values: FloatArray) -> TypedColumns:
        is_finite = np.isfinite(values)
        low = values.min(axis=0, initial=np.inf, where=is_finite)
        high = values.max(axis=0, initial=-np.inf, where=is_finite)
        is_binary = ((values == low) | (values == high) | ~is_finite).all(axis=0)
        numeric_indices = np.flatnonzero((low < high) & ~is_binary)
        binary_indices = np.flatnonzero((low < high) & is_binary)
        bits = np.where(
            is_finite[:, binary_indices], values[:, binary_indices] == high[binary_indices], np.nan
        )
        if len(binary_indices) > MAX_BINARY_COLUMNS:
            minority_counts = np.minimum((bits == 0).sum(axis=0), (bits == 1).sum(axis=0))
            selected = np.sort(np.argsort(-minority_counts, kind="stable")[:MAX_BINARY_COLUMNS])
            bits, binary_indices = bits[:, selected], binary_indices[selected]
        numbers = np.where(is_finite[:, numeric_indices], values[:, numeric_indices], np.nan)
        # Scaling keeps the squares of very large and very small values within the float range.
        numbers /= np.maximum(-low, high)[numeric_indices]
        return cls(numbers, numeric_indices, bits, binary_indices)

    def __len__(self) -> int:
        return len(self.numbers)

    def take_rows(self, rows: IntArray) -> TypedColumns:
        return replace(self, numbers=self.numbers[rows], bits=self.bits[rows])

    def select_columns(self, numbers: BoolArray, bits: BoolArray) -> TypedColumns:
        return TypedColumns(
            self.numbers[:, numbers],
            self.numeric_indices[numbers],
            self.bits[:, bits],
            self.binary_indices[bits],
        )

    def get_field_indices(self) -> IntArray:
        """Return the index of the first column of each column's field, for the bits and then the numbers."""
        fields = np.arange(self.bits.shape[1] + self.numbers.shape[1])
        for group in find_one_hot_groups(self.bits == 1):
            fields[group] = group[0]
        return fields


def decode_one_hot(bits: NDArray[Any]) -> NDArray[Any]:
    """Return the 1-based index of the set bit in each row, or 0 if none is set."""
    return np.asarray(bits @ np.arange(1, bits.shape[1] + 1))


def find_one_hot_groups(bits: BoolArray) -> list[list[int]]:
    """Partition the columns into mutually exclusive groups. A flag is a group of one."""
    ones = bits.astype(np.float32)
    cooccurrences = ones.T @ ones
    counts = cooccurrences.diagonal().astype(np.float64)
    is_ungrouped = np.ones(len(counts), np.bool_)
    groups = []
    for first in range(len(counts)):
        if not is_ungrouped[first]:
            continue
        group, candidates = [first], is_ungrouped & (cooccurrences[first] == 0) & (counts > 0)
        candidates[first] = False
        while candidates.any():
            group.append(int(candidates.argmax()))
            candidates &= cooccurrences[group[-1]] == 0
        # Some of many rare flags are exclusive by chance, so a group must cover half of the rows.
        coverage = counts[group].sum() / len(bits)
        if coverage < 1 and not (coverage >= 0.5 and _is_cooccurrence_expected(counts[group], len(bits))):
            neighbours = [column for offset, column in enumerate(group) if column == first + offset]
            group = neighbours if _is_cooccurrence_expected(counts[neighbours], len(bits)) else [first]
        is_ungrouped[group] = False
        groups.append(group)
    return groups


def _is_cooccurrence_expected(counts: FloatArray, n_rows: int) -> bool:
    """Whether independent bits with these `counts` would almost surely co-occur in `n_rows`."""
    return bool((counts.sum() ** 2 - (counts**2).sum()) / (2 * n_rows) >= MIN_EXPECTED_COOCCURRENCES)
