"""An `EventModel`'s clusters, tree and map, in the events' own units. Nothing here changes state."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import FloatArray, IntArray
from ..clusterer import TreeNode
from ..cuts import join_nodes
from ..fields.columns import Column, ColumnTransformer
from ..fields.field import NUMERIC_ROLES
from ..registry import Cluster
from ..sofm.peaks import Peak
from .model import EventModel
from .modes import ModeModel
from .sample import SampledRows, concatenate_rows

EMPTY_MAP: tuple[FloatArray, Sequence[Peak]] = np.zeros((0, 0)), ()


def describe_clusters(model: EventModel) -> tuple[dict[int, Cluster], dict[int, Cluster]]:
    """Return the live and the dormant clusters. Centres and spreads are of the numeric columns."""
    sample, shares = model.get_settled_sample(), model.compute_shares()
    numeric = ColumnTransformer(_list_numeric_columns(model))
    clusters = {}
    for event_type in model.types.values():
        modes, moments = event_type.modes, {}
        if modes and not modes.is_categorical:
            own_clusters = modes.clusterer.clusters | modes.clusterer.dormant
            moments = {modes.ids[mode.id]: (mode.center, mode.spread) for mode in own_clusters.values()}
        for cluster in event_type.list_ids():
            stratum = sample.strata.get(cluster)
            if cluster not in moments and stratum:
                moments[cluster] = _compute_moments(numeric, stratum.get_recent_rows(sample.capacity))
            center, spread = moments.get(cluster, ({}, {}))
            upper = _convert_center(
                numeric.columns, {name: center[name] + spread.get(name, 0.0) for name in center}
            )
            center = _convert_center(numeric.columns, center)
            spread = {name: upper[name] - center[name] for name in center}
            count, origin = stratum.count if stratum else 0, model.ledger.origins[cluster]
            clusters[cluster] = Cluster(cluster, count, shares.get(cluster, 0.0), center, spread, *origin)
    dormant = {cluster: clusters[cluster] for cluster in sorted(clusters.keys() - shares.keys())}
    return {cluster: clusters[cluster] for cluster in shares}, dormant


def list_dormant_ids(model: EventModel) -> list[int]:
    return sorted(model.registry.list_ids() - model.compute_shares().keys())


def get_recent_rows(model: EventModel) -> tuple[SampledRows, FloatArray, IntArray]:
    """Return the recent sample of every cluster, each row's weight, and the cluster that it would get now."""
    sample, shares = model.get_settled_sample(), model.compute_shares()
    shares[-1] = max(1 - sum(shares.values()), 0.0)
    parts = {
        label: stratum.get_recent_rows(sample.capacity) for label, stratum in sorted(sample.strata.items())
    }
    sizes = np.array([len(part.values) for part in parts.values()])
    weights = np.repeat([shares.get(label, 0.0) for label in parts] / np.maximum(sizes, 1), sizes)
    rows = concatenate_rows(parts.values())
    return rows, weights / (weights.sum() or 1), model.label_sample(rows)


def build_tree(model: EventModel) -> TreeNode | None:
    """Return the root. Above the types it is their linkage, and below each type the tree of its modes."""
    numbers, merges = model.network.link_types() if model.options.finds_types else ([0], [])
    live, dormant = describe_clusters(model)
    shares, nodes = model.registry.compute_type_shares(), []
    for number in numbers:
        event_type = model.types[number]
        if event_type.modes and (root := event_type.modes.clusterer.tree):
            nodes.append(_translate_node(model, event_type.modes, root, shares[number], live, dormant))
        elif cluster := None if event_type.modes else (live | dormant)[event_type.cluster]:
            nodes.append(TreeNode(cluster.id, cluster.id in live, cluster.share, cluster.center, ()))
        else:
            nodes.append(TreeNode(None, False, shares[number], {}, ()))
    return join_nodes(nodes, merges) if live or dormant else None


def draw_map(model: EventModel) -> tuple[FloatArray, Sequence[Peak]]:
    """Return the responses and the peaks of the commonest type that has a map."""
    shares = model.registry.compute_type_shares()
    for number in sorted(shares, key=lambda number: -shares[number]):
        if (modes := model.types[number].modes) and not modes.is_categorical and shares[number]:
            peaks = [
                replace(
                    peak,
                    center=_convert_center(model.transformer.columns, peak.center),
                    cluster=modes.ids[peak.cluster],
                )
                for peak in modes.clusterer.peaks
            ]
            return modes.clusterer.responses, peaks
    return EMPTY_MAP


def _translate_node(
    model: EventModel,
    modes: ModeModel,
    node: TreeNode,
    type_share: float,
    live: Mapping[int, Cluster],
    dormant: Mapping[int, Cluster],
) -> TreeNode:
    cluster = None if node.cluster is None else modes.ids[node.cluster]
    children = tuple(
        _translate_node(model, modes, child, type_share, live, dormant) for child in node.children
    )
    center = _convert_center(_list_numeric_columns(model), node.center)
    if cluster is not None and modes.is_categorical:
        center = (live.get(cluster) or dormant[cluster]).center
    return TreeNode(cluster, cluster in live, node.share * type_share, center, children)


def _list_numeric_columns(model: EventModel) -> list[Column]:
    return [column for column in model.transformer.columns if column.role in NUMERIC_ROLES]


def _convert_center(columns: list[Column], center: Mapping[Any, float]) -> dict[Any, float]:
    return {
        column.name: float(column.inverse_transform(center[column.name]))
        for column in columns
        if column.name in center and math.isfinite(center[column.name])
    }


def _compute_moments(
    transformer: ColumnTransformer, rows: SampledRows
) -> tuple[dict[Any, float], dict[Any, float]]:
    matrix = transformer.transform_values(rows.values)
    (indices,) = (~np.isnan(matrix)).any(axis=0).nonzero()
    names, matrix = [transformer.names[index] for index in indices.tolist()], matrix[:, indices]
    is_present = ~np.isnan(matrix)
    counts = is_present.sum(axis=0)
    means = matrix.sum(axis=0, where=is_present) / counts
    deviations = np.sqrt(((matrix - means) ** 2).sum(axis=0, where=is_present) / counts)
    return dict(zip(names, means.tolist(), strict=True)), dict(zip(names, deviations.tolist(), strict=True))
