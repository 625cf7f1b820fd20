"""The E-step of the mixture: a neuron's rows are shared among its rivals, and added to their moments."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Float32Array, FloatArray, Int32Array, IntArray
from ..jit import inline_kernel, inner_kernel, leaf_kernel
from ..quadratic.ellipsoids import allocate_blocks, compute_tile_nets
from ..simd import (
    FIRST_ROWS,
    LANE_COUNT,
    TILE_ROWS,
    TILE_SIZE,
    TileRows,
    add_products,
    compute_roots,
    fill_tile,
    load_column,
    load_tile,
    load_vector,
    minimize_lanes,
    select_at_most,
    select_minimum,
    store_vector,
    sum_lanes,
    tag_lanes,
    take_tile_rows,
)

DEGREES_OF_FREEDOM = 30.0  # Nearly Gaussian, but a far event does not decide between two neurons.
MIN_RESPONSIBILITY = 0.01
MAX_NET, UNSUPPORTED_FACTOR = 1e12, 1e20  # Their product fits single precision.


class RivalBlock(NamedTuple):
    """The rivals for one neuron's rows, one in each lane, and scratch space for a tile of those rows."""

    neurons: Float32Array
    factors: Float32Array  # A cost is a factor x (degrees of freedom + net): a power of the density.
    sums: Float32Array  # Each parameter of a block, then the weights and the responsibilities.
    is_valid: Float32Array
    residuals: Float32Array
    keys: Int32Array
    responsibilities: Float32Array


@inner_kernel
def allocate_rival_block(dimension_count: int) -> RivalBlock:
    block = allocate_blocks(LANE_COUNT, dimension_count)
    return RivalBlock(
        block,
        np.full(LANE_COUNT, UNSUPPORTED_FACTOR, np.float32),
        np.zeros((block.shape[1] + 2, LANE_COUNT), np.float32),
        np.empty((TILE_ROWS, 1), np.float32),
        np.empty((dimension_count, TILE_SIZE), np.float32),
        np.empty((TILE_ROWS, LANE_COUNT), np.int32),
        np.empty((TILE_ROWS, LANE_COUNT), np.float32),
    )


@inline_kernel
def _convert_to_densities(ratios: Any, doubled_exponent: int) -> Any:
    densities, power = fill_tile(1.0), compute_roots(ratios)
    while doubled_exponent:
        if doubled_exponent & 1:
            densities = densities * power
        power, doubled_exponent = power * power, doubled_exponent >> 1
    return densities


@leaf_kernel
def _accumulate_tile(
    points: Float32Array, rows: TileRows, rival_block: RivalBlock, background_cost: float, min_ratio: float
) -> None:
    """Share `points[rows]` among the rivals, and add them to their sums."""
    sums, residuals = rival_block.sums, rival_block.residuals
    doubled_exponent = int(DEGREES_OF_FREEDOM) + len(residuals)
    nets = compute_tile_nets(rival_block.neurons, 0, points, rows, residuals)
    spreads = select_minimum(nets, MAX_NET) + DEGREES_OF_FREEDOM
    costs = spreads * load_vector(rival_block.factors, 0)
    best = minimize_lanes(tag_lanes(costs, LANE_COUNT - 1, 0))
    store_vector(rival_block.keys, 0, best)
    ratios, background = best / costs, best * (1 / background_cost)
    densities = _convert_to_densities(select_at_most(ratios, min_ratio, 0.0, ratios), doubled_exponent)
    background = _convert_to_densities(
        select_at_most(background, min_ratio, 0.0, background), doubled_exponent
    )
    shares = (
        densities / (sum_lanes(densities) + background) * load_column(rival_block.is_valid, FIRST_ROWS, 0)
    )
    shares = select_at_most(shares, MIN_RESPONSIBILITY, 0.0, shares)
    store_vector(rival_block.responsibilities, 0, shares)
    weights = shares * select_minimum(1.5 * doubled_exponent / spreads, 1.0)
    entry, ones = len(residuals) * LANE_COUNT, fill_tile(1.0)
    for axis in range(len(residuals)):
        weighted, offset = weights * load_tile(residuals, axis * TILE_SIZE), axis * LANE_COUNT
        store_vector(sums, offset, add_products(weighted, ones, load_vector(sums, offset)))
        for other in range(axis + 1):
            residual = load_tile(residuals, other * TILE_SIZE)
            store_vector(sums, entry, add_products(weighted, residual, load_vector(sums, entry)))
            entry += LANE_COUNT
    for tile in (weights, shares):
        store_vector(sums, entry, add_products(tile, ones, load_vector(sums, entry)))
        entry += LANE_COUNT


@leaf_kernel
def share_rows(
    points: Float32Array,
    rows: IntArray,
    labels: IntArray,
    rivals: IntArray,
    rival_block: RivalBlock,
    entropies: FloatArray,
    log_background: float,
) -> None:
    """The E-step for one neuron's `rows`. `entropies` is empty unless it is needed."""
    exponent = (DEGREES_OF_FREEDOM + len(rival_block.residuals)) / 2
    background_cost = DEGREES_OF_FREEDOM * math.exp(-log_background / exponent)
    min_ratio = MIN_RESPONSIBILITY ** (1 / exponent)
    for first in range(0, len(rows), TILE_ROWS):
        count = min(TILE_ROWS, len(rows) - first)
        for index in range(TILE_ROWS):
            rival_block.is_valid[index, 0] = index < count
        _accumulate_tile(
            points, take_tile_rows(rows, first, len(rows)), rival_block, background_cost, min_ratio
        )
        for index in range(count):
            lane = min(rival_block.keys[index, 0] & (LANE_COUNT - 1), len(rivals) - 1)
            labels[rows[first + index]] = rivals[lane]
            for lane in range(min(len(rivals), len(entropies))):
                share = rival_block.responsibilities[index, lane]
                if 0 < share < 1:
                    entropies[rivals[lane]] -= share * math.log(share)
