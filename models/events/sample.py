"""A sample of each cluster's events, with their exact count and ranges. Profiles are computed from it.

Each event has a pseudo-random number. A stratum holds a bottom-k sample of all events that were assigned to
its cluster, and a priority sample that favours the latest. Neither depends on batch boundaries, and both
stay valid when strata are merged or divided.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np

from ..arrays import BoolArray, FloatArray, IntArray
from ..jit import kernel
from ..persistence import State, read_state
from ..statistics.hashing import compute_splitmix64
from ..statistics.ranges import (
    HAS_MISSING,
    HIGH,
    LOW,
    create_ranges,
    join_ranges,
    update_ranges,
    widen_ranges,
)
from ..statistics.sampling import concatenate_padded

MAX_STRATUM_ROWS, MIN_STRATUM_ROWS = 128, 24  # With 128 rows, a proportion's 95% interval is within 0.09.
MAX_STRATUM_VALUES = 16_384  # Rows times columns, so that wide events get fewer rows.
HORIZON_EVENTS = 1024  # The time constant with which an event's weight in the recent sample decays.
MAX_SHARE_Z_SCORE = 4.0
EXAMPLE_COUNT = 3  # For each cluster.
# Small batches are buffered, since each flush costs a pass over its clusters.
MIN_FLUSH_ROWS, FLUSH_ROWS_PER_STRATUM, MAX_FLUSH_ROWS = 256, 32, 4096

ExampleReader = Callable[[int], bytes]  # Returns the stored form of the event at a row, or b"".


class SampledRows(NamedTuple):
    event_numbers: IntArray
    signature_ids: IntArray
    values: FloatArray

    def take(self, rows: IntArray | BoolArray) -> SampledRows:
        indices = rows.nonzero()[0] if rows.dtype == np.bool_ else rows
        return SampledRows(
            self.event_numbers.take(indices),
            self.signature_ids.take(indices),
            self.values.take(indices, axis=0),
        )


def concatenate_rows(parts: Iterable[SampledRows], width: int = 0) -> SampledRows:
    numbers, ids, values = zip(*parts, strict=True)
    return SampledRows(np.concatenate(numbers), np.concatenate(ids), concatenate_padded(values, width))


_NO_ROWS = SampledRows(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 0)))


@dataclass(frozen=True)
class Stratum:
    """`rows` are in order of arrival. They include every event whose random number is below `threshold`."""

    count: int = 0
    threshold: float = 1.0
    rows: SampledRows = _NO_ROWS
    ranges: FloatArray = field(default_factory=lambda: create_ranges(1, 0))
    examples: dict[int, bytes] = field(default_factory=dict)  # By event number.

    def get_uniform_rows(self) -> SampledRows:
        return self.rows.take(_draw_numbers(self.rows.event_numbers)[0] < self.threshold)

    def get_recent_rows(self, capacity: int) -> SampledRows:
        return self.rows.take(np.sort(_draw_numbers(self.rows.event_numbers)[1].argsort()[:capacity]))

    def join(self, other: Stratum, capacity: int, read_example: ExampleReader | None = None) -> Stratum:
        """Return the stratum of both sets of events. `read_example` takes one of `other`'s event numbers."""
        numbers = np.concatenate([self.rows.event_numbers, other.rows.event_numbers])
        uniforms, priorities = _draw_numbers(numbers)
        threshold = min(self.threshold, other.threshold)
        if len(uniforms) > capacity:
            threshold = min(threshold, float(np.partition(uniforms, capacity)[capacity]))
        recent, is_kept = priorities.argsort()[:capacity], uniforms < threshold
        is_kept[recent] = True
        known, examples = self.examples | other.examples, {}
        for row in recent[:EXAMPLE_COUNT].tolist():
            if (number := int(numbers[row])) in known:
                examples[number] = known[number]
            elif read_example and row >= len(self.rows.values):
                examples[number] = read_example(number)
        kept = is_kept.nonzero()[0]
        kept = kept[numbers[kept].argsort()]
        signature_ids = np.concatenate([self.rows.signature_ids, other.rows.signature_ids])
        values = _take_from_both(self.rows.values, other.rows.values, kept)
        width = values.shape[1]
        return Stratum(
            self.count + other.count,
            threshold,
            SampledRows(numbers[kept], signature_ids[kept], values),
            join_ranges(widen_ranges(self.ranges, width), widen_ranges(other.ranges, width)),
            examples,
        )

    def select_rows(self, is_selected: BoolArray, count: int) -> Stratum:
        rows = self.rows.take(is_selected)
        examples = {number: text for number, text in self.examples.items() if number in rows.event_numbers}
        return Stratum(count, self.threshold, rows, self.ranges, examples)

    def to_state(self) -> State:
        """Only the slots that have a value are stored, since each type has few of a stream's fields."""
        slots = np.flatnonzero(self.ranges[0, LOW] <= self.ranges[0, HIGH])
        return {
            "count": self.count,
            "threshold": self.threshold,
            "event_numbers": self.rows.event_numbers,
            "signature_ids": self.rows.signature_ids,
            "slots": slots,
            "values": self.rows.values[:, slots],
            "ranges": self.ranges[0][:, slots],
            "examples": sorted(self.examples.items()),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "stratum") as stored:
            slots, numbers = stored["slots"], np.array(stored["event_numbers"])
            width = int(slots.max(initial=-1)) + 1
            values, ranges = np.full((len(numbers), width), np.nan), create_ranges(1, width)
            ranges[0, HAS_MISSING] = 1
            values[:, slots], ranges[0][:, slots] = stored["values"], stored["ranges"]
            rows = SampledRows(numbers, np.array(stored["signature_ids"]), values)
            return cls(stored["count"], stored["threshold"], rows, ranges, dict(stored["examples"]))


EMPTY_STRATUM = Stratum()


class _PendingBatch(NamedTuple):
    rows: SampledRows
    labels: IntArray
    read_example: ExampleReader | None


class ClusterSample:
    """Has a stratum for each label, -1 included."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._strata: dict[int, Stratum] = {}
        self._label_counts: dict[int, int] = {}  # By the label on arrival, whatever was merged or divided.
        self._pending: list[_PendingBatch] = []
        self._pending_counts = Counter[int]()  # By label.

    @classmethod
    def create_for_width(cls, width: int, max_rows: int) -> Self:
        return cls(min(max(MAX_STRATUM_VALUES // max(width, 1), MIN_STRATUM_ROWS), max_rows))

    @property
    def strata(self) -> dict[int, Stratum]:
        if self._pending:
            self._flush_batches()
        return self._strata

    @property
    def flush_row_count(self) -> int:
        return min(max(FLUSH_ROWS_PER_STRATUM * len(self._strata), MIN_FLUSH_ROWS), MAX_FLUSH_ROWS)

    def add_rows(self, rows: SampledRows, labels: IntArray, read_example: ExampleReader | None) -> None:
        """Buffer consecutive events. `read_example` is called when `strata` is next read, or at a flush."""
        self._pending.append(_PendingBatch(rows, labels, read_example))
        counts = np.bincount(labels - (min_label := int(labels.min())))
        (indices,) = counts.nonzero()
        for label, count in zip((indices + min_label).tolist(), counts[indices].tolist(), strict=True):
            self._pending_counts[label] += count
            self.count_label(label, count)

    def flush_full_buffer(self) -> None:
        """Afterwards, fewer than `flush_row_count` events are buffered."""
        if self._pending_counts.total() >= self.flush_row_count:
            self._flush_batches()

    def get_counts(self) -> dict[int, int]:
        """Return the count of each stratum, without the cost of a flush."""
        labels = sorted(self._strata.keys() | self._pending_counts.keys())
        return {
            label: self._strata.get(label, EMPTY_STRATUM).count + self._pending_counts[label]
            for label in labels
        }

    def count_label(self, label: int, count: int) -> None:
        self._label_counts[label] = self._label_counts.get(label, 0) + count

    def compute_transfers(self, resolve: Callable[[int], int]) -> dict[int, int]:
        """Return how many events splits have moved into each stratum, less those that they moved out."""
        transfers = self.get_counts()
        for label, count in self._label_counts.items():
            transfers[resolve(label)] = transfers.get(resolve(label), 0) - count
        return transfers

    def apply_changes(
        self,
        changes: list[list[int]],
        resolve: Callable[[int], int],
        shares: Mapping[int, float],
        label_rows: Callable[[SampledRows], IntArray],
    ) -> ClusterSample:
        """Return a copy in which merged clusters are joined, and split ones divided by `label_rows`.

        `changes` has the ids of each split or merge. `shares` are as for `divide_stratum`.
        """
        sample = ClusterSample(self.capacity)
        sample._strata, sample._label_counts = dict(self.strata), dict(self._label_counts)
        for cluster in sorted(sample.strata):
            if (survivor := resolve(cluster)) != cluster:
                sample.add_stratum(survivor, sample._strata.pop(cluster))
        for clusters in changes:
            if len(relatives := set(map(resolve, clusters))) == 1:
                continue
            descendants = [other for ids in changes if not relatives.isdisjoint(ids) for other in ids]
            for cluster in sorted(relatives):
                if len((rows := sample.strata.get(cluster, EMPTY_STRATUM).rows).values):
                    labels = label_rows(rows)
                    sample.divide_stratum(
                        cluster, np.where(np.isin(labels, descendants), labels, cluster), shares
                    )
        return sample

    def divide_stratum(self, label: int, new_labels: IntArray, shares: Mapping[int, float]) -> None:
        """Move each row to its entry of `new_labels`, with its share of the count.

        `shares` are the model's, of recent events. They are more precise, so they count unless the sample
        contradicts them.
        """
        stratum = self.strata[label]
        is_uniform = _draw_numbers(stratum.rows.event_numbers)[0] < stratum.threshold
        targets, size, moved_count = sorted({label, *new_labels.tolist()}), max(is_uniform.sum(), 1), 0
        fractions = np.array([(is_uniform & (new_labels == target)).sum() for target in targets]) / size
        expected = np.array([shares.get(target, 0.0) for target in targets])
        expected /= expected.sum() or 1
        if ((fractions - expected) ** 2 <= MAX_SHARE_Z_SCORE**2 * expected * (1 - expected) / size).all():
            fractions = expected
        for target, fraction in zip(targets, fractions.tolist(), strict=True):
            if target == label:
                continue
            is_moved, count = new_labels == target, int(stratum.count * fraction)
            self.add_stratum(target, stratum.select_rows(is_moved, count))
            moved_count += count
        self._strata[label] = stratum.select_rows(new_labels == label, stratum.count - moved_count)

    def retain_strata(self, labels: Collection[int], resolve: Callable[[int], int]) -> None:
        retained = set(self.get_counts())
        for label in retained - {-1, *labels}:
            del self.strata[label]
            retained.remove(label)
        self._label_counts = {
            label: count for label, count in self._label_counts.items() if resolve(label) in retained
        }

    def clear_slot(self, slot: int) -> None:
        """Forget the values in `slot`, which another field is about to use."""
        for label, stratum in self.strata.items():
            if slot < stratum.rows.values.shape[1]:
                values, ranges = stratum.rows.values.copy(), stratum.ranges.copy()
                values[:, slot], ranges[0, :, slot] = np.nan, (np.inf, -np.inf, 1.0)
                self._strata[label] = replace(
                    stratum, rows=stratum.rows._replace(values=values), ranges=ranges
                )

    def add_stratum(self, label: int, stratum: Stratum, read_example: ExampleReader | None = None) -> None:
        self._strata[label] = self._strata.get(label, EMPTY_STRATUM).join(
            stratum, self.capacity, read_example
        )

    def _flush_batches(self) -> None:
        batches, counts = self._pending, dict(sorted(self._pending_counts.items()))
        self._pending, self._pending_counts = [], Counter()
        # A slot that is added between two batches is missing in the earlier, as in a stratum.
        rows = concatenate_rows(batch.rows for batch in batches) if len(batches) > 1 else batches[0].rows
        labels = np.concatenate([batch.labels for batch in batches])

        def read_example(number: int) -> bytes:
            batch = next(batch for batch in batches if number <= batch.rows.event_numbers[-1])
            return (
                batch.read_example(number - int(batch.rows.event_numbers[0])) if batch.read_example else b""
            )

        min_label = min(counts)
        groups_by_label = np.zeros(max(counts) - min_label + 1, np.int64)
        groups_by_label[np.array(list(counts)) - min_label] = np.arange(len(counts))
        groups, ranges = (
            groups_by_label.take(labels - min_label),
            create_ranges(len(counts), rows.values.shape[1]),
        )
        update_ranges(ranges, rows.values, groups)
        # NumPy radix-sorts narrow integers, which is several times as fast.
        order = np.argsort(groups.astype(np.min_scalar_type(len(ranges))), kind="stable")
        bounds = pairwise(accumulate(counts.values(), initial=0))
        uniforms, priorities = _draw_numbers(rows.event_numbers[order])
        for group, (label, (start, end)) in enumerate(zip(counts, bounds, strict=True)):
            candidates = order[start:end]
            # Copy only the rows that may be kept.
            if len(candidates) > self.capacity + 1:
                # One more than the capacity, since the next number becomes the threshold.
                limit = np.partition(uniforms[start:end], self.capacity)[self.capacity]
                is_candidate = uniforms[start:end] <= min(
                    limit, self._strata.get(label, EMPTY_STRATUM).threshold
                )
                is_candidate[priorities[start:end].argpartition(self.capacity)[: self.capacity]] = True
                candidates = candidates[is_candidate]
            added = Stratum(end - start, 1.0, rows.take(candidates), ranges[group : group + 1], {})
            self.add_stratum(label, added, read_example)

    def to_state(self) -> State:
        strata = [[label, stratum.to_state()] for label, stratum in sorted(self.strata.items())]
        return {
            "capacity": self.capacity,
            "strata": strata,
            "label_counts": sorted(self._label_counts.items()),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "cluster sample") as stored:
            sample = cls(stored["capacity"])
            sample._label_counts = dict(stored["label_counts"])
            sample._strata = {label: Stratum.from_state(stratum) for label, stratum in stored["strata"]}
        return sample


@kernel
def _draw_numbers(event_numbers: IntArray) -> FloatArray:
    """Return each event's uniform number in (0, 1), and its priority among recent events, lowest first."""
    numbers = np.empty((2, len(event_numbers)))
    for row, event in enumerate(event_numbers):
        uniform = (float(compute_splitmix64(np.uint64(event + 1)) >> np.uint64(12)) + 0.5) * 2.0**-52
        numbers[0, row], numbers[1, row] = uniform, np.log(uniform) - event / HORIZON_EVENTS
    return numbers


@kernel
def _take_from_both(first: FloatArray, second: FloatArray, rows: IntArray) -> FloatArray:
    """Return `concatenate_padded([first, second])[rows]`, without copying the other rows."""
    taken = np.empty((len(rows), max(first.shape[1], second.shape[1])))
    for index, row in enumerate(rows):
        source = first[row] if row < len(first) else second[row - len(first)]
        for column in range(len(source)):
            taken[index, column] = source[column]
        for column in range(len(source), taken.shape[1]):
            taken[index, column] = np.nan
    return taken
