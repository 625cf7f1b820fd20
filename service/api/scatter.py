"""Builds the dashboard's scatter plot from a model's reservoir."""

import numpy as np
from litestar.exceptions import ClientException

from ...models.arrays import BoolArray, FloatArray, IntArray
from ...models.events.model import EventModel
from ...models.events.summaries import get_recent_rows, list_dormant_ids
from ...models.fields.field import NUMERIC_ROLES, Role
from ...models.projection import (
    MIN_SILHOUETTE_GAIN,
    Plane,
    compute_silhouette,
    find_best_plane,
    find_binary_columns,
    fit_ellipses,
    jitter_binary_columns,
)
from ..core.model_state import ModelState
from .axis_ticks import compute_ticks
from .schemas import Axis, Outline, Scatter

MAX_POINTS = 2000
GOLDEN_RATIO = (5**0.5 - 1) / 2
AXIS_MARGIN = 0.08
OUTLIER_QUANTILE = 0.002  # Excluded from the axis limits, so that a few outliers do not compress the rest.
MAX_OUTLINED_CLUSTERS = 32  # The largest. They alone get ellipses, and determine the projection.
MAX_OUTLINED_TEXT_CLUSTERS = 8  # Fitted to more, the plane serves the small ones at the large ones' cost.
INTEGER_JITTER = 0.35  # Either way, so that a gap remains between two consecutive integers.


class ScatterBuilder:
    """Keeps its projection while that still separates the clusters, so that drift is visible."""

    def __init__(self) -> None:
        self._plane: Plane | None = None
        self._plane_columns: list[str] = []
        self._plane_clusters: set[int] = set()
        self._silhouette = 0.0

    def build_scatter(
        self, model: ModelState, time: float, axes: tuple[str, str] | None, dormant_ids: list[int]
    ) -> Scatter:
        """`axes` names two columns to use instead of a projection. Other dormant clusters are hidden."""
        pipeline, scatter = model.pipeline, Scatter(model.counts.accepted, time)
        if pipeline is None:
            return scatter
        all_columns = pipeline.model.transformer.columns
        # Templates have no geometry, so only the numbers beside them are drawn.
        is_log = any(column.role is Role.TEMPLATE for column in all_columns)
        indices = [i for i, column in enumerate(all_columns) if not is_log or column.role in NUMERIC_ROLES]
        names = [all_columns[index].name for index in indices]
        text_fields = {field.name for field in pipeline.schema.fields if field.role is Role.TEXT}
        scatter.columns = [all_columns[i].name for i in indices if all_columns[i].field not in text_fields]
        if unknown := [name for name in axes or () if name not in scatter.columns]:
            raise ClientException(f"The model has no column {unknown[0]!r}. `columns` lists those it has.")
        if not names:
            return scatter
        rows, labels = _select_rows(pipeline.model, dormant_ids)
        if not len(labels):
            return scatter
        rows, shares = rows[:, indices], pipeline.model.compute_shares()
        cluster_ids = sorted(set(labels.tolist()) - {-1}, key=lambda cluster: -shares.get(cluster, 0.0))
        outlined_ids = cluster_ids[: MAX_OUTLINED_TEXT_CLUSTERS if text_fields else MAX_OUTLINED_CLUSTERS]

        axis_names = list(axes or (names if len(names) <= 2 else []))
        if axis_names:
            rows = rows[:, [names.index(name) for name in axis_names]]
            points, titles = jitter_binary_columns(_jitter_integers(rows)), [*axis_names, ""]
            if len(axis_names) == 1:  # A random y coordinate avoids overplotting.
                points = np.column_stack([points, np.random.default_rng(0).normal(size=len(points))])
            is_complete = np.isfinite(points).all(axis=1)
            rows, points, labels = rows[is_complete], points[is_complete], labels[is_complete]
        else:
            rows, is_fitted = _jitter_integers(rows), np.isin(labels, [*outlined_ids, -1])
            plane = self._select_plane(rows[is_fitted], labels[is_fitted], names)
            points = plane.project(jitter_binary_columns(rows))
            titles = ["" if text_fields else plane.describe_axis(index, names) for index in range(2)]
        chains = fit_ellipses(points, np.where(np.isin(labels, outlined_ids), labels, -1))
        ellipses = [(cluster, ellipse) for cluster, chain in chains.items() for ellipse in chain]

        def build_axis(index: int) -> Axis:
            extents = [end for _, ellipse in ellipses for end in ellipse.get_extent(index)]
            low, high = _compute_limits(points[:, index], extents)
            if index >= len(axis_names):
                return Axis(titles[index], low, high, [])
            values, column = rows[:, index], all_columns[indices[names.index(axis_names[index])]]
            ticks = compute_ticks(values, low, high, column.inverse_transform, is_integer=_is_integer(values))
            return Axis(titles[index], low, high, ticks)

        scatter.x, scatter.y = build_axis(0), build_axis(1)
        scatter.points = [
            (x, y, label) for (x, y), label in zip(points.tolist(), labels.tolist(), strict=True)
        ]
        scatter.ellipses = [Outline(id, item.center.tolist(), item.axes.tolist()) for id, item in ellipses]
        return scatter

    def _select_plane(self, rows: FloatArray, labels: IntArray, columns: list[str]) -> Plane:
        clusters, jittered_rows = set(labels[labels >= 0].tolist()), jitter_binary_columns(rows)
        plane = self._plane if columns == self._plane_columns else None
        silhouette = compute_silhouette(plane.project(jittered_rows), labels) if plane else 0.0
        if plane and clusters == self._plane_clusters and silhouette > self._silhouette - MIN_SILHOUETTE_GAIN:
            return plane
        candidate = find_best_plane(rows, labels)
        candidate_silhouette = compute_silhouette(candidate.project(jittered_rows), labels)
        if plane is None or candidate_silhouette > silhouette + MIN_SILHOUETTE_GAIN / 4:
            plane, silhouette = candidate, candidate_silhouette
        self._plane, self._silhouette = plane, silhouette
        self._plane_columns, self._plane_clusters = columns, clusters
        return plane


def _select_rows(model: EventModel, dormant_ids: list[int]) -> tuple[FloatArray, IntArray]:
    """Return the encoded rows to draw, and their labels."""
    sampled, weights, labels = get_recent_rows(model)
    if not len(labels):
        return np.zeros((0, 0)), labels
    is_shown = _subsample_rows(weights, labels) & ~np.isin(labels, list_dormant_ids(model))
    is_shown |= np.isin(labels, dormant_ids)
    return model.transform_rows(sampled.take(is_shown)), labels[is_shown]


def _subsample_rows(weights: FloatArray, labels: IntArray) -> BoolArray:
    """Thin the rows that the reservoir overrepresents: outliers, and the older rows of each cluster."""
    groups = np.unique(labels, return_inverse=True)[1]
    max_weights = np.zeros(groups.max() + 1)
    np.maximum.at(max_weights, groups, weights)
    probabilities = np.minimum((weights / np.maximum(max_weights[groups], 1e-300)) ** 2, weights * MAX_POINTS)
    # A fixed low-discrepancy sequence, so that points do not flicker between requests.
    return np.asarray(probabilities > np.arange(1, len(weights) + 1) * GOLDEN_RATIO % 1)


def _is_integer(values: FloatArray) -> bool:
    return np.array_equal(values, np.rint(values), equal_nan=True)


def _jitter_integers(rows: FloatArray) -> FloatArray:
    """Add noise to the columns of counts, so that equal values do not overplot. Binary ones are unchanged."""
    is_count = np.array(list(map(_is_integer, rows.T))) & ~find_binary_columns(rows)
    return np.asarray(
        rows + is_count * np.random.default_rng(0).uniform(-INTEGER_JITTER, INTEGER_JITTER, rows.shape)
    )


def _compute_limits(values: FloatArray, ellipse_extents: list[float]) -> tuple[float, float]:
    bounds = np.quantile(values, [OUTLIER_QUANTILE, 1 - OUTLIER_QUANTILE]).tolist() if len(values) else [0.0]
    low, high = min(bounds + ellipse_extents), max(bounds + ellipse_extents)
    margin = AXIS_MARGIN * (high - low) or max(1.0, abs(low) * AXIS_MARGIN)
    return low - margin, high + margin
