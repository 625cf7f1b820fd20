"""Agglomeration of a weighted graph, by cut / (volume x volume) (Bonald et al., the Paris algorithm).

Each node may have a prior: the cluster that it belonged to before, or -1. Nodes with different priors are
joined last.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import FloatArray, IntArray
from ..jit import inline_kernel, kernel
from ..sofm.growing import group_rows

CROSS_PRIOR_PRIORITY = 1e-15


class Graph(NamedTuple):
    """Undirected edges without repeats. A node's volume is the weight of its edges, self-loops included."""

    ends: IntArray  # Edges x 2.
    weights: FloatArray
    contact_distances: FloatArray  # The shortest of the connections that the edge sums.
    volumes: FloatArray


class Adjacency(NamedTuple):
    """Linked lists of half-edges, numbered 2 * edge + end. Removed edges have weight -1."""

    heads: IntArray
    successors: IntArray
    marks: IntArray  # Scratch: the edge to each node, or -1.
    priors: IntArray


@kernel
def build_graph(
    sources: IntArray, targets: IntArray, weights: FloatArray, distances: FloatArray, node_count: int
) -> Graph:
    """Sum the connections between each pair of nodes. Those with an end of -1 are ignored."""
    volumes, lower_ends = np.full(node_count, 1e-9), np.full(len(sources), -1)
    for index in range(len(sources)):
        source, target = sources[index], targets[index]
        if min(source, target) >= 0:
            volumes[source] += weights[index]
            volumes[target] += weights[index]
            lower_ends[index] = min(source, target) if source != target else -1
    indices, _ = group_rows(lower_ends, node_count)
    ends, totals = np.empty((len(indices), 2), np.int64), np.zeros(len(indices))
    shortest = np.full(len(indices), np.inf)
    marks, count = np.full(node_count, -1), 0
    for index in indices:
        lower, upper = lower_ends[index], max(sources[index], targets[index])
        if marks[upper] < 0 or ends[marks[upper], 0] != lower:
            marks[upper], ends[count, 0], ends[count, 1] = count, lower, upper
            count += 1
        edge = marks[upper]
        totals[edge] += weights[index]
        shortest[edge] = min(shortest[edge], distances[index])
    return Graph(ends[:count], totals[:count], shortest[:count], volumes)


@kernel
def build_label_graph(neighbors: IntArray, weights: FloatArray, labels: IntArray, label_count: int) -> Graph:
    """Sum the connections from rows to their `neighbors` by the labels of both ends, except -1."""
    rows, offsets = group_rows(labels, label_count)
    capacity = min(neighbors.size, (label_count + 1) ** 2) + 1
    sources, targets, totals = np.empty(capacity, np.int64), np.empty(capacity, np.int64), np.zeros(capacity)
    marks, count = np.full(label_count + 1, -1), 0
    for label in range(label_count):
        first_edge = count
        for index in range(offsets[label], offsets[label + 1]):
            row = np.uint64(rows[index])
            for rank in range(neighbors.shape[1]):
                sources[count], targets[count] = label, labels[np.uint64(neighbors[row, rank])]
                mark = np.uint64(targets[count] + 1)
                is_new = marks[mark] < first_edge
                marks[mark], count = count if is_new else marks[mark], count + is_new
                totals[np.uint64(marks[mark])] += weights[row, rank]
    return build_graph(sources[:count], targets[:count], totals, totals, label_count)


@inline_kernel
def _have_different_priors(priors: IntArray, first: int, second: int) -> bool:
    return bool(min(priors[first], priors[second]) >= 0 and priors[first] != priors[second])


@inline_kernel
def _find_best_edge(graph: Graph, adjacency: Adjacency, node: int) -> tuple[int, float]:
    """Return the node's edge of highest priority, and that priority."""
    best, best_priority, half_edge = -1, -1.0, adjacency.heads[node]
    while half_edge >= 0:
        edge = half_edge >> 1
        if graph.weights[edge] >= 0:
            first, second = graph.ends[edge, 0], graph.ends[edge, 1]
            priority = graph.weights[edge] / (graph.volumes[first] * graph.volumes[second])
            if _have_different_priors(adjacency.priors, first, second):
                priority *= CROSS_PRIOR_PRIORITY
            if priority > best_priority or (priority == best_priority and edge < best):
                best, best_priority = edge, priority
        half_edge = adjacency.successors[half_edge]
    return best, best_priority


@inline_kernel
def _contract_edge(graph: Graph, adjacency: Adjacency, edge: int) -> None:
    """Merge the edge's second end into its first."""
    ends, weights, volumes = graph.ends, graph.weights, graph.volumes
    heads, successors, marks, priors = adjacency
    kept, removed = ends[edge, 0], ends[edge, 1]
    if priors[kept] < 0 or (priors[removed] >= 0 and volumes[removed] > volumes[kept]):
        priors[kept] = priors[removed]
    volumes[kept] += volumes[removed]
    weights[edge], head = -1.0, -1
    for half_edge in (heads[kept], heads[removed]):
        while half_edge >= 0:
            successor, edge, end = successors[half_edge], half_edge >> 1, half_edge & 1
            twin = marks[ends[edge, 1 - end]]
            if weights[edge] >= 0 and twin < 0:
                marks[ends[edge, 1 - end]], ends[edge, end] = edge, kept
                successors[half_edge], head = head, half_edge
            elif weights[edge] >= 0:
                weights[twin], weights[edge] = weights[twin] + weights[edge], -1.0
            half_edge = successor
    heads[kept], heads[removed] = head, -1
    while head >= 0:
        marks[ends[head >> 1, 1 - (head & 1)]] = -1
        head = successors[head]


@kernel
def build_linkage(graph: Graph, priors: IntArray) -> tuple[IntArray, FloatArray]:
    """Agglomerate each component by a nearest-neighbour chain. Overwrites `graph` and `priors`.

    Merge `i` creates node `node_count + i`. Return each merge's children and whether their priors differ;
    and its cut, the children's volumes and its priority, which is at most that of either child.
    """
    node_count, count = len(priors), 0
    heads, successors = np.full(node_count, -1), np.full(2 * len(graph.weights), -1)
    for half_edge in range(len(successors)):
        node = graph.ends[half_edge >> 1, half_edge & 1]
        successors[half_edge], heads[node] = heads[node], half_edge
    adjacency = Adjacency(heads, successors, np.full(node_count, -1), priors)
    tree_nodes, priorities = np.arange(node_count), np.full(node_count, np.inf)
    merges, measures = np.empty((node_count, 3), np.int64), np.empty((node_count, 4))
    chain, positions, length = np.empty(node_count, np.int64), np.full(node_count, -1), 0
    for start in range(node_count):
        while length or heads[start] >= 0:
            if not length:
                chain[0], positions[start], length = start, 0, 1
            node = chain[length - 1]
            edge, priority = _find_best_edge(graph, adjacency, node)
            first, second = graph.ends[edge, 0], graph.ends[edge, 1]
            neighbor = first + second - node
            if positions[neighbor] < 0:
                chain[length], positions[neighbor], length = neighbor, length, length + 1
                continue
            while positions[neighbor] >= 0:
                length -= 1
                positions[chain[length]] = -1
            merges[count, 0], merges[count, 1] = tree_nodes[first], tree_nodes[second]
            merges[count, 2] = _have_different_priors(priors, first, second)
            measures[count, 0] = graph.weights[edge]
            measures[count, 1], measures[count, 2] = graph.volumes[first], graph.volumes[second]
            measures[count, 3] = priorities[first] = min(priority, min(priorities[first], priorities[second]))
            _contract_edge(graph, adjacency, edge)
            tree_nodes[first], count = node_count + count, count + 1
    return merges[:count], measures[:count]
