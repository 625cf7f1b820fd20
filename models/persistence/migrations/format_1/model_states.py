"""Dispatch to the converter of each public model's state."""

from collections.abc import Callable

from ...schema import State
lazy from . import library, networks, peak_clusterer


def migrate_model_state(kind: str, state: State) -> State:
    converters: dict[str, Callable[[State], State]] = {
        "peak": peak_clusterer.migrate_peak_clusterer,
        "sofm": networks.migrate_sofm,
        "quadratic": networks.migrate_quadratic_neurons,
        "categorical": library.migrate_categorical_clusterer,
        "art1": library.migrate_art1,
        "fuzzy_art": library.migrate_fuzzy_art,
        "fields": library.migrate_fields,
    }
    return {"format": 2} | converters[kind](state)
