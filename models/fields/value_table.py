"""The warm-up's events by field, from which roles are inferred."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..arrays import IntArray
from .flattening import FlatEvent, Path
from .raw_columns import to_object_array

# Past this many values, an event is skipped if the table has enough others with the same fields.
MAX_VALUES, MIN_SIMILAR_EVENTS = 2**19, 200


class ValueTable(dict[Path, list[Any]]):
    """The values of each field in order of arrival. The order of the fields ignores key order and case."""

    def __init__(self, events: Iterable[FlatEvent]) -> None:
        """Keeps no event, since the paths of a wide one take several times the memory of its values."""
        self.event_count = self.skipped_count = value_count = 0
        events_by_paths: dict[tuple[Path, ...], dict[int, tuple[Any, ...]]] = defaultdict(dict)
        for event in events:
            similar_events = events_by_paths[tuple(event)]
            if value_count >= MAX_VALUES and len(similar_events) >= MIN_SIMILAR_EVENTS:
                self.skipped_count += 1
                continue
            similar_events[self.event_count] = tuple(event.values())
            self.event_count, value_count = self.event_count + 1, value_count + len(event)
        values: dict[Path, list[Any]] = defaultdict(list)
        row_parts: dict[Path, list[IntArray]] = defaultdict(list)
        for paths, values_by_row in events_by_paths.items():
            rows = np.array(list(values_by_row))
            for path, column in zip(paths, zip(*values_by_row.values(), strict=True), strict=True):
                values[path] += column
                row_parts[path].append(rows)
        self._rows: dict[Path, IntArray] = {}
        for path in sorted(values, key=lambda path: (".".join(path).casefold(), path)):
            self[path], self._rows[path] = values.pop(path), row_parts[path][0]
            if len(row_parts[path]) > 1:
                order = (rows := np.concatenate(row_parts[path])).argsort()
                self[path], self._rows[path] = to_object_array(self[path])[order].tolist(), rows[order]

    def get_aligned_column(self, path: Path) -> list[Any]:
        """Return the value at `path` for each event, with None where it is absent."""
        if len(self[path]) == self.event_count:
            return self[path]
        column = np.empty(self.event_count, object)
        column[self._rows[path]] = to_object_array(self[path])
        return list(column.tolist())
