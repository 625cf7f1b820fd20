"""Published descriptions are true of the events that each cluster holds."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from drumlin.models import EventClusterer
from drumlin.models.events import descriptions
from drumlin.models.events.field_usage import list_field_usage
from drumlin.models.events.redundancy import RedundantFieldFilter
from drumlin.models.persistence import dumps, loads
from drumlin.service.core.batch import Batch, TrainingInput
from drumlin.service.core.engine import Engine
from drumlin.service.core.settings import CutSettings, ModelSettings, Settings
from tests.models.events.streams import generate_typed

SAMPLING_TOLERANCE = 0.17  # About four standard errors of a proportion in 128 rows.
MIN_RATES = {"always": 1, "mostly": descriptions.MOSTLY - SAMPLING_TOLERANCE}


def generate_orders(rng, count):
    """Four groups of orders in two pairs, and logins. Most early orders are of another colour."""
    events = []
    for index, group in enumerate(rng.choice(5, count, p=[0.3, 0.2, 0.2, 0.1, 0.2]).tolist()):
        colour = "green" if index > 0.8 * count else "red"
        order = {"total": rng.normal([0, 12, 100, 112, 0][group]), "weight": rng.normal(), "colour": colour}
        events.append(
            order if group < 4 else {"method": "key" if rng.random() < 0.995 else "otp", "tries": 1}
        )
    return events


def check_description(cluster, members, event_count):
    share, phrases = re.fullmatch(r"(\d+)% of all events: (.*)", cluster.description).groups()
    assert abs(int(share) / 100 - len(members) / event_count) < 0.07
    assert abs(cluster.count - len(members)) < 0.07 * event_count
    summaries = [f"{field['name']} {field['summary']}" for field in cluster.fields]
    for phrase in [*phrases.split(", "), *summaries]:
        name, word, rest = (*phrase.split(" ", 2), "")[:3]
        if name == "has":
            assert members[phrase.split()[1::2]].notna().all(axis=None)
        elif word in MIN_RATES:
            values = members[name].map(lambda value: f"{value:g}" if isinstance(value, float) else value)
            assert values.replace("nan", "missing").isin(rest.split(" or ")).mean() >= MIN_RATES[word], phrase
        elif word == "about":
            field = next(field for field in cluster.fields if field["name"] == name)
            for key, level in (("low", 0.05), ("typical", 0.5), ("high", 0.95)):
                assert abs((members[name] <= field[key]).mean() - level) < 1.5 * SAMPLING_TOLERANCE, phrase


@pytest.mark.parametrize("seed", range(3))
def test_descriptions_hold_through_splits_merges_and_restarts(seed):
    rng = np.random.default_rng(seed)
    events, engine = generate_orders(rng, 4000), Engine(Settings(name="m"))
    messages, table, labels = [json.dumps(event).encode() for event in events], pd.DataFrame(events), []
    for start in range(0, len(events), 1000):
        batch = Batch.from_messages(messages[start : start + 1000], start)
        output = engine.learn(TrainingInput.from_batch(batch), 1.0)
        labels += [label for rows in output.labeled for label in rows.clusters.tolist()]
        change_count = engine.model.pipeline.model.ledger.n_changes
        engine.set_cut(CutSettings(target_clusters=[3, None, 2, None][(start // 1000 + seed) % 4]), 1.0)
        # A merge carries the events over to the survivor. A split gives each to the part that it fits.
        model, seen = engine.model.pipeline.model, Batch.from_messages(messages[: len(labels)])
        current = engine.model.pipeline.label_batch(seen).labeled[0].clusters
        for change in model.ledger.changes:
            if change.number >= change_count:
                targets = current if change.kind == "split" else change.clusters[0]
                labels = np.where(np.isin(labels, change.clusters), targets, labels).tolist()
        engine = Engine.from_state(loads(dumps(engine.to_state())), engine.settings, "")
        engine.run_timers(2.0, is_final=True)
        for cluster in engine.monitor.build_view(2.0, {}).clusters:
            check_description(cluster, table[: len(labels)][np.array(labels) == cluster.id], len(labels))
    assert {"split", "merged"} <= {change.kind for change in model.ledger.changes}


def test_running_stream_describes_recent_events_and_finished_one_all():
    events, engine = generate_orders(np.random.default_rng(0), 12_000), Engine(Settings(name="m"))
    engine.learn(
        TrainingInput.from_batch(Batch.from_messages([json.dumps(item).encode() for item in events])), 1.0
    )
    for period, colour in [("recent events", "green"), ("all events", "red")]:
        cluster = engine.monitor.build_view(1.0, {}).clusters[0]
        assert (period in cluster.description, cluster.center["colour"]) == (True, colour)
        engine.run_timers(2.0, is_final=True)


def test_description_leads_with_the_naming_category_and_ends_with_absences():
    rng, model = np.random.default_rng(0), EventClusterer()
    model.learn_many(
        [
            {"total": rng.lognormal(6.8, 0.3), "channel": "api", "code": 7}
            if is_large
            else {"total": rng.lognormal(1.6, 0.3), "channel": "pos", "code": 7, "wait": rng.normal()}
            for is_large in rng.random(1000) < 0.15
        ]
    )
    description = model.descriptions[model.predict_one({"total": 900, "channel": "api", "code": 7})]
    assert re.fullmatch(
        r"1\d% of all events: channel always api, total about \d\d0 \(.*\)(, wait.*)?", description
    )


def test_trends_follow_the_shares():
    events, groups = generate_typed(8000, type_count=2)
    model, rng = EventClusterer(), np.random.default_rng(0)
    model.learn_many(
        [event for index, event in enumerate(events) if not groups[index] or rng.random() < index / 8000]
    )
    assert model.profiles[1].trend == "growing"


@pytest.mark.parametrize("keeps_examples", [True, False])
def test_events_are_stored_only_as_examples(keeps_examples):
    engine = Engine(Settings(name="m", model=ModelSettings(examples=keeps_examples)))
    events = [event | {"id": f"marker-{index}"} for index, event in enumerate(generate_typed(2500)[0])]
    engine.learn(
        TrainingInput.from_batch(Batch.from_messages([json.dumps(item).encode() for item in events])), 1.0
    )
    assert (b"marker-" in dumps(engine.to_state())) == keeps_examples


def test_wide_events_name_the_important_component():
    vectors, model = np.random.default_rng(0).normal(size=(300, 200)), EventClusterer(warm_up=300)
    vectors[:100, 150] += 60
    model.learn_many([{"v": vector} for vector in np.random.default_rng(1).permutation(vectors).tolist()])
    assert any(text.startswith("33% of all events: v[150] about 60") for text in model.descriptions.values())


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((1.8e9 - 0.8, 1.8e9, 1.8e9 + 0.8), "about 1,800,000,000 (1,799,999,999.2 to 1,800,000,000.8)"),
        ((-0.82, 0.00001, 0.79), "about 0 (-0.82 to 0.79)"),
        ((0.0091, 0.01, 0.0108), "about 0.01 (0.0091 to 0.0108)"),
        ((1e-12, 2e-12, 4e-12), "about 2.0e-12 (1.0e-12 to 4.0e-12)"),
    ],
)
def test_numbers_keep_significant_digits(numbers, text):
    assert descriptions.summarize_number(*numbers, is_constant=False, is_integer=False) == text


def test_control_characters_are_replaced():
    assert descriptions.summarize_category({"\x1b[2J\nhi": 1.0}, {}, is_constant=True) == "always  [2J hi"


def test_values_common_to_all_clusters_are_not_described():
    summary = descriptions.summarize_category({"cash": 0.55, "card": 0.45}, {"card": 0.95, "cash": 0.05})
    assert summary == "often cash (55%)"


@pytest.mark.parametrize(
    ("shares", "rest_shares", "summary"),
    [
        ({"EUR": 0.6, "USD": 0.3, "GBP": 0.1}, {"EUR": 0.63, "USD": 0.25}, "often EUR (60%)"),
        (
            {"EUR": 0.4, "USD": 0.3, "GBP": 0.3},
            {"EUR": 0.7, "USD": 0.25, "GBP": 0.05},
            "often EUR (40%) and often GBP (30%)",
        ),
        (
            {"a": 0.5, "b": 0.3, "c": 0.2},
            {"a": 0.4, "b": 0.2, "c": 0.1, "d": 0.3},
            "often a (50%) and seldom d",
        ),
    ],
)
def test_commonest_value_leads(shares, rest_shares, summary):
    assert descriptions.summarize_category(shares, rest_shares) == summary


def test_truncated_label_is_shown_as_a_prefix():
    assert descriptions.summarize_category({"a" * 90 + "b" * 10: 1.0}, {}) == f"mostly {'a' * 39}…"


def test_ranges_cover_the_events_after_the_warmup():
    model = EventClusterer(warm_up=100)
    model.learn_many([{"amount": index * 37 % 100 + 0.5} for index in range(300)] + [{"amount": 5000}])
    assert [item.reason for item in list_field_usage(*model._get_fitted())] == ["from 0.5 to 5000: numbers"]


def test_types_that_share_their_rarest_keys_get_different_descriptions():
    rng, model = np.random.default_rng(0), EventClusterer()
    ticket = {"a": "x", "b": "y"}
    shapes = [ticket | {"long_key": "z"}, ticket | {"other_key": "z"}, {"long_key": "z", "c": "v"}]
    shapes += [{"other_key": "z", "d": "v"}, {"e": "v", "f": "v"}, {"g": "v", "h": "v"}]
    model.learn_many([shapes[index] for index in rng.integers(len(shapes), size=1000)])
    assert len({text.split(": ")[1] for text in model.descriptions.values()}) == len(shapes)


def test_category_of_unstored_values_is_not_named():
    assert descriptions.summarize_category({descriptions.OTHER_VALUES: 0.7, "a": 0.3}, {}) == "varied"


def test_redundant_field_is_used_only_to_avoid_single_phrase():
    codes = np.arange(300.0) % 3
    values = np.column_stack([codes, 2 - codes, np.random.default_rng(0).normal(size=300)])
    redundancy_filter = RedundantFieldFilter(
        values, numeric_slots={"age": 2}, category_slots={"port": 0, "town": 1}
    )
    assert redundancy_filter.select_fields(["port", "town", "age"], 3) == ["port", "age"]
    assert redundancy_filter.select_fields(["port", "town"], 3) == ["port", "town"]
