"""Column statistics that ignore NaN."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Float32Array, FloatArray


def compute_means(columns: FloatArray) -> FloatArray:
    """Return the column means, ignoring NaN. Unlike `np.nanmean`, an all-NaN column gives 0 silently."""
    return np.asarray(np.nansum(columns, axis=0) / (~np.isnan(columns)).sum(axis=0).clip(1))


def center_columns(columns: FloatArray) -> FloatArray:
    """Subtract each column's mean, and replace NaN with 0."""
    return np.nan_to_num(columns - compute_means(columns))


def select_strongest_columns(strengths: FloatArray) -> list[int]:
    """Return the indices with at least half of the maximum strength, strongest first."""
    return [int(column) for column in np.argsort(-strengths) if strengths[column] >= strengths.max() / 2]


def compute_quantiles(columns: FloatArray | Float32Array, levels: list[float]) -> NDArray[Any]:
    """Return a `levels` x columns matrix, ignoring NaN. Much faster than `np.nanquantile`."""
    ordered = np.sort(np.ascontiguousarray(columns.T), axis=1)
    last = np.full(len(ordered), ordered.shape[1] - 1)
    has_missing = np.isnan(ordered[:, -1])
    last[has_missing] = np.maximum((~np.isnan(ordered[has_missing])).sum(axis=1) - 1, 0)
    return np.asarray(ordered[np.arange(len(ordered)), np.rint(np.outer(levels, last)).astype(np.int64)])


def standardize_columns(columns: FloatArray) -> FloatArray:
    low, high = compute_quantiles(columns, [0.01, 0.99])
    clipped = np.clip(columns, low, high)
    mean = compute_means(clipped)
    deviation = np.sqrt(compute_means((clipped - mean) ** 2))
    # Clipping keeps an extreme outlier from dominating later sums.
    return np.asarray(np.clip((columns - mean) / np.where(deviation > 0, deviation, 1), -1e6, 1e6))
