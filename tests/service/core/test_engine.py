import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drumlin.models.persistence import dumps, loads
from drumlin.service.core.batch import Batch, TrainingInput
from drumlin.service.core.engine import WARMUP_TIMEOUT_SECONDS, Engine
from drumlin.service.core.errors import InvalidInputError
from drumlin.service.core.output import Output
from drumlin.service.core.prediction import predict_messages
from drumlin.service.core.settings import Interval, ModelSettings, Settings
from drumlin.service.runner.delivery.encoding import encode_assignments
from testkit.harness import encode_points
from tests.service.support import add_fields, generate_blobs, generate_noise

REPORT_BY_COUNT = Settings(name="m", report_every=Interval(events=1500))
REPORT_BY_TIME = Settings(name="m", report_every=Interval(seconds=30))


def learn_messages(engine, messages, first_offset=0, now=1.0):
    return engine.learn(TrainingInput.from_batch(Batch.from_messages(messages, first_offset)), now)


def decode_assignments(output):
    if not output.labeled:
        return []
    lines = encode_assignments(output.labeled, with_event=False).to_record_batch().lines
    return [json.loads(line) for line in lines.splitlines()]


def take_reports(engine):
    return engine.monitor.reporter.take_pending()


def build_view(engine):
    return engine.monitor.build_view(1.0, {})


def restart_engine(engine):
    return Engine.from_state(loads(dumps(engine.to_state())), engine.settings, "")


def run_in_batches(messages, boundaries, *, query_and_restart):
    """Return the final model state, the assignments, the rejected offsets and the report ids."""
    engine, output, reports = Engine(REPORT_BY_COUNT), Output(), []
    for start, end in zip([0, *boundaries], [*boundaries, len(messages)], strict=True):
        output.extend(learn_messages(engine, messages[start:end], start))
        reports += take_reports(engine)
        if query_and_restart:
            build_view(engine)
            predict_messages(engine.model.pipeline, [b'{"x0": 1, "unknown": 2}', b"["])
            engine = restart_engine(engine)
    return (
        dumps(engine.model.to_state()),
        decode_assignments(output),
        sorted(rejection.offset for rejection in output.rejections),
        [report.id for report in reports],
    )


@pytest.fixture(scope="module")
def messages():
    blobs = generate_blobs(1600) + generate_blobs(1600, 1, clusters=4)
    messages = add_fields(blobs, id=lambda index: f"event-{index:06}")
    messages[3::400] = [b"not json"] * len(messages[3::400])
    return messages


@pytest.fixture(scope="module")
def single_batch_result(messages):
    return run_in_batches(messages, [], query_and_restart=False)


@settings(max_examples=8)
@given(st.lists(st.integers(0, 3200), max_size=6).map(sorted))
def test_result_is_independent_of_batches_restarts_and_queries(messages, single_batch_result, boundaries):
    assert run_in_batches(messages, boundaries, query_and_restart=True) == single_batch_result


def test_every_event_is_labeled_or_rejected_once(messages, single_batch_result):
    _, assignments, rejected_offsets, _ = single_batch_result
    assert sorted([record["offset"] for record in assignments] + rejected_offsets) == list(
        range(len(messages))
    )
    assert all(record["id"] == f"event-{record['offset']:06}" for record in assignments)
    assert np.mean([record["cluster"] >= 0 for record in assignments[:1000]]) > 0.95


def test_counts_match_assignments():
    engine = Engine(REPORT_BY_TIME)
    labels = [
        record["cluster"] for record in decode_assignments(learn_messages(engine, generate_blobs(4000)))
    ]
    view = build_view(engine)
    expected_counts = {label: labels.count(label) for label in set(labels) - {-1}}
    assert {cluster.id: cluster.count for cluster in view.clusters} == expected_counts
    assert (view.events, view.unassigned) == (4000, labels.count(-1))


def test_warmup_timeout_labels_buffered_events_and_still_learns_them():
    engine, messages = Engine(REPORT_BY_TIME), generate_blobs(200)
    assert not decode_assignments(learn_messages(engine, messages[:3], now=1.0))
    assert engine.get_next_timer(1.0) == 1.0 + WARMUP_TIMEOUT_SECONDS
    output = engine.run_timers(1.0 + WARMUP_TIMEOUT_SECONDS)
    assert [record["cluster"] for record in decode_assignments(output)] == [-1] * 3
    learn_messages(engine, messages[3:], 3, now=10.0)
    output = engine.run_timers(10.0 + WARMUP_TIMEOUT_SECONDS)
    assert [record["offset"] for record in decode_assignments(output)] == list(range(3, 200))
    clusterer = engine.model.pipeline.model
    assert (engine.model.counts.accepted, clusterer.n_events, clusterer.n_clusters) == (200, 200, 3)


def test_reports_occur_at_exact_counts_and_structure_is_lost_once():
    engine = Engine(REPORT_BY_COUNT)
    learn_messages(engine, generate_blobs(6000) + generate_noise(9000))
    reports = take_reports(engine)
    for kind in ("peaks", "tendency"):
        assert [report.events for report in reports if report.kind == kind] == list(range(1500, 15001, 1500))
    alerts = [report.alert for report in reports if report.kind == "alert"]
    assert [alert for alert in alerts if "structure" in alert] == ["structure_gained", "structure_lost"]
    assert [report.number for report in reports] == list(range(len(reports)))
    assert len({report.id for report in reports}) == len(reports)


def test_idle_stream_raises_one_alert_and_no_further_reports():
    engine = Engine(REPORT_BY_TIME)
    learn_messages(engine, generate_blobs(1200), now=1.0)
    for now in (10.0, 31.0, 62.0, 200.0):
        engine.run_timers(now)
        engine = restart_engine(engine)
    learn_messages(engine, generate_blobs(1), now=300.0)
    names = [getattr(report, "alert", report.kind) for report in take_reports(engine)]
    assert names == ["peaks", "idle", "resumed"]


def test_stream_of_only_invalid_messages_raises_alert():
    engine = Engine(REPORT_BY_COUNT)
    learn_messages(engine, generate_blobs(3000))
    learn_messages(engine, [b"<xml/>"] * 2000)
    engine.run_timers(2.0)
    assert "rejected_surge" in [getattr(report, "alert", None) for report in take_reports(engine)]


@pytest.mark.parametrize(
    ("half_life", "expected_count"),
    [(Interval(events=50), 1), (Interval(seconds=50), 1), (Interval(events=50_000), 2)],
)
def test_half_life_is_applied(half_life, expected_count):
    engine = Engine(Settings(name="m", model=ModelSettings(half_life=half_life)))
    points = np.random.default_rng(0).normal(size=(6000, 2)) + (np.arange(6000) >= 1000)[:, None] * 10
    learn_messages(engine, add_fields(encode_points(points), time=lambda index: 1_800_000_000 + index))
    assert engine.model.pipeline.model.n_clusters == expected_count


def test_half_life_in_seconds_requires_time_field():
    engine = Engine(Settings(name="m", model=ModelSettings(half_life=Interval(seconds=5))))
    with pytest.raises(InvalidInputError, match="--time-field"):
        learn_messages(engine, generate_blobs(1000))


def test_categorical_stream_is_clustered():
    templates = [
        json.dumps({"os": "ios", "channel": "app", "plan": "free"}).encode(),
        json.dumps({"os": "linux", "channel": "api", "plan": "paid"}).encode(),
    ]
    engine = Engine(REPORT_BY_TIME)
    learn_messages(engine, [templates[index] for index in np.random.default_rng(0).integers(2, size=1500)])
    learn_messages(engine, add_fields(templates * 300, late=lambda index: index * 37 % 101 / 7))
    view = build_view(restart_engine(engine))
    assert (view.n_clusters, {field.name for field in view.fields if not field.used}) == (2, {"late"})


def test_backlog_and_downtime_do_not_count_toward_timeouts():
    engine = Engine(REPORT_BY_TIME)
    learn_messages(engine, generate_blobs(100), now=1.0)
    assert not engine.run_timers(20.0, is_behind=True)
    engine = restart_engine(engine)
    engine.skip_downtime(500.0)
    assert not engine.run_timers(501.0)
    assert not take_reports(engine)


@settings(max_examples=25)
@given(
    st.lists(
        st.binary(max_size=30) | st.builds(lambda x: json.dumps({"x0": x}).encode(), st.floats() | st.text()),
        max_size=20,
    )
)
def test_arbitrary_messages_are_labeled_or_rejected(messages, arbitrary_messages):
    engine = Engine(REPORT_BY_TIME)
    learn_messages(engine, messages[:1100])
    output = learn_messages(engine, arbitrary_messages)
    assert len(decode_assignments(output)) + len(output.rejections) == len(arbitrary_messages)
    assert {0, 1, 2} <= {cluster.id for cluster in build_view(restart_engine(engine)).clusters}


@pytest.mark.parametrize("default_fields", [{}, {"size": 5.5}], ids=["absent", "constant"])
@pytest.mark.parametrize(("share", "expected_count"), [(1, 4), (0.02, 2)])
def test_categorical_model_switches_once_numbers_are_common(default_fields, share, expected_count):
    rng = np.random.default_rng(0)
    events = [
        {"page": "ab"[group % 2], "device": "pq"[group % 2]}
        | (
            {"size": rng.normal(20 * group + 50)}
            if index >= 1500 and rng.random() < share
            else default_fields
        )
        for index, group in enumerate(rng.integers(4, size=4400).tolist())
    ]
    messages = [json.dumps(event).encode() for event in events]
    expected = run_in_batches(messages, [], query_and_restart=False)
    assert run_in_batches(messages, [1100, 1530, 2048, 2049, 2100, 3500], query_and_restart=True) == expected
    early_ids, late_ids = (
        {record["cluster"] for record in expected[1][start : start + 500]} - {-1} for start in (1000, 3900)
    )
    assert (len(early_ids), len(late_ids), early_ids == late_ids) == (2, expected_count, share < 1)
    assert early_ids == late_ids or early_ids.isdisjoint(late_ids)


def test_backlog_adds_timeline_points():
    engine, points = Engine(REPORT_BY_TIME), np.random.default_rng(0).normal(size=(8000, 2))
    learn_messages(engine, encode_points(points + 20 * (np.arange(8000) // 2000)[:, None]))
    largest_ids = [max(point.shares, key=point.shares.get) for point in build_view(engine).timeline]
    assert len(set(largest_ids)) == 4


def test_tendency_job_is_published_once_its_result_exists():
    engine = Engine(REPORT_BY_TIME)
    learn_messages(engine, generate_blobs(1500))
    engine.run_timers(40.0)
    job = engine.monitor.start_tendency_job()
    engine.run_timers(41.0)
    assert [report.kind for report in take_reports(engine)] == ["peaks"]
    job.compute_result()
    engine.run_timers(42.0)
    assert [report.kind for report in take_reports(engine)] == ["tendency", "alert"]
    assert not engine.monitor.has_tendency_work


def test_started_tendency_job_survives_restart():
    engine = Engine(REPORT_BY_TIME)
    learn_messages(engine, generate_blobs(1500))
    engine.run_timers(40.0)
    assert engine.monitor.start_tendency_job().is_started
    learn_messages(engine, generate_noise(600), 1500, now=41.0)

    engine = restart_engine(engine)
    assert not engine.monitor.tendency_job.is_started
    engine.run_timers(42.0, is_final=True)
    reports = [report for report in take_reports(engine) if report.kind == "tendency"]
    assert [(report.events, report.details["n_events"]) for report in reports] == [(1500, 1500), (2100, 600)]
    assert reports[0].verdict == "clustered"
    assert not restart_engine(engine).monitor.has_tendency_work


def test_key_raises_no_alert_for_its_first_verdict_or_during_a_backlog():
    settings = Settings(name="m", model=ModelSettings(by="shop"), report_every=Interval(events=600))
    engine = Engine(settings, "a")
    learn_messages(engine, add_fields(generate_blobs(1800), shop=lambda _: "a"))
    engine.run_timers(500.0, is_behind=True)
    reports = take_reports(engine)
    assert [report.verdict for report in reports if report.kind == "tendency"] == ["clustered"] * 3
    assert "alert" not in {report.kind for report in reports}
    engine.run_timers(600.0)
    assert [report.alert for report in take_reports(engine)] == ["idle"]
