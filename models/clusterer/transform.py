"""The map from events to the neurons' space: scaling, then a projection if there are many features."""

import math
from dataclasses import dataclass

import numpy as np

from ..arrays import Float32Array, FloatArray, IntArray, RecordArray
from ..jit import inline_kernel, kernel
from ..persistence import State, read_state
from ..simd import (
    LANE_COUNT,
    TILE_ROWS,
    TileRows,
    fill_tile,
    get_tile_rows,
    load_column,
    load_vector,
    multiply_add,
    store_rows,
)
from ..statistics.valley import pad_points
from .dtypes import AXIS, records_from_state, records_to_state

MAX_SCALED_VALUE = 1e9  # Its square, whitened and summed, fits single precision.
MAX_SHIFTED_JITTER = 0.1
SPHERE_RADIUS = 4.0
NOISE_TABLE = np.random.default_rng(0).standard_normal(2**12).astype(np.float32)


@dataclass(frozen=True, slots=True)
class FeatureTransform:
    """`basis` is axes x padded dimensions, or has no rows if there is no projection.

    If the events are directions, `sphere_weights` has an entry for each dimension: see `normalize_row`.
    """

    axes: RecordArray
    basis: Float32Array
    sphere_weights: Float32Array
    dimension_count: int
    max_residual: float  # An event further than this from the projection's subspace, squared, is an outlier.
    log_volume: float  # Of the box around the remembered points.

    @classmethod
    def create_empty(cls) -> FeatureTransform:
        return cls(
            np.zeros(0, AXIS),
            np.zeros((0, LANE_COUNT), np.float32),
            np.zeros(0, np.float32),
            0,
            math.inf,
            0.0,
        )

    @property
    def shift_factors(self) -> FloatArray:
        """Convert a scaled shift to each feature's units. A flag or a count must stay on its lattice."""
        return np.asarray((self.axes["jitter"] < MAX_SHIFTED_JITTER) / self.axes["gain"])

    def project(self, scaled: Float32Array) -> Float32Array:
        if not len(self.basis):
            return pad_points(scaled)
        return self.normalize_points(multiply_matrices(scaled, self.basis))

    def normalize_points(self, points: Float32Array) -> Float32Array:
        return _normalize_rows(points, self.sphere_weights) if len(self.sphere_weights) else points

    def unproject(self, vectors: FloatArray) -> FloatArray:
        """Return vectors of the neurons' space in scaled features."""
        if not len(self.basis):
            return vectors
        return np.asarray(np.einsum("vd,ad->va", vectors, self.basis[:, : self.dimension_count]))

    def to_state(self) -> State:
        return {
            "axes": records_to_state(self.axes),
            "basis": self.basis.copy(),
            "sphere_weights": self.sphere_weights.copy(),
            "dimension_count": self.dimension_count,
            "max_residual": self.max_residual,
            "log_volume": self.log_volume,
        }

    @classmethod
    def from_state(cls, state: State) -> FeatureTransform:
        with read_state(state, "feature transform") as stored:
            axes = records_from_state(stored["axes"], AXIS, "axis")
            return cls(
                axes,
                np.array(stored["basis"]),
                np.array(stored["sphere_weights"]),
                stored["dimension_count"],
                stored["max_residual"],
                stored["log_volume"],
            )


@inline_kernel
def _scale_values(
    rows: FloatArray,
    row: int,
    axes: RecordArray,
    span: tuple[int, int],
    factor: float,
    scaled: Float32Array,
    target: int,
) -> int:
    missing_count = 0
    for index in range(span[0], span[1]):
        axis = axes[np.uint64(index)]
        value = rows[np.uint64(row), np.uint64(axis.column)]
        result = (value * factor - axis.origin) * axis.gain
        if not abs(result) <= MAX_SCALED_VALUE:
            value = (value if math.isfinite(value) else axis.fill) * factor
            result = max(-MAX_SCALED_VALUE, min(MAX_SCALED_VALUE, (value - axis.origin) * axis.gain))
            if math.isnan(value):
                result, missing_count = value, missing_count + 1
        scaled[np.uint64(target), np.uint64(index)] = result
    return missing_count


@inline_kernel
def scale_row(rows: FloatArray, row: int, axes: RecordArray, scaled: Float32Array, target: int) -> int:
    """Write `rows[row]`, scaled, to `scaled[target]`. Return how many values are missing; they are NaN."""
    if axes[len(axes) - 1].vector < 0:  # The axes are sorted by vector.
        return _scale_values(rows, row, axes, (0, len(axes)), 1.0, scaled, target)
    start = missing_count = 0
    while start < len(axes):
        end, vector, squared_length = start, axes[start].vector, 0.0
        while end < len(axes) and axes[np.uint64(end)].vector == vector:
            value = rows[np.uint64(row), np.uint64(axes[np.uint64(end)].column)]
            end, squared_length = end + 1, squared_length + (value * value if math.isfinite(value) else 0.0)
        factor = 1.0 if vector < 0 else 1 / math.sqrt(squared_length)
        start, missing_count = (
            end,
            missing_count + _scale_values(rows, row, axes, (start, end), factor, scaled, target),
        )
    return missing_count


@inline_kernel
def multiply_tile(left: Float32Array, rows: TileRows, right: Float32Array, product: Float32Array) -> None:
    """Write a tile of rows of `left @ right`. The width of `right` is a multiple of `LANE_COUNT`."""
    width = right.shape[1]
    for start in range(0, width, LANE_COUNT):
        total = fill_tile(0.0)
        for index in range(len(right)):
            total = multiply_add(
                load_column(left, rows, index), load_vector(right, index * width + start), total
            )
        store_rows(product, rows, start, total)


@inline_kernel
def normalize_row(points: Float32Array, row: int, weights: Float32Array) -> None:
    """Multiply by `weights`, and push the point towards a sphere. Lengths well above 1 become equal.

    A direction that the projection mostly misses would otherwise fall in the middle, with all others like it.
    """
    squared_length = 1.0
    for axis in range(len(weights)):
        squared_length += (points[row, axis] * weights[axis]) ** 2
    factor = SPHERE_RADIUS / math.sqrt(squared_length)
    for axis in range(len(weights)):
        points[row, axis] *= weights[axis] * factor


@kernel
def _normalize_rows(points: Float32Array, weights: Float32Array) -> Float32Array:
    for row in range(len(points)):
        normalize_row(points, row, weights)
    return points


@kernel
def multiply_matrices(left: Float32Array, right: Float32Array) -> Float32Array:
    """BLAS is not used, because its sums depend on its thread count and its idle threads spin."""
    product = np.empty((len(left), right.shape[1]), np.float32)
    for row in range(0, len(left), TILE_ROWS):
        multiply_tile(left, get_tile_rows(row, len(left)), right, product)
    return product


@kernel
def scale_rows(rows: FloatArray, axes: RecordArray) -> Float32Array:
    scaled = np.empty((len(rows), len(axes)), np.float32)
    for row in range(len(rows) if len(axes) else 0):
        scale_row(rows, row, axes, scaled, row)
    return scaled


@kernel
def compute_label_moments(
    values: Float32Array | FloatArray, labels: IntArray, label_count: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each column's count, mean and variance for each label, without NaN and without label -1."""
    shape = label_count, values.shape[1]
    counts, means, variances = np.zeros(shape), np.zeros(shape), np.zeros(shape)
    for row in range(len(labels)):
        label = np.uint64(labels[row])
        for column in range(shape[1] if labels[row] >= 0 else 0):
            is_present = not math.isnan(values[row, column])
            counts[label, column] += is_present
            means[label, column] += values[row, column] if is_present else 0.0
    for index in range(label_count):
        for column in range(shape[1]):
            means[index, column] /= max(1.0, counts[index, column])
    for row in range(len(labels)):
        label = np.uint64(labels[row])
        for column in range(shape[1] if labels[row] >= 0 else 0):
            residual = values[row, column] - means[label, column]
            variances[label, column] += (
                0.0 if math.isnan(residual) else residual**2 / max(1.0, counts[label, column] - 1)
            )
    return counts, means, variances


@kernel
def _add_noise(
    scaled: Float32Array,
    axes: RecordArray,
    events: IntArray,
    labels: IntArray,
    means: FloatArray,
    deviations: FloatArray,
    noise: Float32Array,
) -> None:
    for row in range(len(scaled)):
        state = np.uint64(events[row] + 1) * np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
        for axis in range(len(axes)):
            state = state * np.uint64(6364136223846793005) + np.uint64(1)
            deviate = noise[state >> np.uint64(52)]
            if math.isnan(scaled[row, axis]):
                deviation = math.hypot(deviations[labels[row], axis], axes[axis].jitter)
                scaled[row, axis] = means[labels[row], axis] + deviation * deviate
            else:
                scaled[row, axis] += axes[axis].jitter * deviate


def complete_rows(
    scaled: Float32Array, axes: RecordArray, events: IntArray, neurons: IntArray, neuron_modes: IntArray
) -> Float32Array:
    """Return `scaled` with jitter added and missing values drawn from their neuron's distribution.

    A constant in place of a missing value would make a false cluster. So would a draw from a neuron that
    mostly lacks the feature; its mode's distribution is used. A row gets the same noise in every fit.
    """
    neuron_modes = np.append(neuron_modes, neuron_modes.max(initial=-1) + 1)
    neurons = neurons % len(neuron_modes)
    means, deviations = np.zeros((len(neuron_modes), len(axes))), np.ones((len(neuron_modes), len(axes)))
    if np.isnan(scaled.sum()):
        for labels, min_fraction in ((neuron_modes, 0.0), (np.arange(len(neuron_modes)), 0.5)):
            counts, label_means, variances = compute_label_moments(
                scaled, labels[neurons], int(labels.max()) + 1
            )
            is_known = (
                counts
                >= np.maximum(3, min_fraction * np.bincount(labels[neurons], minlength=len(counts)))[:, None]
            )
            means = np.where(is_known[labels], label_means[labels], means)
            deviations = np.where(is_known[labels], np.sqrt(variances)[labels], deviations)
    completed = scaled.copy()
    _add_noise(completed, axes, events, neurons, means, deviations, NOISE_TABLE)
    return completed
