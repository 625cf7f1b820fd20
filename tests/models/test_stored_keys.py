"""`from_state` rejects an unknown or missing key at any depth, instead of using a default."""

import copy

import numpy as np
import pytest

from drumlin.models import (
    ART1,
    SOFM,
    CategoricalClusterer,
    FieldEncoder,
    FuzzyART,
    PeakClusterer,
    QuadraticNeurons,
)
from drumlin.models.persistence import StateError, dumps

UNCHECKED_KEYS = {"roles"}  # Keyed by field name.


def train_model(model_class, **options):
    model, rng = model_class(**options), np.random.default_rng(0)
    for index in range(120):
        event = {f"a{index % 2}": 1, f"b{index % 2}": 1}
        if model_class is FieldEncoder:
            event = {
                "number": rng.normal(),
                "category": "ab"[index % 2],
                "tags": ["x", "y"][: index % 3],
                "vector": rng.normal(size=2).tolist(),
                "records": [{}] * (index % 4),
                "id": f"e{index}",
            }
        elif model_class is PeakClusterer:
            event = {"x": rng.normal(10 * (index % 2)), "y": rng.normal()}
        model.learn_one(event)
    return model


def find_mappings(value):
    if isinstance(value, dict):
        yield value
        value = [item for key, item in value.items() if key not in UNCHECKED_KEYS]
    for item in value if isinstance(value, list) else ():
        yield from find_mappings(item)


@pytest.mark.parametrize(
    ("model_class", "options"),
    [
        *((model_class, {}) for model_class in (ART1, FuzzyART, CategoricalClusterer, FieldEncoder, SOFM)),
        (PeakClusterer, {}),
        (PeakClusterer, {"half_life": 500, "target_clusters": 2}),
        (SOFM, {"rule": "published"}),
        (QuadraticNeurons, {"centers": [{"a0": 0}, {"a0": 1}]}),
        (QuadraticNeurons, {"centers": [{"a0": 0}, {"a0": 1}], "rule": "published"}),
    ],
)
def test_an_unknown_or_missing_key_raises(model_class, options):
    state = train_model(model_class, **options).to_state()
    assert dumps(model_class.from_state(copy.deepcopy(state)).to_state()) == dumps(state)
    for mapping in list(find_mappings(state)):
        mapping["unexpected"] = 1
        with pytest.raises(StateError, match="unexpected"):
            model_class.from_state(state)
        del mapping["unexpected"]
        for key in mapping.keys() - {"format"}:
            value = mapping.pop(key)
            with pytest.raises(StateError, match=key):
                model_class.from_state(state)
            mapping[key] = value


def test_an_unknown_converter_type_raises():
    state = train_model(FieldEncoder).to_state()
    stored_types = {field["reader_type"] for field in state["fields"]}
    assert stored_types == {
        "NumberReader",
        "LengthReader",
        "VectorReader",
        "LevelReader",
        "TagReader",
        "NoneType",
    }
    state["fields"][0]["reader_type"] = "Renamed"
    with pytest.raises(StateError, match="Renamed"):
        FieldEncoder.from_state(state)
