"""The format version, and strict access to the keys of a stored state."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

FORMAT_VERSION = 2

State = dict[str, Any]
"""Arrays, scalars, and lists and string-keyed dicts of them. Never an object that needs pickle."""


class StateError(ValueError):
    """The state is corrupt, has a newer format, or has an unknown or missing key."""


class StateReader:
    """Item access that records which keys have been read."""

    def __init__(self, state: Mapping[str, Any], owner: str) -> None:
        self.unread_keys = set(state)
        self._state = state
        self._owner = owner

    def __getitem__(self, key: str) -> Any:
        if key not in self._state:
            raise StateError(f"the {self._owner} state is missing the key {key!r}")
        self.unread_keys.discard(key)
        return self._state[key]


@contextmanager
def read_state(state: Mapping[str, Any], owner: str) -> Iterator[StateReader]:
    """Raise `StateError` if the block reads a key that `state` lacks, or leaves a key unread.

    >>> with read_state({"count": 3, "total": 7.5}, "counter") as stored:
    ...     count = stored["count"]
    Traceback (most recent call last):
    drumlin.models.persistence.schema.StateError: the counter state has unknown keys: ['total']
    """
    if not isinstance(state, Mapping):
        raise StateError(f"the {owner} state must be a mapping, got {type(state).__name__}")
    reader = StateReader(state, owner)
    yield reader
    if reader.unread_keys:
        raise StateError(f"the {owner} state has unknown keys: {sorted(reader.unread_keys)}")


def check_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise StateError(
            f"it was written by a newer Drumlin (format {version}; this one reads up to {FORMAT_VERSION})"
        )
