"""Builds the view of a model's cluster tree, and of what each granularity would give."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import get_args

from ....models.clusterer import TreeNode
from ....models.clusterer.tree import Cut
from ....models.events.descriptions import format_number, sanitize_name
from ....models.events.model import EventModel
from ....models.events.profiles import profile_clusters
from ....models.events.summaries import build_tree, get_recent_rows
from ....models.persistence import dumps, loads
from ..model_state import ModelState
from ..pipeline import ClusteringPipeline
from ..settings import Granularity
from .tree_view import LevelCluster, LevelView, NodeView, TreeView
from .view_builder import MIN_DORMANT_SHARE
from .views import ClusterView, View, remove_share

MAX_JOIN_DEPTH = 16  # A deeper node has all its clusters as children, since a linkage may be a long chain.
MAX_PART_DEPTH = 2  # Below a cluster.
MAX_PART_FIELDS = 2
MIN_OVERLAP = 0.05  # Of the smaller of two clusters. Less is disagreement at their border.


def build_tree_view(state: ModelState, view: View, *, with_levels: bool = True) -> TreeView:
    """`view` gives the clusters' names, shares and descriptions. Each level copies and profiles the model."""
    if (pipeline := state.pipeline) is None:
        return TreeView(None, "auto", None, [])
    levels = [
        _build_level(pipeline, view, granularity) for granularity in get_args(Granularity) if with_levels
    ]
    root = build_tree(pipeline.model)
    return TreeView(_NodeBuilder(view).build_node(root, 0) if root else None, *pipeline.model.cut, levels)


def _build_level(pipeline: ClusteringPipeline, view: View, granularity: Granularity) -> LevelView:
    if pipeline.model.cut == Cut(granularity, None):
        current = view.clusters + view.earlier_clusters * view.finished
        clusters = [LevelCluster(item.share, remove_share(item.description), [item.id]) for item in current]
    else:
        model = EventModel.from_state(loads(dumps(pipeline.model.to_state())))
        model.set_cut(Cut(granularity, None))
        overlaps = _find_overlaps(pipeline.model, model)
        profiles = profile_clusters(
            pipeline.schema, model, covers_all_events=view.finished, min_dormant_share=MIN_DORMANT_SHARE
        )
        clusters = [
            LevelCluster(profile.share, remove_share(profile.description), overlaps.get(cluster, []))
            for cluster, profile in profiles.items()
            if view.finished or profile.trend != "dormant"
        ]
    return LevelView(granularity, len(clusters), sorted(clusters, key=lambda cluster: -cluster.share))


def _find_overlaps(current: EventModel, other: EventModel) -> dict[int, list[int]]:
    """Return, for each cluster of `other`, the clusters of `current` that share its sampled events."""
    rows, _, labels = get_recent_rows(current)
    current_ids, other_ids = labels.tolist(), other.label_sample(rows, current.network.table).tolist()
    current_sizes, other_sizes, overlaps = Counter(current_ids), Counter(other_ids), defaultdict(list)
    for (current_id, other_id), count in Counter(zip(current_ids, other_ids, strict=True)).most_common():
        if current_id >= 0 and count >= MIN_OVERLAP * min(current_sizes[current_id], other_sizes[other_id]):
            overlaps[other_id].append(current_id)
    shares = current.compute_shares()
    return {
        cluster: sorted(ids, key=lambda item: -shares.get(item, 0.0)) for cluster, ids in overlaps.items()
    }


class _NodeBuilder:
    def __init__(self, view: View) -> None:
        self._clusters = {cluster.id: cluster for cluster in view.clusters + view.earlier_clusters}
        self._is_finished = view.finished

    def build_node(self, node: TreeNode, depth: int) -> NodeView | None:
        """Return None if no cluster of the view is at or below `node`."""
        if node.cluster is not None:
            return (
                self._build_cluster(node, self._clusters[node.cluster])
                if node.cluster in self._clusters
                else None
            )
        subtrees = node.children if depth < MAX_JOIN_DEPTH else _list_cluster_nodes(node)
        children = [child for subtree in subtrees if (child := self.build_node(subtree, depth + 1))]
        if len(children) <= 1:
            return children[0] if children else None
        children.sort(key=lambda child: -child.share)
        return NodeView(None, None, False, sum(child.share for child in children), "", children)

    def _build_cluster(self, node: TreeNode, cluster: ClusterView) -> NodeView:
        is_live = cluster.trend != "dormant"
        share = cluster.share if is_live or self._is_finished else 0.0
        ranges = {
            item["name"]: item["high"] - item["low"] for item in cluster.fields if item["low"] is not None
        }
        parts = _build_parts(node, share / node.share, ranges, 1) if node.share else []
        return NodeView(cluster.id, cluster.name, is_live, share, remove_share(cluster.description), parts)


def _list_cluster_nodes(root: TreeNode) -> Sequence[TreeNode]:
    nodes, stack = [], [root]
    while stack:
        if (node := stack.pop()).cluster is None:
            stack += node.children
        else:
            nodes.append(node)
    return nodes


def _build_parts(node: TreeNode, scale: float, ranges: Mapping[str, float], depth: int) -> list[NodeView]:
    """Describe the children by the fields in which they differ most, relative to the cluster's `ranges`."""
    if depth > MAX_PART_DEPTH or not node.children:
        return []
    gaps = {}
    for name, value_range in ranges.items():
        if value_range and all(name in child.center for child in node.children):
            values = [child.center[name] for child in node.children]
            gaps[name] = (max(values) - min(values)) / abs(value_range)
    names = sorted(gaps, key=lambda name: -gaps[name])[:MAX_PART_FIELDS]
    names = [name for name in names if 2 * gaps[name] > gaps[names[0]]]
    return [
        NodeView(
            None,
            None,
            False,
            scale * child.share,
            ", ".join(
                f"{sanitize_name(name)} about {format_number(child.center[name], abs(ranges[name]), False)}"
                for name in names
            ),
            _build_parts(child, scale, ranges, depth + 1),
        )
        for child in node.children
    ]
