"""How neurons touch: their rows' nearest neighbours, and the gaps that no neighbour crosses."""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Float32Array, FloatArray, IntArray
from ..jit import inline_kernel, inner_kernel, kernel
from ..quadratic.ellipsoids import compute_nets, pack_neurons
from ..sofm.growing import group_rows
from .graph import Graph, build_graph
from .mixture import MIN_VARIANCE, Mixture, find_principal_axis

NEARBY_NEURON_COUNT = 3  # Two along a curve, and one beside it.
MAX_NEARBY_NET = 30.0**2
MIN_DISTANCE = MIN_VARIANCE / 100  # Squared. That of identical rows.

# The columns of `Contacts.sums`. A spacing is the log distance from a row to its neighbours.
# `MAX_GAP` is the widest gap that a group has bridged, or a neuron's distance to about its fourth neighbours.
SIZE, NEURON_COUNT, SPACING, SQUARED_SPACING, OUTER_GROWTH, INNER_GROWTH, VOLUME, EXTERNAL = range(8)
LIKELIHOOD, CROSS_SECTION, MIN_SPACING, MAX_GAP = range(8, 12)


class Connections(NamedTuple):
    """Each point's nearest neighbours, as points x neighbours."""

    neighbors: IntArray
    weights: FloatArray
    distances: Float32Array  # Squared.
    lengths: Float32Array  # Log distances.


class Contacts(NamedTuple):
    graph: Graph  # Its contact distances are spacings. An edge across a gap has weight 0.
    gaps: FloatArray  # For each edge, the log distance between the two nearest rows.
    sums: FloatArray  # Statistics of each neuron's rows.


@inline_kernel
def _measure_distance(points: Float32Array, row: int, target: FloatArray | Float32Array, count: int) -> float:
    total = 0.0
    for axis in range(count):
        total += (points[np.uint64(row), axis] - target[axis]) ** 2
    return total


@inner_kernel
def _measure_gap(points: Float32Array, first: IntArray, second: IntArray, center: FloatArray) -> float:
    """Return the log distance between two sets of rows, by alternate searches from `second`'s `center`."""
    target, best = center.copy(), np.inf
    for rows in (first, second, first):
        best, nearest = np.inf, 0
        for row in rows:
            distance = _measure_distance(points, row, target, len(center))
            if distance < best:
                best, nearest = distance, row
        for axis in range(len(center)):
            target[axis] = points[nearest, axis]
    return math.log(best + MIN_DISTANCE) / 2


@inner_kernel
def _find_nearby_neurons(mixture: Mixture) -> IntArray:
    """Return for each neuron those that respond most to its centre, or -1."""
    centers = mixture.centers.astype(np.float32)
    nets = compute_nets(pack_neurons(mixture.centers, mixture.whitenings), centers)
    nearby = np.full((len(centers), NEARBY_NEURON_COUNT), -1)
    for neuron in range(len(centers)):
        for rank in range(NEARBY_NEURON_COUNT):
            best = MAX_NEARBY_NET
            for other in range(len(centers)):
                if nets[neuron, other] < best and other != neuron:
                    best, nearby[neuron, rank] = nets[neuron, other], other
            nets[neuron, nearby[neuron, rank]] = np.inf
    return nearby


@inner_kernel
def _sum_rows(
    points: Float32Array, labels: IntArray, mixture: Mixture, connections: Connections, sums: FloatArray
) -> tuple[FloatArray, IntArray]:
    """Add up each neuron's rows. Return each row's spacing, and its side of its neuron's longest axis."""
    spacings, sides, last = (
        np.zeros(len(labels)),
        np.zeros(len(labels), np.int64),
        connections.distances.shape[1] - 1,
    )
    directions = np.empty(mixture.centers.shape)
    for neuron in range(len(directions)):
        for axis, value in enumerate(find_principal_axis(mixture.covariances[neuron])):
            directions[neuron, axis] = value
    for row, neuron in enumerate(labels):
        if neuron < 0:
            continue
        inner = connections.lengths[row, 0]
        middle = connections.lengths[row, last // 2]
        outer = connections.lengths[row, last]
        spacings[row] = spacing = (middle + outer) / 2
        sums[neuron, SIZE] += 1
        sums[neuron, SPACING] += spacing
        sums[neuron, SQUARED_SPACING] += spacing**2
        sums[neuron, OUTER_GROWTH] += outer - middle
        sums[neuron, INNER_GROWTH] += middle - inner
        projection = 0.0
        for axis in range(directions.shape[1]):
            projection += directions[neuron, axis] * (points[row, axis] - mixture.centers[neuron, axis])
        sides[row] = projection > 0
    return spacings, sides


@kernel
def measure_contacts(
    points: Float32Array, labels: IntArray, mixture: Mixture, connections: Connections
) -> Contacts:
    """`labels` holds each row's neuron, or -1. Every neuron has a row."""
    neuron_count = len(mixture.sizes)
    sums = np.zeros((neuron_count, MAX_GAP + 1))
    spacings, sides = _sum_rows(points, labels, mixture, connections, sums)
    capacity = min(connections.neighbors.size, neuron_count**2) + NEARBY_NEURON_COUNT * neuron_count
    sources, targets = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
    weights, distances, lengths = np.zeros(capacity), np.full(capacity, 1e9), np.full(capacity, 1e9)
    rows, offsets = group_rows(labels, neuron_count)
    marks, count = np.full(neuron_count, -1), 0
    for neuron in range(neuron_count):
        first_edge, volume, cross_section = count, 0.0, 0.0
        for index in range(offsets[neuron], offsets[neuron + 1]):
            row = np.uint64(rows[index])
            for rank in range(connections.neighbors.shape[1]):
                other, weight = np.uint64(connections.neighbors[row, rank]), connections.weights[row, rank]
                target = labels[other]
                if target == neuron:
                    volume, cross_section = (
                        volume + 2 * weight,
                        cross_section + weight * (sides[other] ^ sides[row]),
                    )
                elif target >= 0:
                    if marks[target] < first_edge:
                        marks[target], sources[count], targets[count], count = (
                            count,
                            neuron,
                            target,
                            count + 1,
                        )
                    slot, length = np.uint64(marks[target]), np.float64(connections.lengths[row, rank])
                    weights[slot], lengths[slot] = weights[slot] + weight, min(lengths[slot], length)
                    distances[slot] = min(distances[slot], max(spacings[row], spacings[other], length))
        sums[neuron, VOLUME], sums[neuron, CROSS_SECTION] = volume, cross_section
    nearby = _find_nearby_neurons(mixture)
    for neuron in range(neuron_count):
        for other in nearby[neuron]:
            if other >= 0:
                sources[count], targets[count], count = neuron, other, count + 1
    sources, targets = sources[:count], targets[:count]
    graph = build_graph(sources, targets, weights, distances, neuron_count)
    gaps = build_graph(sources, targets, weights, lengths, neuron_count).contact_distances
    for edge in range(len(graph.weights)):
        if not graph.weights[edge]:
            first, second = graph.ends[edge, 0], graph.ends[edge, 1]
            graph.contact_distances[edge] = gaps[edge] = _measure_gap(
                points,
                rows[offsets[first] : offsets[first + 1]],
                rows[offsets[second] : offsets[second + 1]],
                mixture.centers[second],
            )
    for neuron in range(neuron_count):
        sums[neuron, NEURON_COUNT], sums[neuron, EXTERNAL] = 1, graph.volumes[neuron]
        sums[neuron, VOLUME] += graph.volumes[neuron]
        sums[neuron, LIKELIHOOD] = (
            mixture.sizes[neuron] * mixture.log_peaks[neuron] + mixture.entropies[neuron]
        )
        sums[neuron, MIN_SPACING] = sums[neuron, SPACING] / sums[neuron, SIZE]
        sums[neuron, MAX_GAP] = sums[neuron, MIN_SPACING] - sums[neuron, OUTER_GROWTH] / sums[neuron, SIZE]
    return Contacts(graph, gaps, sums)
