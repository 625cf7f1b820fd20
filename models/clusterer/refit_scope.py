"""What has changed: the memory's update, collisions of moving modes, and the modes that need a refit."""

import math

import numpy as np

from ..arrays import BoolArray
from ..quadratic.ellipsoids import compute_nets
from .drift import find_fast_modes
from .dtypes import OFFSET, PENDING_COLUMNS, TRAVEL
from .label_arrays import rank_from_latest, renumber_labels
from .labeling import label_rows
from .matching import match_clusters
from .mixture import MIN_NEURON_SIZE
from .network import Network, join_networks
from .state import ClustererState
from .transform import scale_rows
from .trends import acquire_trends, can_follow_drift

RESERVED_ROWS_PER_MODE, RESERVED_ROWS_PER_NEURON = 32, 12
ROWS_PER_WINDOW = 4  # Kept by a fast mode. Older rows have a shape that it may have lost.

# Squared distances from a neuron, as fractions of the largest that fits it.
COLLISION_RATIO, NEIGHBOR_RATIO, OUTLIER_RATIO = 0.15, 1.5, 2.5
COLLISION_ROWS = 150  # Enough to tell two Gaussians from one.


def _relabel_incomplete_rows(state: ClustererState) -> None:
    """Label rows by the features that they have. Otherwise a neuron could live on its own imputed values."""
    memory, axes = state.memory, state.transform.axes
    if len(state.network.neurons) and np.isnan(memory.values.sum()):
        rows = np.flatnonzero(np.isnan(memory.values[:, axes["column"][np.isnan(axes["fill"])]]).any(axis=1))
        indices = np.arange(len(state.network.neurons))
        memory.rows["neuron"][rows] = label_rows(memory.values[rows], indices, state.labeler_handle)[0]


def update_memory(state: ClustererState, rng: np.random.Generator) -> None:
    """Admit the pending rows, move each drifting mode's rows to where it is now, and evict."""
    memory, network, stream, transform = state.memory, state.network, state.stream, state.transform
    pending, half_life = memory.get_pending(int(stream["pending_count"])), float(stream["half_life"])
    values, notes = pending[:, : memory.width], pending[:, memory.width :]
    offsets, columns = network.mode_vectors[:, OFFSET], transform.axes["column"]
    if has_moved := offsets.any():
        values[:, columns] -= transform.unproject(notes[:, PENDING_COLUMNS:]) * transform.shift_factors
    memory.admit_rows(values, notes, half_life, rng)
    _relabel_incomplete_rows(state)
    if has_moved:
        shifts = np.zeros((len(offsets) + 1, memory.width))
        shifts[:-1, columns] = transform.unproject(offsets) * transform.shift_factors
        memory.values += shifts.take(state.get_row_values("mode"), axis=0)
        network.centers += offsets[network.neurons["mode"]]
        network.marginals[:, 0] += transform.unproject(offsets)[network.neurons["mode"]]
        network.mode_vectors[:, TRAVEL] += offsets
        offsets[:] = 0.0
    if can_follow_drift(state.streams, transform.axes):
        acquire_trends(state)
    modes = state.get_row_values("mode")
    reserves = np.maximum(
        RESERVED_ROWS_PER_MODE, RESERVED_ROWS_PER_NEURON * np.bincount(network.neurons["mode"])
    )
    change_points, is_member = (
        np.append(network.modes["change_point"], 0),
        network.modes["is_in_formation"] > 0,
    )
    # If one of several overlapping modes lost its rows alone, its neighbours would absorb it.
    change_points[:-1][is_member] = change_points[:-1][is_member].max(initial=0)
    is_outdated = memory.rows["event"] < change_points.take(modes)
    if (is_fast := find_fast_modes(network.modes)).any():
        max_ranks = np.append(np.where(is_fast, ROWS_PER_WINDOW * network.modes["window"], np.inf), np.inf)
        is_outdated |= rank_from_latest(modes) > max_ranks.take(modes)
    memory.evict_rows(
        modes, reserves, is_outdated, stream["clock"] * math.log(2) / half_life if half_life else -math.inf
    )
    stream["pending_count"] = 0
    memory.reset_pending(memory.capacity, transform.dimension_count)


def _find_touching_modes(
    state: ClustererState, is_source: BoolArray, max_ratio: float, is_mutual: bool = False
) -> BoolArray:
    """Return a mask of the modes `is_source` that have a centre near another mode, and of those others."""
    network, modes = state.network, state.network.neurons["mode"]
    sources, max_nets = np.flatnonzero(is_source[modes]), max_ratio * network.neurons["max_net"]
    nets = compute_nets(state.labeler.blocks, network.centers[sources].astype(np.float32))[:, : len(modes)]
    is_touching = (nets < max_nets) & (modes[sources, None] != modes)
    if is_mutual and is_touching.any():
        nets = compute_nets(state.labeler.blocks, network.centers.astype(np.float32))[:, sources]
        is_touching &= (nets < max_nets[sources]).T
    has_contact = is_touching.any(axis=0)
    has_contact[sources] |= is_touching.any(axis=1)
    return np.bincount(modes, has_contact) > 0


def handle_collisions(state: ClustererState) -> None:
    """Where a moving mode has met another, keep only the latest rows of both, and request their refit.

    Older rows were moved with the mode's estimated centre, which is unreliable while two modes overlap.
    """
    is_colliding = _find_touching_modes(
        state, state.network.modes["window"] > 0, COLLISION_RATIO, is_mutual=True
    )
    is_fast = find_fast_modes(state.network.modes)
    if np.count_nonzero(is_colliding & is_fast) == 1:
        is_colliding &= is_fast
    if is_colliding.any():
        state.network.modes["needs_refit"][is_colliding] = 1
        row_modes = state.get_row_values("mode")
        state.memory.keep_rows(
            ~np.append(is_colliding, False).take(row_modes) | (rank_from_latest(row_modes) <= COLLISION_ROWS)
        )


def absorb_stalled_mode(state: ClustererState, cluster: int, seed: int) -> bool:
    """Merge a silent `cluster` into a neighbour if it stopped against it while moving. Return whether so."""
    network, neurons = state.network, state.network.neurons
    is_own = np.bincount(neurons["mode"], neurons["cluster"] == cluster) > 0
    own_neurons = np.flatnonzero(is_own[neurons["mode"]])
    now, last_seen = state.stream["event_count"], state.clusters["last_seen"][cluster]
    if (
        network.modes["moved_at"][is_own].min() <= max(0, now - 4 * (now - last_seen))
        or (neurons["cluster"][own_neurons] != cluster).any()
    ):
        return False
    update_memory(state, np.random.default_rng([seed, now]))
    state.prepare_labeler()
    ratios = (
        compute_nets(state.labeler.blocks, network.centers[own_neurons].astype(np.float32)).min(axis=0)[
            : len(neurons)
        ]
        / neurons["max_net"]
    )
    ratios[~(state.find_live_modes() & ~is_own)[neurons["mode"]]] = np.inf
    if ratios.min() > NEIGHBOR_RATIO:
        return False
    previous, is_kept = state.get_row_values("cluster"), ~is_own[neurons["mode"]]
    neurons["cluster"][own_neurons] = neurons["cluster"][ratios.argmin()]
    neurons["cluster"] -= neurons["cluster"] > cluster
    match_clusters(state, previous, state.get_row_values("cluster"), len(state.clusters) - 1)
    state.network = join_networks(
        network,
        is_own,
        Network.create_empty(network.centers.shape[1], network.marginals.shape[2]),
        np.full(len(neurons), -1),
    )
    state.memory.rows["neuron"] = renumber_labels(state.memory.rows["neuron"], is_kept)
    state.memory.keep_rows(previous != cluster)
    state.prepare_labeler()
    return True


def select_modes(state: ClustererState) -> BoolArray:
    """Return a mask of the modes that have changed, their neighbours, and those with outliers nearby."""
    neurons, transform, is_changed = (
        state.network.neurons,
        state.transform,
        state.network.modes["needs_refit"] > 0,
    )
    outliers = np.flatnonzero(state.memory.rows["neuron"] < 0)[-64:]
    scaled = scale_rows(state.memory.values[outliers], transform.axes)
    scaled[np.isnan(scaled)] = 0.0
    points = np.ascontiguousarray(transform.project(scaled)[:, : transform.dimension_count])
    is_near = (
        compute_nets(state.labeler.blocks, points)[:, : len(neurons)] < OUTLIER_RATIO * neurons["max_net"]
    )
    has_outliers = np.bincount(neurons["mode"], is_near.sum(axis=0) >= MIN_NEURON_SIZE) > 0
    return is_changed | has_outliers | _find_touching_modes(state, is_changed, NEIGHBOR_RATIO)
