"""The order in which the leader learns events that several workers have read at different rates.

An epoch extends to the end offsets that the partitions had at one moment. Within it, all partitions
advance by the same fraction of their ranges, as they do when one worker reads them all. In arrival order
the stream would jump back and forth in time, and a moving cluster would seem to be several.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from ....models.arrays import BoolArray, FloatArray, IntArray
from ...core.batch import EMPTY_BATCH, Batch, TrainingInput
from ...core.counts import EventCounts

Offsets = Mapping[int, int]


def find_first_offsets(pending: Collection[TrainingInput], received_offsets: Offsets) -> dict[int, int]:
    """Return each partition's first offset that has not been learned."""
    first_offsets = dict(received_offsets)
    for partition, offsets in _group_offsets(pending):
        first_offsets[partition] = int(offsets.min(initial=first_offsets.get(partition, offsets[0])))
    return first_offsets


class MergeEpoch:
    """Progress through an epoch runs from 0 to 1."""

    def __init__(self, end_offsets: Offsets, pending: Collection[TrainingInput]) -> None:
        """The epoch covers all of `pending`, even events from a topic that has since been replaced."""
        ends = dict(end_offsets)
        for partition, offsets in _group_offsets(pending):
            ends[partition] = max(ends.get(partition, 0), int(offsets.max()) + 1)
        self._ends = np.array([ends.get(partition, 0) for partition in range(max(ends) + 1)], float)
        self._starts = np.full(len(self._ends), np.nan)

    def set_start_offsets(self, first_offsets: Offsets) -> None:
        """Set the starts that are still unknown. A partition's start is known once its owner commits."""
        for partition, offset in first_offsets.items():
            if partition < len(self._starts) and np.isnan(self._starts[partition]):
                self._starts[partition] = min(offset, self._ends[partition])

    def get_unfinished_progress(self, received_offsets: Offsets) -> dict[int, float]:
        """Return the progress of each partition that has not been received up to its end."""
        return {
            partition: (received - start) / (end - start) if start < received else 0
            for partition, (start, end) in enumerate(zip(self._starts, self._ends, strict=True))
            if (received := received_offsets.get(partition, 0)) < end
        }

    def find_progress_limit(self, pending: Collection[TrainingInput], event_count: int) -> float:
        """Return the progress, at most 1, up to which `pending` has `event_count` events."""
        progress = np.concatenate(
            [np.ones(event_count + 1), *map(self._get_progress, _list_batches(pending))]
        )
        return float(np.partition(progress, event_count)[event_count])

    def split_inputs(
        self, pending: Sequence[TrainingInput], progress: float
    ) -> tuple[TrainingInput, list[TrainingInput]]:
        """Return the events up to `progress` in merge order, and the remainder of each input.

        An untouched input is returned as the same object. An input's counts go with its first events.
        """
        taken: list[TrainingInput] = []
        remainders = []
        for training_input in pending:
            batches = training_input.unlabeled, training_input.labeled_sample
            masks = [self._get_progress(batch) <= progress for batch in batches]
            if any(map(len, batches)) and not any(map(np.any, masks)):
                remainders.append(training_input)
                continue
            (unlabeled, other_unlabeled), (sample, other_sample) = map(
                _split_batch, batches, masks, strict=True
            )
            taken.append(TrainingInput(unlabeled, sample, training_input.counts))
            remainders.append(TrainingInput(other_unlabeled, other_sample, EventCounts()))
        merged = TrainingInput.merge([taken])
        unlabeled, sample = self._sort_batch(merged.unlabeled), self._sort_batch(merged.labeled_sample)
        return TrainingInput(unlabeled, sample, merged.counts), remainders

    def _get_progress(self, batch: Batch) -> FloatArray:
        """Events of later epochs get infinity."""
        partitions = np.minimum(batch.partitions, len(self._ends) - 1)
        starts, ends = self._starts[partitions], self._ends[partitions]
        is_in_epoch = (batch.offsets < ends) & (partitions == batch.partitions) & ~np.isnan(starts)
        return np.where(is_in_epoch, (batch.offsets + 0.5 - starts) / np.maximum(ends - starts, 1), np.inf)

    def _sort_batch(self, batch: Batch) -> Batch:
        return batch.take(np.argsort(self._get_progress(batch), kind="stable"))


def _list_batches(inputs: Collection[TrainingInput]) -> list[Batch]:
    return [batch for item in inputs for batch in (item.unlabeled, item.labeled_sample)]


def _group_offsets(inputs: Collection[TrainingInput]) -> Iterator[tuple[int, IntArray]]:
    for batch in _list_batches(inputs):
        for partition in np.flatnonzero(np.bincount(batch.partitions)).tolist():
            yield partition, batch.offsets[batch.partitions == partition]


def _split_batch(batch: Batch, mask: BoolArray) -> tuple[Batch, Batch]:
    if mask.all():
        return batch, EMPTY_BATCH
    return batch.take(np.flatnonzero(mask)), batch.take(np.flatnonzero(~mask))
