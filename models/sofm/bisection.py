"""Detection of two overlapping Gaussian clusters in one mode, where the valley alone is not significant."""

import math

import numpy as np
from scipy.special import expit

from ..arrays import FloatArray, IntArray
from ..statistics.valley import measure_valley, pad_points

MIN_ROWS_PER_DIMENSION = 8  # In each half. With fewer, EM finds a separation in noise.
MIN_PENALIZED_DIMENSIONS = 4  # Fewer dimensions count as this many: the split point is fitted too.
EM_ITERATIONS = 30
RIDGE = 1e-6  # As a fraction of the mean variance. Keeps the covariance of collinear features invertible.
MIN_WEAK_VALLEY_SCORE = 1.0
MIN_SEPARATION = 3.0  # In standard deviations. Equal Gaussians then have a valley 35% deep.
SEPARATION_MARGIN = 2.0  # Times sqrt(dimensions / smaller size), by which the fit overestimates it.
MIN_KURTOSIS_SCORE = -1.5  # A z-score. The halves of a uniform distribution have a lower one.
MAX_KURTOSIS_SAMPLE_SIZE = 512  # Bounds that z-score, because the split itself truncates each half.
MAX_EXCESS_KURTOSIS = 2.0  # The tail of a skewed distribution has a higher one.


def bisect_mode(points: FloatArray, rows: IntArray) -> tuple[IntArray, IntArray] | None:
    """Return the two halves of `rows` if both are bell-shaped and well separated, or else None."""
    dimension_count = points.shape[1]
    penalized_dimensions = max(dimension_count, MIN_PENALIZED_DIMENSIONS)
    min_size = MIN_ROWS_PER_DIMENSION * penalized_dimensions
    if len(rows) < 2 * min_size or not np.ptp(points[rows], axis=0).any():
        return None
    residuals = points[rows] - points[rows].mean(axis=0)
    log_odds = _fit_two_gaussians(residuals)
    first, second = np.flatnonzero(log_odds <= 0), np.flatnonzero(log_odds > 0)
    if (size := min(len(first), len(second))) < min_size:
        return None
    score, separation = measure_valley(pad_points(residuals), first, second, dimension_count)
    min_separation = MIN_SEPARATION + SEPARATION_MARGIN * math.sqrt(penalized_dimensions / size)
    if score < MIN_WEAK_VALLEY_SCORE or separation < min_separation:
        return None
    kurtosis = sum(len(half) * _compute_kurtosis(residuals[half]) for half in (first, second)) / len(rows)
    sample_size = min(len(rows), MAX_KURTOSIS_SAMPLE_SIZE)
    standard_error = math.sqrt(8 * (dimension_count + 2) / (dimension_count * sample_size))
    if not MIN_KURTOSIS_SCORE * standard_error < kurtosis < MAX_EXCESS_KURTOSIS:
        return None
    return rows[first], rows[second]


def _fit_two_gaussians(residuals: FloatArray) -> FloatArray:
    """Return each row's log odds under two Gaussians with one covariance, fitted by EM."""
    total = residuals.T @ residuals / len(residuals)
    total += RIDGE * total.diagonal().mean() * np.eye(len(total))
    # The initial split is across the principal axis of the correlation matrix, so it ignores feature scales.
    deviations = np.sqrt(total.diagonal())
    axis = np.linalg.eigh(total / np.outer(deviations, deviations)).eigenvectors[:, -1]
    responsibilities = (residuals @ (axis / deviations) > 0).astype(float)
    for _ in range(EM_ITERATIONS):
        weight = float(np.clip(responsibilities.mean(), 1e-6, 1 - 1e-6))
        difference = responsibilities @ residuals / (len(residuals) * weight * (1 - weight))
        direction = np.linalg.solve(
            total - weight * (1 - weight) * np.outer(difference, difference), difference
        )
        log_odds: FloatArray = (residuals - (0.5 - weight) * difference) @ direction + math.log(
            weight / (1 - weight)
        )
        responsibilities = expit(log_odds)
    return log_odds


def _compute_kurtosis(points: FloatArray) -> float:
    """Return Mardia's excess kurtosis per dimension, which is 0 for a Gaussian."""
    residuals = points - points.mean(axis=0)
    row_count, dimension_count = points.shape
    nets = (residuals @ np.linalg.pinv(residuals.T @ residuals / row_count, hermitian=True) * residuals).sum(
        axis=1
    )
    expected = (dimension_count + 2) * (row_count - 1) / (row_count + 1)
    return float(np.square(nets).mean() * dimension_count / (nets.mean() ** 2 + 1e-12) - expected)
