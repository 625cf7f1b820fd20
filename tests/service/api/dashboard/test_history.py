"""The history of changes and alerts."""

import itertools
import re

import pytest
from playwright.sync_api import expect

from drumlin.service import demo
from drumlin.service.core.reporting.alerts import Alert
from drumlin.service.core.reporting.reporter import ReportContext, Reporter
from drumlin.service.core.reporting.views import MAX_HISTORY
from tests.service.api.serving import (
    ApiServer,
    create_change,
    learn_events,
)


@pytest.fixture(scope="module")
def scenario_api(tmp_path_factory):
    """The API over the demo, in which two clusters merge. Then one group stops, but outliers go on."""
    state = tmp_path_factory.mktemp("scenario") / "state.db"
    events = list(itertools.islice(demo.events(), 72_000))
    events[66_000:] = [
        event for event in events[66_000:] if event["account_age_days"] < 300 or event["amount"] > 30
    ]
    learn_events(events, state, "demo")
    with ApiServer(state) as server:
        yield server


def test_history_row_describes_merged_clusters_and_opens_them(page, scenario_api):
    page.goto(scenario_api.url)
    lines = page.locator("#history li", has=page.get_by_text("merged", exact=True)).last.locator(
        ".cluster-line"
    )
    expect(lines.locator(".description")).to_have_text([re.compile(r" about \d")] * 2)
    absorbed_id, description = lines.last.locator(".badge, .description").all_text_contents()
    lines.last.click()
    expect(page.get_by_role("dialog")).to_contain_text(f"Cluster {absorbed_id} has merged into this cluster")
    expect(page.locator("dialog aside")).to_contain_text(description)


def test_vanished_cluster_shows_its_last_description(page, scenario_api):
    page.goto(scenario_api.url)
    rows = page.locator("#history li", has=page.get_by_text("vanished", exact=True))
    rows.last.locator(".cluster-line").click()
    description = page.locator("dialog aside p").first.text_content()
    ranges = re.findall(r"\(([\d.]+) to ([\d.]+)\)", description.replace(",", ""))
    # From 5% to 95%, a group spans a factor of 3.3 in a field that does not drift, and noise a factor of 70.
    assert min(float(high) / float(low) for low, high in ranges) < 8, description


def test_history_is_paged_and_idle_alerts_displace_nothing(page, api):
    reporter, context = Reporter("m", None), ReportContext(0, 1.0, None)
    reporter.report_alert(context, Alert("structure_lost", "The events no longer form clusters."))
    for index in range(2 * MAX_HISTORY):
        reporter.report_alert(context, Alert(["idle", "resumed"][index % 2], "An idle period."))
    api.publish_view(alerts=reporter.alerts, changes=[create_change(1000 + index) for index in range(70)])
    page.goto(api.url)
    rows = page.locator("#history li")
    expect(rows).to_have_count(50)
    page.get_by_role("button", name="Older").click()
    expect(rows).to_have_count(21)
    expect(rows.last).to_contain_text("no longer form clusters")
    expect(page.get_by_role("button", name="Older")).to_be_disabled()
    page.get_by_role("button", name="Newer").click()
    expect(rows.first).to_contain_text("Change 1069.")
    page.get_by_label("Kinds of history").select_option("alerts")
    expect(rows).to_have_count(1)
