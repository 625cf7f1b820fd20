"""The model in the input's units: clusters, their tree, and the map's image. Nothing here changes state."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import FloatArray, IntArray
from ..registry import Cluster
from ..sofm.kernels import find_winners, sum_responses, train_grid
from ..sofm.peaks import Peak
from .dtypes import OFFSET
from .state import ClustererState
from .transform import compute_label_moments, scale_rows
from .tree import TreeNode, link_neurons

IMAGE_ROWS = 512
CLUSTER_COHESION = 1e12  # Makes each cluster a subtree.


def _name_values(names: Sequence[Any], values: FloatArray) -> dict[Any, float]:
    return {name: value for name, value in zip(names, values.tolist(), strict=False) if math.isfinite(value)}


def _compute_moments(
    state: ClustererState, neuron_labels: IntArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each feature's count, mean and variance for each label of the neurons, where it is now."""
    network, axes, label_count = state.network, state.transform.axes, int(neuron_labels.max(initial=-1)) + 1
    values = state.memory.values
    if (is_sparse := axes["fill"] == 0).any():
        values = values.copy()
        values[:, axes["column"][is_sparse]] = np.nan_to_num(values[:, axes["column"][is_sparse]])
    labels = np.append(neuron_labels, -1).take(state.memory.rows["neuron"])
    counts, means, variances = compute_label_moments(values, labels, label_count)
    modes = network.neurons["mode"][np.unique(neuron_labels, return_index=True)[1]]
    means[:, axes["column"]] += state.transform.unproject(network.mode_vectors[modes, OFFSET]) / axes["gain"]
    return counts, np.where(counts > 0, means, np.nan), np.where(counts > 0, variances, np.nan)


def _compute_shares(state: ClustererState) -> FloatArray:
    weights = state.clusters["weight"]
    return np.asarray(weights / max(state.stream["weight"], weights.sum(), 1e-300))


def compute_live_shares(state: ClustererState) -> dict[int, float]:
    is_live = state.clusters["is_dormant"] == 0
    shares = zip(
        state.clusters["id"][is_live].tolist(), _compute_shares(state)[is_live].tolist(), strict=True
    )
    return dict(sorted(shares))


def describe_clusters(state: ClustererState, names: Sequence[Any], is_dormant: bool) -> dict[int, Cluster]:
    indices = np.flatnonzero(state.clusters["is_dormant"] == is_dormant)
    if not len(indices):
        return {}
    _, means, variances = _compute_moments(state, state.network.neurons["cluster"].copy())
    ids, counts, shares = (
        state.clusters["id"].tolist(),
        state.clusters["count"].tolist(),
        _compute_shares(state).tolist(),
    )
    return {
        ids[index]: Cluster(
            ids[index],
            counts[index],
            shares[index],
            _name_values(names, means[index]),
            _name_values(names, np.sqrt(variances[index])),
            *state.registry.origins[ids[index]],
        )
        for index in sorted(indices.tolist(), key=ids.__getitem__)
    }


def build_tree(state: ClustererState, names: Sequence[Any]) -> TreeNode | None:
    """Return the root. The leaves are the neurons."""
    neurons, clusters = state.network.neurons, state.network.neurons["cluster"].copy()
    if not len(neurons):
        return None
    counts, means, _ = _compute_moments(state, np.arange(len(neurons)))
    shares = (
        _compute_shares(state)[clusters] * neurons["size"] / np.bincount(clusters, neurons["size"])[clusters]
    )
    sums, neuron_counts = counts * np.nan_to_num(means), np.bincount(clusters)
    nodes: list[TreeNode] = []
    members = [[neuron] for neuron in range(len(neurons))]
    for children in [()] * len(neurons) + link_neurons(state.network, clusters, CLUSTER_COHESION).tolist():
        if children:
            members.append(members[children[0]] + members[children[1]])
        own = members[len(nodes)]
        record = state.clusters[clusters[own[0]]]
        is_cluster = len(own) == neuron_counts[clusters[own[0]]] and not np.ptp(clusters[own])
        totals = counts[own].sum(axis=0)
        center = _name_values(names, sums[own].sum(axis=0) / np.where(totals > 0, totals, np.nan))
        subtrees = tuple(sorted((nodes[child] for child in children), key=lambda node: -node.share))
        cluster = int(record["id"]) if is_cluster else None
        nodes.append(
            TreeNode(
                cluster, is_cluster and not record["is_dormant"], float(shares[own].sum()), center, subtrees
            )
        )
    return nodes[-1]


def draw_map(
    state: ClustererState, names: Sequence[Any], shape: tuple[int, int]
) -> tuple[FloatArray, list[Peak]]:
    """Lay the live clusters' rows out on a grid. Return its responses, and each cluster's brightest unit."""
    neurons, transform = state.network.neurons, state.transform
    row_clusters = state.get_row_values("cluster")
    rows = np.flatnonzero(np.append(state.clusters["is_dormant"] == 0, False).take(row_clusters))
    if not len(rows):
        return np.zeros(shape), []
    rng = np.random.default_rng(0)
    rows = np.r_[rng.choice(rows, IMAGE_ROWS), rows[np.unique(row_clusters[rows], return_index=True)[1]]]
    scaled = scale_rows(state.memory.values[rows], transform.axes)
    scaled = np.where(np.isnan(scaled), state.network.marginals[state.memory.rows["neuron"][rows], 0], scaled)
    points = np.ascontiguousarray(transform.project(scaled)[:, : transform.dimension_count])
    weights = np.ascontiguousarray(points[rng.integers(len(points), size=math.prod(shape))].T)
    progress, max_radius = np.linspace(0.0, 1.0, len(points)), max(shape) / 2
    train_grid(
        weights,
        shape[1],
        points,
        0.4 * 0.4**progress,
        max_radius ** np.maximum(0.0, 1 - 2 * progress),
        math.inf,
    )
    units, errors = find_winners(weights, points)
    responses = sum_responses(weights, points, max(2 * float(np.median(errors)), 1e-6))

    _, means, _ = _compute_moments(state, np.arange(len(neurons)))
    largest_neurons = {int(neurons["cluster"][neuron]): neuron for neuron in np.argsort(neurons["size"])}
    peaks: dict[int, Peak] = {}
    for index in np.argsort(-responses[units], kind="stable").tolist():
        if (cluster := int(row_clusters[rows[index]])) not in peaks:
            center = _name_values(names, means[largest_neurons[cluster]])
            peaks[cluster] = Peak(
                *divmod(int(units[index]), shape[1]),
                float(responses[units[index]]),
                center,
                int(state.clusters["id"][cluster]),
            )
    return responses.reshape(shape), list(peaks.values())
