"""Splits of neurons for a `target_clusters` above the number of modes."""

from typing import NamedTuple

import numpy as np

from ..arrays import Float32Array, IntArray
from ..sofm.growing import group_rows
from ..sofm.kernels import find_winners
from ..statistics.valley import compute_moments
from .label_arrays import count_labels, map_labels
from .mixture import MIN_NEURON_SIZE, Mixture, find_principal_axis, fit_mixture
from .partition import Partition, Sample, concatenate_mixtures
from .transform import compute_label_moments

LLOYD_ITERATIONS = 4
MAX_COMPACT_NEURONS = 3
MIN_PRIOR_SHARE = 0.15
MAX_ROUNDS = 12


class Bisection(NamedTuple):
    rows: IntArray
    mixture: Mixture
    sides: IntArray  # 0 or 1 for each row.


def _run_kmeans(
    points: Float32Array, dimension_count: int, labels: IntArray, label_count: int
) -> Mixture | None:
    """Update `labels`, and return a neuron for each, or None if one has too few rows.

    Within a single mode, EM would let one neuron absorb the others.
    """
    for _ in range(LLOYD_ITERATIONS):
        centers = compute_label_moments(points, labels, label_count)[1].astype(np.float32)
        labels[:] = find_winners(centers.T.copy(), points)[0]
    is_supported = count_labels(labels, label_count).min() >= 2
    return fit_mixture(points, dimension_count, labels, 0, 0.0) if is_supported else None


def bisect_rows(sample: Sample, rows: IntArray) -> Bisection | None:
    """Fit two neurons to `rows` by 2-means, from the previous clusters or a cut across the longest axis."""
    points, dimension_count = sample.points.take(rows, axis=0), sample.dimension_count
    priors = sample.priors[rows]
    counts = np.bincount(priors + 1)[1:]
    if np.count_nonzero(counts > MIN_PRIOR_SHARE * len(rows)) >= 2:
        sides = priors == counts.argmax()
    else:
        mean, covariance = compute_moments(sample.points, rows, dimension_count)
        sides = np.einsum("rd,d->r", points[:, :dimension_count] - mean, find_principal_axis(covariance)) > 0
    labels = sides.astype(np.int64)
    mixture = _run_kmeans(points, dimension_count, labels, 2)
    return None if mixture is None else Bisection(rows, mixture, labels)


def balance_neurons(sample: Sample, partition: Partition, blobs: IntArray) -> Partition:
    """Fit again, by k-means, the neurons that share an entry of `blobs`: one neuron would describe them."""
    labels, mixture = partition.labels.copy(), Mixture(*(field.copy() for field in partition.mixture))
    rows, offsets = group_rows(map_labels(blobs, labels), len(blobs))
    for blob in np.flatnonzero(np.bincount(blobs) > 1).tolist():
        members, own_rows = np.flatnonzero(blobs == blob), rows[offsets[blob] : offsets[blob + 1]]
        cells = np.searchsorted(members, labels[own_rows])
        if fitted := _run_kmeans(sample.points[own_rows], sample.dimension_count, cells, len(members)):
            labels[own_rows] = members[cells]
            for field, values in zip(mixture, fitted, strict=True):
                field[members] = values
    return Partition(mixture, labels, partition.modes)


def _apply_bisections(partition: Partition, bisections: list[Bisection], side_modes: list[int]) -> Partition:
    """Replace the neurons of each bisection's rows, in order. `side_modes` has two modes for each."""
    labels = partition.labels.copy()
    for index, bisection in enumerate(bisections):
        labels[bisection.rows] = len(partition.modes) + 2 * index + bisection.sides
    mixture = concatenate_mixtures([partition.mixture, *(bisection.mixture for bisection in bisections)])
    modes = np.concatenate((partition.modes, np.array(side_modes, np.int64)))
    return Partition(mixture, labels, modes).keep_neurons(count_labels(labels, len(modes)) > 0)


def add_leaves(sample: Sample, partition: Partition, neuron_count: int) -> Partition:
    """Bisect each compact mode, and then the widest neurons until there are `neuron_count`."""
    first_neurons = np.unique(partition.modes, return_index=True)[1]
    is_compact = np.bincount(partition.modes) <= MAX_COMPACT_NEURONS
    candidates = first_neurons[is_compact]
    owners = np.where(
        is_compact[partition.modes], first_neurons[partition.modes], np.arange(len(partition.modes))
    )
    labels = map_labels(owners, partition.labels)
    for _ in range(MAX_ROUNDS):
        rows, offsets = group_rows(labels, len(partition.modes))
        bisections, side_modes = [], []
        for neuron in candidates[np.diff(offsets)[candidates] >= MIN_NEURON_SIZE].tolist():
            if bisection := bisect_rows(sample, rows[offsets[neuron] : offsets[neuron + 1]]):
                bisections.append(bisection)
                side_modes += [partition.modes[neuron]] * 2
        partition = _apply_bisections(partition, bisections, side_modes)
        labels = partition.labels
        if len(partition.modes) >= neuron_count:
            break
        scatters = partition.mixture.sizes * partition.mixture.covariances.trace(axis1=1, axis2=2)
        candidates = np.argsort(-scatters)[: neuron_count - len(partition.modes)]
    return partition
