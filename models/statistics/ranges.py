"""The exact range of each column in each group of rows. It shows which values are constant."""

import math

import numpy as np

from ..arrays import FloatArray, IntArray
from ..jit import kernel

LOW, HIGH, HAS_MISSING = range(3)
_EMPTY_RANGE = np.array([[np.inf], [-np.inf], [0.0]])


def create_ranges(group_count: int, width: int) -> FloatArray:
    """Return the ranges of empty groups, as groups x (LOW, HIGH, HAS_MISSING) x columns."""
    return np.full((group_count, 3, width), _EMPTY_RANGE)


def widen_ranges(ranges: FloatArray, width: int) -> FloatArray:
    """Append columns up to `width`, which were missing in all rows so far."""
    if ranges.shape[2] >= width:
        return ranges
    widened = create_ranges(len(ranges), width)
    widened[:, HAS_MISSING] = (ranges[:, LOW] < np.inf).any(axis=1, keepdims=True)
    widened[:, :, : ranges.shape[2]] = ranges
    return widened


def join_ranges(first: FloatArray, second: FloatArray) -> FloatArray:
    joined = np.maximum(first, second)
    np.minimum(first[:, LOW], second[:, LOW], out=joined[:, LOW])
    return joined


@kernel
def update_ranges(ranges: FloatArray, values: FloatArray, groups: IntArray) -> None:
    """Extend `ranges` by each row of `values` whose entry in `groups` is not negative."""
    for row in range(len(values)):
        group = groups[row]
        for column in range(ranges.shape[2] if group >= 0 else 0):
            # Without branches, the loop vectorises. A comparison with NaN is false.
            value, low, high = values[row, column], ranges[group, LOW, column], ranges[group, HIGH, column]
            ranges[group, LOW, column] = value if value < low else low
            ranges[group, HIGH, column] = value if value > high else high
            ranges[group, HAS_MISSING, column] = (
                1.0 if math.isnan(value) else ranges[group, HAS_MISSING, column]
            )
