"""Detects redundant fields, such as a code and its name, or a price with and without tax."""

from collections.abc import Iterable, Mapping
from functools import cache, partial

import numpy as np

from ..arrays import FloatArray, IntArray

MIN_SQUARED_CORRELATION = 0.95  # For two numeric fields. Clusters alone correlate them strongly.
MIN_LAMBDA = 0.8  # For any other pair.
MIN_ROWS_PER_VALUE = 5  # With fewer, one field predicts any other by chance.


class RedundantFieldFilter:
    """`numeric_slots` and `category_slots` give each field's column in `values`, a sample of events."""

    def __init__(
        self, values: FloatArray, numeric_slots: Mapping[str, int], category_slots: Mapping[str, int]
    ) -> None:
        self._numeric_slots, self._slots = numeric_slots, {**numeric_slots, **category_slots}
        self._get_ranks = cache(partial(_compute_dense_ranks, values))
        self._results: dict[tuple[str, str], bool] = {}

    def select_fields(self, names: Iterable[str], limit: int) -> list[str]:
        """Return the first `limit` names that duplicate no earlier one. If only one is left, add others."""
        selected: list[str] = []
        redundant: list[str] = []
        for name in names:
            is_redundant = any(self._are_redundant(earlier, name) for earlier in selected)
            (redundant if is_redundant else selected).append(name)
            if len(selected) == limit:
                break
        return selected if len(selected) > 1 else (selected + redundant)[:limit]

    def _are_redundant(self, first_name: str, second_name: str) -> bool:
        if (pair := (min(first_name, second_name), max(first_name, second_name))) not in self._results:
            self._results[pair] = self._test_redundancy(*pair)
        return self._results[pair]

    def _test_redundancy(self, first_name: str, second_name: str) -> bool:
        first, first_counts = self._get_ranks(self._slots[first_name])
        second, second_counts = self._get_ranks(self._slots[second_name])
        shape = len(first_counts), len(second_counts)
        if min(shape) == 1:
            return False
        if first_name in self._numeric_slots and second_name in self._numeric_slots:
            x, y = first - first.sum() / len(first), second - second.sum() / len(second)
            return bool((x @ y) ** 2 >= MIN_SQUARED_CORRELATION * (x @ x) * (y @ y))
        if max(shape) * MIN_ROWS_PER_VALUE > len(first):
            return False
        table = np.bincount(first * shape[1] + second, minlength=shape[0] * shape[1]).reshape(shape)
        return (
            max(_compute_lambda(table, second_counts), _compute_lambda(table.T, first_counts)) >= MIN_LAMBDA
        )


def _compute_dense_ranks(values: FloatArray, slot: int) -> tuple[IntArray, list[int]]:
    """Return each row's rank among the distinct values of the column, and each rank's count. NaN is last."""
    column = values[:, slot]
    (rows,) = (~np.isnan(column)).nonzero()  # Most fields are in few event types.
    present = column[rows]
    distinct = np.unique(present)
    ranks = np.full(len(column), len(distinct))
    ranks[rows] = distinct.searchsorted(present)
    return ranks, np.bincount(ranks).tolist()


def _compute_lambda(table: IntArray, column_totals: list[int]) -> float:
    """Return Goodman and Kruskal's lambda for predicting the column of a contingency table from the row."""
    mode_count = max(column_totals)
    return (int(table.max(axis=1).sum()) - mode_count) / (sum(column_totals) - mode_count)
