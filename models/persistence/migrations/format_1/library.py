"""The states of the field schema, the ART networks, `CategoricalClusterer` and the file readers."""

from ...schema import State
from .parquet_fingerprint import PARQUET_FINGERPRINT
from .peak_clusterer import create_clock
lazy from . import redaction


def migrate_fields(state: State) -> State:
    return redaction.redact_schema(state).state


def migrate_art1(state: State) -> State:
    return state


def migrate_fuzzy_art(state: State) -> State:
    return state


def migrate_categorical_clusterer(state: State) -> State:
    clock = create_clock(float(state["ring"][3].max()) if state["timed"] else 0.0)
    schedule = state["schedule"] | {"split_proposed_at": 0}
    return state | {"clock": clock, "schedule": schedule, "target_clusters": None, "granularity": "auto"}


def migrate_file_position(state: State) -> State:
    reader = state["reader"]
    if not reader["layout"]:
        reader = reader | {"layout": PARQUET_FINGERPRINT}
    file = {"path": "", "origin": "", "reader": reader, "signature": None}
    # The length of a pipe is 0.
    return {"offset": state["offset"], "files": [file] if reader["length"] else [], "revised_before": 0}
