"""Jitter for tied values, so that the spacing of a rounding grid does not appear as valleys."""

import numpy as np

from ..arrays import BoolArray, FloatArray, IntArray

JITTER_DEVIATION = 0.5  # In grid steps. Added to the uniform jitter, it leaves a density ripple of under 2%.
MIN_GRID_VALUES = 4  # Fewer distinct values are levels, not a rounded measurement.


def jitter_uniformly(values: FloatArray) -> FloatArray:
    """Add uniform noise as wide as the median grid step. The result is the same for the same `values`."""
    grid = np.unique(values)
    if len(grid) < MIN_GRID_VALUES:
        return values
    return values + np.random.default_rng(0).uniform(-0.5, 0.5, len(values)) * float(np.median(np.diff(grid)))


def jitter_ties(
    grid: FloatArray, grid_indices: IntArray, is_tied: BoolArray, rng: np.random.Generator
) -> FloatArray:
    """Return `grid[grid_indices]`, with each tied value jittered over its rounding interval.

    Unlike `jitter_uniformly`, it handles uneven grids and leaves no ripple, but blurs narrow valleys.
    """
    spacings = np.diff(grid)
    below, above = np.r_[spacings[0], spacings], np.r_[spacings, spacings[-1]]
    step = np.minimum(below, above)[grid_indices]
    # A spacing far wider than the grid step is a real gap, and stays empty.
    below, above = np.minimum(below[grid_indices], 3 * step), np.minimum(above[grid_indices], 3 * step)
    shift = rng.uniform(-below / 2, above / 2)
    shift += JITTER_DEVIATION * step * rng.standard_normal(len(grid_indices))
    return np.asarray(grid[grid_indices] + np.where(is_tied, shift, 0))
