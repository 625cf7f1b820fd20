import json

import numpy as np
import pytest

from drumlin.models import EventClusterer
from drumlin.models.persistence import dumps

GROUPS = [
    {"ms": 20, "bytes": 900, "cpu": 0.2, "retries": 0.5, "path": "/cart", "region": "eu", "cached": True},
    {"ms": 300, "bytes": 900, "cpu": 0.6, "retries": 4.0, "path": "/pay", "region": "us", "cached": False},
    {"ms": 90, "bytes": 70_000, "cpu": 0.9, "retries": 9.0, "path": "/file", "region": "eu", "cached": False},
]


def generate_event(rng):
    if rng.random() < 0.25:
        return {"job": {"queue": "mail", "seconds": rng.normal(40, 3)}, "worker": f"w{rng.integers(10**9)}"}
    group = GROUPS[rng.integers(len(GROUPS))]
    return group | {
        "ms": rng.normal(group["ms"], group["ms"] / 15),
        "bytes": int(group["bytes"] * rng.lognormal(0, 0.2)),
        "cpu": rng.normal(group["cpu"], 0.02),
        "retries": int(rng.poisson(group["retries"])),
        "browser": rng.choice(["firefox", "safari", "edge"]).item(),
        "password": f"secret-{rng.integers(10**9)}",
    }


@pytest.fixture(scope="module")
def model():
    rng, model = np.random.default_rng(0), EventClusterer()
    model.learn_many([generate_event(rng) for _ in range(3000)])
    return model


def generate_request(rng):
    return next(event for event in iter(lambda: generate_event(rng), None) if "ms" in event)


PLANTERS = {
    "number": lambda event, rng: event | {"cpu": event["cpu"] + rng.choice([-1, 1]) * rng.uniform(0.15, 3)},
    "amount": lambda event, rng: event | {"bytes": event["bytes"] * int(rng.integers(8, 5000))},
    "count": lambda event, rng: event | {"retries": event["retries"] + int(rng.integers(40, 90))},
    "category": lambda event, rng: event | {"region": "mars"},
    "flag": lambda event, rng: event | {"cached": not event["cached"]},
    "missing key": lambda event, rng: {name: event[name] for name in event if name != "ms"},
    "unexpected key": lambda event, rng: event | {"debug": 1},
}


@pytest.mark.parametrize("kind", PLANTERS)
def test_planted_field_comes_first(model, kind):
    rng, hits = np.random.default_rng(1), []
    for _ in range(100):
        event = generate_request(rng)
        planted = PLANTERS[kind](event, rng)
        (name,) = {name for name in event | planted if event.get(name) != planted.get(name)}
        hits.append(model.explain_one(planted)[0]["field"] == name)
    assert np.mean(hits) >= 0.95


def test_items_are_in_the_units_of_the_event(model):
    event = generate_request(np.random.default_rng(2)) | GROUPS[2] | {"retries": 9, "bytes": 9_000_000_000}
    first, *others = model.explain_one(event)
    assert first == {"field": "bytes", "value": 9_000_000_000, "typical": pytest.approx(70_000, rel=0.15)}
    assert {"field": "path", "value": "/file", "typical": "/file"} in others
    del event["path"]
    assert {"field": "path", "value": None, "typical": "/file"} in model.explain_one(event)[:2]
    assert {"field": "a.b", "value": "c", "typical": None} in model.explain_one(event | {"a": {"b": "c"}})[:3]


def test_member_is_explained_by_what_distinguishes_its_cluster(model):
    rng = np.random.default_rng(3)
    first_fields = [model.explain_one(generate_request(rng))[0]["field"] for _ in range(100)]
    assert first_fields.count("browser") == 0
    job = {"job": {"queue": "mail", "seconds": 40.0}, "worker": "w1"}
    assert {item["field"] for item in model.explain_one(job)[:3]} <= {
        "job.queue",
        "job.seconds",
        "worker",
        *GROUPS[0],
    }


def test_sensitive_values_are_redacted(model):
    event = generate_request(np.random.default_rng(4)) | {"password": "hunter2", "note": "to ada@example.org"}
    text = json.dumps(model.explain_one(event | {"api_key": "abc123", "region": "4111 1111 1111 1111"}))
    assert all(name in text for name in ("note", "api_key", "region"))
    assert not any(secret in text for secret in ("hunter2", "ada@", "abc123", "4111"))


def test_explaining_does_not_modify_the_model(model):
    state = dumps(model.to_state())
    assert model.explain_one({"region": "mars", "new": [1, 2], "ms": "slow"})
    assert dumps(model.to_state()) == state
    assert EventClusterer().explain_one({"ms": 1}) == []


def test_unknown_log_message_is_compared_with_the_most_similar_template():
    lines = ["job {} ended with status ok", "user {} logged in from the office", "disk {} is nearly full now"]
    model = EventClusterer(roles={"message": "template"})
    model.fit([{"message": lines[index % 3].format(index)} for index in range(300)])
    event = {"message": "disk 7 has failed and is offline"}
    assert model.predict_one(event) == -1
    assert model.explain_one(event)[0] == {
        "field": "message",
        "value": event["message"],
        "typical": "disk <*> is nearly full now",
    }
