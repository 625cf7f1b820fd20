"""The per-event output of an engine: labels and rejections."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np
from msgspec import Struct, structs

from ...models.arrays import FloatArray, IntArray
from .decoding.json_parser import DecodeFailure
from .records import EventId, Rejection, TopicPartition
lazy from ...models.events.explanation import Explanation
lazy from .batch import NO_INDEX, Batch


class LabeledRows(Struct):
    """The cluster ids and scores of some `rows` of `batch`."""

    batch: Batch
    rows: IntArray
    clusters: IntArray
    scores: FloatArray
    ids: list[EventId] | None = None
    model_name: str | None = None  # Set under `--by`.
    revised_before: int = 0  # The labels of lower offsets replace ones that were published before.
    topic_partitions: Sequence[TopicPartition] = ()  # By partition id, if several topics are read.
    names: Mapping[int, str] | None = None  # By cluster id.
    explanations: list[Explanation] | None = None  # Only for `drumlin predict --explain`.

    @classmethod
    def create_unassigned(cls, batch: Batch, rows: IntArray) -> Self:
        return cls(batch, rows, np.full(len(rows), -1), np.ones(len(rows)))


class Output(Struct):
    labeled: list[LabeledRows] = []
    rejections: list[Rejection] = []

    @classmethod
    def from_failures(cls, batch: Batch, failures: Iterable[DecodeFailure]) -> Self:
        if batch.originals:
            failures = [
                DecodeFailure.from_message(row, reason, batch.originals[row]) for row, reason, _ in failures
            ]
        offsets = batch.published_offsets
        rejections = [
            Rejection(
                int(batch.partitions[failure.row]),
                int(offsets[failure.row]),
                failure.message,
                failure.record,
                batch.get_index(failure.row),
            )
            for failure in failures
        ]
        return cls([], rejections)

    @classmethod
    def concatenate(cls, outputs: Iterable[Output]) -> Self:
        result = cls()
        for output in outputs:
            result.extend(output)
        return result

    def __bool__(self) -> bool:
        return bool(self.labeled or self.rejections)

    @property
    def labeled_count(self) -> int:
        return sum(len(labeled.rows) for labeled in self.labeled)

    def extend(self, other: Output) -> None:
        self.labeled += other.labeled
        self.rejections += other.rejections

    def mark_revised(self, end_offset: int) -> None:
        for labeled in self.labeled:
            labeled.revised_before = end_offset

    def label_rejections(self) -> LabeledRows:
        """Return the rejected events with the cluster -1, for an output that has a line for every event."""
        positions = [
            (item.partition, item.offset, NO_INDEX if item.index is None else item.index)
            for item in self.rejections
        ]
        partitions, offsets, indices = np.array(positions, np.int64).reshape(-1, 3).T
        has_indices = bool((indices != NO_INDEX).any())
        batch = Batch([b"null"] * len(offsets), partitions, offsets, indices=indices if has_indices else None)
        return LabeledRows.create_unassigned(batch, np.arange(len(batch)))

    def set_topic_partitions(self, topic_partitions: Sequence[TopicPartition]) -> None:
        """Publish each partition id as its topic, and the partition's number in that topic."""
        for labeled in self.labeled:
            labeled.topic_partitions = topic_partitions
        self.rejections = [
            structs.replace(item, **topic_partitions[item.partition]._asdict()) for item in self.rejections
        ]

    def set_cluster_names(self, names: Mapping[int, str]) -> None:
        for labeled in self.labeled:
            labeled.names = names

    def set_model_name(self, model_name: str) -> None:
        for labeled in self.labeled:
            labeled.model_name = model_name
