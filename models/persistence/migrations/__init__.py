"""Conversion of stored state from earlier formats. No other code knows an earlier format.

The package `format_N` converts format N to N + 1. To change a released format, raise `FORMAT_VERSION`,
add such a package, and call it from both functions here.
"""

from typing import Any, Literal

from ..schema import State, check_version
lazy from . import format_1

ModelKind = Literal["peak", "sofm", "quadratic", "categorical", "art1", "fuzzy_art", "fields"]


def migrate_document(document: Any, version: int) -> Any:
    """Convert a decoded store entry or export, with the model states inside it, to the current format."""
    if version == 1:
        document = format_1.migrate_document(document)
    return document


def migrate_model_state(kind: ModelKind, state: State) -> State:
    """Convert a public model's `state` to the current format, and return it without its "format" key.

    `to_state` writes `"format": FORMAT_VERSION`, and `from_state` calls this first. Format 1 has no such key.
    """
    if "format" not in state:
        state = format_1.migrate_model_state(kind, state)
    check_version(state["format"])
    return {key: value for key, value in state.items() if key != "format"}
