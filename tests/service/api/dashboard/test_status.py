"""The page follows the worker and the store."""

import itertools
import os
import sys

from playwright.sync_api import expect

from tests.service.api import orders
from tests.service.api.serving import (
    ApiServer,
    create_change,
    create_cluster,
    learn_events,
    run_drumlin,
    start_worker,
)

# The command line, with a first compilation that never ends.
BLOCKED_COMPILATION_SCRIPT = """
import sys, threading
from numba.core import event
from drumlin.service.cli.app import run_command

class BlockingListener(event.Listener):
    on_start = on_end = lambda self, _: threading.Event().wait()

event.register("numba:compile", BlockingListener())
run_command(sys.argv[1:])
"""


def test_demo_clusters_appear_and_change(page, tmp_path):
    with start_worker("demo", "--rate", "5000", cwd=tmp_path) as url:
        page.goto(url)
        expect(page.locator("#status")).to_have_text("Live")
        expect(page.locator("#clusters tr").nth(2)).to_be_visible()
        expect(page.locator("#scatter .marker").nth(2)).to_be_visible()
        expect(page.locator("#history")).to_contain_text("appeared")
        expect(page.locator("#shares .mark").first).to_be_attached()


def test_first_compilation_shows_starting(page, tmp_path):
    program = sys.executable, "-c", BLOCKED_COMPILATION_SCRIPT
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    with start_worker("demo", program=program, cwd=tmp_path, env=environment) as url:
        page.goto(url)
        expect(page.locator("#status")).to_have_text("Starting")
        expect(page.locator("body")).not_to_contain_text("No worker is running")


def test_page_follows_reset_and_rerun(page, writable_api, tmp_path):
    state = tmp_path / "state.db"
    page.goto(writable_api.url)
    expect(page.locator("#scatter .marker")).to_have_count(3)
    writable_api.publish_view("other", clusters=[create_cluster(9)])
    run_drumlin("reset", "--name", "payments", "--state", state, "--yes")
    expect(page.locator("#message")).to_contain_text("has been reset")
    # As many events as before, so that their count does not tell the two models apart.
    learn_events(itertools.islice(orders.generate_orders(), 5000), state, "payments")
    expect(page.locator("#scatter .marker")).to_have_count(len(orders.GROUPS))
    expect(page.locator("#x")).to_contain_text("weight")
    expect(page.locator("#model")).to_have_text("payments")


def test_lost_store_is_reported_in_words(page, redis_server):
    with ApiServer(redis_server.url) as api:
        api.publish_view(clusters=[create_cluster(0)])
        page.goto(api.url)
        expect(page.locator("#clusters tr")).to_have_count(1)
        redis_server.kill()
        expect(page.locator("#notice")).to_have_text(
            "The store is unavailable. This is the last known state. Trying again every second."
        )


def test_status_follows_service_state(page, tmp_path):
    status = page.locator("#status")
    with ApiServer(tmp_path / "state.db") as api:
        page.goto(api.url)
        expect(page.get_by_text("No model yet")).to_be_visible()
        api.publish_heartbeat()
        api.publish_view(warming_up=True)
        expect(status).to_have_text("Warming up")
        api.publish_view(
            n_clusters=1, clusters=[create_cluster(0)], changes=[create_change(0)], rejected_share=0.25
        )
        expect(status).to_have_text("Live")
        expect(page.locator(".figures dd")).to_have_text(["1", "250", "7", "0%", "25%"])
        expect(page.locator("#frozen")).to_be_hidden()
        api.publish_view(clusters=[create_cluster(0)], frozen=True)
        expect(page.locator("#frozen")).to_be_visible()
        for flag, expected_status in [("is_idle", "Idle"), ("is_stopped", "Stopped")]:
            api.publish_heartbeat(**{flag: True})
            expect(status).to_have_text(expected_status)
        api.publish_heartbeat(is_source_reachable=False)
        expect(status).to_have_text("Source down")
    expect(status).to_have_text("Disconnected")
    expect(page.locator("#clusters")).to_contain_text("x about 0")
    with ApiServer(tmp_path / "state.db", port=api.port):
        expect(status).to_have_text("Source down")
