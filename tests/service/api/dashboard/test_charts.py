"""The scatter plot, the map, the tree and the timeline."""

import random
import re
from pathlib import Path

from playwright.sync_api import expect

from drumlin.service.core.records import PeakView
from tests.service.api import orders
from tests.service.api.serving import (
    ApiServer,
    create_cluster,
    learn_file,
)


def test_every_chart_is_drawn_with_consistent_cluster_colors(page, payments_api):
    page.goto(payments_api.url)
    expect(page.locator("#verdict")).to_have_text("These events form 3 clusters")
    expect(page.locator("#scatter .ellipse")).to_have_count(6)
    expect(page.locator("#map .unit")).to_have_count(256)
    expect(page.locator("#curve path.band")).to_be_visible()
    colors = page.evaluate("""() => [...document.querySelectorAll("#clusters tr")].map((row) => [
        getComputedStyle(row.querySelector(".badge")).backgroundColor,
        ...[...document.querySelectorAll(`.chart [data-cluster="${row.dataset.cluster}"]`)]
            .map((part) => getComputedStyle(part.querySelector("circle, .ellipse") ?? part).fill),
    ])""")
    assert all(len(fills) >= 3 and len(set(fills)) == 1 for fills in colors)
    assert len({fills[0] for fills in colors}) == 3


def test_selected_axes_survive_reload(page, payments_api):
    page.goto(payments_api.url)
    page.get_by_label("Horizontal axis").select_option("amount")
    page.get_by_label("Vertical axis").select_option("distance_km")
    expect(page.locator("#scatter .title")).to_have_text(["amount", "distance_km"])
    page.reload()
    expect(page.locator("#scatter .title")).to_have_text(["amount", "distance_km"])
    expect(page.get_by_label("Vertical axis")).to_have_value("distance_km")


def test_unknown_axes_in_url_fall_back_to_projection(page, payments_api):
    page.goto(f"{payments_api.url}/?x=amount&y=removed")
    expect(page.locator("#scatter .title").first).to_contain_text("mostly")


def test_count_axis_has_only_possible_values_and_no_stacked_dots(page, orders_api):
    page.goto(f"{orders_api.url}/?x=items&y=items")
    expect(page.locator("#scatter .title")).to_have_text(["items", "items"])
    ticks = page.locator("#scatter > svg > text:not(.title)").all_text_contents()
    assert len(set(ticks)) >= 5
    assert set(ticks) <= {str(order["items"]) for order in orders.generate_orders()}
    dots = page.locator("#scatter .dots").evaluate_all(
        "(paths) => paths.flatMap((path) => path.getAttribute('d').split('M'))"
    )
    assert len(set(dots)) > 0.95 * len(dots) > 200


def test_map_marks_every_cluster(page, orders_api):
    page.goto(orders_api.url)
    expect(page.locator("#clusters tr")).to_have_count(len(orders.GROUPS))
    markers = sorted(page.locator("#map .marker").all_text_contents())
    assert markers == sorted(page.locator("#clusters .badge").all_text_contents())


def test_map_accounts_for_peaks_on_one_unit_and_for_other_event_types(page, api):
    peaks = [PeakView(0, 0, 1.0, {}, cluster) for cluster in (0, 1)]
    api.publish_view(clusters=list(map(create_cluster, range(3))), peaks=peaks, responses=[[1.0, 0.5]] * 2)
    page.goto(api.url)
    expect(page.locator("#unmapped .badge")).to_have_text(["2"])
    first, second = page.locator("#map .marker").evaluate_all(
        "(markers) => markers.map((marker) => marker.getBoundingClientRect())"
    )
    assert abs(first["x"] - second["x"]) > 0.8 * first["width"]


def test_backfill_timeline_reads_by_day(page, orders_api):
    page.goto(orders_api.url)
    expect(page.get_by_label("Timeline axis")).to_have_value("event_time")
    assert sum(text.endswith("Mar 2024") for text in page.locator("#shares text").all_text_contents()) >= 3
    page.get_by_label("Timeline axis").select_option("events")
    expect(page.locator("#shares")).to_contain_text("event 4,000")


def test_tree_shows_clusters_and_other_granularities(page, orders_api):
    page.goto(orders_api.url)
    expect(page.locator("#tree .node").first).to_contain_text("4 clusters")
    expect(page.locator("#tree .badge:visible")).to_have_count(len(orders.GROUPS))
    page.locator("#tree summary").first.click()
    expect(page.locator("#tree .badge:visible")).to_have_count(0)
    for level in orders_api.client.get("/v1/models/orders/tree").json()["levels"]:
        page.get_by_label("Level of detail").select_option(level["granularity"])
        expect(page.locator("#tree .node")).to_have_count(level["n_clusters"])


def test_log_templates_have_no_scatter(page, tmp_path):
    learn_file(Path(__file__).parents[4] / "examples/app.log", tmp_path / "state.db")
    with ApiServer(tmp_path / "state.db") as api:
        page.goto(api.url)
        expect(page.locator("#clusters")).to_contain_text("session for <*> expired")
        expect(page.locator("#scatter")).to_be_hidden()


def test_sorted_file_shows_every_group(page, tmp_path):
    rng = random.Random(0)
    rows = [
        f"{rng.gauss(center, 2)},{rng.gauss(-center, 2)}\n" for center in (100, 300, 500) for _ in range(1500)
    ]
    (tmp_path / "sorted.csv").write_text("x,y\n" + "".join(rows))
    learn_file(tmp_path / "sorted.csv", tmp_path / "state.db")
    with ApiServer(tmp_path / "state.db") as api:
        page.goto(api.url)
        expect(page.locator("#verdict")).to_have_text("These events form 1 live cluster and 2 dormant")
        expect(page.locator("#clusters td:nth-child(2)")).to_have_text([re.compile("^[xy] about")] * 3)
        expect(page.locator("#scatter .marker")).to_have_count(3)
        row = page.locator("#clusters tr.dormant").last
        body = api.client.get(f"/v1/models/sorted/clusters/{row.get_attribute('data-cluster')}").json()
        assert (body["status"], body["trend"]) == ("vanished", "dormant")
        row.click()
        expect(page.get_by_role("dialog")).to_contain_text("none lately")
