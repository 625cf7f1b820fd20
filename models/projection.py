"""Projection of labelled rows to two dimensions for plots, and ellipses for their clusters."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from .arrays import BoolArray, FloatArray, IntArray

MAX_COLUMNS = 64  # A few hundred rows cannot estimate a covariance of many more.
SHRINKAGE = 0.002  # Of the total variance: keeps a column that is constant in each cluster finite.
REWEIGHTING_ITERATIONS = 40  # The best iteration is kept.
MIN_ELLIPSE_ROWS = 5  # An ellipse has five parameters.
MIN_SEGMENT_ROWS, MAX_SPLIT_DEPTH = 8, 4  # A curved cluster is drawn as at most 16 segments.
# Segments are used if their area is below this fraction of a single ellipse's.
MAX_SEGMENTED_AREA_RATIO = 0.6
MAX_SPLIT_AREA_RATIO = 1.12  # The halves of a Gaussian cluster have 1.2 times its area, and are not split.
# Splits are tried across the major axis and both diagonals.
SPLIT_NORMALS = np.array([[0, 1, -1], [1, 1, 1]])
CONTOUR_RADII = (1.177, 2.448)  # The Mahalanobis distances that contain 50% and 95% of a Gaussian.
FLAG_JITTER = 0.08  # Spreads a flag's two values into bands that do not overlap.
GOOD_SILHOUETTE = 0.75  # About that of two spherical clusters whose 95% ellipses touch.
MAX_MAGNITUDE = 1e100  # The squares of larger values overflow.
MIN_SILHOUETTE_GAIN = 0.08  # A smaller gain is not visible.


@dataclass(frozen=True)
class Plane:
    """Two directions over some of the columns, in units of each column's `scale`."""

    columns: IntArray
    origin: FloatArray
    scale: FloatArray
    directions: FloatArray

    def project(self, rows: FloatArray) -> FloatArray:
        """Project `rows` onto the plane. A missing value is imputed with the column's mean."""
        return np.nan_to_num((rows[:, self.columns] - self.origin) / self.scale) @ self.directions

    def describe_axis(self, axis: int, names: Sequence[Hashable]) -> str:
        """Name the one or two columns with the largest loadings on `axis`, and their relative sign."""
        weights = self.directions[:, axis]
        dominant = [i for i in np.argsort(-abs(weights))[:2] if abs(weights[i]) > abs(weights).max() / 3]
        conjunction = " and " if weights[dominant].prod() > 0 else " against "
        return "mostly " + conjunction.join(str(names[self.columns[i]]) for i in dominant) if dominant else ""


@dataclass(frozen=True)
class Ellipse:
    """The contour at one standard deviation: the unit circle times `axes`, translated to `center`."""

    center: FloatArray
    axes: FloatArray

    @classmethod
    def from_points(cls, points: FloatArray) -> Ellipse:
        variances, directions = np.linalg.eigh(np.cov(points.T))
        return cls(points.mean(axis=0), directions * np.sqrt(variances.clip(0)))

    def get_extent(self, axis: int) -> tuple[float, float]:
        """Return the minimum and maximum of the outer contour along `axis`."""
        half = CONTOUR_RADII[-1] * np.linalg.norm(self.axes[axis])
        return float(self.center[axis] - half), float(self.center[axis] + half)


def find_binary_columns(rows: FloatArray) -> BoolArray:
    """Return a mask of the columns that hold only 0, 1 and NaN."""
    return np.asarray(((rows == 0) | (rows == 1) | np.isnan(rows)).all(axis=0))


def jitter_binary_columns(rows: FloatArray) -> FloatArray:
    """Add noise to the binary columns, so that equal rows do not overplot."""
    flags = np.flatnonzero(find_binary_columns(rows))
    jittered = np.where(np.abs(rows) < MAX_MAGNITUDE, rows, np.nan)
    jittered[:, flags] += np.random.default_rng(0).normal(0, FLAG_JITTER, (len(rows), len(flags)))
    return jittered


def find_best_plane(rows: FloatArray, labels: IntArray) -> Plane:
    """Find the plane that best separates the clusters, or has the most variance if there are under two.

    Binary columns split each cluster into fragments, so they are used only if the others do not suffice.
    """
    numbers = np.flatnonzero(~find_binary_columns(rows))
    rows = jitter_binary_columns(rows)
    all_columns = np.arange(rows.shape[1])
    if len(numbers) in (0, len(all_columns)):
        return _fit_plane(rows, labels, all_columns)
    numeric_plane = _fit_plane(rows, labels, numbers)
    score = compute_silhouette(numeric_plane.project(rows), labels)
    if score > GOOD_SILHOUETTE:
        return numeric_plane
    full_plane = _fit_plane(rows, labels, all_columns)
    return (
        full_plane
        if compute_silhouette(full_plane.project(rows), labels) > score + MIN_SILHOUETTE_GAIN
        else numeric_plane
    )


def compute_silhouette(points: FloatArray, labels: IntArray) -> float:
    """Return the centroid-based silhouette, averaged over clusters. It is near 1 for separated ones."""
    ids, groups = np.unique(labels[labels >= 0], return_inverse=True)
    if len(ids) < 2:
        return 0.0
    points = points[labels >= 0]
    deviations = (points - _compute_centroids(points, groups)[groups]).std(axis=0)
    points = points / np.where(deviations > 0, deviations, 1)
    distances = np.linalg.norm(points[:, None] - _compute_centroids(points, groups), axis=2)
    own_distances = distances[np.arange(len(points)), groups]
    distances[np.arange(len(points)), groups] = np.inf
    nearest_other = distances.min(axis=1)
    widths = (nearest_other - own_distances) / np.maximum(
        np.maximum(own_distances, nearest_other), np.finfo(float).tiny
    )
    return float(_compute_centroids(widths[:, None], groups).mean())


def fit_ellipses(points: FloatArray, labels: IntArray) -> dict[int, list[Ellipse]]:
    """Fit one ellipse to each elliptical cluster, and a chain to a curved one, topmost first."""
    ellipses = {}
    is_complete = np.isfinite(points).all(axis=1)
    for cluster in np.unique(labels[labels >= 0]).tolist():
        members = points[is_complete & (labels == cluster)]
        if len(members) >= MIN_ELLIPSE_ROWS:
            segments = _split_into_segments(
                members, MAX_SPLIT_DEPTH if len(members) >= 4 * MIN_SEGMENT_ROWS else 0
            )
            segments = (
                segments
                if sum(map(_estimate_area, segments)) < MAX_SEGMENTED_AREA_RATIO * _estimate_area(members)
                else [members]
            )
            ellipses[cluster] = sorted(
                map(Ellipse.from_points, segments), key=lambda segment: -segment.get_extent(1)[1]
            )
    return ellipses


def _split_into_segments(points: FloatArray, max_depth: int) -> list[FloatArray]:
    """Recursively bisect `points` into the segments whose ellipses have the least total area."""
    if not max_depth or len(points) < 2 * MIN_SEGMENT_ROWS:
        return [points]
    ellipse = Ellipse.from_points(points)
    sides = ((points - ellipse.center) @ np.linalg.pinv(ellipse.axes).T @ SPLIT_NORMALS < 0).T
    splits = [(points[side], points[~side]) for side in sides]
    splits = [split for split in splits if min(map(len, split)) >= MIN_SEGMENT_ROWS]
    if not splits:
        return [points]
    halves = min(splits, key=lambda split: sum(map(_estimate_area, split)))
    if sum(map(_estimate_area, halves)) > MAX_SPLIT_AREA_RATIO * _estimate_area(points):
        return [points]
    segments = [segment for half in halves for segment in _split_into_segments(half, max_depth - 1)]
    return segments if sum(map(_estimate_area, segments)) < _estimate_area(points) else [points]


def _estimate_area(points: FloatArray) -> float:
    """Return a value proportional to the ellipse's area, with a small-sample correction."""
    return float(np.sqrt(abs(np.linalg.det(np.cov(points.T)))) * (1 + 4 / len(points)))


def _compute_centroids(rows: FloatArray, groups: IntArray) -> FloatArray:
    members = groups == np.arange(groups.max() + 1)[:, None]
    return np.asarray(members @ rows / members.sum(axis=1, keepdims=True))


def _fit_plane(rows: FloatArray, labels: IntArray, columns: IntArray) -> Plane:
    is_assigned = labels >= 0
    if not is_assigned.any():
        is_assigned = ~is_assigned
    groups = np.unique(labels[is_assigned], return_inverse=True)[1]
    present = np.ma.masked_invalid(rows[is_assigned][:, columns])
    origin = present.mean(axis=0).filled(0)
    scale = present.std(axis=0).filled(0)
    scale[scale == 0] = 1
    standardized = ((present - origin) / scale).filled(0)

    centers = _compute_centroids(standardized, groups)
    selected = np.sort(np.argsort(-centers.var(axis=0), kind="stable")[:MAX_COLUMNS])
    directions = np.zeros((len(selected), 2))
    if len(selected) <= 2:
        directions[: len(selected), : len(selected)] = np.eye(len(selected))
    else:
        directions = _compute_discriminants(standardized[:, selected], groups, centers[:, selected])
    # An eigenvector's sign is arbitrary; fixing it stops the picture from flipping.
    directions *= np.where(directions[np.abs(directions).argmax(axis=0), [0, 1]] < 0, -1, 1)
    return Plane(columns[selected], origin[selected], scale[selected], directions)


def _compute_discriminants(rows: FloatArray, groups: IntArray, centers: FloatArray) -> FloatArray:
    """Compute Fisher's discriminants, reweighted towards the cluster pairs that overlap most.

    Without weights, distant clusters determine both axes, and nearby ones overlap.
    """
    residuals = rows - centers[groups]
    within = residuals.T @ residuals / len(rows) + SHRINKAGE * np.eye(rows.shape[1])
    # With fewer than three clusters, the remaining axes take the largest within-cluster variance.
    tie_breaker = 1e-4 * within @ within / np.trace(within)
    first, second = np.triu_indices(len(centers), 1)
    differences = centers[first] - centers[second]
    weights = 1 / (1 + (differences * np.linalg.solve(within, differences.T).T).sum(axis=1))
    candidates = []
    for _ in range(REWEIGHTING_ITERATIONS):
        directions = np.array(
            linalg.eigh((differences.T * weights) @ differences + tie_breaker, within)[1][:, :-3:-1]
        )
        overlaps = 1 / (1 + ((differences @ directions) ** 2).sum(axis=1))
        candidates.append((overlaps.sum(), directions))
        weights = weights * (overlaps / overlaps.max(initial=0)) ** 0.1
        weights = weights / weights.max(initial=0)
    return min(candidates, key=lambda candidate: candidate[0])[1]
