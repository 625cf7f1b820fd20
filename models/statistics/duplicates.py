"""Removal of exact duplicates that chance does not explain."""

import numpy as np

from ..arrays import FloatArray, IntArray
from .row_order import (
    MIN_EVENTS,
    are_clusters,
    get_min_cluster_size,
)
from .typed_columns import TypedColumns, decode_one_hot, find_one_hot_groups

# A row with a lower expected count under independence repeats only by duplication.
MIN_EXPECTED_REPEATS = 0.05
# Most rows with an expected count below 1 occur once.
RARE_ROW_EXPECTATION, MIN_RARE_ROWS, MAX_COPIES = 1.0, 8, 10


def select_unique_rows(table: TypedColumns) -> IntArray:
    """Return the row indices without duplicates, except those that are expected from discrete columns."""
    n_rows = len(table)
    keys = np.ascontiguousarray(np.nan_to_num(np.hstack([table.numbers, table.bits]), nan=np.inf) + 0.0)
    rows = keys.view(np.dtype((np.void, keys.strides[0]))).ravel()
    _, first, group_ids, sizes = np.unique(rows, return_index=True, return_inverse=True, return_counts=True)
    if len(first) == n_rows:
        return np.arange(n_rows)
    continuous_flags = [is_continuous(column) for column in table.numbers.T]
    large_sizes = sizes[sizes >= get_min_cluster_size(n_rows)]
    # Noise-free clusters are a few distinct rows, each repeated often.
    if not any(continuous_flags) and (
        len(first) < MIN_EVENTS or (len(large_sizes) > 1 and are_clusters(large_sizes, n_rows))
    ):
        return np.arange(n_rows)
    expected = np.full(n_rows, float(n_rows))
    for column, has_no_grid in zip(table.numbers.T, continuous_flags, strict=True):
        is_spike = np.isin(column, [0, np.nanmin(column), np.nanmax(column)]) | np.isnan(column)
        expected *= np.where(has_no_grid & ~is_spike, 0, _compute_frequencies(column))
    for group in find_one_hot_groups(table.bits == 1):
        expected *= _compute_frequencies(decode_one_hot(table.bits[:, group]))
    # If even the rare rows mostly occur several times, the common rows are duplicated as often.
    rare_sizes = sizes[expected[first] < RARE_ROW_EXPECTATION]
    copy_count = min(int(np.median(rare_sizes)), MAX_COPIES) if len(rare_sizes) >= MIN_RARE_ROWS else 1
    occurrence = np.empty(n_rows, np.int64)
    group_starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
    occurrence[np.argsort(group_ids, kind="stable")] = np.arange(n_rows) - group_starts
    is_chance_repeat = (expected >= MIN_EXPECTED_REPEATS) & (occurrence % copy_count == 0)
    return np.flatnonzero((occurrence == 0) | is_chance_repeat)


def _compute_frequencies(column: FloatArray) -> FloatArray:
    _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
    return counts[inverse] / len(column)


def is_continuous(column: FloatArray) -> bool:
    """Whether the values lie on no grid. For random points, one spacing in nine matches the next."""
    spacings = np.diff(np.unique(column[~np.isnan(column)]))
    is_even = np.minimum(spacings[1:], spacings[:-1]) > 0.8 * np.maximum(spacings[1:], spacings[:-1])
    return len(spacings) >= 12 and bool(is_even.mean() < 0.35)
