"""Cuts and trees for the clusterers whose trees are built over their clusters."""

from collections.abc import Container, Iterable, Sequence

import numpy as np
lazy from scipy.cluster import hierarchy

from .clusterer.tree import TreeNode
from .registry import Cluster


def join_nodes(leaves: Sequence[TreeNode], merges: Iterable[tuple[int, int]]) -> TreeNode:
    """Return the root. Merge i joins two nodes into node len(leaves) + i."""
    nodes = list(leaves)
    for first, second in ((nodes[first], nodes[second]) for first, second in merges):
        share = first.share + second.share
        fraction = second.share / share if share else 0.5
        center = {
            name: value + fraction * (second.center[name] - value)
            for name, value in first.center.items()
            if name in second.center
        }
        nodes.append(TreeNode(None, False, share, center, (first, second)))
    return nodes[-1]


def link_clusters(clusters: Sequence[Cluster], live_ids: Container[int]) -> TreeNode | None:
    """Return the average linkage of the centres of `clusters`, which have the same features."""
    leaves = [TreeNode(item.id, item.id in live_ids, item.share, item.center, ()) for item in clusters]
    if len(leaves) < 2:
        return leaves[0] if leaves else None
    linkage = hierarchy.linkage(np.array([list(leaf.center.values()) for leaf in leaves]), "average")
    return join_nodes(leaves, ((int(first), int(second)) for first, second in linkage[:, :2]))
