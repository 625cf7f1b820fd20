"""Candidate one-dimensional projections of standardized rows, for the valley test."""

from collections.abc import Iterator

import numpy as np

from ..arrays import Float32Array
from ..statistics.descriptive import compute_quantiles

MAX_ROWS = 2000  # More rows barely improve a direction.
# Bounds the time for wide rows, whose clusters appear in the leading principal components.
MAX_COMPONENTS = 32
ROWS_PER_COMPONENT = 8  # With fewer, projection pursuit on whitened rows finds a gap in any data.
# Approximate directions suffice, so there are few starts and iterations.
KMEANS_CLUSTER_COUNTS, KMEANS_ITERATIONS = (2, 3, 5, 8), 6
BIMODAL_STARTS, SKEWED_STARTS, PURSUIT_ITERATIONS = 12, 4, 20


def find_projections(
    rows: Float32Array, n_training: int, rng: np.random.Generator
) -> tuple[Float32Array, Float32Array]:
    """Return two projections x rows matrices, fitted on the first `n_training` rows.

    The first has directions of high variance. The second has whitened directions, which separate thin,
    parallel clusters but overfit more easily.
    """
    training = rows[: min(n_training, MAX_ROWS)]
    training = np.clip(training, *compute_quantiles(training, [0.01, 0.99]))
    mean = training.mean(axis=0)
    training -= mean
    axes, variances = _compute_principal_axes(training, rng)
    scores = training @ axes
    variance_directions, fisher_directions = [np.eye(len(variances), dtype=np.float32)], []
    for centers, residuals in _run_kmeans(scores, rng):
        differences = (centers[:, None] - centers)[np.tri(len(centers), len(centers), -1, np.bool_)].T
        variance_directions.append(differences)
        # Fisher's discriminant, with a shrinkage that grows as the rows get fewer.
        scatter = (residuals.T @ residuals).astype(np.float64) / len(scores)
        shrinkage = scatter.trace() / len(scores) + 1e-9
        fisher_directions.append(np.linalg.solve(scatter + shrinkage * np.eye(len(scatter)), differences))
    n_whitened = max(2, len(scores) // ROWS_PER_COMPONENT)
    deviations = np.sqrt(variances[:n_whitened])
    pursuit_directions = np.zeros((len(variances), BIMODAL_STARTS + SKEWED_STARTS))
    pursuit_directions[:n_whitened] = (
        _run_projection_pursuit(scores[:, :n_whitened] / deviations, rng) / deviations[:, None]
    )
    components = axes.T @ (rows - mean).T
    return (
        np.vstack(
            [
                np.hstack(variance_directions).T @ components,
                *_compute_radial_volumes(components[:3] / np.sqrt(variances[:3, None])),
            ]
        ),
        np.hstack([*fisher_directions, pursuit_directions], dtype=np.float32).T @ components,
    )


def _compute_radial_volumes(components: Float32Array) -> list[Float32Array]:
    """Return the 2-D and 3-D ball volume at each row's radius, in which a ring or shell is a mode."""
    squares = np.minimum(components**2, 1e6).cumsum(axis=0)
    return [squares[n_dimensions - 1] ** (n_dimensions / 2) for n_dimensions in range(2, len(squares) + 1)]


def _compute_principal_axes(
    rows: Float32Array, rng: np.random.Generator
) -> tuple[Float32Array, Float32Array]:
    scores = rows.astype(np.float64)
    if rows.shape[1] <= 2 * MAX_COMPONENTS:
        basis = np.eye(rows.shape[1])
    else:
        basis = rng.standard_normal((rows.shape[1], 2 * MAX_COMPONENTS))
        for _ in range(3):
            basis = np.linalg.qr(scores.T @ (scores @ basis)).Q
        scores = scores @ basis
    variances, axes = np.linalg.eigh(scores.T @ scores / len(rows))
    leading = slice(None, -MAX_COMPONENTS - 1, -1)
    return (basis @ axes[:, leading]).astype(np.float32), variances[leading].clip(1e-9).astype(np.float32)


def _run_kmeans(rows: Float32Array, rng: np.random.Generator) -> Iterator[tuple[Float32Array, Float32Array]]:
    """Yield the centers and the residuals for each of KMEANS_CLUSTER_COUNTS, started from random rows.

    The runs share one array of runs x centers, in which the unused centers attract no row.
    """
    is_unused = np.arange(max(KMEANS_CLUSTER_COUNTS)) >= np.array(KMEANS_CLUSTER_COUNTS)[:, None]
    offsets = np.where(is_unused, np.float32(np.inf), np.float32(0)).reshape(-1, 1)
    centers, columns = (
        rows[np.resize(rng.permutation(len(rows)), is_unused.size)],
        np.ascontiguousarray(rows.T),
    )
    for _ in range(KMEANS_ITERATIONS):
        affinities = centers @ columns - ((centers**2).sum(axis=1, keepdims=True) / 2 + offsets)
        affinities = affinities.reshape(*is_unused.shape, -1)
        is_member = affinities == affinities.max(axis=1, keepdims=True)
        memberships = is_member.reshape(len(centers), -1).astype(np.float32)
        centers = memberships @ rows / np.maximum(memberships.sum(axis=1, keepdims=True), 1)
    runs = centers.reshape(*is_unused.shape, -1), affinities.argmax(axis=1), KMEANS_CLUSTER_COUNTS
    for own_centers, labels, cluster_count in zip(*runs, strict=True):
        yield own_centers[:cluster_count], rows - own_centers[labels]


def _run_projection_pursuit(whitened: Float32Array, rng: np.random.Generator) -> Float32Array:
    """Iterate two fixed-point contrasts: one for equal modes, one for a small mode beside a large one."""
    directions = rng.standard_normal((BIMODAL_STARTS + SKEWED_STARTS, whitened.shape[1]), np.float32)
    damping = np.repeat(np.array([0.7, 0], np.float32), [BIMODAL_STARTS, SKEWED_STARTS])[:, None]
    columns = np.ascontiguousarray(whitened.T)
    for _ in range(PURSUIT_ITERATIONS):
        directions /= np.sqrt((directions**2).sum(axis=1, keepdims=True)) + 1e-12
        projections = directions @ columns
        np.tanh(3 * projections[:BIMODAL_STARTS], out=projections[:BIMODAL_STARTS])
        projections[BIMODAL_STARTS:] **= 2
        directions = projections @ whitened / len(whitened) - damping * directions
    return directions.T
