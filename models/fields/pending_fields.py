"""A buffer for fields that first occur after the warm-up, until they have enough values for a role."""

from typing import Any

from .flattening import Path
from .role_inference import MAX_VECTOR_LENGTH
from .value_parsing import MAX_LABEL_LENGTH
from .value_parsing import is_blank as is_blank

MIN_VALUES_FOR_ROLE = 20
MAX_PENDING_FIELDS = 256  # Bounds memory when every event brings a new key.
# List items in all pending fields: enough for four embeddings.
MAX_PENDING_ITEMS = 4 * MIN_VALUES_FOR_ROLE * MAX_VECTOR_LENGTH


class PendingFields:
    """The first values of fields without a role. When full, it evicts the least recently seen field."""

    def __init__(self, state: list[list[Any]] | None = None) -> None:
        self.values: dict[Path, list[Any]] = {tuple(path): list(values) for path, values in state or ()}
        self._item_count = sum(map(_count_items, self.values.values()))

    @property
    def has_ready_fields(self) -> bool:
        return any(len(values) >= MIN_VALUES_FOR_ROLE for values in self.values.values())

    def add_value(self, path: Path, value: Any) -> bool:
        """Buffer `value`. Return whether the field has MIN_VALUES_FOR_ROLE values."""
        values = self.values[path] = self.values.pop(path, [])
        if len(values) < MIN_VALUES_FOR_ROLE:
            values.append(truncate_value(value))
            self._item_count += _count_items(values[-1:])
        while len(self.values) > MAX_PENDING_FIELDS or self._item_count > MAX_PENDING_ITEMS:
            self._item_count -= _count_items(self.values.pop(next(iter(self.values))))
        return len(values) >= MIN_VALUES_FOR_ROLE

    def take_ready_fields(self) -> dict[Path, list[Any]]:
        ready = {path: values for path, values in self.values.items() if len(values) >= MIN_VALUES_FOR_ROLE}
        for path in ready:
            self._item_count -= _count_items(self.values.pop(path))
        return ready

    def to_state(self) -> list[list[Any]]:
        return [[list(path), list(values)] for path, values in self.values.items()]


def _count_items(values: list[Any]) -> int:
    return sum(len(value) for value in values if isinstance(value, list))


def truncate_value(value: Any) -> Any:
    """Return the part of `value` that role inference uses, in types that the state codec accepts."""
    if isinstance(value, list):
        return [
            [] if isinstance(item, list | dict) else truncate_value(item)
            for item in value[: MAX_VECTOR_LENGTH + 1]
        ]
    if isinstance(value, int) and abs(value) >= 2**63:
        value = str(value)
    return value[:MAX_LABEL_LENGTH] if isinstance(value, str) else value
