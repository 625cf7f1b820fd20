"""The buffer of a model's first events, from which the fields' roles are inferred."""

from typing import Self

import numpy as np

from ...models.persistence import State, read_state
from .batch import EMPTY_BATCH, Batch
from .decoding.json_parser import DecodeFailure, find_parse_failures
from .output import LabeledRows, Output

MAX_PARTS = 16  # More are joined, since a batch of a few events is mostly overhead.


class WarmupBuffer:
    """The first `labeled_count` events of `batch` have already been labeled -1, after a timeout."""

    def __init__(self, batch: Batch = EMPTY_BATCH, labeled_count: int = 0) -> None:
        self.labeled_count = labeled_count
        self._parts = [batch]  # Joining them at each arrival would copy all earlier events.
        self._event_count = len(batch)

    def __len__(self) -> int:
        return self._event_count

    @property
    def batch(self) -> Batch:
        self._parts = [Batch.concatenate(self._parts)]
        return self._parts[0]

    @property
    def has_unlabeled(self) -> bool:
        return len(self) > self.labeled_count

    def fill(self, batch: Batch, capacity: int) -> tuple[Output, Batch]:
        """Buffer valid events up to `capacity`. Return the rejections, and the remainder of `batch`."""
        output, start = Output(), 0
        while start < len(batch) and len(self) < capacity:
            chunk = batch.take(slice(start, start + capacity - len(self)))
            start += len(chunk)
            failures = find_parse_failures(chunk.messages)
            output.extend(Output.from_failures(chunk, failures))
            valid_events = chunk.drop_rows([failure.row for failure in failures])
            parts = self._parts if len(self._parts) < MAX_PARTS else [self.batch]
            # A copy, since a slice would keep the whole poll in memory.
            self._parts = [*parts, Batch.concatenate([EMPTY_BATCH, valid_events])]
            self._event_count += len(valid_events)
        return output, batch.take(slice(start, None))

    def label_as_unassigned(self) -> Output:
        """Label the unlabeled events -1. They stay in the buffer, and are learned when the warm-up ends."""
        rows = np.arange(self.labeled_count, len(self))
        self.labeled_count = len(self)
        return Output([LabeledRows.create_unassigned(self.batch, rows)])

    def reject_unlabeled(self, reason: str) -> Output:
        """Reject the unlabeled events for `reason`, and clear the buffer."""
        batch, rows = self.batch, range(self.labeled_count, len(self))
        self.clear()
        return Output.from_failures(
            batch, [DecodeFailure.from_message(row, reason, batch.messages[row]) for row in rows]
        )

    def clear(self) -> None:
        self._parts, self._event_count, self.labeled_count = [EMPTY_BATCH], 0, 0

    def to_state(self) -> State:
        return {"batch": self.batch.to_state(), "labeled_count": self.labeled_count}

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "warm-up") as stored:
            return cls(Batch.from_state(stored["batch"]), stored["labeled_count"])
