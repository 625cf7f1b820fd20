"""Stored state: its binary encoding, strict access to its keys, and migrations from earlier formats.

Stored keys are explicit strings. They never derive from a class or attribute name.
"""

from .codec import dumps, is_current_format, loads
from .migrations import migrate_model_state
from .schema import FORMAT_VERSION, State, StateError, read_state

__all__ = [
    "FORMAT_VERSION",
    "State",
    "StateError",
    "dumps",
    "is_current_format",
    "loads",
    "migrate_model_state",
    "read_state",
]
