"""A monotonic clock driven by event times, which may be missing, late or wildly wrong."""

import math
from datetime import datetime
from typing import Any

import numpy as np

from .arrays import FloatArray
from .jit import kernel
from .persistence import State, read_state

WINDOW_SIZE = 5  # The clock follows the median of this many times, so two wrong ones cannot move it.
# After this many events that are all this many half-lives late, the latest time itself was wrong.
RESYNC_EVENTS, RESYNC_HALF_LIVES = 256, 8


class EventClock:
    def __init__(self) -> None:
        self._window: FloatArray = np.full(WINDOW_SIZE, np.nan)
        self._time, self._latest_median, self._late_count = 0.0, math.nan, 0

    def advance(self, times: FloatArray, half_life: float) -> FloatArray:
        """Return the clock at each of `times`, which are in seconds."""
        clocks = np.empty(len(times))
        self._time, self._latest_median, self._late_count = _advance_clock(
            times, half_life, self._window, self._time, self._latest_median, self._late_count, clocks
        )
        return clocks

    def to_state(self) -> State:
        return {
            "window": self._window.copy(),
            "time": self._time,
            "latest_median": self._latest_median,
            "late_count": self._late_count,
        }

    @classmethod
    def from_state(cls, state: State) -> EventClock:
        clock = cls()
        with read_state(state, "clock") as stored:
            clock._window, clock._time = np.array(stored["window"]), stored["time"]
            clock._latest_median, clock._late_count = stored["latest_median"], stored["late_count"]
        return clock


@kernel
def _advance_clock(
    times: FloatArray,
    half_life: float,
    window: FloatArray,
    time: float,
    latest_median: float,
    late_count: int,
    clocks: FloatArray,
) -> tuple[float, float, int]:
    for row in range(len(times)):
        if math.isfinite(times[row]):
            for index in range(WINDOW_SIZE - 1):
                window[index] = window[index + 1]
            window[-1], median = times[row], np.inf
            for candidate in window:
                count = 0
                for other in window:
                    count += other <= candidate
                median = candidate if 2 * count > WINDOW_SIZE and candidate < median else median
            if math.isfinite(median):
                late_count = late_count + 1 if median < latest_median - RESYNC_HALF_LIVES * half_life else 0
                if median > latest_median:
                    time += median - latest_median
                if not median < latest_median or late_count >= RESYNC_EVENTS:
                    latest_median = median
        clocks[row] = time
    return time, latest_median, late_count


def convert_to_seconds(times: Any, n_rows: int) -> FloatArray:
    """Convert `times` (numbers or datetimes) to `n_rows` Unix timestamps. Missing values become NaN."""
    values = np.asarray(times)
    if values.shape != (n_rows,) or values.dtype.kind not in "fiuMO":
        raise ValueError(
            f"half_life is a timedelta, so each of the {n_rows} events needs a time in seconds or as a "
            f"datetime; got shape {values.shape} and dtype {values.dtype}"
        )
    if values.dtype.kind == "M":
        values = (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    elif values.dtype.kind == "O":
        # pandas's NaT is a datetime that has no timestamp, and that differs from itself.
        known = [time if time == time else None for time in values]
        values = np.array([time.timestamp() if isinstance(time, datetime) else time for time in known])
    return np.array(values, np.float64)
