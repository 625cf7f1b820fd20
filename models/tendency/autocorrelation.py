"""Thinning of autocorrelated rows, and detection of the columns that remain autocorrelated ("slow").

Two slow columns correlate by chance, and a random walk has valleys by chance. The columns of a file that is
sorted by cluster are as slow, but they jump, and all at the same rows.
"""

import math

import numpy as np

from ..arrays import BoolArray, FloatArray, IntArray
from ..statistics.bursts import compute_burst_keep_mask
from ..statistics.descriptive import compute_means, standardize_columns
from ..statistics.row_order import (
    MIN_EVENTS,
    SORTED_COVERAGE,
    count_runs,
    find_sorted_columns,
    find_sorted_sections,
    get_min_cluster_size,
)
from ..statistics.typed_columns import TypedColumns

MAX_DRIFT_STEP_RATIO = 0.75  # A lag-1 step below this fraction of the lag-4 step indicates a random walk.
MIN_INDEPENDENT_STEP_RATIO = 0.8  # A lag-1 step above this fraction of a long step indicates independence.
MIN_EVENTS_AFTER_THINNING = 150  # Enough to detect well-separated clusters.

# Thresholds on the lag-1 autocorrelation.
MIN_AUTOCORRELATION = 0.15  # Below this, two columns cannot reach the minimum association effect by chance.
RANDOM_WALK_AUTOCORRELATION = 0.8  # Above this, the 150 to 300 thinned rows hold under 30 independent values.
MIN_UNCHANGED_FRACTION = 0.9  # A number that is unchanged in this fraction of steps is treated as discrete.
MIN_JUMP_STEPS = 8  # In trimmed mean steps. The largest of 300 Gaussian steps is about 5, and seldom 7.
MIN_SORTED_RUNS = 8  # Or fields. With fewer, sessions are often in sorted order by chance.
# The variance of 32 block means exceeds this ratio with probability 0.01.
N_BLOCKS, MAX_VARIANCE_RATIO = 32, 1.7
MIN_RESIDUAL_DEGREES_OF_FREEDOM = 12  # With fewer, any field explains any other.
# Rows on each side of a change: few for a clean column, many for a noisy one.
CHANGE_POINT_WIDTHS = (1, 8, 32)
CHANGE_POINT_ALPHA = 0.002  # For each width. Two windows in three then pass by chance about once in 10,000.
N_SHIFTS = 4000  # Enough to resolve that probability.


def thin_rows(table: TypedColumns, rng: np.random.Generator) -> tuple[TypedColumns, BoolArray, BoolArray]:
    """Return the independent rows, and masks of the numeric and binary columns that are still slow."""
    n_bits = table.bits.shape[1]
    is_slow = _find_slow_discrete_columns(table, rng)
    fast_columns = table.select_columns(~is_slow[n_bits:], ~is_slow[:n_bits])
    table = table.take_rows(_select_independent_rows(fast_columns))
    # Bursts change every field at once, which masked these.
    is_slow |= _find_slow_discrete_columns(table, rng)
    slow_numbers = is_slow[n_bits:]
    if _is_time_ordered(table):
        autocorrelation, _ = _compute_autocorrelation(_standardize_table(table)[:, n_bits:])
        is_candidate = (autocorrelation > RANDOM_WALK_AUTOCORRELATION) & _find_changing_columns(table.numbers)
        slow_numbers[is_candidate] = _find_random_walks(table.numbers[:, is_candidate])
    return table, slow_numbers, is_slow[:n_bits]


def _find_slow_discrete_columns(table: TypedColumns, rng: np.random.Generator) -> BoolArray:
    """Return a mask (bits, then numbers) of discrete columns that change rarely and independently."""
    n_bits, fields = table.bits.shape[1], table.get_field_indices()
    is_discrete: BoolArray = np.r_[np.ones(n_bits, np.bool_), ~_find_changing_columns(table.numbers)]
    if not (is_discrete.any() and _is_time_ordered(table)):
        return np.zeros_like(is_discrete)
    columns = _standardize_table(table)
    autocorrelation, standard_error = _compute_autocorrelation(columns)
    is_significant = autocorrelation > np.maximum(MIN_AUTOCORRELATION, 2 * standard_error)
    is_autocorrelated: BoolArray = np.isin(fields, fields[is_significant])
    is_slow: BoolArray = is_discrete & is_autocorrelated
    series, series_fields = np.nan_to_num(columns[:, is_autocorrelated]), fields[is_autocorrelated]
    field_masks = series_fields == np.unique(series_fields)[:, None]  # Fields x columns.
    if len(field_masks) < 2 or not is_slow.any():
        return np.zeros_like(is_slow)
    are_all_binary = not is_autocorrelated[n_bits:].any()
    if are_all_binary and _are_sessions(table.bits[:, is_autocorrelated[:n_bits]], field_masks):
        return is_autocorrelated
    # Fields that change together belong to clusters in a sorted file.
    if _is_explained_by_one_field(series, field_masks) or _have_common_change_points(
        series, field_masks, rng
    ):
        return np.zeros_like(is_slow)
    return is_slow


def _is_time_ordered(table: TypedColumns) -> bool:
    """False if the rows are sorted by a number, which autocorrelates every column that depends on it."""
    return (
        len(table) >= MIN_EVENTS
        and not (find_sorted_columns(table.numbers) & _find_changing_columns(table.numbers)).any()
    )


def _find_changing_columns(numbers: FloatArray) -> BoolArray:
    change_counts = (np.abs(np.diff(numbers, axis=0)) > 0).sum(axis=0)
    return np.asarray(change_counts > (1 - MIN_UNCHANGED_FRACTION) * len(numbers))


def _standardize_table(table: TypedColumns) -> FloatArray:
    columns = np.hstack([table.bits, standardize_columns(table.numbers).clip(-3, 3)])
    columns -= compute_means(columns)
    return np.asarray(columns / (np.sqrt(compute_means(columns**2)) + 1e-12))


def _compute_autocorrelation(columns: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each column's lag-1 autocorrelation and its standard error."""
    products = columns[1:] * columns[:-1]
    return compute_means(products), 1 / np.sqrt((~np.isnan(products)).sum(axis=0) + 1)


def _find_random_walks(numbers: FloatArray) -> BoolArray:
    """Return a mask of the columns that move by small steps, with no stable level and no jump."""
    short_steps, long_steps = _compute_trimmed_step(numbers.T, 1), _compute_trimmed_step(numbers.T, 4)
    largest = np.fmax.reduce(np.abs(np.diff(numbers, axis=0)), axis=0)
    has_jump = (largest > MIN_JUMP_STEPS * short_steps) & (largest > np.nanstd(numbers, axis=0))
    return np.asarray((short_steps < MIN_INDEPENDENT_STEP_RATIO * long_steps) & ~has_jump)


def _are_sessions(bits: FloatArray, field_masks: BoolArray) -> bool:
    """Whether the categories form a few runs that look like independent draws for each run."""
    run_count = count_runs(bits)
    if run_count >= MIN_EVENTS:
        return False
    distinct_rows = np.unique(bits[~np.isnan(bits).any(axis=1)], axis=0)
    identifying_field_count = sum(
        len(np.unique(distinct_rows[:, field_mask], axis=0)) == len(distinct_rows)
        for field_mask in field_masks
    )
    is_sorted = (
        max(run_count, len(field_masks)) >= MIN_SORTED_RUNS
        and find_sorted_sections(bits)[-1] + 1 >= SORTED_COVERAGE * run_count
    )
    return identifying_field_count < 2 and not is_sorted


def _is_explained_by_one_field(columns: FloatArray, field_masks: BoolArray) -> bool:
    """Whether the block means of one field explain those of the others, up to noise."""
    block_length = max(2, len(columns) // N_BLOCKS)
    n_rows = len(columns) // block_length * block_length
    block_means = columns[:n_rows].reshape(-1, block_length, columns.shape[1]).mean(axis=1)
    steps = np.diff(columns, axis=0)
    # The covariance of block means under independence.
    noise = steps.T @ steps / (2 * len(steps) * block_length)
    for field_mask in field_masks:
        weights = np.eye(len(field_mask))[:, ~field_mask]
        fitted, _, rank, _ = np.linalg.lstsq(
            block_means[:, field_mask], block_means[:, ~field_mask], rcond=1e-6
        )
        weights[field_mask] = -fitted
        residual_sum, degrees_of_freedom = ((block_means @ weights) ** 2).sum(), len(block_means) - rank
        if (
            degrees_of_freedom >= MIN_RESIDUAL_DEGREES_OF_FREEDOM
            and residual_sum <= MAX_VARIANCE_RATIO * degrees_of_freedom * (noise @ weights * weights).sum()
        ):
            return True
    return False


def _have_common_change_points(columns: FloatArray, field_masks: BoolArray, rng: np.random.Generator) -> bool:
    """Whether the fields' change points coincide more than under random circular shifts."""
    sums = np.pad(columns.cumsum(axis=0), ((1, 0), (0, 0))).T
    for width in (width for width in CHANGE_POINT_WIDTHS if 4 * width <= len(columns)):
        edges = sums[:, 2 * width :] - 2 * sums[:, width:-width] + sums[:, : -2 * width]
        spectra = np.fft.rfft(field_masks @ edges**2)
        # Cross-correlate each field with the sum of the preceding fields.
        cross_correlations = np.fft.irfft(spectra[1:] * spectra[:-1].cumsum(axis=0).conj(), edges.shape[1])
        shifts = rng.integers(1, edges.shape[1], size=(len(cross_correlations), N_SHIFTS))
        null_statistics = np.take_along_axis(cross_correlations, shifts, axis=1).sum(axis=0)
        if (null_statistics >= cross_correlations[:, 0].sum() * (1 - 1e-9)).mean() <= CHANGE_POINT_ALPHA:
            return True
    return False


def _select_independent_rows(table: TypedColumns) -> IntArray:
    """Return the indices that remain after burst removal and thinning. `table` must have no duplicates."""
    rows = np.flatnonzero(compute_burst_keep_mask(table))
    return rows[:: _find_thinning_stride(table.numbers[rows])]


def find_independent_columns(columns: FloatArray) -> BoolArray:
    """Return a mask of the columns that change as much between adjacent rows as between distant ones."""
    max_lag = int(get_min_cluster_size(len(columns)) / 2)
    short_steps, long_steps = (
        np.nansum(np.abs(columns[lag : lag - max_lag or None] - columns[:-max_lag]), axis=0)
        for lag in (1, max_lag)
    )
    return np.asarray(short_steps > MIN_INDEPENDENT_STEP_RATIO * long_steps)


def _find_thinning_stride(numbers: FloatArray) -> int:
    """Return the lag at which the most autocorrelated column becomes independent."""
    max_stride = max(len(numbers) // MIN_EVENTS_AFTER_THINNING, min(4, len(numbers) // (2 * MIN_EVENTS)))
    if max_stride < 2:
        return 1
    # A mostly constant column has too few steps to measure.
    half = len(numbers) // 2
    is_moving = (np.abs(numbers[-half:] - numbers[:half]) > 0).mean(axis=0) > 0.5
    columns = numbers[:, is_moving & ~find_sorted_columns(numbers)].T
    # A small window has few rows to spare, and this is about the standard error of its step ratio.
    margin = 1 / math.sqrt(len(numbers)) if len(numbers) < 2 * MIN_EVENTS_AFTER_THINNING else 0.0
    stride = 1
    while stride < max_stride:
        short_steps, long_steps = (_compute_trimmed_step(columns, lag) for lag in (stride, 4 * stride))
        columns = columns[short_steps < (MAX_DRIFT_STEP_RATIO - margin) * long_steps]
        if not len(columns):
            break
        stride *= 2
    return min(stride, max_stride)


def _compute_trimmed_step(columns: FloatArray, lag: int) -> FloatArray:
    """Return the mean step at `lag` without the largest tenth, which holds jumps between sorted clusters."""
    steps = np.sort(np.abs(columns[:, lag:] - columns[:, :-lag]), axis=1)
    counts = np.maximum(0.9 * (~np.isnan(steps)).sum(axis=1), 1)
    return np.asarray(steps.sum(axis=1, where=np.arange(steps.shape[1]) < counts[:, None]) / counts)
