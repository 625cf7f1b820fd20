"""One refit: some or all modes are fitted again to their remembered rows and the outliers."""

import math

import numpy as np

from .._features import Features
from ..arrays import BoolArray, IntArray
from . import partition as stages
from .bisection import add_leaves, balance_neurons
from .drift import find_fast_modes
from .formation import Formation, build_formation
from .label_arrays import compact_labels, count_labels, find_majorities, map_labels, renumber_labels
from .labeling import MAX_NEURONS
from .margins import choose_margins
from .matching import match_clusters
from .mixture import MIN_NEURON_SIZE
from .motion import inherit_motion, is_drifting
from .network import build_network, fit_baselines, join_networks
from .partition import Partition, Sample
from .preprocessing import fit_axes, fit_projection
from .row_selection import select_distinct_rows, select_informative_rows
from .serial_dependence import choose_blur, get_dependence
from .state import ClustererState
from .transform import complete_rows, scale_rows
from .tree import Cut, cut_tree
from .trends import can_follow_drift

MAX_MODES = 2048
ROWS_PER_MODE = 40
UNIT_COUNT, MIN_UNIT_SIZE, MAX_UNIT_SIZE = 512, 2.0, 8.0
MIN_NEW_SHARE = 0.1
GAUSSIAN_ENTROPY_EXCESS = 0.176  # Per dimension, of a Gaussian fitted to a uniform distribution.
DISPLACEMENT = 4  # Of fast modes during a fit, in multiples of the range of the points.

# Above this share of rows in groups too small to be modes, the memory doubles, up to the given capacity.
MAX_CLUMPED_SHARE, MAX_CLUMPED_CAPACITY = 0.3, 2**15


def refit_modes(
    state: ClustererState, is_selected: BoolArray, features: Features, cut: Cut, rng: np.random.Generator
) -> None:
    """Refit the modes `is_selected`. If that is all of them, the transform is fitted again too."""
    memory, network, stream, is_global = state.memory, state.network, state.stream, bool(is_selected.all())
    row_modes, previous_clusters = state.get_row_values("mode"), state.get_row_values("cluster")
    is_in_region = np.append(is_selected, True).take(row_modes)
    rows = np.flatnonzero(is_in_region)
    if len(rows) < MIN_NEURON_SIZE:
        return

    # 1. Turn the rows into points.
    values, axes = memory.values.take(rows, axis=0), state.transform.axes
    if is_global:
        blur = choose_blur(state.streams, is_drifting(state), values, memory.rows["neuron"].copy())
        axes = fit_axes(values, features.names, features.sort_columns(), blur)
    if not len(axes):
        return
    scaled = scale_rows(values, axes)
    distinct = select_distinct_rows(scaled, axes["jitter"])
    distinct = distinct[select_informative_rows(scaled, row_modes[rows])[distinct]]
    if len(distinct) < MIN_NEURON_SIZE:
        distinct = np.arange(len(rows))
    is_new = memory.rows["unit"][rows] < 0
    replay_share = 1 - (is_new[distinct].sum() + 1) / (is_new.sum() + 1)
    if len(distinct) < len(rows) / 2 and is_new[distinct].mean() < MIN_NEW_SHARE:
        # Only replays have arrived. To judge the same rows again would only add chance changes.
        is_in_region[rows[distinct]] = False
        memory.keep_rows(~is_in_region)
        return
    row_count = len(memory.rows) * len(distinct) / len(rows)
    rows, scaled = rows[distinct], scaled.take(distinct, axis=0)
    completed = complete_rows(
        scaled, axes, memory.rows["event"][rows], memory.rows["neuron"][rows], network.neurons["mode"]
    )
    transform, points = (
        fit_projection(axes, completed, rng)
        if is_global
        else (state.transform, state.transform.project(completed))
    )
    # A fast mode's rows are fitted far from the others, so that it can pass through a slow one.
    is_fast = np.append(find_fast_modes(network.modes), False).take(row_modes[rows])
    displacement = DISPLACEMENT * np.ptp(points[:, 0]) if is_fast.any() else 0.0
    points[is_fast, 0] += displacement
    log_density = (
        math.log(row_count) - transform.log_volume - GAUSSIAN_ENTROPY_EXCESS * transform.dimension_count
    )
    noise_share = np.count_nonzero(row_modes < 0) / len(row_modes) if len(is_selected) else 0.0
    sample = Sample(
        points,
        transform.dimension_count,
        row_modes[rows],
        log_density,
        noise_share,
        row_count,
        get_dependence(state.streams),
    )

    # 2. Train the map, and find the neurons and modes.
    units = memory.rows["unit"][rows]
    connections, clumped_share = stages.connect_points(
        sample, units, min(max(row_count / UNIT_COUNT, MIN_UNIT_SIZE), MAX_UNIT_SIZE)
    )
    is_kept = ~is_selected[network.neurons["mode"]]
    kept_mode_count, kept_neuron_count = int((~is_selected).sum()), int(is_kept.sum())
    kept_cluster_count = len(set(network.neurons["cluster"][is_kept].tolist()))
    target_count = max(0, cut.target_clusters - kept_cluster_count) if cut.target_clusters else None
    margins, part_margins = choose_margins(
        state, cut, target_count, int(is_selected.sum()), 1 + 2 * replay_share
    )
    part_sample, submodes = sample._replace(priors=previous_clusters[rows]), None
    if part_margins is None:
        partition = stages.find_modes(sample, units, connections, margins)
    else:
        parts = stages.find_modes(part_sample, units, connections, part_margins)
        modes, blobs = stages.group_neurons(sample, connections, parts, margins, is_strict=True)
        if target_count:
            parts = balance_neurons(sample, parts, blobs)
        partition, submodes = (
            parts._replace(modes=compact_labels(modes)),
            map_labels(parts.modes, parts.labels),
        )
    if target_count and 0 < len(partition.modes) < target_count:
        partition = add_leaves(part_sample, partition, target_count)
    partition = _enforce_limits(
        state, sample, partition, MAX_MODES - kept_mode_count, MAX_NEURONS - kept_neuron_count
    )
    if displacement:
        is_displaced = find_majorities(partition.labels, is_fast.astype(np.int64), len(partition.modes))
        partition.mixture.centers[is_displaced > 0, 0] -= displacement
    is_clumped = clumped_share > MAX_CLUMPED_SHARE
    if is_global:  # Moving a mode's rows would tear apart the groups within it.
        stream["follows_drift"] = can_follow_drift(state.streams, axes) and not (is_clumped or blur.session)
    new_network = build_network(partition, connections, completed)
    for name in ("fitted_at", "cusum_start", "updated_at"):
        new_network.modes[name] = stream["event_count"]
    if submodes is not None:
        new_network.neurons["submode"] = find_majorities(
            partition.labels, submodes, len(partition.modes)
        ).clip(0)
    if stream["follows_drift"] and partition.mode_count:
        fit_baselines(new_network, partition, transform.project(scaled))
    if (stream["follows_drift"] or not is_global) and network.modes["moved_at"].any():
        sources = find_majorities(
            map_labels(partition.modes, partition.labels), sample.priors, partition.mode_count
        )
        inherit_motion(state, new_network, transform, sources)

    # 3. Install them beside the modes that were not selected, and match the ids.
    successors = find_majorities(memory.rows["neuron"][rows], partition.labels, len(is_kept))
    state.network, state.transform = join_networks(network, is_selected, new_network, successors), transform
    memory.rows["neuron"] = renumber_labels(memory.rows["neuron"], is_kept)
    memory.rows["neuron"][rows] = np.where(partition.labels >= 0, partition.labels + kept_neuron_count, -1)
    is_kept_unit = count_labels(memory.rows["unit"][~is_in_region], memory.rows["unit"].max() + 1) > 0
    memory.rows["unit"] = renumber_labels(memory.rows["unit"], is_kept_unit)
    memory.rows["unit"][rows] = units + is_kept_unit.sum()
    is_in_region[rows] = False  # What remains are the rows that were not fitted.
    if is_in_region.any():
        memory.keep_rows(~is_in_region)
    _correct_weights(state, kept_neuron_count)
    apply_cut(state, cut, previous_clusters[~is_in_region])

    memory.limit = max(memory.limit, ROWS_PER_MODE * len(state.network.modes))
    is_full = len(memory.rows) >= 0.75 * memory.capacity
    if is_global and is_clumped and is_full and memory.limit < MAX_CLUMPED_CAPACITY:
        memory.limit *= 2
    if stream["follows_drift"] and len(state.network.modes) > 1:
        state.formation = build_formation(state.network, state.formation, int(stream["event_count"]))
    else:
        state.formation = Formation.create_empty()


def apply_cut(state: ClustererState, cut: Cut, previous_clusters: IntArray) -> None:
    """Cut the tree into clusters. `previous_clusters` holds each remembered row's cluster so far."""
    neurons = state.network.neurons
    neurons["cluster"] = cut_tree(
        state.network, cut, find_majorities(state.memory.rows["neuron"], previous_clusters, len(neurons))
    )
    match_clusters(
        state, previous_clusters, state.get_row_values("cluster"), int(neurons["cluster"].max(initial=-1)) + 1
    )


def _enforce_limits(
    state: ClustererState, sample: Sample, partition: Partition, max_modes: int, max_neurons: int
) -> Partition:
    """Drop modes past the limits: first the dormant ones, then the newly found, smallest first."""
    neuron_counts = np.bincount(partition.modes)
    if len(neuron_counts) <= max_modes and len(partition.modes) <= max_neurons:
        state.is_at_limit &= len(neuron_counts) == max_modes
        return partition
    priors = find_majorities(map_labels(partition.modes, partition.labels), sample.priors, len(neuron_counts))
    ranks = np.append(np.where(state.find_live_modes(), 0, 2), 1)[priors]
    order = np.lexsort((-np.bincount(partition.modes, partition.mixture.sizes), ranks))
    is_kept = np.zeros(len(order), np.bool_)
    is_kept[order[np.cumsum(neuron_counts[order]) <= max_neurons][:max_modes]] = True
    state.is_at_limit = bool((ranks[~is_kept] < 2).any())
    return partition.keep_modes(is_kept)


def _correct_weights(state: ClustererState, first_neuron: int) -> None:
    """Raise the weight of a mode that has fewer rows than its share of events: a young or a changed one."""
    row_modes, neurons, bin_count = (
        state.get_row_values("mode") + 1,
        state.network.neurons[first_neuron:],
        len(state.network.modes) + 1,
    )
    recent_counts = np.bincount(row_modes[-128:], minlength=bin_count)
    recent_shares = (recent_counts - 2 * np.sqrt(recent_counts)) / recent_counts.sum()
    ratios = recent_shares * len(row_modes) / np.bincount(row_modes, minlength=bin_count).clip(1)
    neurons["log_peak"] += np.log(ratios.clip(1))[neurons["mode"] + 1]
