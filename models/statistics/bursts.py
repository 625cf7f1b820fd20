"""Detection of bursts: near duplicates that arrive close together, and are not independent evidence.

Row order is used only to discount rows, and only if adjacent rows are clearly closer than rows slightly
further apart. That does not hold in a file sorted by cluster.
"""

import math

import numpy as np

from ..arrays import BoolArray, Float32Array, FloatArray, IntArray
from ..jit import kernel
from .descriptive import compute_means
from .duplicates import is_continuous
from .row_order import (
    MIN_CLUSTER_SIZE,
    MIN_EVENTS,
    SORTED_COVERAGE,
    are_clusters,
    find_sorted_columns,
    find_sorted_sections,
    get_min_cluster_size,
)
from .typed_columns import TypedColumns

# The maximum squared distance of a near duplicate, as a fraction of that between two random rows.
NEAR_DUPLICATE_NUMERIC_DISTANCE = 0.05  # A jitter of 0.22 standard deviations.
NEAR_DUPLICATE_BINARY_DISTANCE = 0.3  # About a tenth of the bits flipped.
RADII = (0.0, 0.004, 0.016, 0.06, 0.25, 1.0)  # The fractions of those limits that are tried.
MAX_BURST_DISTANCE = 0.06  # A long run within this distance is one event repeated, not a sorted cluster.
MIN_CLUSTER_DISTANCE = 0.45  # Groups this dispersed (0.15 standard deviations) are clusters, even if small.
REPEAT_TOLERANCE = 0.2  # In standard deviations.
MAX_COMPARED_COLUMNS = 64  # Of each type. A duplicate shows in any subset of the columns.


def compute_burst_keep_mask(table: TypedColumns) -> BoolArray:
    """Return a mask that keeps the first row of each burst, unless the bursts are sorted clusters."""
    n_rows = len(table)
    keep_mask = np.ones(n_rows, np.bool_)
    if n_rows < MIN_EVENTS:
        return keep_mask
    max_lag = int(get_min_cluster_size(n_rows) / 2)
    numbers, bits = _select_repeating_columns(*_remove_sort_effects(table), max_lag)
    if not (numbers.size or bits.size):
        return keep_mask
    compared = (
        _scale_for_comparison(numbers, NEAR_DUPLICATE_NUMERIC_DISTANCE),
        _scale_for_comparison(bits, NEAR_DUPLICATE_BINARY_DISTANCE, same_scale=True),
    )
    distances = np.full((2 * max_lag, n_rows), np.inf, np.float32)  # Squared distance by lag and row.
    for lag in range(1, 2 * max_lag + 1):
        distances[lag - 1, lag:] = 0
        for columns in compared:
            _add_squared_distances(columns, lag, distances[lag - 1, lag:])

    # Categories that are constant over runs, while other fields change, belong to sessions.
    has_session_fields = not numbers.size and bits.shape[1] < table.bits.shape[1] + table.numbers.shape[1]
    if has_session_fields and np.count_nonzero(distances[0]) <= n_rows / MIN_CLUSTER_SIZE:
        return np.asarray(distances[0] > 0)

    runs = np.cumsum(distances[0] > MAX_BURST_DISTANCE)
    lengths = np.bincount(runs)
    # Long, tight runs are bursts, unless they cover most of the window or one covers a quarter of it.
    if (
        not are_clusters(lengths, n_rows, SORTED_COVERAGE)
        and (distances[-1] <= MAX_BURST_DISTANCE).mean() < 1 / 4
    ):
        keep_mask = (lengths[runs] < max_lag) | (distances[0] > MAX_BURST_DISTANCE)
    # Identical continuous measurements are one measurement, in a run of any length.
    has_repeated_measurements = (distances[0] == 0).any() and any(map(is_continuous, numbers.T))
    is_new: BoolArray = distances[0] > 0 if has_repeated_measurements else np.ones(n_rows, np.bool_)
    keep_mask &= is_new

    originals = _match_originals(distances[:max_lag], distances[max_lag:], keep_mask)
    group_ids = originals
    while (group_ids[group_ids] != group_ids).any():
        group_ids = group_ids[group_ids]
    sizes = np.bincount(group_ids[keep_mask], minlength=n_rows)
    if are_clusters(np.bincount(group_ids), n_rows, SORTED_COVERAGE):
        return is_new
    in_large_group = (originals != np.arange(n_rows)) & (sizes[group_ids] >= MIN_CLUSTER_SIZE)
    are_dispersed = (
        numbers.size
        and 3 * in_large_group.sum() >= n_rows
        and np.median(distances[0, in_large_group]) > MIN_CLUSTER_DISTANCE
    )
    if not (are_dispersed or are_clusters(sizes, n_rows)):
        keep_mask &= originals == np.arange(n_rows)
    return keep_mask


def _select_repeating_columns(
    numbers: FloatArray, bits: FloatArray, max_lag: int
) -> tuple[FloatArray, FloatArray]:
    """Select the columns to compare. A burst may repeat only some fields, such as a session's user."""
    numbers, bits = numbers[:, :MAX_COMPARED_COLUMNS], bits[:, :MAX_COMPARED_COLUMNS]
    columns = np.hstack([_scale_for_comparison(numbers, 0.5).T * math.sqrt(numbers.shape[1]), bits])
    change_rate, baseline_rate = (
        (np.abs(columns[lag:] - columns[:-lag]) > REPEAT_TOLERANCE).mean(axis=0) for lag in (1, max_lag)
    )
    is_significant = baseline_rate - change_rate > 6 * np.sqrt(baseline_rate / len(columns))
    persistence = 1 - change_rate / np.maximum(baseline_rate, 1e-9)
    if not is_significant.any():
        return numbers, bits
    is_selected = persistence >= persistence[is_significant].max() / 3
    return numbers[:, is_selected[: numbers.shape[1]]], bits[:, is_selected[numbers.shape[1] :]]


def _match_originals(recent: Float32Array, older: Float32Array, is_counted: BoolArray) -> IntArray:
    """Return the index of the row that each row duplicates, or its own index.

    The lag and radius are those at which matches in `recent` most exceed those in the baseline `older`.
    """
    rows = np.arange(recent.shape[1])
    is_counted = is_counted & (rows >= len(recent))
    best_excess, originals = 0.0, rows
    for max_lag in (1, len(recent) // 4, len(recent)):
        nearest, baseline = recent[:max_lag].min(axis=0), older[:max_lag].min(axis=0)
        for radius in RADII:
            match_count, baseline_count = (
                np.count_nonzero(is_counted & (distances <= radius)) for distances in (nearest, baseline)
            )
            excess = match_count - 2 * baseline_count - 4 * math.sqrt(baseline_count + 1)
            if excess > best_excess:
                best_excess = excess
                originals = np.where(nearest <= radius, rows - 1 - recent[:max_lag].argmin(axis=0), rows)
    return originals


def _remove_sort_effects(table: TypedColumns) -> tuple[FloatArray, FloatArray]:
    """Drop the sort keys, and subtract each sorted section's mean from the other columns."""
    sections = find_sorted_sections(table.bits)
    is_within_section = np.diff(sections) == 0
    if is_within_section.all():
        return table.numbers[:, ~find_sorted_columns(table.numbers)], table.bits
    starts = np.flatnonzero(np.r_[True, ~is_within_section])
    numbers, bits = (
        columns[:, ~find_sorted_columns(columns, is_within_section)]
        for columns in (table.numbers, table.bits)
    )
    for columns in (numbers, bits):
        counts = np.add.reduceat(~np.isnan(columns), starts).clip(1)
        columns -= (np.add.reduceat(np.nan_to_num(columns), starts) / counts)[sections]
    return numbers, bits


def _scale_for_comparison(
    columns: FloatArray, max_distance: float, *, same_scale: bool = False
) -> Float32Array:
    """Return `columns` transposed, and scaled so that a near duplicate has a squared distance up to 1."""
    offsets = columns - compute_means(columns)
    variances = compute_means(offsets**2)
    total = np.full_like(variances, variances.sum()) if same_scale else variances * len(variances)
    scaled = offsets / np.sqrt(2 * max_distance * np.where(total > 0, total, 1))
    return np.ascontiguousarray(scaled.T, np.float32)


@kernel
def _add_squared_distances(columns: Float32Array, lag: int, sums: Float32Array) -> None:
    for column in range(len(columns)):
        later, earlier = columns[column, lag:], columns[column]
        for row in range(len(later)):
            step = later[row] - earlier[row]
            if math.isnan(later[row]) != math.isnan(earlier[row]):
                sums[row] += 2  # A duplicate has the same missing values.
            elif not math.isnan(step):
                sums[row] += step * step
