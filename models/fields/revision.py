"""Finds the fields whose values contradict their role, and the fields that are no longer sent.

Evidence is counted in windows that end at fixed event counts. A suspect field is probed in the next window:
its first raw values are kept, and its role is inferred from them again.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ..arrays import FloatArray, IntArray
from ..jit import kernel
from ..persistence import State, read_state
from .converters import CategoryConverter, NumberConverter, TagConverter
from .field import Field, Role
from .flattening import Path
from .key_sets import KeySets
from .options import FieldOptions
from .pending_fields import MIN_VALUES_FOR_ROLE, is_blank, truncate_value
from .schema_inference import decide_field

MIN_WINDOW_EVENTS, MAX_WINDOW_EVENTS = 512, 4096  # In between, a window is about an eighth of the stream.
PROBE_EVENTS = 256
MAX_PROBED_FIELDS = 64
MIN_CONTRADICTING_SHARE = 0.3  # Of a field's values in one window.
ID_PLACEHOLDER = "id"
MIN_DEAD_EVENTS = 4096  # A field that has been absent this long may lose its slot to a new one.


class RoleMonitor:
    def __init__(self) -> None:
        self.event_count = 0
        self.first_window_end = 0  # The warm-up is encoded in one piece.
        self.probes: dict[Path, list[Any]] = {}
        self._probe_end = 0  # The event count at which probing stops.
        self._last_seen: dict[str, int] = {}  # The end of the last window in which each field occurred.
        # By field name, since the window began: its values, and those that contradict its role.
        self._counts: dict[str, list[int]] = {}
        self._baselines: dict[str, int] = {}  # Each field's label or invalid count when the window began.
        self._limits: tuple[IntArray, FloatArray] | None = None  # Cached: the slots, and their code limits.

    @property
    def window_length(self) -> int:
        return min(max(1 << self.event_count.bit_length() >> 3, MIN_WINDOW_EVENTS), MAX_WINDOW_EVENTS)

    @property
    def remaining_events(self) -> int:
        """The number of events until the window ends."""
        if self.event_count < self.first_window_end:
            return self.first_window_end - self.event_count
        return self.window_length - self.event_count % self.window_length

    @property
    def remaining_probe_events(self) -> int:
        return max(self._probe_end - self.event_count, 0) if self.probes else 0

    def add_field(self, field: Field) -> None:
        self._last_seen[field.name] = self.event_count
        self._baselines[field.name] = _get_baseline(field)
        self._counts.pop(field.name, None)
        self._limits = None

    def remove_field(self, field: Field) -> None:
        for by_name in (self._last_seen, self._baselines, self._counts):
            by_name.pop(field.name, None)
        self.probes.pop(field.path, None)
        self._limits = None

    def add_probed_values(self, field: Field, values: Iterable[Any]) -> None:
        """Call this before `observe_rows` for the same events, with up to `remaining_probe_events` values."""
        # An unread field may hold ids, which are not to be stored. A fraction is no id.
        self.probes[field.path] += [
            truncate_value(value)
            if field.converter or (type(value) is float and not value.is_integer())
            else ID_PLACEHOLDER
            for value in values
            if value is not None and not is_blank(value)
        ]

    def observe_rows(self, fields: Sequence[Field], values: FloatArray, key_sets: KeySets) -> None:
        """`fields` are those whose values could contradict their role."""
        window_end = self.event_count + self.remaining_events
        used_sets = map(key_sets.distinct.__getitem__, np.flatnonzero(np.bincount(key_sets.indices)).tolist())
        self._last_seen |= dict.fromkeys(
            self._last_seen.keys() & frozenset[str]().union(*used_sets), window_end
        )
        self.event_count += len(values)
        # A code from this limit on is a label that is new in this window. -1 is one that could not be stored.
        if self._limits is None:
            limits = [_get_code_limit(field, self._baselines) for field in fields]
            self._limits = np.array([field.slot for field in fields], np.int64), np.array(limits, np.float64)
        for field, present_count, new_count in zip(
            fields, *_count_values(values, *self._limits).tolist(), strict=True
        ):
            if present_count:
                self._last_seen[field.name] = window_end  # The key set of a log message is only its token.
                counts = self._counts.setdefault(field.name, [0, 0])
                counts[0], counts[1] = counts[0] + present_count, counts[1] + new_count

    def start_window(self, fields: Iterable[Field], fixed_names: Collection[str | None]) -> None:
        """Choose the fields to probe. Those in `fixed_names` have the role that the user set."""
        suspects = []
        # Unread fields show no evidence, so they are probed each time that the stream doubles.
        is_doubled = self.event_count > 2 * MIN_WINDOW_EVENTS and self.event_count.bit_count() == 1
        for field in fields:
            value_count, contradicting_count = self._counts.get(field.name, (0, 0))
            if isinstance(field.converter, NumberConverter):
                contradicting_count = field.converter.invalid_count - self._baselines.get(field.name, 0)
                value_count += contradicting_count
            is_contradicted = contradicting_count >= max(
                MIN_VALUES_FOR_ROLE, MIN_CONTRADICTING_SHARE * value_count
            )
            is_unread = (
                is_doubled and field.assigned_role in (Role.IDENTIFIER, Role.TEXT) and not field.converter
            )
            if (is_contradicted or is_unread) and field.name not in fixed_names:
                suspects.append((is_unread, field.path))
            self._baselines[field.name] = _get_baseline(field)
        self._counts, self._limits, self._probe_end = {}, None, self.event_count + PROBE_EVENTS
        self.probes = {path: [] for _, path in sorted(suspects)[:MAX_PROBED_FIELDS]}

    def infer_revised_fields(
        self, fields_by_path: Mapping[Path, Field], options: FieldOptions
    ) -> list[Field]:
        """Return a new field for each probed one whose values call for another role."""
        revised = []
        for path, samples in self.probes.items():
            field = fields_by_path[path]
            is_still_id = not field.converter and 2 * samples.count(ID_PLACEHOLDER) > len(samples)
            if len(samples) >= MIN_VALUES_FOR_ROLE and not is_still_id:
                inferred = decide_field(path, samples, options)
                if _is_other_role(field, inferred):
                    inferred.evidence += f"; a {field.assigned_role} until event {self.event_count:,}"
                    revised.append(inferred)
        return revised

    def list_dead_fields(self, fields: Iterable[Field]) -> list[Field]:
        """Return the fields that have been absent for MIN_DEAD_EVENTS, the longest absent first."""
        last_seen = self._last_seen
        dead = [
            field for field in fields if self.event_count - last_seen.get(field.name, 0) >= MIN_DEAD_EVENTS
        ]
        return sorted(dead, key=lambda field: last_seen.get(field.name, 0))

    def to_state(self) -> State:
        return {
            "event_count": self.event_count,
            "first_window_end": self.first_window_end,
            "probes": [[list(path), list(values)] for path, values in self.probes.items()],
            "probe_end": self._probe_end,
            "last_seen": sorted(self._last_seen.items()),
            "counts": [[name, *counts] for name, counts in sorted(self._counts.items())],
            "baselines": sorted(self._baselines.items()),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        monitor = cls()
        with read_state(state, "role monitor") as stored:
            monitor.event_count, monitor._probe_end = stored["event_count"], stored["probe_end"]
            monitor.first_window_end = stored["first_window_end"]
            monitor.probes = {tuple(path): list(values) for path, values in stored["probes"]}
            monitor._last_seen, monitor._baselines = dict(stored["last_seen"]), dict(stored["baselines"])
            monitor._counts = {name: counts for name, *counts in stored["counts"]}
        return monitor


def _is_other_role(field: Field, inferred: Field) -> bool:
    """Whether `inferred`, from a probe of `field`, reads the values in another way."""
    old, new = field.converter, inferred.converter
    if old is None:
        return isinstance(new, NumberConverter) and not inferred.is_integer
    if isinstance(old, NumberConverter) and isinstance(new, NumberConverter):
        return (old.unit, old.decimal_mark) != (new.unit, new.decimal_mark)
    if isinstance(old, CategoryConverter) and isinstance(new, CategoryConverter):
        # A category that is full of labels that no longer occur starts again.
        is_stale = len(old.labels) == old.max_labels and set(new.labels[:1]).isdisjoint(old.labels)
        return is_stale or (old.is_flag and not new.is_flag) or isinstance(new, TagConverter)
    return True


def _get_baseline(field: Field) -> int:
    if isinstance(field.converter, CategoryConverter):
        return len(field.converter.labels)
    return field.converter.invalid_count if isinstance(field.converter, NumberConverter) else 0


def _get_code_limit(field: Field, baselines: Mapping[str, int]) -> float:
    if type(field.converter) is not CategoryConverter:
        return np.inf
    return 2 if field.converter.is_flag else baselines.get(field.name, 0)


@kernel
def _count_values(values: FloatArray, slots: IntArray, limits: FloatArray) -> IntArray:
    """Return each slot's number of values, and of codes that are new."""
    counts = np.zeros((2, len(slots)), np.int64)
    for row in range(len(values)):
        for index in range(len(slots)):
            value = values[row, slots[index]]
            counts[0, index] += not np.isnan(value)
            counts[1, index] += (value >= limits[index]) | ((value == -1) & (limits[index] < np.inf))
    return counts
