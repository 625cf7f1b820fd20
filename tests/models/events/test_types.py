import numpy as np
import pandas as pd
import pytest

from drumlin.models import EventClusterer
from drumlin.models.events import type_network
from drumlin.models.persistence import dumps, loads
from tests.models.events.streams import compute_ari, generate_points, generate_typed


def train_model(events, **options):
    model = EventClusterer(seed=0, **options)
    model.learn_many(events)
    return model


@pytest.mark.parametrize(
    "options",
    [{}, {"optional_count": 1}, {"optional_count": 5}, {"missing_rate": 0.02}, {"mode_count": 3}],
    ids=str,
)
def test_types_and_modes_are_found(options):
    events, groups = generate_typed(2500, **options)
    assert compute_ari(train_model(events), events, groups) > 0.97


@pytest.mark.parametrize(("key_count", "rate"), [(1, 0.5), (20, 0.5), (60, 0.02)])
def test_random_optional_keys_make_no_types(key_count, rate):
    (events, groups), rng = generate_points(1600), np.random.default_rng(1)
    for event in events:
        event |= {f"option_{index}": "on" for index in np.flatnonzero(rng.random(key_count) < rate)}
    model = train_model(events)
    assert (model.n_clusters, model.changes) == (3, [])
    assert compute_ari(model, events, groups) > 0.97


def test_one_key_tells_types_apart_if_their_values_differ():
    (events, groups), rng = generate_typed(2000), np.random.default_rng(1)
    for index, event in enumerate(events):
        if groups[index] == 0 and rng.random() < 0.4:
            event |= {"detail": "set", "t0_f0": "v0"}
            groups[index] = 1
    assert compute_ari(train_model(events), events, groups) > 0.99


def test_type_field_tells_apart_events_with_the_same_keys():
    events, groups = generate_typed(2000)
    for index, event in enumerate(events):
        groups[index] += index % 2 * (groups[index] == 10)
        event["action"] = f"action-{groups[index]}"
    assert compute_ari(train_model(events), events, groups) == 1


def test_new_type_is_reported_at_its_first_event_and_stays_apart():
    events, _ = generate_typed(4000)
    model, rare_event = train_model(events[:1500]), {"host": "h1", "signal": "KILL", "core": True}
    assert (model.predict_one(rare_event), model.score_one(rare_event)) == (-1, 1)
    model.learn_one(rare_event)
    assert [(change.kind, change.clusters, change.event) for change in model.changes] == [
        ("appeared", (5,), 1501)
    ]
    model.learn_many(events[1500:])
    assert (model.predict_one(rare_event), model.clusters[5].count) == (5, 1)


def test_added_and_dropped_fields_keep_the_ids():
    events, _ = generate_points(3000)
    model = train_model(events[:1500])
    labels = model.predict_many(events)
    model.learn_many([event | {"region": "eu", "build": "7a"} for event in events[1500:2200]])
    model.learn_many(events[2200:])
    assert model.changes == []
    assert np.mean(model.predict_many(events) == labels) > 0.99


def test_silent_type_becomes_dormant_and_returns_under_its_id():
    events, groups = generate_typed(3000, type_count=2)
    model = train_model(events[:1000], half_life=50)
    model.learn_many([event for event, group in zip(events, groups, strict=True) if group == 0])
    assert list(model.dormant) == [1] and "none lately: " in model.descriptions[1]
    model.learn_one(events[groups.index(10)])
    assert [(change.kind, change.clusters) for change in model.changes] == [
        ("vanished", (1,)),
        ("appeared", (1,)),
    ]


def test_cut_moves_through_one_tree():
    model = train_model(generate_typed(3000, mode_count=2)[0])

    def list_clusters(node):
        own = [node.cluster] if node.is_live else []
        return own + [cluster for child in node.children for cluster in list_clusters(child)]

    for target_clusters, expected_count in [(None, 6), (5, 5), (2, 2), (None, 6)]:
        model.target_clusters = target_clusters
        assert model.n_clusters == expected_count
        assert sorted(list_clusters(model.tree)) == list(model.clusters)
        assert model.tree.share == pytest.approx(1, abs=0.02)


def test_fit_predict_ignores_row_order():
    events, groups = generate_typed(600, mode_count=2)
    table, order = pd.DataFrame(events), np.argsort(groups, kind="stable")
    labels = EventClusterer().fit_predict(table)
    assert EventClusterer().fit_predict(table.iloc[order]).tolist() == labels[order].tolist()
    assert len(set(zip(groups, labels.tolist(), strict=True))) <= len(set(groups)) + 1 <= len(set(labels)) + 1


@pytest.mark.parametrize("seed", range(2))
def test_state_is_independent_of_batches_and_restarts(seed):
    events = generate_typed(900, seed, 3, 2, 0.01)[0] + generate_typed(1300, seed, 7, 2, 0.01, 2)[0]
    for index, event in enumerate(events):
        event["flag"] = index % 2 if index < 500 else index * 0.37 % 9
    model = train_model(events[:200], warm_up=200)
    for chunk in np.split(
        np.array(events[200:]), np.sort(np.random.default_rng(seed).integers(2000, size=12))
    ):
        model.learn_many(chunk.tolist())
        assert model.descriptions
        model = EventClusterer.from_state(loads(dumps(model.to_state())))
    assert dumps(model.to_state()) == dumps(train_model(events, warm_up=200).to_state())


def test_state_is_bounded_on_endless_key_sets(monkeypatch):
    monkeypatch.setattr(type_network, "MAX_TYPES", 40)
    model, sizes = train_model(generate_typed(200)[0], warm_up=200), []
    for start in range(0, 3000, 1000):
        model.learn_many([{f"a{index:04}": 1, f"b{index:04}": 2} for index in range(start, start + 1000)])
        sizes.append(len(dumps(model.to_state())))
    assert model.n_clusters <= 40 and sizes[-1] < 1.2 * sizes[0]
