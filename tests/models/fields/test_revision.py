"""Roles that change, fields that go, and values that need interpreting."""

import json
from datetime import datetime, timedelta

import numpy as np
import pytest

from drumlin.models import EventClusterer, FieldEncoder
from drumlin.models.fields import admission
from drumlin.service.core.batch import Batch, TrainingInput
from drumlin.service.core.engine import Engine
from drumlin.service.core.settings import ModelSettings, Settings
from tests.models.events.streams import compute_ari

SAMPLERS = {
    "flag": lambda rng: int(rng.integers(2)),
    "category": lambda rng: f"word-{'abc'[rng.integers(3)]}",
    "identifier": lambda rng: f"id-{rng.integers(10**9)}",
    "number": lambda rng: rng.normal(50),
}


def get_roles(model):
    return {field.name: str(field.role) for field in model.fields}


@pytest.mark.parametrize(
    ("early", "late"),
    [
        ("flag", "number"),
        ("category", "number"),
        ("identifier", "number"),
        ("number", "category"),
        ("flag", "category"),
        ("category", "identifier"),
    ],
)
def test_contradicted_role_is_revised(early, late):
    rng, encoder = np.random.default_rng(0), FieldEncoder()
    for role, count in ((early, 600), (late, 2100)):
        for _ in range(count):
            encoder.learn_one({"load": rng.normal(), "value": SAMPLERS[role](rng)})
        assert get_roles(encoder)["value"] == role


def test_change_report_omits_the_field_that_has_reused_a_slot():
    def create_event(index):
        keys = "def" if index > 1100 and index % 2 else "abc"
        code = f"code-{index % 41}" if index < 1500 else f"id-{index}"
        return dict.fromkeys(keys, index % 5) | {"code": code} | ({"state": "up"} if index > 4200 else {})

    engine, messages = Engine(Settings(name="m")), [json.dumps(create_event(i)).encode() for i in range(4400)]
    engine.learn(TrainingInput.from_batch(Batch.from_messages(messages)), 1.0)
    assert engine.model.pipeline.schema.width == 7
    (profile,) = engine.monitor.build_view(1.0, {}).changes[0].profiles
    assert "has d and e" in profile.description and profile.center.get("state") is None


@pytest.mark.parametrize("first_index", [0, 1000])
def test_cards_in_a_rare_id_field_are_not_stored(first_index):
    cards, encoder = ["4242424242424242", "5555555555554444"], FieldEncoder()
    for index in range(1010):
        event = {"order_id": cards[index % 2]} if index >= first_index else {}
        encoder.learn_one(event | {"load": index % 7 + 0.5})
    assert not any(card in repr(encoder.to_state()) for card in cards)


def test_dead_fields_give_up_their_slots_and_the_limit_is_named(monkeypatch):
    monkeypatch.setattr(admission, "MAX_LATE_FIELDS", 8)
    monkeypatch.setattr("drumlin.models.fields.revision.MIN_DEAD_EVENTS", 512)
    rng, model = np.random.default_rng(0), EventClusterer(warm_up=100)
    model.learn_many([{"load": rng.normal(), f"test_{index // 100}": index % 2} for index in range(1010)])
    assert "limit of 8" in model.fields[-1].reason
    model.learn_many([{"load": rng.normal(), "late": rng.normal()} for _ in range(1500)])
    assert get_roles(model)["late"] == "number" and "test_0" not in get_roles(model)


def test_role_option_applies_to_a_stored_model():
    rng, engine = np.random.default_rng(0), Engine(Settings(name="m"))
    messages = [json.dumps({"x": rng.normal(), "floor": int(rng.integers(30))}).encode() for _ in range(1100)]
    engine.learn(TrainingInput.from_batch(Batch.from_messages(messages)), 1.0)
    settings = Settings(name="m", model=ModelSettings(roles={"floor": "category"}))
    engine = Engine.from_state(engine.to_state(), settings, "")
    engine.learn(TrainingInput.from_batch(Batch.from_messages(messages, 1100)), 1.0)
    view = engine.monitor.build_view(1.0, {})
    assert (get_roles(view)["floor"], view.events, view.n_clusters) == ("category", 2200, 1)


def format_trip(rng, group):
    start = datetime(2026, 1, 1) + timedelta(seconds=int(rng.integers(10**7)))
    return {
        "started_at": str(start),
        "ended_at": str(start + timedelta(seconds=rng.normal([300, 900][group], 20))),
    }


MAKERS = {
    "sizes": lambda rng, group: {"size": f"{rng.normal(500, 20):.1f} {['KiB', 'MiB'][group]}"},
    "compound durations": lambda rng, group: {"took": f"{['', '2m'][group]}{rng.normal(30, 2):.2f}s"},
    "vectors": lambda rng, group: {"v": str(rng.normal(9 * group, 1, 4).round(3).tolist())},
    "start and end": format_trip,
    "angles": lambda rng, group: {"heading": rng.normal(170 * group, 12) % 360},
    "longitudes": lambda rng, group: {"lon": (rng.normal(150 * group, 6) + 360) % 360 - 180},
}


@pytest.mark.parametrize("name", MAKERS)
def test_values_are_read_by_their_meaning(name):
    rng, model = np.random.default_rng(0), EventClusterer(warm_up=500)
    groups = rng.integers(2, size=600)
    events = [MAKERS[name](rng, group) for group in groups]
    model.learn_many(events)
    assert model.n_clusters == 2 and compute_ari(model, events, groups) > 0.97


@pytest.mark.parametrize(
    "values",
    [[200] * 60 + [304] * 30 + [404, 416, 503], [443] * 50 + [80] * 30 + list(range(50_000, 50_020))],
)
def test_statuses_and_ports_are_categories_under_any_name(values):
    encoder = FieldEncoder(warm_up=len(values))
    for value in np.random.default_rng(0).permutation(values).tolist():
        encoder.learn_one({"value": value})
    assert get_roles(encoder) == {"value": "category"}
