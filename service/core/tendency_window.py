"""A uniform sample of the events since the last tendency report.

Each event has a pseudo-random level, at least k with probability 2**-k. The window holds the events whose
level is at least `min_level`, which rises with the event count. The sample therefore does not depend on
batch boundaries. Unlike the stratified reservoir it ignores labels, which would bias the test.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...models.arrays import Float32Array, FloatArray
from ...models.jit import kernel
from ...models.persistence import State, read_state
from ...models.statistics.hashing import compute_splitmix64
from ...models.statistics.sampling import concatenate_padded, pad_columns
from ...models.tendency import TendencyReport, assess_tendency
from ...models.validation import normalize_seed

LevelArray = NDArray[np.uint8]

BASE_WINDOW_ROWS = 4096
MAX_BASE_STRIDE = 16  # At this sampling ratio the window starts to grow, to detect weaker structure.
MAX_WINDOW_ROWS = 32_768
MAX_WINDOW_VALUES = 1 << 17  # Rows times columns. It keeps the window near 1 MB in each snapshot.
MIN_WINDOW_ROWS = 512  # Overrides MAX_WINDOW_VALUES for wide events.
# Topics overlap in an embedding, and show no valley in under about 2,000 rows. So it has higher limits.
MAX_EMBEDDING_VALUES, MAX_EMBEDDING_ROWS = 1 << 20, 4096
MAX_CHUNKS = 32  # More are concatenated, since an array of a few rows is mostly overhead.
MIN_CONCLUSIVE_ROWS = 200  # A smaller window misses ordinary structure, so it is carried over.


@dataclass(frozen=True)
class WindowSample:
    rows: FloatArray
    columns: list[str]
    seed: int
    event_count: int  # The size of the population that `rows` samples.
    is_carried_over: bool  # These events are tested again with the next period's, so they raise no alert.

    def assess_tendency(self, fields_by_column: Mapping[str, str] | None = None) -> TendencyReport:
        report = assess_tendency(self.rows, self.seed, columns=self.columns, fields=fields_by_column)
        return msgspec.structs.replace(report, n_events=self.event_count)

    def to_state(self) -> State:
        return {
            "rows": _narrow_rows(self.rows),
            "columns": self.columns,
            "seed": self.seed,
            "event_count": self.event_count,
            "is_carried_over": self.is_carried_over,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "window sample") as stored:
            return cls(
                stored["rows"].astype(np.float64),
                stored["columns"],
                stored["seed"],
                stored["event_count"],
                stored["is_carried_over"],
            )


class TendencyWindow:
    def __init__(self, seed: int | None = 0, max_rows: int = MAX_WINDOW_ROWS) -> None:
        self.new_event_count = 0  # Since the last `take_sample`.
        self._max_rows = max_rows
        self._seed = normalize_seed(seed)
        self._total_event_count = 0
        self._first_event = 0
        self._min_level = 0
        self._columns: list[str] = []
        self._row_chunks: list[FloatArray] = []
        self._level_chunks: list[LevelArray] = []

    def add_rows(self, rows: FloatArray, columns: Sequence[str], *, is_embedding: bool = False) -> None:
        """Sample `rows`. A column that is not in `columns` any more is dropped from the earlier rows."""
        if not len(rows):
            return
        levels = _compute_levels(np.uint64(self._seed), self._total_event_count, len(rows))
        self._total_event_count += len(rows)
        self.new_event_count += len(rows)
        if list(columns[: len(self._columns)]) != self._columns:
            old_rows, old_levels = self._concatenate_chunks()
            old_indices = {name: index for index, name in enumerate(self._columns)}
            padded = pad_columns(old_rows, len(self._columns) + 1)
            self._row_chunks = [padded[:, [old_indices.get(name, -1) for name in columns]]]
            self._level_chunks = [old_levels]
        self._columns = list(columns)
        min_level = max(self._min_level, self._compute_min_level(is_embedding))
        if min_level > self._min_level or len(self._row_chunks) > MAX_CHUNKS:
            old_rows, old_levels = self._concatenate_chunks()
            keep_mask = old_levels >= min_level
            self._row_chunks, self._level_chunks = [old_rows[keep_mask]], [old_levels[keep_mask]]
            self._min_level = min_level
        (indices,) = (levels >= min_level).nonzero()
        if len(indices):
            self._row_chunks.append(rows.take(indices, axis=0))
            self._level_chunks.append(levels[indices])

    def take_sample(self) -> WindowSample:
        """Return the sample, and start a new window unless the sample is carried over."""
        rows, _ = self._concatenate_chunks()
        total_count = self._total_event_count
        sample = WindowSample(
            rows,
            self._columns,
            seed=self._seed + total_count,
            event_count=total_count - self._first_event,
            is_carried_over=len(rows) < MIN_CONCLUSIVE_ROWS,
        )
        self.new_event_count = 0
        if not sample.is_carried_over:
            self._first_event, self._min_level = total_count, 0
            self._row_chunks, self._level_chunks = [], []
        return sample

    def _compute_min_level(self, is_embedding: bool) -> int:
        event_count = self._total_event_count - self._first_event
        width = max(1, len(self._columns))
        embedding_rows = min(MAX_EMBEDDING_VALUES // width, MAX_EMBEDDING_ROWS) if is_embedding else 0
        capacity = min(self._max_rows, max(MIN_WINDOW_ROWS, MAX_WINDOW_VALUES // width, embedding_rows))
        stride = max(min(-(-event_count // BASE_WINDOW_ROWS), MAX_BASE_STRIDE), -(-event_count // capacity))
        return (stride - 1).bit_length()

    def _concatenate_chunks(self) -> tuple[FloatArray, LevelArray]:
        rows = concatenate_padded(self._row_chunks, len(self._columns))
        return rows, np.concatenate([np.empty(0, np.uint8), *self._level_chunks])

    def to_state(self) -> State:
        rows, levels = self._concatenate_chunks()
        return {
            "seed": self._seed,
            "max_rows": self._max_rows,
            "new_event_count": self.new_event_count,
            "total_event_count": self._total_event_count,
            "first_event": self._first_event,
            "min_level": self._min_level,
            "columns": list(self._columns),
            "rows": _narrow_rows(rows),
            "levels": levels,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "tendency window") as stored:
            window = cls(stored["seed"], stored["max_rows"])
            window.new_event_count = stored["new_event_count"]
            window._total_event_count = stored["total_event_count"]
            window._first_event = stored["first_event"]
            window._min_level = stored["min_level"]
            window._columns = list(stored["columns"])
            window._row_chunks, window._level_chunks = [stored["rows"].astype(np.float64)], [stored["levels"]]
        return window


def _narrow_rows(rows: FloatArray) -> FloatArray | Float32Array:
    """Return `rows` as float32 if that is exact, as for embeddings, indicators and counts."""
    with np.errstate(over="ignore"):
        narrowed = rows.astype(np.float32)
    return narrowed if ((narrowed == rows) | np.isnan(narrowed)).all() else rows


@kernel
def _compute_levels(seed: np.uint64, first_event: int, count: int) -> LevelArray:
    """Return the number of trailing zero bits in the hash of each event number."""
    levels = np.zeros(count, np.uint8)
    for event in range(count):
        bits = compute_splitmix64(seed + np.uint64(first_event + event))
        while levels[event] < 63 and not bits >> np.uint64(levels[event]) & np.uint64(1):
            levels[event] += 1
    return levels
