"""The clusters of encoded events: types, the modes within each, and one set of ids for both.

Events are learned in segments that end at ticks, which depend on the event count alone. Within a segment,
changes are recorded in the order of the events that caused them. Everything else happens at a tick. So batch
boundaries and restarts do not affect the result.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import Self

import numpy as np

from ..arrays import FloatArray, IntArray
from ..clock import EventClock
from ..clusterer import PeakClusterer
from ..clusterer.tree import Cut
from ..fields import Column, Field, Role
from ..fields.columns import ColumnTransformer
from ..fields.encoded_batch import EncodedBatch
from ..fields.key_sets import KeySet, KeySets
from ..persistence import State, read_state
from ..text.keywords import select_texts
from .event_type import EventType, compute_decay
from .ledger import ClusterLedger
from .mode_review import ModeReview
from .options import ModelOptions
from .sample import EMPTY_STRATUM, ClusterSample, ExampleReader, SampledRows, concatenate_rows
from .signatures import SignatureTable
from .trends import CountHistory
from .type_network import TypeAssignments, TypeNetwork
from .type_registry import Labels as Labels
from .type_registry import TypeRegistry, group_rows

MIN_TICK_EVENTS, MAX_TICK_EVENTS = 64, 4096  # In between, a tick is 1/8 to 1/4 of the model's age.


def compute_tick_interval(event_count: int) -> int:
    return min(max(1 << event_count.bit_length() >> 3, MIN_TICK_EVENTS), MAX_TICK_EVENTS)


class EventModel:
    def __init__(self, options: ModelOptions, cut: Cut, sample: ClusterSample) -> None:
        self.options = options
        self.cut = cut
        self.sample = sample
        self.n_events = 0
        self.network = TypeNetwork()
        self.registry = TypeRegistry()
        self.history = CountHistory()
        self.texts: dict[int, str] = {}  # Of the sampled events and the latest ones, by event number.
        self.transformer = ColumnTransformer([])  # Of the last batch that was learned.
        # The event count at which each slot was last cleared. It is for the change samples, so not stored.
        self.cleared_at: dict[int, int] = {}
        self._clock = EventClock()
        self._time = 0.0  # In the unit of the half-life.
        self._tick_time = 0.0
        self._cleared_slots: list[int] = []

    @classmethod
    def from_batch(
        cls,
        batch: EncodedBatch,
        options: ModelOptions,
        cut: Cut,
        times: FloatArray | None = None,
        read_example: ExampleReader | None = None,
    ) -> tuple[Self, Labels]:
        """Learn all of a stream's first events, then label them."""
        model = cls(options, cut, ClusterSample.create_for_width(batch.values.shape[1], options.stratum_rows))
        model.transformer = batch.transformer
        assignments = model.network.fit_types(batch.key_sets, batch.values, cut)
        model._start_mode_review().create_types(assignments.types, batch.matrix, times)
        labels = model.registry.label_rows(assignments.types, batch.matrix, batch.transformer)
        model._record_events(batch, assignments, labels[0], times, read_example)
        model.sample.flush_full_buffer()
        model._update_activity()
        model.history.add_point(model.n_events, model.sample.get_counts())
        return model, labels

    @property
    def types(self) -> dict[int, EventType]:
        return self.registry.types

    @property
    def ledger(self) -> ClusterLedger:
        return self.registry.ledger

    @property
    def events_until_tick(self) -> int:
        tick_events = compute_tick_interval(self.n_events)
        return tick_events - self.n_events % tick_events

    def label_batch(self, batch: EncodedBatch) -> Labels:
        """Label each event without changing any state."""
        if self.options.finds_types:
            types = self.network.assign_types(batch.key_sets, batch.values)
        else:
            types = np.zeros(len(batch.values), np.int64)
        return self.registry.label_rows(types, batch.matrix, batch.transformer)

    def learn_batch(
        self, batch: EncodedBatch, times: FloatArray | None = None, read_example: ExampleReader | None = None
    ) -> Labels:
        """Label each event, then learn it. The first event of a new type has that type's id, and score 1.

        The sample buffers `batch`. After a series of calls, call `sample.flush_full_buffer` to release them.
        """
        self._clear_slots(batch.freed_slots)
        self.transformer, row_count = batch.transformer, len(batch.values)
        labels, scores, start = np.empty(row_count, np.int64), np.empty(row_count), 0
        merges = batch.key_sets.merges
        merge_rows = (
            np.isin(batch.key_sets.indices, list(merges)).nonzero()[0].tolist()[::-1] if merges else []
        )
        while start < row_count:
            next_tick = self.n_events + self.events_until_tick
            rows = slice(start, min(row_count, start + next_tick - self.n_events))
            if merge_rows and merge_rows[-1] < rows.stop:
                rows = slice(start, merge_rows.pop() + 1)
            labels[rows], scores[rows] = self._learn_segment(
                batch.take(rows),
                None if times is None else times[rows],
                read_example and partial(_read_with_offset, read_example, start),
            )
            self._merge_key_sets(batch.key_sets, int(batch.key_sets.indices[rows.stop - 1]))
            if self.n_events == next_tick:
                self._finish_tick()
            start = rows.stop
        return labels, scores

    def label_sample(self, rows: SampledRows, table: SignatureTable | None = None) -> IntArray:
        """Return the cluster that each row would get now. `table` is of the model that sampled `rows`."""
        table = table or self.network.table
        types = np.zeros(len(rows.values), np.int64)
        if self.options.finds_types:
            key_sets = KeySets([*table.key_sets, KeySet()], table.find_rows(rows.signature_ids))
            types = self.network.look_up_types(key_sets)
        return self.registry.label_rows(types, self.transform_rows(rows), self.transformer)[0]

    def transform_rows(self, rows: SampledRows) -> FloatArray:
        return self.transformer.transform_values(rows.values)

    def get_settled_sample(self) -> ClusterSample:
        """Return a sample in which merged clusters are joined, and split ones divided."""
        if not (changes := self.registry.unsettled_changes):
            return self.sample
        return self.sample.apply_changes(
            changes, self.ledger.resolve, self.compute_shares(), self.label_sample
        )

    def set_cut(self, cut: Cut) -> None:
        """Split or merge the clusters at once, with no new events."""
        if cut != self.cut:
            self.cut = cut
            self._review_types()
            self._start_mode_review().review_types(self._read_recent_rows, is_forced=True)
            self._settle_sample()

    def _clear_slots(self, freed_slots: Sequence[int]) -> None:
        """Forget the values of the fields that have given up their slots."""
        for slot in set(freed_slots) - set(self._cleared_slots):
            self.sample.clear_slot(slot)
            self.network.clear_slot(slot)
            self.cleared_at[slot] = self.n_events
        self._cleared_slots = list(freed_slots)

    def find_read_fields(self, fields: Iterable[Field]) -> set[str]:
        """Return the names of the `fields` whose values affect the modes of some type, or are the types."""
        mode_models = [event_type.modes for event_type in self.types.values() if event_type.modes]
        return {
            field.name
            for field in fields
            if field.assigned_role is Role.TEMPLATE
            or (field.used and any(modes.reads_field(field) for modes in mode_models))
        }

    @property
    def is_at_limit(self) -> bool:
        clusterers = (event_type.modes and event_type.modes.clusterer for event_type in self.types.values())
        return self.network.is_at_limit or any(
            isinstance(clusterer, PeakClusterer) and clusterer.is_at_limit for clusterer in clusterers
        )

    @property
    def n_clusters(self) -> int:
        return sum(
            event_type.modes.clusterer.n_clusters if event_type.modes else 1
            for event_type in self.types.values()
            if not event_type.is_dormant
        )

    def compute_shares(self) -> dict[int, float]:
        """Return each live cluster's share of the recent events."""
        return self.registry.compute_cluster_shares()

    def _learn_segment(
        self, batch: EncodedBatch, times: FloatArray | None, read_example: ExampleReader | None
    ) -> Labels:
        row_count = len(batch.values)
        if self.options.finds_types:
            assignments = self.network.learn_types(batch.key_sets, batch.values, self.n_events, self.cut)
        else:
            assignments = TypeAssignments(np.zeros(row_count, np.int64), np.full(row_count, -1), [])
        labels, scores = np.full(row_count, -1), np.ones(row_count)
        groups, positions = list(group_rows(assignments.types)), np.arange(row_count)
        # Each action records a change. It takes the number of events up to the one that caused it.
        actions: list[tuple[int, Callable[[int], None]]] = []
        for number, rows in groups:
            own_positions = positions[rows]
            first_row = int(own_positions[0])
            if (event_type := self.types.get(number)) is None:
                event_type = self.types[number] = EventType(-1, last_event=self.n_events + first_row)
                actions.append((first_row, partial(self.registry.announce_type, event_type)))
            elif event_type.is_dormant:
                event_type.is_dormant = False
                actions.append(
                    (first_row, partial(self.registry.announce_clusters, event_type.list_active_ids()))
                )
            if not event_type.new_count:
                silence = self.n_events + first_row - event_type.last_event
                event_type.longest_silence = max(event_type.longest_silence, silence)
            event_type.count += len(own_positions)
            event_type.new_count += len(own_positions)
            if modes := event_type.modes:
                learned_count, own_times = modes.clusterer.n_events, None if times is None else times[rows]
                labels[rows], scores[rows] = modes.learn_rows(
                    batch.matrix[rows], batch.transformer, own_times
                )
                for change in modes.take_changes():
                    row = int(own_positions[max(change.event - learned_count - 1, 0)])
                    actions.append((row, partial(self.registry.apply_mode_change, event_type, change)))
        for row, action in sorted(actions, key=itemgetter(0)):
            action(self.n_events + row + 1)
        for number, rows in groups:
            if modes := self.types[number].modes:
                labels[rows] = modes.translate_labels(labels[rows])
            else:
                labels[rows], scores[rows] = self.types[number].cluster, 0.0
        scores[assignments.new_type_rows] = 1.0
        self._record_events(batch, assignments, labels, times, read_example)
        return labels, scores

    def _record_events(
        self,
        batch: EncodedBatch,
        assignments: TypeAssignments,
        labels: IntArray,
        times: FloatArray | None,
        read_example: ExampleReader | None,
    ) -> None:
        numbers = np.arange(self.n_events, self.n_events + len(labels))
        self.sample.add_rows(
            SampledRows(numbers, assignments.signature_ids, batch.values), labels, read_example
        )
        if batch.texts is not None:
            self.texts |= select_texts(numbers, batch.texts, self.options.keeps_examples)
        self.n_events += len(labels)
        if not self.options.is_timed:
            self._time = float(self.n_events)
        elif times is not None:
            self._time = float(self._clock.advance(times, self.options.half_life_length)[-1])

    def _finish_tick(self) -> None:
        self._update_activity()
        if self.options.finds_types and self.network.is_review_due(self.n_events):
            self._review_types()
        self._apply_changes()  # Otherwise each type whose modes are reviewed would repeat that.
        self._start_mode_review().review_types(self._read_recent_rows, is_forced=False)
        self._settle_sample()
        self.history.add_point(self.n_events, self.sample.get_counts())

    def _update_activity(self) -> None:
        half_life = self.options.half_life_length
        decay, self._tick_time = compute_decay(self._time - self._tick_time, half_life), self._time
        for event_type in self.types.values():
            if event_type.finish_tick(self.n_events, self._time, decay, half_life):
                self.registry.retire_clusters(event_type.list_active_ids(), self.n_events)

    def _apply_changes(self) -> None:
        self.sample, self.registry.unsettled_changes = self.get_settled_sample(), []

    def _settle_sample(self) -> None:
        self._apply_changes()
        self.sample.retain_strata(self.registry.list_ids(), self.ledger.resolve)
        self.texts = self._get_sampled_texts()
        self.registry.prune_ids()

    def _get_sampled_texts(self) -> dict[int, str]:
        strata = self.sample.strata.values() if self.texts else ()
        numbers = sorted(number for stratum in strata for number in stratum.rows.event_numbers.tolist())
        return {number: self.texts[number] for number in numbers if number in self.texts}

    def _review_types(self) -> None:
        if not self.options.finds_types:
            return
        sampled = concatenate_rows(stratum.rows for _, stratum in sorted(self.sample.strata.items()))
        survivors, parents = self.network.review_types(self.n_events, self.cut, sampled)
        for number, survivor in survivors.items():
            self.registry.merge_types(survivor, number, self.n_events)
        records = self.network.table.records
        counts = np.bincount(records["type"], records["count"])
        for number, parent in parents.items():
            self.registry.split_type(parent, number, int(counts[number]), self.n_events, self._time)
        for number in sorted(self.types.keys() - set(records["type"].tolist())):
            self.registry.evict_type(number, self.n_events)

    def _merge_key_sets(self, key_sets: KeySets, index: int) -> None:
        """Merge the types of the log templates that the event with that `index` has generalized."""
        for retired_keys in key_sets.merges.get(index, ()):
            if numbers := self.network.merge_signatures(key_sets.distinct[index], retired_keys):
                self.registry.merge_types(*numbers, self.n_events)

    def _start_mode_review(self) -> ModeReview:
        return ModeReview(
            self.registry, self.network, self.transformer, self.options, self.cut, self.n_events
        )

    def _read_recent_rows(self, clusters: list[int]) -> FloatArray:
        """Return the feature matrix of those clusters' recent events, in order of arrival."""
        sample = self.get_settled_sample()
        strata = [sample.strata.get(cluster, EMPTY_STRATUM) for cluster in clusters]
        rows = concatenate_rows(stratum.get_recent_rows(sample.capacity) for stratum in strata)
        return self.transform_rows(rows.take(rows.event_numbers.argsort()))

    def to_state(self) -> State:
        return {
            "options": self.options.to_state(),
            "cut": list(self.cut),
            "sample": self.sample.to_state(),
            "texts": list(map(list, self._get_sampled_texts().items())),
            "n_events": self.n_events,
            "network": self.network.to_state(),
            "types": [[number, event_type.to_state()] for number, event_type in self.types.items()],
            "ledger": self.ledger.to_state(),
            "history": self.history.to_state(),
            "columns": [column.to_state() for column in self.transformer.columns],
            "unsettled_changes": [list(clusters) for clusters in self.registry.unsettled_changes],
            "clock": self._clock.to_state(),
            "time": self._time,
            "cleared_slots": list(self._cleared_slots),
            "tick_time": self._tick_time,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "event model") as stored:
            options = ModelOptions.from_state(stored["options"])
            model = cls(options, Cut(*stored["cut"]), ClusterSample.from_state(stored["sample"]))
            model.n_events, model.texts = stored["n_events"], dict(stored["texts"])
            model.network = TypeNetwork.from_state(stored["network"])
            model.registry.types = {number: EventType.from_state(item) for number, item in stored["types"]}
            model.ledger.load_state(stored["ledger"])
            model.history = CountHistory.from_state(stored["history"])
            model.transformer = ColumnTransformer(list(map(Column.from_state, stored["columns"])))
            model.registry.unsettled_changes = [list(clusters) for clusters in stored["unsettled_changes"]]
            model._cleared_slots = list(stored["cleared_slots"])
            model._clock = EventClock.from_state(stored["clock"])
            model._time, model._tick_time = stored["time"], stored["tick_time"]
        return model


def _read_with_offset(read_example: ExampleReader, offset: int, row: int) -> bytes:
    return read_example(offset + row)
