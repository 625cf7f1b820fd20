"""The lists of clusters, fields and unassigned events, and the profile of a cluster."""

import re

from playwright.sync_api import expect

from tests.service.api import orders
from tests.service.api.serving import (
    create_cluster,
)


def test_row_opens_profile_by_mouse_and_keyboard(page, payments_api):
    page.goto(payments_api.url)
    row, profile = page.locator("#clusters tr").first, page.get_by_role("dialog")
    row.click()
    expect(profile.get_by_role("heading").first).to_have_text(f"Cluster {row.get_attribute('data-cluster')}")
    expect(profile.get_by_role("cell", name="amount", exact=True)).to_be_visible()
    expect(profile.locator("pre").first).to_contain_text("payment_id")
    page.keyboard.press("Escape")
    expect(profile).to_be_hidden()
    row.get_by_role("button").press("Enter")
    expect(profile).to_be_visible()


def test_field_range_is_that_of_all_events(page, orders_api):
    page.goto(orders_api.url)
    expect(page.locator("#fields tr", has_text="weight")).to_contain_text(f"{orders.OUTLIER_WEIGHT:g}")


def test_category_summary_leads_with_commonest_value(page, orders_api):
    page.goto(orders_api.url)
    for index in range(len(orders.GROUPS)):
        page.locator("#clusters tr").nth(index).click()
        summary = page.locator("dialog[open] tr", has_text="currency").locator("td").nth(1)
        assert re.match(r"(often|mostly) EUR", summary.text_content())
        page.keyboard.press("Escape")


def test_unassigned_event_is_explained_and_opens_nearest_cluster(page, orders_api):
    page.goto(orders_api.url)
    row = page.locator("#unassigned-events > li", has_text=f"weight {orders.OUTLIER_WEIGHT:g}")
    expect(row.locator("li").first).to_have_text(re.compile(r"weight 987 \(typically [34]\d\d"))
    expect(row).to_contain_text("10 Mar 2024")
    row.locator(".badge").click()
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(r"weight about [34]\d\d"))


def test_long_cluster_list_is_paged_and_filtered(page, api):
    api.publish_view(clusters=list(map(create_cluster, range(120))))
    page.goto(api.url)
    expect(page.locator("#clusters tr")).to_have_count(50)
    page.locator("#more-clusters").click()
    expect(page.locator("#clusters tr")).to_have_count(100)
    page.get_by_label("Filter clusters").fill("About 119")
    expect(page.locator("#clusters .badge")).to_have_text(["119"])
