"""The quadratic junction (eqs. 7-8), shared by `QuadraticNeurons` and `PeakClusterer`.

A neuron is a centre and a lower-triangular whitening matrix, the paper's sW. Its net is the squared
Mahalanobis distance. Neurons are packed in blocks of `LANE_COUNT`, as blocks x parameters x lanes: first the
centre, then the triangle row by row.
"""

import math
from typing import Any

import numpy as np

from ..arrays import Float32Array, FloatArray
from ..jit import inline_kernel, inner_kernel, kernel, leaf_kernel
from ..simd import (
    LANE_COUNT,
    TILE_ROWS,
    TILE_SIZE,
    TileRows,
    fill_tile,
    get_tile_rows,
    load_column,
    load_tile,
    load_vector,
    multiply_add,
    store_rows,
    store_vector,
)

MIN_PIVOT = 1e-6  # As a fraction of the variance. Single-precision sums are no more accurate.


@kernel
def compute_whitening(covariance: FloatArray, whitening: FloatArray) -> float:
    """Write the inverse Cholesky factor of `covariance` to `whitening`. Return its log determinant."""
    size, log_determinant = len(whitening), 0.0
    factor_row = np.empty(size)
    for row in range(size):
        pivot = covariance[row, row]
        for column in range(row):
            total = 0.0
            for index in range(column + 1):
                total += whitening[column, index] * covariance[row, index]
            factor_row[column] = total
            pivot -= total * total
        gain = 1 / math.sqrt(max(pivot, MIN_PIVOT * covariance[row, row], 1e-300))
        for column in range(size):
            whitening[row, column] = 0.0
        for index in range(row):
            weight = factor_row[index] * gain
            for column in range(index + 1):
                whitening[row, column] -= weight * whitening[index, column]
        whitening[row, row] = gain
        log_determinant += math.log(gain)
    return log_determinant


@leaf_kernel
def pack_neuron(center: FloatArray, whitening: FloatArray, blocks: Float32Array, slot: int) -> None:
    block, lane, entry = slot // LANE_COUNT, slot % LANE_COUNT, len(center)
    for row in range(len(center)):
        blocks[block, row, lane] = center[row]
        for column in range(row + 1):
            blocks[block, entry, lane] = whitening[row, column]
            entry += 1


@inner_kernel
def allocate_blocks(slot_count: int, dimension_count: int) -> Float32Array:
    parameter_count = dimension_count * (dimension_count + 3) // 2
    return np.zeros((-(-slot_count // LANE_COUNT), parameter_count, LANE_COUNT), np.float32)


@kernel
def pack_neurons(centers: FloatArray, whitenings: FloatArray) -> Float32Array:
    blocks = allocate_blocks(len(centers), centers.shape[1])
    for neuron in range(len(centers)):
        pack_neuron(centers[neuron], whitenings[neuron], blocks, neuron)
    return blocks


@inline_kernel
def compute_tile_nets(
    blocks: Float32Array, block: int, points: Float32Array, rows: TileRows, residuals: Float32Array
) -> Any:
    """Return the tile of one block's nets at `points[rows]`. Write a tile of `residuals` per axis."""
    offset = block * blocks.shape[1] * LANE_COUNT
    entry, nets = offset + len(residuals) * LANE_COUNT, fill_tile(0.0)
    for axis in range(len(residuals)):
        residual = load_column(points, rows, axis) - load_vector(blocks, offset + axis * LANE_COUNT)
        store_vector(residuals, axis * TILE_SIZE, residual)
        whitened = load_vector(blocks, entry + axis * LANE_COUNT) * residual
        for index in range(axis):
            weight = load_vector(blocks, entry + index * LANE_COUNT)
            whitened = multiply_add(weight, load_tile(residuals, index * TILE_SIZE), whitened)
        nets, entry = multiply_add(whitened, whitened, nets), entry + (axis + 1) * LANE_COUNT
    return nets


@leaf_kernel
def write_nets(
    blocks: Float32Array, points: Float32Array, residuals: Float32Array, nets: Float32Array
) -> None:
    for start in range(0, len(points), TILE_ROWS):
        rows = get_tile_rows(start, len(points))
        for block in range(len(blocks)):
            store_rows(
                nets, rows, block * LANE_COUNT, compute_tile_nets(blocks, block, points, rows, residuals)
            )


@kernel
def compute_nets(blocks: Float32Array, points: Float32Array) -> Float32Array:
    """Return points x slots. Slots past the last neuron hold 0."""
    nets = np.empty((len(points), len(blocks) * LANE_COUNT), np.float32)
    write_nets(blocks, points, np.empty((points.shape[1], TILE_SIZE), np.float32), nets)
    return nets
