"""The record arrays that kernels read and write. Their field names are stored keys."""

from typing import Any

import numpy as np

from ..arrays import RecordArray
from ..persistence import State, read_state

# One feature in use. Its scaled value is (value - origin) * gain.
AXIS = np.dtype(
    [
        ("column", "i8"),
        ("origin", "f8"),
        ("gain", "f8"),
        ("fill", "f8"),  # Replaces a missing value: 0 in a sparse vector, otherwise NaN.
        ("vector", "i8"),  # Features with the same index are divided by their joint length. -1 for none.
        ("jitter", "f8"),  # The standard deviation of the noise added before a fit, in scaled units.
    ]
)

NEURON = np.dtype(
    [
        ("size", "f8"),  # The rows that it was fitted to.
        ("admitted_count", "i8"),  # Since then.
        ("log_peak", "f8"),
        ("max_net", "f8"),  # An event with a larger net does not fit.
        ("variance", "f8"),  # Summed over the dimensions.
        ("volume", "f8"),  # In the graph of connections.
        ("is_halo", "i8"),  # Far less dense than the rest of its mode.
        ("mode", "i8"),
        ("submode", "i8"),  # Its part of the mode at fine granularity.
        ("cluster", "i8"),  # An index into the clusters, not an id.
    ]
)

EDGE = np.dtype([("first", "i8"), ("second", "i8"), ("weight", "f8")])  # A connection between two neurons.

# Neurons with no valley between them: a cluster of the default cut, and the unit of drift and of refits.
MODE = np.dtype(
    [
        ("fitted_count", "i8"),
        ("fitted_at", "i8"),
        ("admitted_count", "i8"),  # Since the fit.
        ("repeat_count", "i8"),
        ("needs_refit", "i8"),
        ("radius_mean", "f8"),  # Of an event's distance from its neuron, relative to the neuron's size.
        ("radius_deviation", "f8"),
        ("radius_cusum", "f8"),
        ("cusum_start", "i8"),  # The event at which `radius_cusum` was last 0.
        ("change_point", "i8"),  # Rows from before this event are evicted.
        ("block_count", "i8"),  # Events since the motion filter's last update,
        ("updated_at", "i8"),  # that update's event,
        ("update_interval", "i8"),  # and the events between it and the one before.
        ("window", "f8"),  # The motion filter's memory, in events. 0 at rest.
        ("moved_at", "i8"),  # The last event at which it was moving, or 0.
        ("has_trend", "i8"),  # It has moved by more than its own width within a few of its events.
        ("is_in_formation", "i8"),  # It overlaps another mode.
    ]
)

# The vectors of each mode, in the neurons' space.
# `BIAS` is the mean residual at rest, which is not 0 where a neighbour takes part of a neuron's events.
# `OFFSET` is its movement since the memory's last update, and `TRAVEL` its net movement before that.
LAST_POINT, RESIDUAL_SUM, MEAN_RESIDUAL, VELOCITY, OFFSET, BIAS, TRAVEL = range(7)
MODE_VECTOR_COUNT = 7

CLUSTER = np.dtype(
    [
        ("id", "i8"),
        ("is_dormant", "i8"),
        ("count", "i8"),
        ("weight", "f8"),  # Its recent events, with exponential decay.
        ("tick_count", "i8"),  # Its events in this tick.
        ("return_count", "i8"),  # Its events since it became dormant.
        ("share", "f8"),  # Of recent events, when it last had one.
        ("last_seen", "f8"),  # On the stream's clock.
        ("longest_silence", "f8"),
    ]
)

# One remembered event.
ROW = np.dtype(
    [
        ("event", "i8"),
        ("priority", "f8"),  # The lowest is evicted first.
        ("unit", "i8"),
        ("neuron", "i8"),  # -1 for an outlier.
        ("merged_id", "i8"),  # The id that it had before a merge, or -1.
    ]
)

PENDING_COLUMNS = 3  # After the values of a pending row: the event's number, clock and neuron.

STREAM = np.dtype(
    [
        ("event_count", "i8"),
        ("clock", "f8"),  # Events, or seconds of event time under a half-life in time.
        ("tick_clock", "f8"),
        ("half_life", "f8"),  # 0 when the memory adapts.
        ("weight", "f8"),  # All recent events, with exponential decay.
        ("run_weight", "f8"),  # The same for runs of one label.
        ("last_cluster", "i8"),
        ("longest_silence", "f8"),  # After which a dormant cluster has returned.
        ("pending_count", "i8"),  # Rows written to the ring buffer since it was emptied.
        ("repeat_count", "i8"),  # Of outliers.
        ("outlier_rate", "f8"),
        ("outlier_cusum", "f8"),
        ("creep", "f8"),
        ("burstiness", "f8"),
        ("follows_drift", "i8"),
        ("has_alarm", "i8"),
        ("next_alarm_event", "i8"),  # Alarms wait for this event, so that the budget can recover.
        ("next_flood_event", "i8"),  # The same for a flood of outliers, which may overdraw the budget.
        ("next_refit_event", "i8"),  # The next refit of the whole model is due at this event,
        ("next_refit_clock", "f8"),  # or at this time.
        ("schedule_start", "i8"),  # Intervals between refits grow with the events since this one.
        ("budget", "f8"),  # In rows to refit, as of `budget_event`.
        ("budget_event", "i8"),
    ]
)


def records_to_state(records: RecordArray) -> State:
    return {name: records[name].copy() for name in records.dtype.names or ()}


def records_from_state(state: State, dtype: np.dtype[Any], owner: str) -> RecordArray:
    with read_state(state, owner) as stored:
        columns = {name: stored[name] for name in dtype.names or ()}
    records = np.zeros(len(next(iter(columns.values()))), dtype)
    for name, values in columns.items():
        records[name] = values
    return records
