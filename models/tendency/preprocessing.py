"""Removes recording artefacts from numeric columns, so that they do not cause valleys."""

from dataclasses import dataclass

import numpy as np

from ..arrays import BoolArray, FloatArray, IntArray
from ..statistics.descriptive import compute_quantiles, standardize_columns
from ..statistics.jitter import JITTER_DEVIATION, jitter_ties

MAX_ORDINAL_VALUES = 12  # Such a column may hold codes or ratings, whose frequencies alone are no evidence.
SPIKE_RATIO = 1.5  # A count distribution with many values never exceeds both neighbours by this factor.
# The fraction of events at which a spike is reported: at the minimum or maximum, and elsewhere.
MIN_BOUNDARY_SPIKE_FRACTION, MIN_INNER_SPIKE_FRACTION = 0.02, 0.1
MIN_TAIL_RATIO = 3.0  # Of the upper tail to the lower one. A log-normal reaches it at sigma 0.67.
MAX_RESIDUAL_VARIANCE = 1e-4  # The fraction of variance that an exact relation may leave, due to rounding.
COLLINEARITY_ROWS = 500  # A relation that holds in this many rows is assumed to hold in all.
GIBBS_SWEEPS = 4  # Imputed values need to preserve the correlations only roughly.
MAX_REGRESSION_COLUMNS = 64  # With more, each column is imputed independently.


@dataclass(frozen=True)
class PreprocessedColumns:
    """Standardized columns, with NaN for missing values and for the excess in spikes."""

    values: FloatArray
    spiked_columns: BoolArray  # A mask of the columns with a spike to report.
    floor_indicators: FloatArray  # 1 where a value is in an isolated spike at the minimum.


def preprocess_columns(numbers: FloatArray, rng: np.random.Generator) -> PreprocessedColumns:
    """Drop derived columns and spikes, jitter ties, log-transform long tails, and standardize."""
    columns = np.array(numbers.T, order="C")
    columns[_find_derived_columns(numbers)] = np.nan
    has_spike = np.zeros(len(columns), np.bool_)
    floor_indicators = np.zeros_like(columns)
    steps = np.diff(np.sort(columns, axis=1), axis=1)
    has_ties = (steps == 0).any(axis=1) | ((steps > 0).sum(axis=1) < MAX_ORDINAL_VALUES)
    for index in np.flatnonzero(has_ties):
        column = columns[index]
        present = np.flatnonzero(~np.isnan(column))
        grid, counts = np.unique(column[present], return_counts=True)
        if len(grid) < 2:
            column[:] = np.nan
        elif len(grid) <= MAX_ORDINAL_VALUES and np.diff(grid).max() <= 10 * np.median(np.diff(grid)):
            order = np.lexsort((rng.random(len(present)), column[present]))
            column[present[order]] = np.sort(rng.standard_normal(len(present)))
        elif len(grid) < len(present):
            clipped_counts = _clip_spikes(grid, counts)
            if unit := _find_rounding_unit(grid[1:-1], (counts - clipped_counts)[1:-1]):
                clipped_counts[1:-1] = counts[1:-1]
            excess = (counts - clipped_counts) / len(present)
            has_spike[index] = (
                excess[[0, -1]].max() >= MIN_BOUNDARY_SPIKE_FRACTION
                or excess.max() >= MIN_INNER_SPIKE_FRACTION
            )
            if excess[0] >= MIN_BOUNDARY_SPIKE_FRACTION and _is_minimum_isolated(grid, counts):
                floor_indicators[index] = np.where(np.isnan(column), np.nan, column == grid[0])
            grid_indices = np.searchsorted(grid, column[present])
            jittered = jitter_ties(grid, grid_indices, clipped_counts[grid_indices] > 1, rng)
            jittered += JITTER_DEVIATION * unit * rng.standard_normal(len(grid_indices))
            column[present] = np.where(
                rng.random(len(grid_indices)) * counts[grid_indices] < clipped_counts[grid_indices],
                jittered,
                np.nan,
            )
    return PreprocessedColumns(
        standardize_columns(_log_transform_skewed(columns.T)), has_spike, floor_indicators.T
    )


def impute_numbers(values: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Impute from the conditional Gaussian by Gibbs sampling. Mean imputation would create a mode."""
    is_missing = np.isnan(values)
    if not is_missing.any():
        return values
    filled = np.where(is_missing, rng.standard_normal(values.shape), values)
    for _ in range(GIBBS_SWEEPS if values.shape[1] <= min(MAX_REGRESSION_COLUMNS, len(values) / 4) else 0):
        mean = filled.mean(axis=0)
        precision = np.linalg.inv(np.atleast_2d(np.cov(filled.T)) + 0.01 * np.eye(len(mean)))
        for column in np.flatnonzero(is_missing.any(axis=0)):
            rows = np.flatnonzero(is_missing[:, column])
            own_precision = precision[column, column]
            residuals = (filled[rows] - mean) @ precision[column] / own_precision
            filled[rows, column] += rng.standard_normal(len(rows)) / np.sqrt(own_precision) - residuals
    return filled


def _find_derived_columns(numbers: FloatArray) -> list[int]:
    """Return the columns that are the sum or product of others, one of which has tied values.

    Such a column adds no information, but it turns a spike in one term into a mode, and a total plotted
    against its price has a stripe for each integer quantity.
    """
    if not 3 <= numbers.shape[1] <= MAX_REGRESSION_COLUMNS:
        return []
    rows = numbers[:COLLINEARITY_ROWS][~np.isnan(numbers[:COLLINEARITY_ROWS]).any(axis=1)]
    if len(rows) < 4 * numbers.shape[1]:
        return []
    n_values = 1 + np.count_nonzero(np.diff(np.sort(rows, axis=0), axis=0), axis=0)
    derived: list[int] = []
    for transformed in (rows, np.log(np.where((rows > 0).all(axis=0), rows, 1))):
        usable = np.setdiff1d(np.flatnonzero(transformed.std(axis=0) > 1e-100), derived)
        while len(usable) >= 3:
            correlations = np.asarray(np.corrcoef(transformed[:, usable].T))
            variances, axes = np.linalg.eigh(correlations)
            terms = np.flatnonzero(np.abs(axes[:, 0]) > 0.05)
            counts = n_values[usable[terms]]
            # Pairwise collinearity comes from distant clusters, not from a formula.
            are_pairwise_collinear = (
                np.abs(correlations[np.ix_(terms, terms)]) > 1 - 10 * MAX_RESIDUAL_VARIANCE
            ).sum() > len(terms)
            if (
                variances[0] > MAX_RESIDUAL_VARIANCE
                or are_pairwise_collinear
                or counts.min() > (1 - MIN_BOUNDARY_SPIKE_FRACTION) * len(rows)
            ):
                break
            derived.append(int(usable[terms[counts.argmax()]]))
            usable = usable[usable != derived[-1]]
    return derived


def _clip_spikes(grid: FloatArray, counts: IntArray) -> IntArray:
    """Return `counts` with each spike reduced to the count of its larger neighbour."""
    neighbour = np.maximum(np.r_[0, counts[:-1]], np.r_[counts[1:], 0])
    ratio = np.full(len(grid), SPIKE_RATIO)
    # At a boundary, any excess is a spike if the counts increase again further inside.
    for end, inner in ((0, counts[2:]), (-1, counts[:-2])):
        if inner.max(initial=0) > neighbour[end] + 2 * np.sqrt(neighbour[end]) or end == -1:
            ratio[end] = 1
    return np.where(counts > ratio * neighbour + 3 * np.sqrt(2 * neighbour), neighbour, counts)


def _find_rounding_unit(grid: FloatArray, excess: IntArray) -> float:
    """Return the common spacing of the three largest spikes, as after rounding to tens, or 0."""
    if np.count_nonzero(excess) < 3:
        return 0.0
    short, long = np.sort(np.diff(grid[np.sort(np.argsort(-excess)[:3])]))
    return float(short) if abs(long / short - round(long / short)) < 0.01 else 0.0


def _is_minimum_isolated(grid: FloatArray, counts: IntArray) -> bool:
    """Whether the density decreases towards the minimum, which it does not under mere clipping."""
    distances = np.repeat(grid[1:], counts[1:]) - grid[0]
    lowest = distances[distances <= distances[len(distances) // 5]]
    near_count = np.count_nonzero(lowest <= lowest[-1] / 2)
    return bool(near_count <= min(0.4 * len(lowest), len(lowest) / 2 - 1.5 * np.sqrt(len(lowest))))


def _log_transform_skewed(columns: FloatArray) -> FloatArray:
    """Log-transform long upper tails, so that amounts of different magnitudes become separate modes."""
    minimum, low, first_decile, median, high = compute_quantiles(columns, [0, 0.05, 0.1, 0.5, 0.95])
    is_skewed = (high - median > MIN_TAIL_RATIO * (median - low)) & (first_decile > minimum)
    columns[:, is_skewed] = np.log(
        columns[:, is_skewed] - minimum[is_skewed] + (first_decile - minimum)[is_skewed]
    )
    return columns
