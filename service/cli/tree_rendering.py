"""Renders a model's cluster tree for the terminal."""

from collections import Counter

from rich.console import Group, RenderableType
from rich.text import Text
from rich.tree import Tree

from ...models.events.descriptions import format_percent
from ..core.reporting.tree_view import LevelView, NodeView, TreeView
from ..core.reporting.views import format_count
from .terminal import escape_unprintable

MAX_LISTED_CLUSTERS = 20  # For each granularity. `--json` has all.


def render_tree(model_name: str, tree: TreeView) -> RenderableType:
    if tree.root is None:
        return Text(f"{model_name}: no clusters yet", "bold")
    cut = (
        f"--target-clusters {tree.target_clusters}"
        if tree.target_clusters
        else f"--granularity {tree.granularity}"
    )
    parts: list[RenderableType] = [Text(f"{model_name}, with {cut}", "bold"), _render_node(tree.root), ""]
    for level in tree.levels:
        is_current = not tree.target_clusters and level.granularity == tree.granularity
        headline = f"--granularity {level.granularity} gives {format_count(level.n_clusters, 'cluster')}"
        changes = [] if is_current else _describe_changes(level)
        parts += [
            Text(
                f"{headline}:" if changes else f"{headline}, as now." if is_current else f"{headline}.",
                "bold",
            ),
            *changes,
        ]
    return Group(*parts)


def _render_node(node: NodeView) -> Tree:
    label = format_percent(node.share) if node.share else "none lately"
    if node.cluster is not None:
        label = f"cluster {node.cluster}{f' ({node.name})' if node.name else ''}, {label}"
    label += f": {node.description}" if node.description else ""
    tree = Tree(Text(escape_unprintable(label), "dim" if node.cluster is None else ""))
    tree.children = list(map(_render_node, node.children))
    return tree


def _describe_changes(level: LevelView) -> list[Text]:
    """List the clusters of `level` that are not one whole current cluster."""
    part_counts = Counter(item for cluster in level.clusters for item in cluster.overlaps)
    lines = []
    for cluster in level.clusters:
        ids = ", ".join(map(str, cluster.overlaps))
        if len(cluster.overlaps) > 1:
            lines.append(f"clusters {ids} together, {format_percent(cluster.share)}: {cluster.description}")
        elif cluster.overlaps and part_counts[cluster.overlaps[0]] > 1:
            lines.append(f"part of cluster {ids}, {format_percent(cluster.share)}: {cluster.description}")
    if len(lines) > MAX_LISTED_CLUSTERS:
        lines[MAX_LISTED_CLUSTERS:] = [f"and {len(lines) - MAX_LISTED_CLUSTERS:,} more"]
    return [Text(f"  {escape_unprintable(line)}") for line in lines]
