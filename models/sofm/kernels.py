"""The map's equations, shared by `SOFM` and `PeakClusterer`.

Weights are features x units, so that every inner loop runs over the units.
"""

import math
from typing import Any

import numpy as np
from numba.extending import overload
from numpy.typing import NDArray

from ..arrays import FloatArray, IntArray
from ..jit import compile_kernel, inline_kernel, kernel

RealArray = NDArray[np.floating[Any]]  # Single precision, which is twice as fast, or double.
BitArray = NDArray[np.signedinteger[Any]]


def view_as_integers(values: RealArray) -> BitArray:
    """Non-negative floats sort as their bits do, and a minimum of integers vectorises."""
    raise NotImplementedError("view_as_integers can only be called from a kernel")


@overload(view_as_integers, strict=False)
def _overload_view_as_integers(values: Any) -> Any:
    integer = np.int32 if values.dtype.bitwidth == 32 else np.int64
    return lambda values: values.view(integer)


@inline_kernel
def _get_term(weights: RealArray, points: RealArray, row: int, feature: int) -> tuple[Any, Any, Any]:
    """Return an index, a value and a mask that is 0 for a missing feature."""
    if feature < len(weights) and math.isfinite(points[row, feature]):
        return np.uint64(feature), points[row, feature], points.dtype.type(1)
    return np.uint64(0), points.dtype.type(0), points.dtype.type(0)


def _compute_distances(
    weights: RealArray, unit_count: int, points: RealArray, row: int, distances: RealArray
) -> bool:
    """Write squared distances over the features that `points[row]` has. Return whether it has any."""
    for unit in range(unit_count):
        distances[unit] = 0
    has_value = False
    for first in range(0, len(weights), 4):  # Four features in each pass save stores to `distances`.
        a, value_a, mask_a = _get_term(weights, points, row, first)
        b, value_b, mask_b = _get_term(weights, points, row, first + 1)
        c, value_c, mask_c = _get_term(weights, points, row, first + 2)
        d, value_d, mask_d = _get_term(weights, points, row, first + 3)
        has_value |= mask_a + mask_b + mask_c + mask_d > 0
        for unit in range(unit_count):
            w, x = value_a - weights[a, unit] * mask_a, value_b - weights[b, unit] * mask_b
            y, z = value_c - weights[c, unit] * mask_c, value_d - weights[d, unit] * mask_d
            distances[unit] = distances[unit] + w * w + x * x + y * y + z * z
    return has_value


compute_distances = compile_kernel(
    _compute_distances, inner=True, forceinline=True, _nrt=False, fastmath={"contract"}
)


@inline_kernel
def find_winner(
    weights: RealArray, unit_count: int, points: RealArray, row: int, distances: RealArray, bits: BitArray
) -> int:
    """Return the unit nearest to `points[row]` (eq. 2), or -1. `bits` is `distances` viewed as integers."""
    has_value = compute_distances(weights, unit_count, points, row, distances)
    smallest = bits[0]
    for unit in range(unit_count):
        smallest = min(smallest, bits[unit])
    winner = sentinel = np.int32(unit_count)
    for unit in range(unit_count):
        winner = min(winner, np.int32(unit) if bits[unit] == smallest else sentinel)
    return int(winner) if has_value and math.isfinite(distances[winner]) else -1


@inline_kernel
def move_unit(weights: RealArray, unit: int, points: RealArray, row: int, rate: float) -> None:
    """Move `unit` towards `points[row]` (eq. 3)."""
    step, index = points.dtype.type(rate), np.uint64(unit)
    for feature in range(len(weights)):
        value = points[np.uint64(row), feature]
        if math.isfinite(value):
            weights[feature, index] += step * (value - weights[feature, index])


@inline_kernel
def move_neighborhood(
    weights: RealArray,
    column_count: int,
    points: RealArray,
    row: int,
    winner: int,
    rate: float,
    radius: float,
) -> None:
    """Move the square of units within `radius` of `winner`. The outer ring takes the radius's fraction."""
    ring_count, top, left = math.ceil(radius), winner // column_count, winner % column_count
    for y in range(max(0, top - ring_count), min(weights.shape[1] // column_count, top + ring_count + 1)):
        for x in range(max(0, left - ring_count), min(column_count, left + ring_count + 1)):
            ring = max(abs(y - top), abs(x - left))
            move_unit(weights, y * column_count + x, points, row, rate * min(1.0, radius + 1 - ring))


@kernel
def standardize_rows(
    rows: FloatArray, origin: FloatArray, gains: FloatArray, indices: IntArray, points: RealArray
) -> None:
    """Write `rows` to `points` in the map's coordinates, with feature `i` in column `indices[i]`."""
    for row in range(len(rows)):
        for feature in range(len(gains)):
            points[row, np.uint64(indices[feature])] = (rows[row, feature] - origin[feature]) * gains[feature]


@kernel
def find_winners(weights: RealArray, points: RealArray) -> tuple[IntArray, FloatArray]:
    """Return each point's winning unit and its squared distance from it."""
    distances = np.empty(weights.shape[1], weights.dtype)
    bits = view_as_integers(distances)
    units, errors = np.empty(len(points), np.int64), np.empty(len(points))
    for row in range(len(points)):
        units[row] = find_winner(weights, len(distances), points, row, distances, bits)
        errors[row] = distances[units[row]]
    return units, errors


@kernel
def train_grid(
    weights: RealArray,
    column_count: int,
    points: RealArray,
    rates: FloatArray,
    radii: FloatArray,
    max_error: float,
) -> tuple[IntArray, FloatArray]:
    """Apply eqs. 2-3 to each point in turn. Return what `find_winners` would have before each step.

    A point moves a unit no further than one at the squared distance `max_error`.
    """
    distances = np.empty(weights.shape[1], weights.dtype)
    bits = view_as_integers(distances)
    units, errors = np.empty(len(points), np.int64), np.empty(len(points))
    for row in range(len(points)):
        winner = find_winner(weights, len(distances), points, row, distances, bits)
        units[row], errors[row] = winner, distances[winner]
        if winner < 0:
            continue
        rate = rates[row] * (math.sqrt(max_error / errors[row]) if errors[row] > max_error else 1.0)
        move_neighborhood(weights, column_count, points, row, winner, rate, radii[row])
    return units, errors


@kernel
def sum_responses(weights: RealArray, points: RealArray, squared_width: float) -> FloatArray:
    """Return each unit's response, summed over the points (eqs. 4-5). The paper's width is 1."""
    distances = np.empty(weights.shape[1], weights.dtype)
    responses = np.zeros(len(distances))
    for row in range(len(points)):
        if compute_distances(weights, len(distances), points, row, distances):
            for unit in range(len(responses)):
                if distances[unit] < 40 * squared_width:  # The rest is below double precision.
                    responses[unit] += math.exp(-distances[unit] / squared_width)
    return responses
