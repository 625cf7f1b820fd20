"""Event time in reports, and the clusters of change reports as they were."""

import numpy as np
import pytest

from drumlin.service.core.engine import Engine
from drumlin.service.core.reporting.alerts import Alert
from drumlin.service.core.reporting.reporter import ReportContext, Reporter
from drumlin.service.core.reporting.views import MAX_HISTORY, remove_share
from drumlin.service.core.settings import CutSettings, Interval, Settings
from testkit.harness import encode_points
from tests.service.core.test_engine import build_view, learn_messages, restart_engine, take_reports
from tests.service.support import add_fields

START_TIME, INTERVAL_SECONDS = 1_700_000_000, 60
SETTINGS = Settings(name="m", report_every=Interval(events=8000))


def generate_messages(phases):
    """Each phase is a number of events, and the x0 of each group in it."""
    rng = np.random.default_rng(0)
    centers = np.concatenate([rng.choice(groups, count) for count, groups in phases])
    points = rng.normal(size=(len(centers), 2)) + centers[:, None] * [1, 0]
    return add_fields(encode_points(points), time=lambda index: START_TIME + INTERVAL_SECONDS * index)


def get_centers(report):
    return sorted(round(profile.center["x0"]) for profile in report.profiles)


@pytest.fixture(scope="module")
def backfilled_engine():
    engine = Engine(SETTINGS)
    learn_messages(engine, generate_messages([(3000, [0, 20]), (3000, [0, 20, 40]), (18_000, [0, 40])]))
    return engine


def test_reports_and_timeline_have_the_time_of_their_event(backfilled_engine):
    engine = restart_engine(backfilled_engine)
    reports = take_reports(engine)
    assert {report.kind for report in reports} == {"peaks", "tendency", "change", "alert"}
    for item in [*reports, *build_view(engine).timeline]:
        assert item.event_time == START_TIME + INTERVAL_SECONDS * (item.events - 1)


def test_changes_in_one_batch_describe_their_own_clusters(backfilled_engine):
    changes = build_view(backfilled_engine).changes
    assert [(change.change, get_centers(change)) for change in changes] == [
        ("appeared", [40]),
        ("vanished", [20]),
    ]
    assert all("x0 about" in change.profiles[0].description for change in changes)


def test_vanished_cluster_keeps_its_description_among_strays(backfilled_engine):
    engine = restart_engine(backfilled_engine)
    (before,) = build_view(engine).earlier_clusters
    strays = add_fields(encode_points(np.array([[21.5, 1.5]] * 5)), time=lambda _: START_TIME)
    learn_messages(engine, strays)
    (after,) = build_view(restart_engine(engine)).earlier_clusters
    assert after.count == before.count + len(strays)
    assert (after.fields, after.center, after.examples) == (before.fields, before.center, before.examples)
    assert remove_share(after.description) == remove_share(
        build_view(engine).changes[-1].profiles[0].description
    )


def test_merge_describes_the_clusters_before_it_and_split_after_it():
    engine = Engine(SETTINGS)
    learn_messages(engine, generate_messages([(2000, [0, 20])]))
    for target_clusters in (1, None):
        engine.set_cut(CutSettings(target_clusters=target_clusters), 1.0)
    changes = build_view(engine).changes
    assert [(change.change, get_centers(change)) for change in changes] == [
        ("merged", [0, 20]),
        ("split", [0, 20]),
    ]


def test_event_that_merges_templates_reports_each_of_them():
    engine = Engine(SETTINGS)
    lines = ["job 1 ended", "disk 2 is nearly full", "user logged in from 10.0.0.1"] * 400
    lines += [
        f"cache {word} was cleared by the timer"
        for word in ["apple", "bread", "chair", "dream", "eagle"]
        for _ in "ab"
    ]
    learn_messages(
        engine, [f'{{"message": "{line}", "n": {index}}}'.encode() for index, line in enumerate(lines)]
    )
    changes = build_view(engine).changes
    assert "merged" in {change.change for change in changes}
    for change in changes:
        assert [profile.id for profile in change.profiles] and all(
            "cache" in item.description for item in change.profiles
        )


def test_idle_alerts_do_not_evict_a_structure_alert():
    reporter = Reporter("m", None)
    for number, name in enumerate(["structure_lost", *["idle", "resumed"] * MAX_HISTORY]):
        reporter.report_alert(ReportContext(number, 1.0, None), Alert(name, ""))
    assert len(reporter.alerts) == MAX_HISTORY
    assert [reporter.alerts[0].alert, reporter.alerts[-1].events] == ["structure_lost", 2 * MAX_HISTORY]
