"""`--frozen`: a stored model labels events, and learns nothing."""

import json

import numpy as np
import pytest

from drumlin.models.persistence import dumps
from drumlin.service.core.batch import Batch, TrainingInput
from drumlin.service.core.engine import Engine
from drumlin.service.core.ports import Table
from drumlin.service.core.settings import DEFAULT_CUT, Interval, Settings
from drumlin.service.storage.snapshots import restore_engine, serialize_journal_entry, serialize_snapshot
from testkit.harness import encode_points, produce_messages, read_table
from tests.service.cli.support import read_view
from tests.service.core.test_engine import build_view, learn_messages, restart_engine, take_reports
from tests.service.runner.routing.test_routers import get_source_address, wait_for_worker_count
from tests.service.support import (
    add_fields,
    generate_blobs,
    read_records,
    run_worker,
    start_worker,
    wait_for_event_count,
    write_lines,
)

SETTINGS = Settings(name="m", report_every=Interval(events=500))
MESSAGES = generate_blobs(3500)
NOVEL_MESSAGES = encode_points(np.random.default_rng(0).normal(500, 1, (1000, 3)))


@pytest.fixture(scope="module")
def learned_engine():
    engine = Engine(Settings(name="m"))
    learn_messages(engine, MESSAGES[:1500])
    return engine


@pytest.fixture
def engine(learned_engine):
    engine = restore_engine(SETTINGS, "", serialize_snapshot(learned_engine, {}), [])
    engine.set_frozen(True)
    return engine


def list_alerts(reports):
    return [report.alert for report in reports if report.kind == "alert" and "structure" not in report.alert]


def test_counts_and_reports_go_on_and_an_alert_says_that_the_data_has_left(engine, learned_engine):
    learn_messages(engine, MESSAGES[1500:2500])
    assert list_alerts(take_reports(engine)) == []
    engine = restart_engine(engine)
    output = learn_messages(engine, NOVEL_MESSAGES)
    reports, view = take_reports(engine), build_view(engine)
    assert {label for rows in output.labeled for label in rows.clusters.tolist()} == {-1}
    assert list_alerts(reports) == ["unassigned_surge"]
    assert {report.kind for report in reports} == {"peaks", "tendency", "alert"}
    assert sum(cluster.count for cluster in view.clusters) + view.unassigned == view.events == 3500
    assert view.frozen and sum(cluster.share for cluster in view.clusters) < 0.55
    assert {cluster.trend for cluster in view.clusters} == {"shrinking"}
    assert dumps(engine.model.pipeline.to_state()) == dumps(learned_engine.model.pipeline.to_state())


def test_slow_departure_raises_an_alert(engine):
    for novel_count in range(0, 150, 10):
        learn_messages(engine, MESSAGES[: 500 - novel_count] + NOVEL_MESSAGES[:novel_count])
    assert list_alerts(take_reports(engine)) == ["unassigned_surge"]


def test_journal_is_replayed_as_it_was_labeled(learned_engine):
    snapshot, journal = serialize_snapshot(learned_engine, {}), []
    engine = restore_engine(SETTINGS, "", snapshot, [])
    for messages, is_frozen in [(MESSAGES[:300], False), (NOVEL_MESSAGES, True), (MESSAGES[:200], False)]:
        training_input = TrainingInput.from_batch(Batch.from_messages(messages))
        engine.set_frozen(is_frozen)
        engine.learn(training_input, 1.0)
        journal.append(serialize_journal_entry([training_input], DEFAULT_CUT, is_frozen))
    model = restore_engine(SETTINGS, "", snapshot, journal).model
    assert (model.pipeline.model.n_events, model.counts.accepted) == (2000, 3000)
    assert dumps(model.to_state()) == dumps(engine.model.to_state())


def test_run_keeps_the_stored_cut_and_needs_a_model(drumlin, tmp_path):
    events = write_lines(tmp_path / "events.jsonl", MESSAGES[:1500])
    result = drumlin("run", events, "--frozen", "--assignments=out.jsonl")
    assert result.exit_code == 2 and "--frozen needs a stored model" in result.stderr
    drumlin("run", events, "--target-clusters=2")
    assert "--name from events" in drumlin("run", events, "--frozen", "--name=other").stderr
    assert drumlin("run", events, "--frozen", "--role=x0=category").exit_code == 4

    later = write_lines(tmp_path / "later.jsonl", MESSAGES[1500:2000] + NOVEL_MESSAGES)
    expected = [json.loads(line)["cluster"] for line in drumlin("predict", later).stdout.splitlines()]
    for _ in range(2):
        assert drumlin("run", later, "--name=events", "--frozen", "--assignments=out.jsonl").exit_code == 0
    assert [record["cluster"] for record in read_records(tmp_path / "out.jsonl")] == expected
    view = read_view(drumlin)
    assert (view["events"], view["n_clusters"], view["frozen"]) == (3000, 2, True)


def test_unknown_key_is_labeled_as_unassigned(drumlin, tmp_path):
    events = write_lines(tmp_path / "m.jsonl", add_fields(MESSAGES[:400], shop=lambda _: "a"))
    drumlin("run", events, "--by=shop")
    write_lines(events, add_fields(MESSAGES[400:1200], shop=lambda index: "ab"[index % 2]), "ab")
    drumlin("run", events, "--by=shop", "--frozen", "--assignments=out.jsonl", "--reports=alert=alerts.jsonl")
    records = read_records(tmp_path / "out.jsonl")
    assert [record["cluster"] for record in records if record["model"] == "m:b"] == [-1] * 400
    assert {record["cluster"] for record in records if record["model"] == "m:a"} >= {0, 1, 2}
    alerts = read_records(tmp_path / "alerts.jsonl")
    assert [(alert["model"], alert["alert"]) for alert in alerts] == [("m:b", "unassigned_surge")]


async def test_two_workers_label_a_topic_with_a_model_from_a_file(kafka, redis_server, tmp_path, monkeypatch):
    monkeypatch.setattr("drumlin.service.runner.routing.replica_labeler.SAMPLE_BYTES_PER_SECOND", 2000)
    state, topic = redis_server.url, await kafka.create_topic(partitions=2)

    async def serialize_pipeline():
        return dumps((await read_table(state, "m", Table.SNAPSHOTS))[""]["engine"]["model"]["pipeline"])

    await run_worker(write_lines(tmp_path / "events.jsonl", MESSAGES[:1500]), state)
    learned, messages = await serialize_pipeline(), MESSAGES[1500:] + NOVEL_MESSAGES
    source, options = get_source_address(kafka, topic), {"assignments": tmp_path / "out", "frozen": True}
    async with start_worker(source, state, **options), start_worker(source, state, **options):
        await wait_for_worker_count(state, 2)
        for end in range(1000, len(messages) + 1, 1000):
            await produce_messages(kafka.bootstrap, topic, messages[end - 1000 : end], [0, 1] * 500)
            view = await wait_for_event_count(state, 1500 + end)
    labels = {(item["partition"], item["offset"]): item["cluster"] for item in read_records(tmp_path / "out")}
    assert (len(labels), view.events, view.n_clusters) == (3000, 4500, 3)
    assert 1000 <= list(labels.values()).count(-1) < 1050
    assert await serialize_pipeline() == learned
