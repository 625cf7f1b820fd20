"""The fields of a stream, and the encoding of its events as rows of floats.

An event becomes a row of `values`, with a slot for each field: numbers in their own units, categories as
codes. The values become the feature `matrix`. Fields are added, revised and retired at event counts that
depend on the data alone, so batch boundaries and restarts do not affect the result.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..arrays import BoolArray
from ..persistence import FORMAT_VERSION, State, migrate_model_state, read_state
from ..statistics.sampling import StridedSample
from . import schema_inference
from .admission import FieldAdmission
from .columns import Column, ColumnTransformer, build_numeric_columns
from .conversion import BatchConverter
from .durations import derive_durations
from .encoded_batch import EncodedBatch
from .feature_set import FeatureSet
from .field import Field, Role
from .flattening import FlatEvent, Path, flatten_event
from .key_sets import KeySetReader
from .layout import FieldLayout
from .options import FieldOptions, includes_field
from .pending_fields import PendingFields
from .raw_columns import ObjectArray, RawBatch
from .revision import RoleMonitor
from .schema_inference import NoUsableFieldsError, format_list
from .slots import MAX_SLOTS, SlotAllocator
from .text_roles import assign_text_roles
from .time_parsing import TimeUnit
from .value_table import ValueTable

__all__ = ["WARMUP_EVENTS", "NoUsableFieldsError", "Schema"]

WARMUP_EVENTS = 1000  # Enough to observe a field or a category value that 2% of events have.
MAX_FIELDS = 4096  # Of the warm-up.
MAX_NARROW_FIELDS, MAX_ADMISSION_INTERVAL = 32, 1024


class Schema:
    def __init__(self, options: FieldOptions) -> None:
        self.options = options
        self.fields_by_path: dict[Path, Field] = {}
        self.id_path: Path | None = None
        self.time_path: Path | None = None
        self.time_unit: TimeUnit = 1.0
        self.n_missing = 0
        self._admission = FieldAdmission()
        self._features = FeatureSet(StridedSample(1))
        self._monitor = RoleMonitor()
        self._slots = SlotAllocator()
        self._update_layout()

    @classmethod
    def from_events(
        cls, events: Iterable[FlatEvent], options: FieldOptions, *, reads_text: bool = False
    ) -> Self:
        """Infer the roles from flattened `events`. They do not count as learned: encode them next.

        If `reads_text`, log messages and free text get converters. Only an `EventModel` can use templates.
        """
        schema = cls(options)
        values = ValueTable(events)
        event_count, warmup_count = values.event_count, values.event_count + values.skipped_count
        fields = schema_inference.decide_fields(values, options)
        if reads_text:
            fields = assign_text_roles(fields, values, event_count, options)
        time_path, time_unit = schema_inference.find_time_field(values, fields, options)
        derive_durations(fields, values, options.roles)
        schema.id_path = schema_inference.find_id_field(values, options)
        schema._add_fields(fields[:MAX_FIELDS])
        if not schema.converted_fields:
            reasons = (
                format_list(f"{field.name!r} ({field.role})" for field in fields)
                or "the events hold no values"
            )
            raise NoUsableFieldsError(f"no field can be clustered on: {reasons}")
        schema.time_path, schema.time_unit = time_path, time_unit
        if options.by:
            schema_inference.resolve_path(options.by, values)  # Raises if the name refers to an object.
        schema._features.sample = StridedSample(max(warmup_count, 32))
        schema._monitor.first_window_end = warmup_count
        batch = RawBatch(
            event_count, [values.get_aligned_column(field.path) for field in schema.converted_fields]
        )
        rows, _ = schema._converter.convert_batch(batch, event_count, learning=False)
        lows, highs = np.fmin.reduce(rows).tolist(), np.fmax.reduce(rows).tolist()
        for field in schema.converted_fields:
            can_be_constant = field.assigned_role not in (Role.VECTOR, Role.TEMPLATE)
            if can_be_constant and lows[field.slot] == highs[field.slot]:
                field.constant_value = lows[field.slot]
        schema._features.select_columns(rows, schema.layout)
        schema._features.enable_sample_if_needed(schema.layout, bool(np.isnan(rows).any()))
        return schema

    @property
    def fields(self) -> list[Field]:
        """Every field, pending ones included, for display."""
        return [*self.fields_by_path.values(), *self._admission.list_pending_fields()]

    @property
    def width(self) -> int:
        return self._slots.width

    @property
    def transformer(self) -> ColumnTransformer:
        return self._features.transformer

    @property
    def columns(self) -> list[Column]:
        return self.transformer.columns

    @property
    def hidden_names(self) -> list[str]:
        """The fields to omit from a stored event: ignored ones, and those in `card_id_names`."""
        return [*self.options.ignored_names, *self.card_id_names]

    @property
    def converted_fields(self) -> list[Field]:
        return self.layout.converted_fields

    @property
    def card_id_names(self) -> list[str]:
        return self.layout.card_id_names

    @property
    def text_path(self) -> Path | None:
        return self.layout.text_path

    @property
    def events_until_selection(self) -> int:
        """The maximum number of events that the next call of `encode_batch` can learn from."""
        return min(self._features.sample.remaining_events, self._monitor.remaining_events)

    @property
    def is_wide(self) -> bool:
        """A change of the fields costs time for each of them, so a wide schema admits new ones in groups."""
        return len(self.fields_by_path) > MAX_NARROW_FIELDS

    @property
    def events_until_admission(self) -> int:
        """The number of events until a new field can next get a role."""
        return self._admission_interval - self._monitor.event_count % self._admission_interval

    @property
    def probed_paths(self) -> list[Path]:
        """The fields whose raw values the next batch must keep, whatever their roles."""
        return list(self._monitor.probes) if self._monitor.remaining_probe_events else []

    def update_options(self, reveal: Sequence[str], roles: Mapping[str, str]) -> None:
        """A field that is no longer sensitive, or whose role is set anew, gets a role as a new one does."""
        previous, self.options = self.options, replace(self.options, reveal=reveal, roles=roles)
        self._retire_fields(
            [
                field
                for field in self.fields_by_path.values()
                if previous.roles.get(field.name) != self.options.roles.get(field.name)
                or (field.assigned_role is Role.SENSITIVE and includes_field(reveal, field.name))
            ]
        )

    def declare_enums(self, names: frozenset[str]) -> None:
        """These fields are categories, if they get their roles from now on."""
        if not names <= self.options.enum_names:
            self.options = replace(self.options, enum_names=self.options.enum_names | names)

    def flatten_event(self, event: Mapping[Any, Any]) -> FlatEvent:
        return flatten_event(event, self.layout.opaque_paths)

    def build_batch(self, events: Sequence[FlatEvent]) -> RawBatch:
        columns = [[event.get(path) for event in events] for path in self.layout.column_indices]
        return RawBatch(len(events), columns, self.list_unknown_fields(enumerate(events)))

    def list_unknown_fields(self, events: Iterable[tuple[int, FlatEvent]]) -> list[tuple[int, Path, Any]]:
        """Return the `unknown_fields` of a `RawBatch`. Each of `events` comes with its row."""
        known_paths = self.fields_by_path.keys()
        return [
            (row, path, event[path]) for row, event in events for path in sorted(event.keys() - known_paths)
        ]

    def encode_batch(self, batch: RawBatch, *, learning: bool) -> EncodedBatch:
        """Encode `batch`. When `learning`, stop after the first event that may change the columns."""
        n_rows = batch.n_rows
        if learning:
            n_rows = self._admission.buffer_values(
                batch.unknown_fields,
                min(n_rows, self.events_until_selection),
                self._monitor.event_count,
                self._admission_interval,
                self.options,
            )
        values, counts = self._converter.convert_batch(batch, n_rows, learning=learning)
        has_all_values = counts.sum() == values.size
        key_sets = self._key_set_reader.read_key_sets(batch, values, has_all_values)
        matrix = self.transformer.transform_values(values)
        texts = self.read_column(batch, self.text_path, n_rows)
        encoded = EncodedBatch(
            values, counts, matrix, self.transformer, key_sets, tuple(self._slots.freed), texts
        )
        if learning and n_rows:
            if not has_all_values:
                self.n_missing += int(np.isnan(values.take(self.layout.numeric_slots, axis=1)).sum())
            self._learn_rows(batch, encoded)
        return encoded

    def read_column(self, batch: RawBatch, path: Path | None, n_rows: int) -> ObjectArray | None:
        """Return the raw values of the id or the text field. Call this before `batch` is learned."""
        index = self.layout.column_indices.get(path or ())
        return None if index is None else batch.get_column(index, n_rows)

    def inverse_transform(self, column: str, value: float) -> float:
        """Convert an encoded `value` of `column` back to the units of its field."""
        return self.columns[self.transformer.names.index(column)].inverse_transform(value)

    def find_empty_rows(self, encoded: EncodedBatch) -> BoolArray:
        """Mark the events that have no key but their id and time."""
        ignored = {".".join(path or ()) for path in (self.id_path, self.time_path)}
        return np.array([keys <= ignored for keys in encoded.key_sets.distinct], np.bool_)[
            encoded.key_sets.indices
        ]

    def _learn_rows(self, batch: RawBatch, encoded: EncodedBatch) -> None:
        values, monitor, features, layout = encoded.values, self._monitor, self._features, self.layout
        constant_fields = [field for field in self.converted_fields if field.constant_value is not None]
        differences = values[:, [field.slot for field in constant_fields]] - np.array(
            [field.constant_value for field in constant_fields]
        )
        for index in np.flatnonzero((abs(differences) > 0).any(axis=0)).tolist():
            constant_fields[index].constant_value = None
        is_selection_due = features.sample.add_rows(values, layout.selection_slots)
        is_warmup = monitor.event_count < monitor.first_window_end  # `from_events` selects on its rows.
        is_window_over = len(values) >= monitor.remaining_events
        for path in self.probed_paths:
            column = batch.get_column(
                layout.column_indices[path], min(len(values), monitor.remaining_probe_events)
            )
            monitor.add_probed_values(self.fields_by_path[path], column.tolist())
        monitor.observe_rows(layout.scalar_fields, values, encoded.key_sets)
        if is_window_over:
            self._revise_fields()
        if not monitor.event_count % self._admission_interval:
            self._add_fields(self._admission.admit_fields(self.options))
        if is_selection_due and len(features.sample.rows) and not is_warmup:
            features.select_columns(features.get_sampled_values(self.layout, self.width), self.layout)
        if is_selection_due or self.layout is not layout:
            features.enable_sample_if_needed(self.layout, self.n_missing > 0)

    def _revise_fields(self) -> None:
        """At the end of a window, replace the fields that a probe contradicts, and make room for new ones."""
        monitor, options = self._monitor, self.options
        self._slots.recycle_freed_slots()
        revised = monitor.infer_revised_fields(self.fields_by_path, options)
        self._retire_fields([self.fields_by_path[field.path] for field in revised])
        self._add_fields(revised)
        if shortage := self._admission.shortage:
            candidates = [field for field in self.fields_by_path.values() if not self._is_permanent(field)]
            dead_fields = monitor.list_dead_fields(candidates)[:shortage]
            self._retire_fields(dead_fields)
            self._admission.remaining_count += len(dead_fields)
        fixed_names = {
            *options.roles,
            options.id_field,
            options.time_field,
            ".".join(self.id_path or ()),
            ".".join(self.text_path or ()),
        }
        monitor.start_window(self.fields_by_path.values(), fixed_names)

    def _is_permanent(self, field: Field) -> bool:
        """Whether the key sets cannot show that `field` is absent, or it must stay hidden."""
        return field.assigned_role in (Role.IGNORED, Role.SENSITIVE) or field.path == self.id_path

    @property
    def _admission_interval(self) -> int:
        return min(self._monitor.window_length, MAX_ADMISSION_INTERVAL) if self.is_wide else 1

    def _add_fields(self, fields: list[Field]) -> None:
        columns = []
        for field in fields:
            if field.converter and (slot := self._slots.allocate_slots(field.converter.width)) is not None:
                field.slot = slot
            elif field.converter:
                field = Field(field.path, Role.IGNORED, f"past the limit of {MAX_SLOTS:,} values in an event")
            self.fields_by_path[field.path] = field
            self._monitor.add_field(field)
            columns += build_numeric_columns(field)
        if fields:
            self._update_layout()
            self._features.add_columns(columns, self.layout)

    def _retire_fields(self, fields: list[Field]) -> None:
        """Remove `fields` with their columns, and free their slots. A duration goes with its start."""
        if not fields:
            return
        paths, freed_slots = {field.path for field in fields}, list[int]()
        sampled_values = self._features.get_sampled_values(self.layout, self.width)
        for field in list(self.fields_by_path.values()):
            if field.path in paths or field.start_path in paths:
                freed_slots += field.slots
                self._monitor.remove_field(self.fields_by_path.pop(field.path))
        self._slots.freed += freed_slots
        self._update_layout()
        self._features.remove_slots(set(freed_slots), sampled_values, self.layout)

    def _update_layout(self) -> None:
        """Call this after each change of `fields_by_path`."""
        self.layout = FieldLayout(self.fields_by_path.values(), self.id_path)
        self._converter = BatchConverter(self.layout, self.width)
        self._key_set_reader = KeySetReader(self.layout, self.options)

    def to_state(self) -> State:
        return {
            "format": FORMAT_VERSION,
            "options": self.options.to_state(),
            "fields": [field.to_state() for field in self.fields_by_path.values()],
            "columns": [column.to_state() for column in self.columns],
            "paths": [list(path or ()) for path in (self.id_path, self.time_path)],
            "time_unit": self.time_unit,
            "n_missing": self.n_missing,
            "late_room": self._admission.remaining_count,
            "late": self._admission.pending.to_state(),
            "monitor": self._monitor.to_state(),
            "width": self.width,
            "freed_slots": list(self._slots.freed),
            "reusable_slots": list(self._slots.reusable),
            "recent": self._features.sample.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(migrate_model_state("fields", state), "schema") as stored:
            schema = cls(FieldOptions.from_state(stored["options"]))
            schema.fields_by_path = {field.path: field for field in map(Field.from_state, stored["fields"])}
            schema.id_path, schema.time_path = (tuple(path) or None for path in stored["paths"])
            schema.time_unit = stored["time_unit"]
            schema.n_missing = stored["n_missing"]
            schema._admission = FieldAdmission(PendingFields(stored["late"]), stored["late_room"])
            schema._monitor = RoleMonitor.from_state(stored["monitor"])
            schema._slots = SlotAllocator(
                stored["width"], list(stored["freed_slots"]), list(stored["reusable_slots"])
            )
            schema._features.sample = StridedSample.from_state(stored["recent"])
            schema._update_layout()
            schema._features.add_columns(list(map(Column.from_state, stored["columns"])), schema.layout)
        return schema
