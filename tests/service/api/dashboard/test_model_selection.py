"""Finding a model among many keys, and naming its clusters while a worker runs."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import expect

from drumlin.service import demo
from testkit.harness import produce_messages
from tests.service.api.serving import (
    TIMEOUT_SECONDS,
    create_cluster,
    start_worker,
    wait_until,
)

MARKUP = "<img src=x id=planted onerror=alert(1)>"
KEY_COUNT = 300
BUSY_KEY = "shop-007"


@pytest.fixture(scope="module")
def keyed_worker_url(kafka, tmp_path_factory):
    """A running worker on a Kafka topic with KEY_COUNT keys, one of them busy, and one event with no key."""
    keys = [f"shop-{index:03}" for index in range(KEY_COUNT)] + [BUSY_KEY] * 1500
    events = [event | {"shop": key} for key, event in zip(keys, demo.events(), strict=False)]
    messages = [json.dumps(event).encode() for event in [next(demo.events()), *events]]

    async def fill_topic():
        topic = await kafka.create_topic()
        await produce_messages(kafka.bootstrap, topic, messages)
        return topic

    with ThreadPoolExecutor(1) as executor:  # Playwright's event loop occupies this thread.
        topic = executor.submit(asyncio.run, fill_topic()).result(TIMEOUT_SECONDS)
    state = tmp_path_factory.mktemp("keyed") / "state.db"
    with start_worker("run", kafka.url(topic), "--name", "sales", "--by", "shop", "--state", state) as url:

        def get_json(route):
            return httpx.get(f"{url}/v1/models{route}", trust_env=False, timeout=TIMEOUT_SECONDS).json()

        wait_until(lambda: get_json("?limit=1")["total"] == KEY_COUNT + 1)
        wait_until(lambda: get_json(f"/sales:{BUSY_KEY}/clusters")["events"] == keys.count(BUSY_KEY))
        yield url


def test_any_key_can_be_found(page, keyed_worker_url):
    page.goto(keyed_worker_url)
    page.locator("#model").click()
    expect(page.locator("#model-hint")).to_have_text(f"50 of {KEY_COUNT + 1} models")
    page.locator("#model-more").click()
    expect(page.locator("#model-list a")).to_have_count(100)
    page.get_by_label("Search models").fill("SHOP-299")
    expect(page.locator("#model-hint")).to_have_text("1 model")
    page.keyboard.press("Enter")
    expect(page.locator("#model")).to_have_text("sales: shop-299")


def test_keyed_run_opens_on_key_despite_event_without_one(page, keyed_worker_url):
    page.goto(keyed_worker_url)
    expect(page.locator("#model")).to_have_text(f"sales: {BUSY_KEY}")
    expect(page.locator("#clusters tr").first).to_contain_text("about")
    expect(page.locator("#rejected")).to_have_text("0%")
    page.goto(f"{keyed_worker_url}/?model=sales")
    expect(page.get_by_role("heading", name="1 event had no usable shop")).to_be_visible()


def test_unknown_model_is_reported_and_no_other_is_shown(page, keyed_worker_url):
    page.goto(f"{keyed_worker_url}/?model=sales:shop-0007")
    expect(page.get_by_role("heading", name="No such model")).to_be_visible()
    expect(page.locator("#suggestions a").first).to_contain_text("sales")
    with page.expect_response(re.compile("shop-0007/overview")):
        expect(page.locator("main")).to_be_hidden()


def test_cluster_is_renamed_while_worker_runs_and_name_stays_text(page, keyed_worker_url):
    page.goto(keyed_worker_url)
    row, profile = page.locator("#clusters tr").first, page.get_by_role("dialog")
    row.click()
    profile.get_by_label("Name", exact=True).fill(MARKUP)
    page.keyboard.press("Enter")
    expect(profile.get_by_role("heading").first).to_have_text(MARKUP)
    page.reload()
    expect(row.locator(".name")).to_have_text(MARKUP)
    expect(page.locator("#tree")).to_contain_text(MARKUP)
    assert page.locator("#planted").count() == 0
    row.click()
    profile.get_by_label("Name", exact=True).fill("")
    profile.get_by_role("button", name="Save name").click()
    expect(row.locator(".name")).to_have_count(0)


def test_latest_run_opens_and_model_can_be_switched(page, api):
    api.publish_view("an-old-run", time=1.0, clusters=[create_cluster(0)])
    api.publish_view(key="a", events=2, clusters=[create_cluster(1)])
    api.publish_view(key="b/c", clusters=[create_cluster(2)])
    page.goto(api.url)
    expect(page.locator("#clusters")).to_contain_text("x about 1")
    page.locator("#model").click()
    page.get_by_role("link", name="m: b/c").click()
    expect(page.locator("#clusters")).to_contain_text("x about 2")
