"""Proposals for neurons: subtrees of the map's linkage, each too small to hold two clusters."""

import math

import numpy as np

from ..arrays import Float32Array, FloatArray, IntArray
from ..jit import kernel
from .mixture import MIN_NEURON_SIZE

# Coupling is cut / sqrt(volume x volume). The halves of a compact group of 100 rows exceed this.
MAX_COUPLING = 0.04
MAX_SIZE_FACTOR = (
    2.0  # Times the root of the row count: about ten proposals for 150 rows, and fifty for 4,096.
)


@kernel
def decay_weights(weights: FloatArray, distances: Float32Array) -> FloatArray:
    """Beyond the third, neighbours on a sparse curve may lie on the next curve, so they count for less."""
    decayed = weights.copy()
    for row in range(len(weights)):
        for rank in range(3, weights.shape[1]):
            decayed[row, rank] *= (distances[row, 2] + np.float32(1e-9)) / (
                distances[row, rank] + np.float32(1e-9)
            )
    return decayed


@kernel
def measure_clumping(distances: Float32Array) -> float:
    """Return the share of points whose neighbours end, after a few, at a gap."""
    count = 0
    for row in range(len(distances)):
        has_gap = False
        for rank in range(3, distances.shape[1]):
            has_gap |= distances[row, rank] > 4 * distances[row, rank - 1] + 1e-9
        count += has_gap
    return count / len(distances)


@kernel
def propose_neurons(units: IntArray, merges: IntArray, measures: FloatArray, row_count: float) -> IntArray:
    """Return each unit's proposal, or -1. `units` holds each row's unit.

    A subtree is split if it is large, or if its parts are weakly coupled or were in different clusters.
    """
    unit_count = int(units.max()) + 1
    sizes, is_split = (
        np.zeros(unit_count + len(merges), np.int64),
        np.zeros(unit_count + len(merges), np.bool_),
    )
    for unit in units:
        sizes[unit] += 1
    for merge in range(len(merges)):
        node, first, second = unit_count + merge, merges[merge, 0], merges[merge, 1]
        sizes[node] = sizes[first] + sizes[second]
        coupling = measures[merge, 0] / math.sqrt(measures[merge, 1] * measures[merge, 2])
        is_weak = (
            merges[merge, 2]
            or coupling < MAX_COUPLING
            or sizes[node] > MAX_SIZE_FACTOR * math.sqrt(row_count)
        )
        is_split[node] = is_split[first] or is_split[second]
        is_split[node] |= is_weak and min(sizes[first], sizes[second]) >= MIN_NEURON_SIZE
    proposals, count = np.full(len(sizes), -1), 0
    for node in range(len(sizes) - 1, -1, -1):
        if proposals[node] < 0 and not is_split[node] and sizes[node] >= MIN_NEURON_SIZE:
            proposals[node], count = count, count + 1
        if node >= unit_count:
            proposals[merges[node - unit_count, 0]] = proposals[merges[node - unit_count, 1]] = proposals[
                node
            ]
    return proposals[:unit_count]
