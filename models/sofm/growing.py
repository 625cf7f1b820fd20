"""A growing map: units split as they fill, and are connected by the events that lie between them.

The map is stored as the unit of each remembered event. A unit's weight vector is the mean of its events, so
the map survives a change of feature scales and follows a cluster that moves.
"""

import numpy as np

from ..arrays import Float32Array, FloatArray, IntArray
from ..jit import inner_kernel, kernel
from .kernels import find_winner, move_unit

SPLIT_LOAD = 1.4  # Times the target size. With halves of 0.7, the mean size is the target.
MIN_LOAD = 0.25


@kernel
def group_rows(labels: IntArray, label_count: int) -> tuple[IntArray, IntArray]:
    """Return the row indices sorted by label, without label -1, and the offset at which each label starts."""
    offsets = np.zeros(label_count + 2, np.int64)
    for label in labels:
        if label >= 0:
            offsets[label + 2] += 1
    for label in range(label_count):
        offsets[label + 2] += offsets[label + 1]
    rows = np.empty(offsets[-1], np.int64)
    for row in range(len(labels)):
        if labels[row] >= 0:
            rows[offsets[labels[row] + 1]] = row
            offsets[labels[row] + 1] += 1
    return rows, offsets[:-1]


@inner_kernel
def _average_units(
    points: Float32Array, units: IntArray, min_size: float, weights: Float32Array, sizes: FloatArray
) -> int:
    """Renumber `units` from 0, without those below `min_size`, and write their means. Return their count."""
    counts = np.zeros(max(int(units.max()), 0) + 2, np.int64)
    for unit in units:
        counts[unit] += 1
    unit_count = 0
    for unit in range(len(counts)):
        is_kept = unit < len(counts) - 1 and counts[unit] >= min_size
        counts[unit] = unit_count if is_kept else -1
        sizes[unit_count] = 0
        unit_count += is_kept
    for row in range(len(units)):
        unit = units[row] = counts[units[row]]
        if unit >= 0:
            sizes[unit] += 1
            move_unit(weights, unit, points, row, 1 / sizes[unit])
    return unit_count


@kernel
def train_units(
    points: Float32Array, dimension_count: int, units: IntArray, unit_size: float
) -> Float32Array:
    """Learn the points whose unit is -1, then reassign all. Update `units` and return dimensions x units."""
    weights, sizes = np.zeros((dimension_count, len(points) + 1), np.float32), np.zeros(len(points) + 1)
    distances = np.empty(len(points) + 1, np.float32)
    bits = distances.view(np.int32)
    unit_count = _average_units(points, units, max(1.0, MIN_LOAD * unit_size), weights, sizes)
    for row in range(len(points)):
        if units[row] >= 0:
            continue
        unit_count = max(unit_count, 1)
        winner = find_winner(weights, unit_count, points, row, distances, bits)
        sizes[winner] += 1
        if sizes[winner] > SPLIT_LOAD * unit_size:
            for axis in range(dimension_count):
                weights[axis, unit_count] = weights[axis, winner]
            sizes[winner] = sizes[unit_count] = sizes[winner] / 2
            winner, unit_count = unit_count, unit_count + 1
        move_unit(weights, winner, points, row, 1 / sizes[winner])
    for row in range(len(points)):
        units[row] = find_winner(weights, unit_count, points, row, distances, bits)
    return weights[:, : _average_units(points, units, 1.0, weights, sizes)].copy()
