"""Nearest neighbours, searched through the units of a growing map."""

import numpy as np

from ..arrays import Float32Array, FloatArray, Int32Array, IntArray
from ..jit import inline_kernel, kernel, leaf_kernel
from ..simd import (
    LANE_COUNT,
    RANK_COUNT,
    TILE_ROWS,
    fill_ranking,
    fill_tile,
    fill_vector,
    insert_rows,
    load_column,
    load_vector,
    multiply_add,
    store_vector,
    tag_rows,
    take_tile_rows,
)
from .growing import group_rows
from .kernels import compute_distances

NEIGHBOR_COUNT = RANK_COUNT - 1  # A point's ranking includes itself.
ONE_WAY_WEIGHT = 0.3  # A sparse group's neighbours may lie in a dense group that is not connected to it.


@inline_kernel
def _compute_index_mask(count: int) -> int:
    mask = 1
    while mask < count:
        mask = 2 * mask + 1
    return mask


@inline_kernel
def index_distances(bits: Int32Array, count: int) -> int:
    """Replace the lowest bits of each distance with its index, so that keys are unique. Return their mask."""
    mask = np.int32(_compute_index_mask(count))
    for index in range(count):
        bits[index] = (bits[index] & ~mask) | np.int32(index)
    return int(mask)


@inline_kernel
def find_next_key(bits: Int32Array, count: int, previous: int) -> int:
    """Return the smallest key above `previous`. Unsigned subtraction wraps the others past every key."""
    floor, smallest = np.uint32(previous + 1), np.uint32(0xFFFFFFFF)
    for index in range(count):
        smallest = min(smallest, np.uint32(np.uint32(bits[index]) - floor))
    return int(np.int64(smallest) + previous + 1)


@leaf_kernel
def _find_radius(keys: Int32Array, sizes: Int32Array, min_count: int) -> int:
    """Return a key, by bisection, up to which the units hold `min_count` rows or a few more."""
    low, high = -1, 2**31 - 1
    while high - low > 1:
        middle = (low + high) // 2
        radius, count = np.int32(middle), np.int32(0)
        for unit in range(len(sizes)):
            count = np.int32(count + (sizes[unit] if keys[unit] <= radius else np.int32(0)))
        if min_count <= count <= min_count + min_count // 4:
            return middle
        low, high = (middle, high) if count < min_count else (low, middle)
    return high


@leaf_kernel
def _collect_candidates(
    unit_keys: Int32Array, radius: int, offsets: IntArray, units: IntArray, candidates: IntArray
) -> int:
    """Write the positions of the rows of the units within `radius`, and return their count."""
    unit_count = count = 0
    for unit in range(len(unit_keys)):
        units[np.uint64(unit_count)] = unit
        unit_count += unit_keys[unit] <= radius
    for index in range(unit_count):
        start, end = offsets[np.uint64(units[index])], offsets[np.uint64(units[index] + 1)]
        while start < end:
            for lane in range(LANE_COUNT):  # A loop of fixed length has no branch to mispredict.
                candidates[np.uint64(count + lane)] = start + lane
            start, count = start + LANE_COUNT, count + min(LANE_COUNT, end - start)
    return count


@leaf_kernel
def _rank_candidates(
    points: Float32Array, candidates: IntArray, count: int, queries: Float32Array, keys: Int32Array
) -> int:
    """Write the nearest candidates' keys, as ranks x queries. Return the mask of their indices."""
    ranking, mask = fill_ranking(fill_vector(np.nan)), _compute_index_mask(count + TILE_ROWS)
    for start in range(0, count, TILE_ROWS):
        rows, distances = take_tile_rows(candidates, start, count + 1), fill_tile(0.0)
        for axis in range(len(queries)):
            differences = load_column(points, rows, axis) - load_vector(queries, axis * LANE_COUNT)
            distances = multiply_add(differences, differences, distances)
        ranking = insert_rows(ranking, tag_rows(distances, mask, start))
    for rank in range(RANK_COUNT):
        store_vector(keys, rank * LANE_COUNT, ranking[rank])
    return mask


@kernel
def find_neighbors(
    points: Float32Array, units: IntArray, weights: Float32Array, candidate_count: int
) -> tuple[IntArray, Float32Array]:
    """Return each point's nearest neighbours, and their squared distances, nearest first.

    The search covers `candidate_count` points from the units nearest to the point's own.
    """
    dimension_count, unit_count = weights.shape
    rows, offsets = group_rows(units, unit_count)
    # Sorted by unit, the candidates are adjacent in memory. The last row pads a tile, and ranks last.
    ordered = np.full((len(points) + 1, dimension_count), np.nan, np.float32)
    for position in range(len(rows)):
        for axis in range(dimension_count):
            ordered[position, axis] = points[np.uint64(rows[position]), axis]
    center, distances = np.empty((1, dimension_count), np.float32), np.empty(unit_count, np.float32)
    unit_keys, sizes = distances.view(np.int32), np.empty(unit_count, np.int32)
    for unit in range(unit_count):
        sizes[unit] = offsets[unit + 1] - offsets[unit]
    near_units, candidates = np.empty(unit_count + 1, np.int64), np.empty(len(points) + LANE_COUNT, np.int64)
    queries, keys = (
        np.zeros((dimension_count, LANE_COUNT), np.float32),
        np.empty((RANK_COUNT, LANE_COUNT), np.int32),
    )
    neighbors = np.empty((len(points), min(NEIGHBOR_COUNT, len(points) - 1)), np.int64)
    neighbor_bits = np.empty(neighbors.shape, np.int32)
    for unit in range(unit_count):
        for axis in range(dimension_count):
            center[0, axis] = weights[axis, unit]
        compute_distances(weights, unit_count, center, 0, distances)
        radius = _find_radius(unit_keys, sizes, min(candidate_count, len(points)))
        count = _collect_candidates(unit_keys, radius, offsets, near_units, candidates)
        candidates[count] = len(points)
        for first in range(offsets[unit], offsets[unit + 1], LANE_COUNT):
            query_count = min(LANE_COUNT, offsets[unit + 1] - first)
            for lane in range(query_count):
                for axis in range(dimension_count):
                    queries[axis, lane] = ordered[np.uint64(first + lane), axis]
            mask = _rank_candidates(ordered, candidates, count, queries, keys)
            for lane in range(query_count):
                row, skipped_count = np.uint64(rows[first + lane]), 0
                for rank in range(neighbors.shape[1]):
                    skipped_count |= candidates[np.uint64(keys[rank, lane] & mask)] == first + lane
                    key = keys[np.uint64(rank + skipped_count), lane]
                    neighbors[row, rank] = rows[np.uint64(candidates[np.uint64(key & mask)])]
                    neighbor_bits[row, rank] = key & ~mask
    return neighbors, neighbor_bits.view(np.float32)


@kernel
def weigh_connections(neighbors: IntArray) -> FloatArray:
    """Return the fraction of neighbours that each point shares with each of its neighbours."""
    point_count, neighbor_count = neighbors.shape
    weights, marks = np.empty(neighbors.shape), np.zeros(point_count, np.uint8)
    own_mark = 2**5  # A sum of marks then counts the shared neighbours and shows a mutual connection.
    for row in range(point_count):
        marks[row] = own_mark + 1
        for rank in range(neighbor_count):
            marks[np.uint64(neighbors[row, rank])] = 1
        for rank in range(neighbor_count):
            other, total = np.uint64(neighbors[row, rank]), 1
            for index in range(neighbor_count):
                total += marks[np.uint64(neighbors[other, index])]
            factor = (1.0 if total >= own_mark else ONE_WAY_WEIGHT) * (1 / (neighbor_count + 1))
            weights[row, rank] = total % own_mark * factor
        marks[row] = 0
        for rank in range(neighbor_count):
            marks[np.uint64(neighbors[row, rank])] = 0
    return weights
