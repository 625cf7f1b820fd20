"""The remembered events that the map summarises and that neurons are fitted to."""

import math

import numpy as np

from ..arrays import BoolArray, FloatArray, IntArray, RecordArray
from ..persistence import State, read_state
from .dtypes import PENDING_COLUMNS, ROW, records_from_state, records_to_state
from .label_arrays import rank_from_latest
from .preprocessing import MAX_MAGNITUDE
from .serial_dependence import REFERENCE_ROWS, TICK_EVENTS

DEFAULT_CAPACITY = 4096  # About 80 rows for each of 50 clusters, and 40 for a group of 1%.
MIN_CAPACITY = 256
MAX_VALUE_COUNT = 2**21  # Wide events get fewer rows,
MIN_WIDE_CAPACITY = 1024  # down to this many.


class Memory:
    """Rows in order of arrival, and a ring buffer of the latest, which join them at the next refit.

    Each row draws a priority that rises with its arrival, and the highest stay: a sample that thins
    exponentially with age (Cormode et al., forward decay). Each mode keeps a reserve of rows however old.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.admitted_count = 0
        self.values: FloatArray = np.zeros((0, 0))
        self.rows: RecordArray = np.zeros(0, ROW)
        self.recent: FloatArray = np.zeros((TICK_EVENTS + REFERENCE_ROWS, 0))
        self.pending: FloatArray = np.zeros((1, PENDING_COLUMNS))

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    @property
    def capacity(self) -> int:
        return min(self.limit, max(MIN_WIDE_CAPACITY, MAX_VALUE_COUNT // max(1, self.width)))

    def add_columns(self, width: int) -> None:
        """Widen the rows to `width`. The new features have had no value so far."""
        count, position = width - self.width, self.width
        self.values, self.recent, self.pending = (
            np.hstack([array[:, :position], np.full((len(array), count), np.nan), array[:, position:]])
            for array in (self.values, self.recent, self.pending)
        )

    def reset_pending(self, row_count: int, dimension_count: int) -> None:
        # One more slot takes the event that may turn out to be a repeat.
        self.pending = np.empty(
            (min(row_count, self.capacity) + 1, self.width + PENDING_COLUMNS + dimension_count)
        )

    def get_pending(self, pending_count: int) -> FloatArray:
        """Return the pending rows in order of arrival."""
        indices = np.arange(max(0, pending_count - len(self.pending) + 1), pending_count)
        return self.pending.take(indices % len(self.pending), axis=0)

    def admit_rows(
        self, values: FloatArray, notes: FloatArray, half_life: float, rng: np.random.Generator
    ) -> None:
        """Append `values`. `notes` holds each one's event number, clock and neuron."""
        is_present = np.isfinite(values)
        if not is_present.all():
            values, notes = (
                np.where(is_present, values, np.nan)[is_present.any(axis=1)],
                notes[is_present.any(axis=1)],
            )
        rows = np.zeros(len(values), ROW)
        rows["event"], rows["neuron"], rows["unit"], rows["merged_id"] = notes[:, 0], notes[:, 2], -1, -1
        if half_life:
            arrivals = notes[:, 1] * math.log(2) / half_life
        else:
            arrivals = (self.admitted_count + np.arange(len(rows))) / self.capacity
        rows["priority"] = arrivals + rng.standard_exponential(len(rows))
        self.admitted_count += len(rows)
        self.values = np.concatenate([self.values, values.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)])
        self.rows = np.concatenate([self.rows, rows], dtype=ROW)

    def evict_rows(
        self, modes: IntArray, reserves: IntArray, is_outdated: BoolArray, min_priority: float
    ) -> None:
        """Drop outdated rows, and the lowest priorities past the capacity, except each mode's reserve."""
        priorities = np.where(is_outdated, -math.inf, self.rows["priority"])
        priorities[: self._count_rows_before_new_feature()] = -math.inf
        if len(priorities) <= self.capacity and priorities.min(initial=math.inf) > min_priority:
            return
        priorities[rank_from_latest(modes) <= np.append(reserves, 0).take(modes)] = math.inf
        # Reserves may exceed the capacity, up to twice it, but must leave room for the latest events.
        room = min(
            max(self.capacity, int(np.isposinf(priorities).sum()) + self.capacity // 2), 2 * self.capacity
        )
        if len(priorities) > room:
            min_priority = max(min_priority, min(np.partition(priorities, -room - 1)[-room - 1], 1e300))
        self.keep_rows(priorities > min_priority)

    def _count_rows_before_new_feature(self) -> int:
        """Rows from before a feature was added would hide its valleys, so they go once there are others."""
        count = 0
        for values in self.values.T[np.isnan(self.values[:32]).all(axis=0)]:
            present = np.flatnonzero(~np.isnan(values))
            if len(present) > self.capacity / 8 and 2 * len(present) > len(values) - present[0]:
                count = max(count, int(present[0]))
        return count

    def keep_rows(self, keep_mask: BoolArray) -> None:
        self.values, self.rows = self.values.compress(keep_mask, axis=0), self.rows.compress(keep_mask)

    def to_state(self, pending_count: int) -> State:
        return {
            "limit": self.limit,
            "admitted_count": self.admitted_count,
            "values": self.values.copy(),
            "rows": records_to_state(self.rows),
            "recent": self.recent.copy(),
            "pending": self.get_pending(pending_count),
            "pending_capacity": len(self.pending) - 1,
        }

    @classmethod
    def from_state(cls, state: State, pending_count: int) -> Memory:
        with read_state(state, "memory") as stored:
            memory = cls(stored["limit"])
            memory.admitted_count, memory.values = stored["admitted_count"], np.array(stored["values"])
            memory.rows, memory.recent = (
                records_from_state(stored["rows"], ROW, "row"),
                np.array(stored["recent"]),
            )
            pending = stored["pending"]
            memory.pending = np.empty((stored["pending_capacity"] + 1, pending.shape[1]))
            memory.pending[np.arange(pending_count - len(pending), pending_count) % len(memory.pending)] = (
                pending
            )
        return memory
