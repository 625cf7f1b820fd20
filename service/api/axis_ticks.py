"""Chooses an axis's ticks: round values in the field's own units, within the range of its data."""

from collections.abc import Callable

import numpy as np

from ...models.arrays import FloatArray

MAX_TICKS = 8


def compute_ticks(
    values: FloatArray,
    low: float,
    high: float,
    inverse_transform: Callable[[float], float],
    *,
    is_integer: bool,
) -> list[tuple[float, float]]:
    """Return (coordinate, value) on a linear or asinh axis from `low` to `high`, for the encoded `values`."""
    values = values[(low <= values) & (values <= high)]
    if not len(values):
        return []
    grid = np.linspace(values.min(), values.max(), 200)
    grid_values = np.array([inverse_transform(coordinate) for coordinate in grid.tolist()])
    first, last = grid_values[0], grid_values[-1]
    ticks: list[tuple[float, float]] = []
    candidates = _list_round_values(grid_values, is_integer) if 0 < last - first < np.inf else grid_values[:1]
    for value in candidates[(first <= candidates) & (candidates <= last)].tolist():
        coordinate = float(np.interp(value, grid_values, grid))
        if all(abs(coordinate - other) > 0.5 * (high - low) / MAX_TICKS for other, _ in ticks):
            ticks.append((coordinate, float(f"{value:.12g}") + 0.0))
    return sorted(ticks)


def _list_round_values(grid_values: FloatArray, is_integer: bool) -> FloatArray:
    """Return evenly spaced values if `grid_values` are, and otherwise 1, 2 and 5 times each power of ten."""
    first, span = grid_values[0], grid_values[-1] - grid_values[0]
    steps = np.outer(10.0 ** (np.arange(-12, 1) + np.ceil(np.log10(span))), [1, 2, 5])
    if np.allclose(np.diff(grid_values), grid_values[1] - first, rtol=0.5, atol=0):
        step = max(steps[steps >= span / MAX_TICKS].min(), is_integer)
        return np.asarray((np.ceil(first / step) + np.arange(MAX_TICKS + 1)) * step)
    roundest_first = steps[::-1].T[[0, 2, 1]].ravel()
    roundest_first = roundest_first[roundest_first >= is_integer]
    return np.append(np.column_stack([roundest_first, -roundest_first]), 0)
