"""Which remembered rows are evidence for a fit."""

import math

import numpy as np

from ..arrays import BoolArray, Float32Array, FloatArray, IntArray
from .mixture import MIN_NEURON_SIZE
from .transform import compute_label_moments

MAX_CONTINUOUS_JITTER = 0.01  # A feature with a finer resolution repeats only when an event is replayed,
MIN_ATOM_SIZE = 16  # or when so many events are identical that they are a cluster.
MIN_LOG_CELLS = math.log(500)
MIN_COMPLETE_SHARE = 0.3
MAX_MISSING_Z = 3.0  # Incomplete rows whose mean differs by more may be a cluster of their own.


def select_distinct_rows(scaled: Float32Array, jitters: FloatArray) -> IntArray:
    """Return the indices of the rows to fit. Replays of a row are no new evidence, and are omitted."""
    keys = np.einsum(
        "rc,c->r", np.where(np.isnan(scaled), 0, scaled), np.sqrt(np.arange(2.0, scaled.shape[1] + 2))
    )
    ordered = np.sort(keys)
    is_boundary = np.concatenate(([True], ordered[1:] != ordered[:-1], [True]))
    if is_boundary.all():
        return np.arange(len(keys))
    bounds = is_boundary.nonzero()[0]
    starts, counts = bounds[:-1], bounds[1:] - bounds[:-1]
    # With this many lattice points in a cluster, a row repeats only when its event is replayed.
    is_continuous = (
        jitters.min() < MAX_CONTINUOUS_JITTER or np.log(2 * jitters).clip(max=0).sum() < -MIN_LOG_CELLS
    )
    copy_count = int(np.sort(counts)[len(counts) // 2])
    if not (is_continuous and len(starts) >= 2 * MIN_ATOM_SIZE):
        copy_count = min(copy_count, len(starts) // 16)
    strides = np.full(len(counts), 2 * copy_count if copy_count > 1 else 1)
    strides[is_continuous & (counts < MIN_ATOM_SIZE)] = MIN_ATOM_SIZE
    if (np.minimum(strides, counts) == 1).all():
        return np.arange(len(keys))
    ranks = np.arange(len(keys)) - np.repeat(starts, counts)
    return np.asarray(np.sort(np.argsort(keys, kind="stable")[ranks % np.repeat(strides, counts) == 0]))


def select_informative_rows(scaled: Float32Array, modes: IntArray) -> BoolArray:
    """Return a mask without a mode's incomplete rows, if it has enough complete ones that are like them.

    Imputed values follow the model, so they would confirm any chance split in it.
    """
    is_complete = ~np.isnan(scaled.sum(axis=1))
    if is_complete.all():
        return np.asarray(is_complete)
    row_counts = np.bincount(modes + 1)
    is_redundant = np.bincount(modes + 1, is_complete) >= (MIN_COMPLETE_SHARE * row_counts).clip(
        MIN_NEURON_SIZE
    )
    moments = compute_label_moments(scaled, 2 * (modes + 1) + is_complete, 2 * len(row_counts))
    counts, means, variances = (array.reshape(len(row_counts), 2, -1) for array in moments)
    errors = variances.max(axis=1) * (1 / counts.clip(1)).sum(axis=1)
    differs = (np.square(means[:, 0] - means[:, 1]) > MAX_MISSING_Z**2 * errors) & (counts[:, 0] > 0)
    return np.asarray(is_complete | ~(is_redundant & ~differs.any(axis=1))[modes + 1])
