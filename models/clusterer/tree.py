"""The cluster tree over the neurons, and its cuts. Modes are whole subtrees, and are the default cut."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from ..arrays import FloatArray, IntArray
from ..validation import require_choice, require_positive_integer
from .graph import build_graph, build_linkage
from .network import Network

Granularity = Literal["coarse", "auto", "fine"]

NEAREST_MODE_COUNT = 16
DISTANT_WEIGHT = 0.05  # The coupling of two modes at distance 0: that at which they would be one.
MIN_RELATIVE_JUMP = 0.6  # Three groups in a row give 1.1 for two clusters, and often less for three.
CLUSTER_HYSTERESIS = 2.0
PART_COHESION = 1e6  # The refit has chosen the parts. The tree only corrects their number.


class Cut(NamedTuple):
    granularity: Granularity
    target_clusters: int | None

    def is_below_modes(self, mode_count: int) -> bool:
        return (
            self.granularity == "fine" if self.target_clusters is None else self.target_clusters > mode_count
        )


DEFAULT_CUT = Cut("auto", None)


def validate_cut(granularity: Granularity, target_clusters: int | None) -> Cut:
    require_choice("granularity", granularity, *get_args(Granularity))
    if target_clusters is None:
        return Cut(granularity, None)
    return Cut(granularity, require_positive_integer("target_clusters", target_clusters))


@dataclass(frozen=True, slots=True)
class TreeNode:
    """A group of events. `cluster` is its id if it is a cluster of the current cut, live or dormant."""

    cluster: int | None
    is_live: bool
    share: float
    center: dict[Any, float]
    children: tuple[TreeNode, ...]


def _compute_squared_distances(centers: FloatArray) -> FloatArray:
    distances = np.zeros((len(centers), len(centers)))
    for column in centers.T:
        distances += np.square(column[:, None] - column)
    return distances


def link_neurons(network: Network, parts: IntArray, cohesion: float) -> IntArray:
    """Return each merge's children, closest first. Connections within a part count `cohesion` times."""
    neurons, edges, modes = network.neurons, network.edges, network.neurons["mode"].copy()
    # Modes that do not touch are joined much as in Ward's method, by their nearest neurons.
    representatives, volumes = np.unique(modes, return_index=True)[1], np.bincount(modes, neurons["volume"])
    neuron_counts, order = np.bincount(modes), np.argsort(modes, kind="stable")
    starts, volumes = neuron_counts.cumsum() - neuron_counts, volumes / neuron_counts
    distances = _compute_squared_distances(network.centers[order])
    distances = np.minimum.reduceat(np.minimum.reduceat(distances, starts), starts, axis=1)
    np.fill_diagonal(distances, np.inf)
    nearest = np.argsort(distances, axis=1, kind="stable")[:, : min(NEAREST_MODE_COUNT, len(volumes) - 1)]
    earlier = np.where(np.tri(len(volumes), k=-1, dtype=bool), distances, np.inf).argmin(axis=1)
    sources = np.r_[np.repeat(np.arange(len(volumes)), nearest.shape[1]), 1 : len(volumes)]
    targets = np.r_[nearest.ravel(), earlier[1:]]
    variance = np.average(neurons["variance"], weights=neurons["size"])
    weak_weights = (
        DISTANT_WEIGHT
        * (volumes[sources] + volumes[targets])
        * (variance / (variance + distances[sources, targets]))
    )

    # Negligible edges keep every mode and every part connected.
    _, part_representatives, part_indices = np.unique(parts, return_index=True, return_inverse=True)
    sources = np.r_[
        edges["first"], representatives[sources], representatives[modes], part_representatives[part_indices]
    ]
    targets = np.r_[edges["second"], representatives[targets], 0 : len(modes), 0 : len(modes)]
    weights = np.r_[edges["weight"], weak_weights, np.full(2 * len(modes), 1e-6)]
    weights *= np.where((parts[sources] == parts[targets]) & (parts[sources] >= 0), cohesion, 1.0)
    graph = build_graph(sources, targets, weights, weights, len(modes))
    merges, measures = build_linkage(graph._replace(volumes=neurons["volume"].copy()), modes)
    order, nodes = np.argsort(-measures[:, 3], kind="stable"), np.arange(len(modes) + len(merges))
    nodes[len(modes) + order] = nodes[len(modes) :].copy()
    return nodes[merges[order, :2]]


def _compute_ward_costs(network: Network, merges: IntArray) -> FloatArray:
    """Return the scatter that each merge adds."""
    sizes, centers, costs = list(network.neurons["size"]), list(network.centers), np.empty(len(merges))
    for index, (first, second) in enumerate(merges.tolist()):
        sizes.append(sizes[first] + sizes[second])
        shift, fraction = centers[second] - centers[first], sizes[second] / sizes[-1]
        centers.append(centers[first] + fraction * shift)
        costs[index] = sizes[first] * fraction * np.square(shift).sum() + 1e-300
    return costs


def cut_tree(network: Network, cut: Cut, previous_clusters: IntArray) -> IntArray:
    """Return each neuron's cluster, numbered from 0. Its cluster so far, or -1, breaks near ties."""
    neurons, mode_count = network.neurons, len(network.modes)
    if not mode_count or cut == DEFAULT_CUT:
        return neurons["mode"].copy()
    parts = neurons["submode"] * mode_count + neurons["mode"]
    if cut == ("fine", None):
        return np.unique(parts, return_inverse=True)[1]
    if cut.is_below_modes(mode_count):
        merges = link_neurons(network, parts, PART_COHESION)
    else:
        merges = link_neurons(network, previous_clusters, CLUSTER_HYSTERESIS)
    count = cut.target_clusters or mode_count
    if cut.target_clusters is None and mode_count > 2:
        # The coarse cut is the finest level above the modes at which the cost of a merge clearly jumps.
        jumps = np.diff(np.log(np.sort(_compute_ward_costs(network, merges)[1 - mode_count :])))
        count = mode_count - 1 - int((jumps >= MIN_RELATIVE_JUMP * jumps.max()).argmax())
    roots = np.arange(len(neurons) + len(merges))
    for merge in range(len(neurons) - count - 1, -1, -1):
        roots[merges[merge]] = roots[len(neurons) + merge]
    return np.unique(roots[: len(neurons)], return_inverse=True)[1]
