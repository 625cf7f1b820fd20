"""When to refit, and what.

The whole model is refitted at intervals that grow in proportion to its age. Every other refit answers an
alarm, and is paid from a budget that each event adds to, counted in rows.
"""

import math

import numpy as np

from .._features import Features
from ..arrays import BoolArray, IntArray
from .activity import find_activity_changes
from .memory import DEFAULT_CAPACITY, MIN_CAPACITY
from .mixture import MIN_NEURON_SIZE
from .refit import apply_cut, refit_modes
from .refit_scope import absorb_stalled_mode, handle_collisions, select_modes, update_memory
from .serial_dependence import TICK_EVENTS, get_stride
from .state import ClustererState
from .stream import OUTLIER_THRESHOLD, is_refit_due
from .tree import Cut

FIXED_COST = 512  # Of any refit, in rows.
UPDATE_COST = 1 / 16  # Per remembered row, of an alarm that leads to no fit.
UNIT_COST_DIMENSIONS = 16  # A wider row costs more, in proportion.
EARLY_ROWS_PER_EVENT, MIN_ROWS_PER_EVENT = 2.0, 0.2
MAX_BUDGET, RESERVED_BUDGET = 3.0, 0.125  # Times the memory's capacity. The reserve is for new clusters.
MAX_OVERDRAFT = 1.0  # Times the capacity.
MAX_OUTLIER_BACKOFF = 0.1  # False alarms, as heavy tails raise, double the expected outlier rate up to this.
MAX_INTERVAL_EVENTS = 2**19
# Without changes, an interval is this multiple of the time since the last. A small new cluster would raise no
# alarm among frequent outliers, so they prevent that.
QUIET_FACTOR, MAX_QUIET_OUTLIER_RATE = 2, 0.005


def compute_earnings(event_count: int, capacity: int) -> float:
    """Return the rows that the first `event_count` events pay for. The rate falls once the memory is full."""
    fill = event_count / capacity
    return MIN_ROWS_PER_EVENT * event_count + EARLY_ROWS_PER_EVENT * capacity * (
        fill if fill < 1 else 3 - 2 / math.sqrt(fill)
    )


def add_features(state: ClustererState, feature_count: int) -> None:
    """Make room for new features, and refit as often as at the start, since they may show new clusters."""
    stream, width = state.stream, state.memory.width
    # A vocabulary grows word by word, so wide rows get spare columns.
    state.memory.add_columns(max(feature_count, width * 5 // 4 if width > 64 else 0))
    state.prepare_labeler()
    if len(state.network.modes):
        stream["schedule_start"] = stream["event_count"]
        stream["next_refit_event"] = min(stream["next_refit_event"], stream["event_count"] + 8 * TICK_EVENTS)


def change_cut(state: ClustererState, features: Features, cut: Cut, seed: int) -> None:
    """Apply `cut`. One below the modes needs a refit of the remembered rows, to find the parts of each."""
    mode_count = len(state.network.modes)
    if mode_count and cut.is_below_modes(mode_count):
        rng = np.random.default_rng([seed, int(state.stream["event_count"])])
        update_memory(state, rng)
        refit_modes(state, np.ones(mode_count, np.bool_), features, cut, rng)
        state.memory.reset_pending(state.memory.capacity, state.transform.dimension_count)
    if mode_count:
        apply_cut(state, cut, state.get_row_values("cluster"))
        state.prepare_labeler()


def update_activity(state: ClustererState, seed: int) -> None:
    """Make silent clusters dormant, and dormant ones that receive events live again."""
    stream, now = state.stream, int(state.stream["event_count"])
    for index in find_activity_changes(state.clusters, state.streams).tolist():
        cluster = state.clusters[index]
        if cluster["is_dormant"]:
            stream["longest_silence"] = max(stream["longest_silence"], cluster["longest_silence"])
        elif absorb_stalled_mode(state, index, seed):
            return  # The indices have changed. The next tick finds the rest again.
        else:
            stream["weight"], cluster["weight"] = max(1.0, stream["weight"] - cluster["weight"]), 0.0
        state.registry.record_change(
            "appeared" if cluster["is_dormant"] else "vanished", [int(cluster["id"])], now
        )
        cluster["is_dormant"], cluster["return_count"] = not cluster["is_dormant"], 0
        state.prepare_labeler()


def run_refit(state: ClustererState, features: Features, cut: Cut, seed: int, min_interval: int) -> None:
    """Refit what is due, as far as the budget allows, and schedule what follows."""
    stream, memory = state.stream, state.memory
    now = int(stream["event_count"])
    is_scheduled = now >= stream["next_refit_event"]
    if not is_refit_due(state.streams):
        return
    capacity = max(memory.capacity, min(memory.limit, DEFAULT_CAPACITY))
    earned = compute_earnings(now, capacity) - compute_earnings(int(stream["budget_event"]), capacity)
    budget = min(stream["budget"] + earned, MAX_BUDGET * capacity)
    rng, stride = np.random.default_rng([seed, now]), get_stride(state.streams)
    row_cost = stride * max(1.0, state.transform.dimension_count / UNIT_COST_DIMENSIONS)
    update_memory(state, rng)
    if state.network.modes["window"].any():
        state.prepare_labeler()
        handle_collisions(state)

    is_selected, row_modes = np.ones(len(state.network.modes), np.bool_), state.get_row_values("mode")
    min_budget = float(FIXED_COST)
    if not is_scheduled:
        is_selected, lacking_count = _select_affordable_modes(state, row_modes, budget / row_cost)
        if lacking_count:  # Further alarms would spend the budget before it sufficed.
            min_budget = min(
                max(budget + row_cost * lacking_count + FIXED_COST / 8, FIXED_COST), MAX_BUDGET * capacity
            )
        row_count = int(np.append(is_selected, True).take(row_modes).sum())
        budget -= row_cost * row_count + (
            FIXED_COST + len(state.clusters)
            if row_count >= MIN_NEURON_SIZE
            else FIXED_COST / 8 + len(row_modes) * UPDATE_COST
        )
    change_count = state.registry.n_changes
    if is_scheduled or is_selected.any() or stream["outlier_cusum"] >= OUTLIER_THRESHOLD:
        refit_modes(state, is_selected, features, cut, rng)
    is_false_alarm = stream["outlier_cusum"] >= OUTLIER_THRESHOLD and state.registry.n_changes == change_count
    backoff_rate = min(stream["outlier_rate"] * (2 if is_false_alarm else 0.9), MAX_OUTLIER_BACKOFF)
    stream["outlier_cusum"] = stream["has_alarm"] = 0
    sparse_count = np.count_nonzero(state.get_row_values("is_halo"))  # Outliers have -1.
    stream["outlier_rate"] = max(backoff_rate, (sparse_count + 1) / (len(memory.rows) + 1000))
    if is_selected.all():
        stream["next_refit_event"] = now + max(_choose_interval(state, stride), min_interval)
        stream["next_refit_clock"] = stream["clock"] + (stream["half_life"] or math.inf)
    rate = compute_earnings(now + 1, capacity) - compute_earnings(now, capacity)
    stream["budget"], stream["budget_event"] = budget, now
    stream["next_alarm_event"] = now + max(TICK_EVENTS, math.ceil((min_budget - budget) / rate))
    stream["next_flood_event"] = now + math.ceil((FIXED_COST - budget - MAX_OVERDRAFT * capacity) / rate)
    memory.reset_pending(stream["next_refit_event"] - now + TICK_EVENTS, state.transform.dimension_count)
    state.prepare_labeler()


def _choose_interval(state: ClustererState, stride: int) -> int:
    """Return the events until the next refit of the whole model."""
    now, start, network = int(state.stream["event_count"]), int(state.stream["schedule_start"]), state.network
    factor = min(stride, 2)  # Dependent events add little evidence.
    interval = factor * (now - start) // 4
    # More rows add little once the memory is full, or if each cluster is one neuron that touches no other.
    is_separated = len(network.neurons) == len(network.modes) > 1 and not len(network.edges)
    if now - start > (MIN_CAPACITY if is_separated else stride * state.memory.capacity):
        interval *= 2 * factor
        if state.stream["outlier_rate"] < MAX_QUIET_OUTLIER_RATE:
            changes = state.registry.changes
            interval = max(interval, QUIET_FACTOR * (now - max(changes[-1].event if changes else 0, start)))
    return min(interval, MAX_INTERVAL_EVENTS)


def _select_affordable_modes(
    state: ClustererState, row_modes: IntArray, budget: float
) -> tuple[BoolArray, float]:
    """Return all modes if most rows are affected, or those affected, or none, which leaves the outliers.

    Also return the rows by which `budget` falls short of the modes that are affected.
    """
    modes = state.network.modes
    row_counts = np.bincount(row_modes + 1, minlength=len(modes) + 1)
    budget -= RESERVED_BUDGET * state.memory.capacity
    is_expired = state.stream["clock"] >= state.stream["next_refit_clock"]
    if not len(modes) or (budget >= len(row_modes) and (is_expired or 10 * row_counts[0] > len(row_modes))):
        return np.ones(len(modes), np.bool_), 0.0
    is_selected = modes["needs_refit"] > 0
    if budget >= row_counts[0] + row_counts[1:][is_selected].sum():
        is_selected = select_modes(state)
    lacking_count = max(0.0, row_counts[0] + row_counts[1:][is_selected].sum() - budget) * is_selected.any()
    return is_selected & (lacking_count == 0), lacking_count
