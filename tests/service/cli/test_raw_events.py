"""Raw events with ids, missing values and changing fields, clustered with no options."""

import json

import numpy as np
import pytest

from tests.service.support import read_records, write_lines


@pytest.fixture
def cluster_events(drumlin, tmp_path):
    """Runs on some events, and returns the summary, the stored view and the assignments."""

    def run_on_events(events):
        path = write_lines(tmp_path / "events.jsonl", [json.dumps(event).encode() for event in events])
        result = drumlin("run", path, "--assignments", "assigned.jsonl")
        assert result.exit_code == 0, result.stderr
        view = json.loads(drumlin("clusters", "--json").stdout)
        return " ".join(result.stderr.split()), view, read_records(tmp_path / "assigned.jsonl")

    return run_on_events


def generate_two_blobs(count):
    rng = np.random.default_rng(0)
    return [{"x": rng.normal(10 * rng.integers(2), 0.5), "y": rng.normal(0, 0.5)} for _ in range(count)]


def test_assignment_carries_event_id(cluster_events):
    *_, assignments = cluster_events(
        [event | {"id": 9000 - 7 * index} for index, event in enumerate(generate_two_blobs(100))]
    )
    assert [record["id"] for record in assignments] == [9000 - 7 * index for index in range(100)]


def test_fields_may_appear_and_disappear(cluster_events):
    events = generate_two_blobs(700)
    events[600:600] = [{"x": 0.1}, {"x": 0.1, "y": 0.1, "z": 3}]
    _, view, _ = cluster_events(events)
    assert view["events"] == 702
    assert [sorted(cluster["center"]) for cluster in view["clusters"]] == [["x", "y"]] * 2
    assert "z" in [field["name"] for field in view["fields"]]


def test_non_finite_values_are_counted_as_missing(cluster_events):
    events = generate_two_blobs(600)
    events[1]["x"], events[5]["y"], events[300]["x"] = float("nan"), None, float("inf")
    summary, view, _ = cluster_events(events)
    assert "3 missing values" in summary
    assert sorted(cluster["center"]["x"] for cluster in view["clusters"]) == pytest.approx([0, 10], abs=0.2)


def test_categories_and_numbers_are_used_and_ids_and_times_are_not(cluster_events):
    rng = np.random.default_rng(0)
    summary, view, _ = cluster_events(
        {
            "id": f"e{index}",
            "timestamp": 1.7e9 + index,
            "channel": channel,
            "os": system,
            "amount": rng.normal(size, 1),
        }
        for index, (channel, system, size) in enumerate([("pos", "ios", 5), ("api", "linux", 900)] * 200)
    )
    assert sorted(cluster["center"]["channel"] for cluster in view["clusters"]) == ["api", "pos"]
    assert "id (identifier" in summary.partition("Left out")[2]
    assert "timestamp (timestamp" in summary.partition("Left out")[2]


def test_important_field_is_described_first_in_original_units(cluster_events):
    rng = np.random.default_rng(0)
    _, view, _ = cluster_events(
        {"a": rng.normal(), "b": rng.random(), "c": rng.exponential(), "sum": size * rng.lognormal(0, 0.1)}
        for size in rng.choice([5, 900], 1500).tolist()
    )
    typical = [
        cluster["description"].partition("events: sum about ")[2].split()[0] for cluster in view["clusters"]
    ]
    assert sorted(map(float, typical)) == pytest.approx([5, 900], rel=0.05)
