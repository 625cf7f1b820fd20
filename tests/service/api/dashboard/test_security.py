"""Tokens, other origins, and markup in events."""

import json
import random

from playwright.sync_api import expect

from tests.service.api.serving import (
    TIMEOUT_SECONDS,
    ApiServer,
    create_cluster,
    learn_file,
)


def test_page_of_another_origin_cannot_rename(browser, payments_api, writable_api):
    """The other origin is a second local server, on another port."""
    target = f"{writable_api.url}/v1/models/payments"
    send_requests = """(target) => Promise.allSettled([
        fetch(`${target}/clusters/0`, { method: "PATCH", body: '{"name": "foreign"}' }),
        fetch(`${target}/predict`, { method: "POST", mode: "no-cors", body: "{}" }),
    ]).then(([patch]) => patch.status)"""
    with browser.new_context(bypass_csp=True) as context:
        page = context.new_page()
        page.goto(f"{payments_api.url}/healthz", timeout=TIMEOUT_SECONDS * 1000)
        with page.expect_response(f"{target}/predict", timeout=TIMEOUT_SECONDS * 1000) as prediction:
            assert page.evaluate(send_requests, target) == "rejected"
        assert prediction.value.status == 403
    assert writable_api.client.get(f"{target}/clusters/0").json()["name"] is None


def test_markup_in_events_is_escaped(page, tmp_path):
    name, values = "<img src=x id=planted>", ["<b id=planted>low</b>", "<script>throw 1</script>"]
    generator = random.Random(0)
    with (tmp_path / "events.jsonl").open("w") as events:
        for group in (generator.randrange(2) for _ in range(2000)):
            event = {name: generator.gauss(20 * group, 1), "y": generator.gauss(0, 1), "kind": values[group]}
            print(json.dumps(event), file=events)
    learn_file(tmp_path / "events.jsonl", tmp_path / "state.db")
    with ApiServer(tmp_path / "state.db") as api:
        page.goto(api.url)
        for selector in ("#clusters", "#fields", "#scatter", "#x"):
            expect(page.locator(selector)).to_contain_text(name)
        page.locator("#clusters tr", has_text=values[1]).click()
        expect(page.locator("dialog pre").first).to_contain_text(values[1])
        assert page.locator("#planted, body script").count() == 0


def test_page_prompts_for_token(page, tmp_path):
    with ApiServer(tmp_path / "state.db", token="sesame") as api:
        api.publish_view(clusters=[create_cluster(0)])
        page.goto(api.url)
        for token, expected_text in [("wrong", "That token was not accepted."), ("sesame", "x about 0")]:
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.get_by_text(expected_text)).to_be_visible()
