"""Row samples that preserve the order of arrival."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from ..arrays import FloatArray, IntArray
from ..persistence import State, read_state

STRIDED_SAMPLE_ROWS = 1024  # Enough to select a category value that 2% of events have.
MAX_PERIOD_EVENTS = 32_768  # At this period, feature selection costs a few percent of decoding.


class StridedSample:
    """A systematic sample of a stream, taken in periods that double in length.

    Each period contributes half of STRIDED_SAMPLE_ROWS, so the sample spans at least the last two.
    """

    def __init__(self, first_period: int) -> None:
        self.period = first_period
        self.elapsed_events = 0
        self.is_enabled = False
        self._chunks: list[FloatArray] = [np.empty((0, 0))]  # Concatenated when read, at least once a period.

    @property
    def rows(self) -> FloatArray:
        if len(self._chunks) > 1:
            self.rows = concatenate_padded(self._chunks)[-STRIDED_SAMPLE_ROWS:]
        return self._chunks[0]

    @rows.setter
    def rows(self, rows: FloatArray) -> None:
        self._chunks = [rows]

    @property
    def remaining_events(self) -> int:
        """The number of events until the period ends."""
        return self.period - self.elapsed_events

    def add_rows(self, values: FloatArray, slots: list[int]) -> bool:
        """Sample the columns `slots` of at most `remaining_events` rows. Return whether the period ended."""
        # An odd stride avoids aliasing with sources that alternate.
        stride = max(2 * self.period // STRIDED_SAMPLE_ROWS, 1) | 1
        sampled = values[-self.elapsed_events % stride :: stride]
        if self.is_enabled and len(sampled):
            self._chunks.append(sampled[:, slots])
        self.elapsed_events += len(values)
        if self.remaining_events:
            return False
        self.period, self.elapsed_events = min(2 * self.period, MAX_PERIOD_EVENTS), 0
        return True

    def to_state(self) -> State:
        return {
            "period": self.period,
            "elapsed": self.elapsed_events,
            "keeps_rows": self.is_enabled,
            "rows": self.rows.copy(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "strided sample") as stored:
            sample = cls(stored["period"])
            sample.elapsed_events = stored["elapsed"]
            sample.is_enabled = stored["keeps_rows"]
            sample.rows = np.array(stored["rows"])
        return sample


def pad_columns(rows: FloatArray, width: int) -> FloatArray:
    """Append NaN columns to `rows` up to `width`, for fields that were added after the rows."""
    return rows if rows.shape[1] == width else concatenate_padded([rows], width)


def concatenate_padded(parts: Sequence[FloatArray], min_width: int = 0) -> FloatArray:
    """Stack the rows of `parts`, with NaN in the columns that a narrower part lacks."""
    rows, end = np.empty((sum(map(len, parts)), max([min_width, *(part.shape[1] for part in parts)]))), 0
    for part in parts:
        start, end = end, end + len(part)
        rows[start:end, : part.shape[1]], rows[start:end, part.shape[1] :] = part, np.nan
    return rows


def sample_in_order(n_rows: int, limit: int, rng: np.random.Generator) -> IntArray:
    """Return the sorted indices of a uniform sample of at most `limit` of `n_rows` rows."""
    return np.arange(n_rows) if n_rows <= limit else np.sort(rng.choice(n_rows, limit, replace=False))
