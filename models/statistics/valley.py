"""The valley test: whether the density dips between two sets of points.

Points are rows of a single-precision matrix whose width is padded with zeros to a multiple of `LANE_COUNT`.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Float32Array, FloatArray, IntArray
from ..jit import inline_kernel, inner_kernel, kernel, leaf_kernel
from ..simd import LANE_COUNT, fill_vector, load_vector, multiply_add, store_vector, sum_vector

MAX_MOMENT_ROWS = 512  # Enough for a direction. Larger sets are strided.
BIN_COUNT = 32  # Between the two means.
PEAK_HALF_WIDTH = 0.8  # In standard deviations. A Gaussian has 90% of its peak density over this interval.
MAX_PROJECTED_ROWS = 1024
DEPTH_BINS = 7
VALLEY_TOLERANCE = 0.1  # An interval with a count further above the lowest is not tested.
MAX_SOLVER_ITERATIONS = 8


class Group(NamedTuple):
    rows: IntArray
    mean: FloatArray
    covariance: FloatArray


class Valley(NamedTuple):
    score: float  # The z-score of the deepest valley.
    depth: float  # The log ratio of the lower peak's density to the valley's.
    separation: float  # Of the means, in standard deviations.
    deviation_ratio: float
    skewnesses: tuple[float, float]  # Positive towards the other group.
    kurtoses: tuple[float, float]


def pad_points(points: FloatArray | Float32Array) -> Float32Array:
    padded = np.zeros((len(points), -(-points.shape[1] // LANE_COUNT) * LANE_COUNT), np.float32)
    padded[:, : points.shape[1]] = points
    return padded


@inline_kernel
def _add_scatter(points: Float32Array, row: int, center: Float32Array, sums: Float32Array) -> None:
    """Add the outer product of one point's residual to `sums`. Only the lower triangle is valid."""
    width = points.shape[1]
    for start in range(0, width, LANE_COUNT):
        residual = load_vector(points, row * width + start) - load_vector(center, start)
        for axis in range(start, len(sums)):
            factor, offset = (
                points[np.uint64(row), np.uint64(axis)] - center[np.uint64(axis)],
                axis * width + start,
            )
            store_vector(sums, offset, multiply_add(factor, residual, load_vector(sums, offset)))


@kernel
def compute_moments(
    points: Float32Array, rows: IntArray, dimension_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the covariance of `points[rows]`."""
    stride = 1 + (len(rows) - 1) // MAX_MOMENT_ROWS
    count = len(range(0, len(rows), stride))
    mean, center = np.zeros(dimension_count), np.zeros(points.shape[1], np.float32)
    for index in range(0, len(rows), stride):
        for axis in range(dimension_count):
            mean[axis] += points[np.uint64(rows[index]), axis]
    for axis in range(dimension_count):
        mean[axis] /= count
        center[axis] = mean[axis]
    sums = np.zeros((dimension_count, points.shape[1]), np.float32)
    for index in range(0, len(rows), stride):
        _add_scatter(points, rows[index], center, sums)
    covariance = np.empty((dimension_count, dimension_count))
    for axis in range(dimension_count):
        for other in range(axis + 1):
            covariance[axis, other] = covariance[other, axis] = sums[axis, other] / count
    return mean, covariance


@inner_kernel
def _solve_system(matrix: FloatArray, residual: FloatArray) -> FloatArray:
    """Solve by conjugate gradients with Jacobi's preconditioner. `residual` starts as the right-hand side."""
    size, previous_norm = len(residual), math.inf
    solution, search, product = np.zeros(size), np.zeros(size), np.zeros(size)
    for _ in range(min(size, MAX_SOLVER_ITERATIONS)):
        norm = curvature = 1e-300
        for axis in range(size):
            norm += residual[axis] ** 2 / matrix[axis, axis]
        for axis in range(size):
            search[axis] = residual[axis] / matrix[axis, axis] + norm / previous_norm * search[axis]
            product[axis] = 0.0
        for axis in range(size):
            factor = search[axis]
            for other in range(size):
                product[other] += factor * matrix[axis, other]
        for axis in range(size):
            curvature += search[axis] * product[axis]
        for axis in range(size):
            solution[axis] += norm / curvature * search[axis]
            residual[axis] -= norm / curvature * product[axis]
        previous_norm = norm
    return solution


@inner_kernel
def _compute_discriminant(first: Group, second: Group, width: int) -> Float32Array:
    """Return Fisher's discriminant, padded to `width`, and scaled so that the true means project 1 apart."""
    dimension_count = len(first.mean)
    sampling_variance = 1 / min(len(first.rows), MAX_MOMENT_ROWS) + 1 / min(len(second.rows), MAX_MOMENT_ROWS)
    shrinkage = (dimension_count - 1) / (4 / sampling_variance + dimension_count - 1)
    covariance, difference = np.empty((dimension_count, dimension_count)), np.empty(dimension_count)
    ridge, freedom, squared_distance = 1e-18, float(dimension_count), 1e-12
    for axis in range(dimension_count):
        difference[axis] = second.mean[axis] - first.mean[axis]
        for other in range(dimension_count):
            total = first.covariance[axis, other] + second.covariance[axis, other]
            covariance[axis, other] = total * ((1 - shrinkage) / 2)
        ridge += covariance[axis, axis] * (shrinkage + 1e-6) / (1 - shrinkage) / dimension_count
    for axis in range(dimension_count):
        covariance[axis, axis] += ridge
        freedom -= ridge / covariance[axis, axis]
    solution, direction = _solve_system(covariance, difference), np.zeros(width, np.float32)
    for axis in range(dimension_count):
        squared_distance += solution[axis] * (second.mean[axis] - first.mean[axis])
    # Sampling noise alone separates the means in every further dimension.
    bias = freedom / (1 - shrinkage) * (1 - 1 / dimension_count) * sampling_variance
    for axis in range(dimension_count):
        direction[axis] = solution[axis] / max(squared_distance - bias, 1e-3 * squared_distance)
    return direction


@inner_kernel
def _add_projections(
    points: Float32Array, group: Group, direction: Float32Array, position: float, counts: FloatArray
) -> tuple[float, float, float]:
    """Count the rows, with their mean at `position`, in bins from -1 to 2 and one more at each end.

    Return their standard deviation, skewness and kurtosis.
    """
    rows, width = group.rows, len(direction)
    mean = np.zeros(width, np.float32)
    for axis in range(len(group.mean)):
        mean[axis] = group.mean[axis]
    stride, count, second, third, fourth = 1 + (len(rows) - 1) // MAX_PROJECTED_ROWS, 0, 1e-12, 0.0, 1e-24
    for index in range(0, len(rows), stride):
        total = fill_vector(0.0)
        for start in range(0, width, LANE_COUNT):
            residual = load_vector(points, rows[index] * width + start) - load_vector(mean, start)
            total = multiply_add(residual, load_vector(direction, start), total)
        projection = np.float64(sum_vector(total))
        square = projection * projection
        count, second = count + 1, second + square
        third, fourth = third + square * projection, fourth + square * square
        bin_index = np.int32(min(max((projection + position + 1) * BIN_COUNT + 1, 0.0), 3.0 * BIN_COUNT + 1))
        counts[np.uint32(bin_index)] += stride
    return math.sqrt(second / count) + 1e-3, third * math.sqrt(count / second**3), fourth * count / second**2


@inline_kernel
def _count_below(cumulative: FloatArray, position: float) -> float:
    scaled = min(max((position + 1) * BIN_COUNT, 0.0), 3 * BIN_COUNT - 1e-9)
    index = int(scaled)
    return float(cumulative[index] + (scaled - index) * (cumulative[index + 1] - cumulative[index]))


@inline_kernel
def _find_min_count(cumulative: FloatArray, width: int) -> float:
    """Return the fewest rows in `width` adjacent bins between the means."""
    min_count = np.inf
    for start in range(BIN_COUNT + BIN_COUNT // 8, 2 * BIN_COUNT - BIN_COUNT // 8 - width + 1):
        min_count = min(min_count, cumulative[start + width] - cumulative[start])
    return min_count


@leaf_kernel
def _compute_deficit(valley_count: float, valley_width: float, peak_count: float, peak_width: float) -> float:
    """Return the root of the Poisson deviance if the valley is less dense than the peak, or else 0."""
    expected = (valley_count + peak_count) * valley_width / (valley_width + peak_width)
    if valley_count >= expected:
        return 0.0
    deviance = peak_count * math.log(peak_count / (valley_count + peak_count - expected))
    if valley_count > 0:
        deviance += valley_count * math.log(valley_count / expected)
    return math.sqrt(2 * max(deviance, 0.0))


@inner_kernel
def compare_groups(points: Float32Array, first: Group, second: Group) -> Valley:
    """Count both groups' rows along Fisher's discriminant, and look for a valley between them."""
    direction = _compute_discriminant(first, second, points.shape[1])
    cumulative = np.zeros(3 * BIN_COUNT + 2)
    first_deviation, first_skewness, first_kurtosis = _add_projections(
        points, first, direction, 0.0, cumulative
    )
    second_deviation, second_skewness, second_kurtosis = _add_projections(
        points, second, direction, 1.0, cumulative
    )
    for index in range(3 * BIN_COUNT):
        cumulative[index + 1] += cumulative[index]
    first_reach, second_reach = PEAK_HALF_WIDTH * first_deviation, PEAK_HALF_WIDTH * second_deviation
    first_base, second_base = (
        _count_below(cumulative, -first_reach),
        _count_below(cumulative, 1 + second_reach),
    )
    best = 0.0
    for width in (11, 7, 4, 2, 1):
        # Narrow intervals are more numerous, so they need more evidence (Dümbgen and Spokoiny).
        penalty = math.sqrt(0.5 * math.log(11 / width))
        max_count = _find_min_count(cumulative, width) * (1 + VALLEY_TOLERANCE)
        for start in range(BIN_COUNT // 8, BIN_COUNT * 7 // 8 - width + 1):
            count = cumulative[BIN_COUNT + start + width] - cumulative[BIN_COUNT + start]
            if count > max_count:
                continue
            first_end = min(start / BIN_COUNT, first_reach)
            second_start = max((start + width) / BIN_COUNT, 1 - second_reach)
            first_count = _count_below(cumulative, first_end) - first_base
            score = _compute_deficit(count, width / BIN_COUNT, first_count, first_end + first_reach)
            if score - penalty > best:
                second_count = second_base - _count_below(cumulative, second_start)
                second_width = 1 + second_reach - second_start
                score = min(score, _compute_deficit(count, width / BIN_COUNT, second_count, second_width))
                best = max(best, score - penalty)
    peak_density = min(
        (_count_below(cumulative, first_reach) - first_base + 1) / (2 * first_reach),
        (second_base - _count_below(cumulative, 1 - second_reach) + 1) / (2 * second_reach),
    )
    return Valley(
        best,
        math.log(peak_density * DEPTH_BINS / BIN_COUNT / (_find_min_count(cumulative, DEPTH_BINS) + 1)),
        2 / (first_deviation + second_deviation),
        first_deviation / second_deviation,
        (first_skewness, -second_skewness),
        (first_kurtosis, second_kurtosis),
    )


@kernel
def measure_valley(
    points: Float32Array, first: IntArray, second: IntArray, dimension_count: int
) -> tuple[float, float]:
    """Return the `Valley.score` and `Valley.separation` of two sets of rows."""
    first_mean, first_covariance = compute_moments(points, first, dimension_count)
    second_mean, second_covariance = compute_moments(points, second, dimension_count)
    valley = compare_groups(
        points, Group(first, first_mean, first_covariance), Group(second, second_mean, second_covariance)
    )
    return valley.score, valley.separation
