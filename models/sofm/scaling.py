"""Outlier limits and within-cluster standard deviations, estimated for each feature independently."""

import numpy as np

from ..arrays import FloatArray
from ..statistics.jitter import MIN_GRID_VALUES, jitter_uniformly

TAIL_FRACTION = 0.01  # The fraction at each end of a feature that may be outliers.
BIN_COUNT, MIN_BIN_SIZE = 64, 10  # Density is estimated from the widths of equal-frequency bins.
GAP_DENSITY_RATIO = 2.0  # Both sides of a gap are at least this many times as dense.
GAP_STANDARD_ERRORS = 5.0  # Margin on that ratio: about 2.5 for the widest bin and 2.5 for the narrowest.
MIN_DEVIATION_RATIO = 1 / 16  # To the overall deviation. Two equal clusters are then 32 deviations apart.


def compute_fences(rows: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each feature's outlier limits: its trimmed range, extended by its length on each side.

    Both limits are 0 for a feature with no value.
    """
    ordered, last = np.sort(rows, axis=0), np.isfinite(rows).sum(axis=0) - 1
    tail_size = np.minimum(np.ceil(TAIL_FRACTION * last).astype(int), (last - 1) // 2).clip(0)
    features = np.arange(rows.shape[1])
    low, high = np.nan_to_num([ordered[tail_size, features], ordered[last - tail_size, features]])
    return low - (high - low), high + (high - low)


def compress_outliers(rows: FloatArray) -> FloatArray:
    """Map values beyond the fences monotonically into a margin as wide as the interval between them.

    Clipping would put the whole tail on one value, which the valley test detects as a mode.
    """
    low, high = compute_fences(rows)
    clipped_rows = rows.clip(low, high)
    excess = rows - clipped_rows
    fractions = np.divide(excess, high - low + np.abs(excess), out=np.zeros_like(rows), where=excess != 0)
    return np.asarray(clipped_rows + (high - low) * fractions)


def estimate_within_deviation(values: FloatArray) -> float:
    """Return the pooled standard deviation of the segments between gaps, or 0 if `values` do not vary.

    Dividing by the overall deviation would shrink exactly those features that separate the clusters.
    """
    values = values[~np.isnan(values)]
    span = float(np.ptp(values)) if len(values) else 0.0
    if not span:
        return 0.0
    values = (values - values.min()) / span
    overall_deviation = float(values.std())
    if len(np.unique(values)) < MIN_GRID_VALUES:
        return span * overall_deviation
    ordered = np.sort(jitter_uniformly(values))
    segments = np.split(ordered, _find_gaps(ordered))
    within_variance = sum(len(segment) * segment.var() for segment in segments) / len(ordered)
    return span * max(float(np.sqrt(within_variance)), MIN_DEVIATION_RATIO * overall_deviation)


def _find_gaps(ordered: FloatArray) -> list[int]:
    """Return the indices at which to split `ordered`: the widest spacing in each run of sparse bins."""
    bin_size = max(MIN_BIN_SIZE, len(ordered) // BIN_COUNT)
    widths = np.diff(ordered[::bin_size])
    side_widths = np.maximum(np.minimum.accumulate(widths), np.minimum.accumulate(widths[::-1])[::-1])
    is_sparse = widths > GAP_DENSITY_RATIO * np.exp(GAP_STANDARD_ERRORS / np.sqrt(bin_size)) * side_widths
    runs = np.flatnonzero(np.diff(np.r_[False, is_sparse, False])).reshape(-1, 2) * bin_size
    return [start + 1 + int(np.diff(ordered[start : end + 1]).argmax()) for start, end in runs]
