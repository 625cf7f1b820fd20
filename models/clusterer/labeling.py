"""Which neuron an event belongs to, and how well it fits. Each event is computed alone, in a fixed order."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import BoolArray, Float32Array, FloatArray, Int32Array, IntArray, RecordArray
from ..handle import Handle
from ..jit import compile_kernel, inline_kernel, inner_kernel, kernel, leaf_kernel
from ..quadratic.ellipsoids import compute_tile_nets
from ..simd import (
    FIRST_ROWS,
    LANE_COUNT,
    TILE_ROWS,
    TILE_SIZE,
    TileRows,
    fill_tile,
    fill_vector,
    get_tile_rows,
    load_vector,
    minimize_lanes,
    multiply_add,
    select_at_most,
    select_minimum,
    store_rows,
    store_vector,
    sum_vector,
    tag_lanes,
)
from .expectation import DEGREES_OF_FREEDOM
from .transform import multiply_tile, normalize_row, scale_row

OUTLIER_Z = 4.5  # Three in a million of a Gaussian's events are outliers.
DORMANT_ODDS = 100.0  # A dormant neuron wins only where it is this much likelier than a live one.
MISFIT_COST = np.float32(1e18)  # Any neuron that the event fits beats those that it does not.
MAX_NET = 1e20  # Times `MISFIT_COST`, it fits single precision.
MARGINAL_FREEDOM = 4  # Features are correlated, so a mean of many squares varies like a mean of few.
INDEX_MASK = np.int32(2**12 - 1)  # The lowest bits of a cost hold its neuron's index.
MAX_NEURONS = int(INDEX_MASK) + 1

# The rows of `Labeler.costs`.
COST_FACTOR, INVERSE_MAX_NET, MARGINAL_COST, MARGINAL_INFLATION = range(4)


class Labeler(NamedTuple):
    """The labelling kernels' arguments. `marginals` is (mean, 1 / sd, log sd) x axes x neurons."""

    axes: RecordArray
    basis: Float32Array
    sphere_weights: Float32Array
    dimension_count: int
    max_residual: float
    blocks: Float32Array
    costs: Float32Array
    marginals: Float32Array


class Scratch(NamedTuple):
    """The work space for a tile of events, and its results."""

    scaled: Float32Array
    points: Float32Array
    residuals: Float32Array
    candidate_ratios: Float32Array  # Events x neurons.
    keys: Int32Array
    neurons: IntArray
    ratios: FloatArray  # The winner's net as a fraction of the largest that fits. An outlier's is above 1.
    excesses: FloatArray  # The same for the distance from the projection's subspace.
    missing_counts: IntArray  # An event with a missing value has no point.


@kernel
def compute_chi_square_quantile(z: float, freedom: int) -> float:
    """Wilson and Hilferty's approximation."""
    return float(freedom * (1 - 2 / (9 * freedom) + z * math.sqrt(2 / (9 * freedom))) ** 3)


def compute_max_nets(sizes: FloatArray, dimension_count: int) -> FloatArray:
    """A neuron that was fitted to few rows is uncertain of its own extent, so it accepts more."""
    return compute_chi_square_quantile(OUTLIER_Z, dimension_count) * (1 + (dimension_count + 12) / sizes)


@kernel
def compute_costs(neurons: RecordArray, is_dormant: BoolArray, dimension_count: int) -> Float32Array:
    """The winner has the least `COST_FACTOR` x (degrees of freedom + net): a power of its Student density."""
    # NaN loses to every neuron, so it fills the last block.
    costs, max_log_peak = np.full((4, -(-len(neurons) // LANE_COUNT) * LANE_COUNT), np.nan, np.float32), -1e9
    for index in range(len(neurons)):
        max_log_peak = max(max_log_peak, neurons[index].log_peak)
    for index in range(len(neurons)):
        neuron, penalty = neurons[index], is_dormant[index] * math.log(DORMANT_ODDS)
        exponent = (max_log_peak - neuron.log_peak + penalty) * 2 / (DEGREES_OF_FREEDOM + dimension_count)
        costs[COST_FACTOR, index] = min(math.exp(exponent), 1e12)
        costs[INVERSE_MAX_NET, index] = 1 / neuron.max_net
        costs[MARGINAL_COST, index] = penalty - math.log(neuron.size)
        costs[MARGINAL_INFLATION, index] = 1 + 12 / neuron.size
    return costs


@inner_kernel
def _allocate_arrays(axis_count: int, dimension_count: int, point_width: int, slot_count: int) -> Scratch:
    """`point_width` is 0 if there is no projection."""
    scaled = np.zeros((TILE_ROWS, -(-axis_count // LANE_COUNT) * LANE_COUNT), np.float32)
    return Scratch(
        scaled,
        np.zeros((TILE_ROWS, point_width), np.float32) if point_width else scaled,
        np.empty((dimension_count, TILE_SIZE), np.float32),
        np.empty((TILE_ROWS, slot_count), np.float32),
        np.empty((TILE_ROWS, LANE_COUNT), np.int32),
        np.empty(TILE_ROWS, np.int64),
        np.empty(TILE_ROWS),
        np.empty(TILE_ROWS),
        np.empty(TILE_ROWS, np.int64),
    )


@inline_kernel
def _find_neurons(
    blocks: Float32Array, costs: Float32Array, points: Float32Array, rows: TileRows, scratch: Scratch
) -> None:
    """Write the `neurons` and `ratios` of `points[rows]`."""
    best, slot_count = fill_tile(np.nan), costs.shape[1]
    for block in range(len(blocks)):
        first, nets = block * LANE_COUNT, compute_tile_nets(blocks, block, points, rows, scratch.residuals)
        nets = select_minimum(nets, MAX_NET)
        ratios = nets * load_vector(costs, INVERSE_MAX_NET * slot_count + first)
        store_rows(scratch.candidate_ratios, FIRST_ROWS, first, ratios)
        fit_costs = (nets + DEGREES_OF_FREEDOM) * load_vector(costs, COST_FACTOR * slot_count + first)
        keys = select_at_most(ratios, 1.0, fit_costs, ratios * MISFIT_COST)
        best = select_minimum(best, tag_lanes(keys, INDEX_MASK, first))
    store_vector(scratch.keys, 0, minimize_lanes(best))
    for index in range(TILE_ROWS):
        scratch.neurons[index] = winner = scratch.keys[index, 0] & INDEX_MASK
        scratch.ratios[index] = scratch.candidate_ratios[index, np.uint64(winner)]


@leaf_kernel
def _find_neuron_by_marginals(
    costs: Float32Array, marginals: Float32Array, scratch: Scratch, index: int
) -> None:
    """Label an event with missing values by the features that it has, taken as independent."""
    (_, axis_count, neuron_count), sums = marginals.shape, scratch.candidate_ratios
    for neuron in range(neuron_count):
        sums[0, neuron], sums[1, neuron] = 0.0, costs[MARGINAL_COST, neuron]
    for axis in range(axis_count):
        value = scratch.scaled[index, axis]
        for neuron in range(0 if math.isnan(value) else neuron_count):
            sums[0, neuron] += ((value - marginals[0, axis, neuron]) * marginals[1, axis, neuron]) ** 2
            sums[1, neuron] += marginals[2, axis, neuron]
    scratch.neurons[index], scratch.ratios[index], best_cost = 0, np.inf, np.inf
    present_count = axis_count - scratch.missing_counts[index]
    if present_count == 0:
        return
    freedom = min(present_count, MARGINAL_FREEDOM)
    max_net = compute_chi_square_quantile(OUTLIER_Z, freedom) / freedom * present_count
    for neuron in range(neuron_count):
        ratio = sums[0, neuron] / (max_net * costs[MARGINAL_INFLATION, neuron])
        cost = sums[1, neuron] + sums[0, neuron] / 2.0 if ratio <= 1 else ratio * MISFIT_COST
        if cost < best_cost:
            scratch.neurons[index], scratch.ratios[index], best_cost = neuron, ratio, cost


@inline_kernel
def _sum_squares(matrix: Float32Array, row: int) -> float:
    total, width = fill_vector(0.0), matrix.shape[1]
    for start in range(0, width, LANE_COUNT):
        values = load_vector(matrix, row * width + start)
        total = multiply_add(values, values, total)
    return float(sum_vector(total))


@inline_kernel
def label_tile(rows: FloatArray, start: int, count: int, labeler: Labeler, scratch: Scratch) -> None:
    """Write the results of `count` rows from `start`, at most `TILE_ROWS`, to `scratch`."""
    for index in range(count):
        scratch.missing_counts[index] = scale_row(rows, start + index, labeler.axes, scratch.scaled, index)
    if len(labeler.basis):
        multiply_tile(scratch.scaled, FIRST_ROWS, labeler.basis, scratch.points)
        for index in range(count):
            residual = _sum_squares(scratch.scaled, index) - _sum_squares(scratch.points, index)
            scratch.excesses[index] = residual / labeler.max_residual
            if len(labeler.sphere_weights):
                normalize_row(scratch.points, index, labeler.sphere_weights)
    _find_neurons(labeler.blocks, labeler.costs, scratch.points, FIRST_ROWS, scratch)
    for index in range(count):
        if scratch.missing_counts[index]:
            _find_neuron_by_marginals(labeler.costs, labeler.marginals, scratch, index)
        elif len(labeler.basis) and scratch.excesses[index] > 1:
            scratch.ratios[index] = max(scratch.ratios[index], scratch.excesses[index])


@inline_kernel
def compute_score(ratio: float) -> float:
    """Return 0 at a neuron's centre, 0.9 at its limit, and 1 far beyond."""
    return 1.0 - 1.0 / (1.0 + 9.0 * ratio * ratio)


@leaf_kernel
def _write_labels(
    rows: FloatArray,
    neuron_ids: IntArray,
    labeler: Labeler,
    scratch: Scratch,
    ids: IntArray,
    scores: FloatArray,
) -> None:
    for start in range(0, len(rows) if len(neuron_ids) else 0, TILE_ROWS):
        count = min(TILE_ROWS, len(rows) - start)
        label_tile(rows, start, count, labeler, scratch)
        for index in range(count):
            row, ratio = np.uint64(start + index), scratch.ratios[index]
            ids[row], scores[row] = (
                neuron_ids[np.uint64(scratch.neurons[index])] if ratio <= 1 else -1,
                compute_score(ratio),
            )


@kernel
def bind_labeler(
    axes: RecordArray,
    basis: Float32Array,
    sphere_weights: Float32Array,
    dimension_count: int,
    max_residual: float,
    blocks: Float32Array,
    costs: Float32Array,
    marginals: Float32Array,
) -> Handle:
    """Return a handle to a `Labeler`. It comes unpacked, since numba is slow to find the type of a tuple."""
    return Handle(
        Labeler(axes, basis, sphere_weights, dimension_count, max_residual, blocks, costs, marginals)
    )


@inner_kernel
def allocate_scratch(labeler: Labeler) -> Scratch:
    point_width = labeler.basis.shape[1] if len(labeler.basis) else 0
    return _allocate_arrays(len(labeler.axes), labeler.dimension_count, point_width, labeler.costs.shape[1])


@kernel
def label_rows(rows: FloatArray, neuron_ids: IntArray, labeler: Handle) -> tuple[IntArray, FloatArray]:
    """Return each row's entry of `neuron_ids`, or -1, and its score."""
    ids, scores = np.full(len(rows), -1), np.ones(len(rows))
    _write_labels(rows, neuron_ids, labeler.value, allocate_scratch(labeler.value), ids, scores)
    return ids, scores


@kernel
def bind_row(width: int, neuron_ids: IntArray, labeler: Handle) -> Handle:
    """Return the `handle` of `label_packed_row`. The axes are among the first `width` columns."""
    scratch = allocate_scratch(labeler.value)
    return Handle((np.empty((1, width)), neuron_ids, labeler.value, scratch, np.full(1, -1), np.ones(1)))


@partial(compile_kernel, nogil=False)  # Threads share the handle's scratch space.
def label_packed_row(handle: Handle, packed: bytes) -> tuple[int, float]:
    """`label_rows` for one row of packed doubles."""
    values, (rows, neuron_ids, labeler, scratch, ids, scores) = (
        np.frombuffer(packed, np.float64),
        handle.value,
    )
    for column in range(rows.shape[1]):
        rows[0, column] = values[column] if column < len(values) else np.nan
    _write_labels(rows, neuron_ids, labeler, scratch, ids, scores)
    return ids[0], scores[0]


@kernel
def label_points(
    points: Float32Array, dimension_count: int, blocks: Float32Array, costs: Float32Array
) -> tuple[IntArray, FloatArray]:
    """Return each point's neuron and distance ratio."""
    neurons, ratios = np.empty(len(points), np.int64), np.empty(len(points))
    scratch = _allocate_arrays(dimension_count, dimension_count, points.shape[1], costs.shape[1])
    for start in range(0, len(points), TILE_ROWS):
        _find_neurons(blocks, costs, points, get_tile_rows(start, len(points)), scratch)
        for index in range(min(TILE_ROWS, len(points) - start)):
            neurons[start + index], ratios[start + index] = scratch.neurons[index], scratch.ratios[index]
    return neurons, ratios
