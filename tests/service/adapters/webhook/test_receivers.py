"""Each service's request, against a mock that enforces the rules in that service's documentation."""

import re
from datetime import datetime
from urllib.parse import parse_qs, urlsplit

import httpx
import msgspec
import pytest

from drumlin.service.adapters.webhook import WebhookDestination, receivers
from drumlin.service.core.errors import UnavailableError, UsageError
from drumlin.service.core.ports import RecordBatch
from testkit.servers.webhook import Response

MARKUP = "<!channel> <@123> @everyone **b** _i_ `c` ||s|| [link](https://example.com) :smile: a&b \\"
ROUTING_KEY = "0123456789abcdef" * 2
TEAMS_WORKFLOW_PATH = "/powerautomate/automations/direct/workflows/0a1b/triggers/manual/paths/invoke?sig=x"


@pytest.fixture(autouse=True)
def disable_pacing(monkeypatch):
    for receiver_type in receivers.Receiver.__subclasses__():
        monkeypatch.setattr(receiver_type, "min_interval_seconds", 0)


def create_report(message=MARKUP, **fields):
    common = {"id": "1f", "kind": "peaks", "model": "m", "key": None, "events": 10, "time": 1.8e9}
    return common | {"message": message} | fields


async def send_reports(address, *reports):
    destination = WebhookDestination(address, None)
    try:
        await destination.send(RecordBatch(msgspec.json.Encoder().encode_lines(reports), b"", []))
    finally:
        await destination.close()


def answer_as_slack(path, body):
    return 200 if 0 < len(body.get("text", "")) <= 40_000 else 400


def answer_as_discord(path, body):
    is_valid = 0 < len(body.get("content", "")) <= 2000
    return 400 if not is_valid else 200 if parse_qs(urlsplit(path).query).get("wait") == ["true"] else 204


def answer_as_teams(path, body):
    (attachment,) = body["attachments"]
    is_card = attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    is_valid = body["type"] == "message" and is_card and attachment["content"]["type"] == "AdaptiveCard"
    return 413 if len(msgspec.json.encode(body)) > 28_000 else 202 if is_valid else 400


def answer_as_pagerduty(path, body):
    payload = body["payload"]
    is_valid = body["routing_key"] == ROUTING_KEY and 0 < len(payload["summary"]) <= 1024
    is_valid &= datetime.fromisoformat(payload["timestamp"]).tzinfo is not None
    if path == "/v2/enqueue":
        is_valid &= (
            body["event_action"] in ("trigger", "acknowledge", "resolve") and len(body["dedup_key"]) <= 255
        )
        is_valid &= bool(payload["source"]) and payload["severity"] in (
            "critical",
            "error",
            "warning",
            "info",
        )
    return 404 if path not in ("/v2/enqueue", "/v2/change/enqueue") else 202 if is_valid else 400


@pytest.mark.parametrize(
    ("path", "answer"),
    [
        ("/services/T000/B000/x", answer_as_slack),
        ("/api/webhooks/123/x", answer_as_discord),
        ("/relay#format=discord", answer_as_discord),
        (TEAMS_WORKFLOW_PATH, answer_as_teams),
        (f"/v2/enqueue?routing_key={ROUTING_KEY}", answer_as_pagerduty),
    ],
)
async def test_long_reports_are_accepted(webhook, path, answer):
    webhook.responses = [answer]
    reports = [
        create_report(character * 50_000, model="m" * 700, kind=kind, alert="idle")
        for character in "*&😀"
        for kind in ("peaks", "alert")
    ]
    await send_reports(webhook.base_url + path, *reports)
    assert len(webhook.list_accepted()) == len(reports)


async def test_slack_gets_text_without_markup(webhook):
    await send_reports(f"{webhook.base_url}/services/T000/B000/x", create_report())
    (body,) = webhook.list_accepted()
    assert not {"<", ">"} & set(body["text"])
    assert body["text"].replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&") == f"m: {MARKUP}"
    assert (body["mrkdwn"], body["parse"], body["unfurl_links"]) == (False, "none", False)


async def test_discord_gets_escaped_text_and_no_mentions(webhook):
    webhook.responses = [answer_as_discord]
    await send_reports(f"{webhook.base_url}/api/webhooks/123/x?thread_id=7", create_report(f"{MARKUP}\n# h"))
    (body,) = webhook.list_accepted()
    assert re.sub(r"\\(.)", r"\1", body["content"]) == f"m: {MARKUP} # h"
    assert not re.search(r"[*_`|<@\[\\]|://", re.sub(r"\\.", "", body["content"]))
    assert body["allowed_mentions"] == {"parse": []}
    assert webhook.calls[0].path.endswith("?thread_id=7&wait=true")


async def test_teams_gets_text_run(webhook):
    await send_reports(webhook.base_url + TEAMS_WORKFLOW_PATH, create_report())
    (body,) = webhook.list_accepted()
    assert body["attachments"][0]["content"]["body"] == [
        {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": f"m: {MARKUP}"}]}
    ]
    assert webhook.calls[0].path == TEAMS_WORKFLOW_PATH


async def test_teams_throttling_in_successful_response_is_an_outage(webhook):
    webhook.responses = [Response(200, body=b"Microsoft Teams endpoint returned HTTP error 429")]
    with pytest.raises(UnavailableError, match="HTTP 429"):
        await send_reports(f"{webhook.base_url}/webhookb2/a@b/IncomingWebhook/c/d", create_report())


async def test_pagerduty_alerts_trigger_and_resolve_and_other_reports_do_not_page(webhook):
    webhook.responses = [answer_as_pagerduty]
    pairs = [
        ("structure_lost", "structure_gained"),
        ("unassigned_surge", "unassigned_cleared"),
        ("rejected_surge", "rejected_cleared"),
        ("idle", "resumed"),
    ]
    alerts = [
        create_report(kind="alert", alert=name, model=model)
        for model in "ab"
        for pair in pairs
        for name in pair
    ]
    await send_reports(f"{webhook.base_url}/v2/enqueue?routing_key={ROUTING_KEY}", *alerts, create_report())
    *events, change = webhook.list_accepted()
    assert [event["event_action"] for event in events] == ["trigger", "resolve"] * 8
    keys = [event["dedup_key"] for event in events]
    assert keys[::2] == keys[1::2] and len(set(keys)) == 8
    assert (webhook.calls[-1].path, change["payload"]["summary"]) == ("/v2/change/enqueue", f"m: {MARKUP}")


@pytest.mark.parametrize(
    ("address", "receiver_type"),
    [
        ("https://hooks.slack.com/services/T0AB/B0CD/xyz", receivers.SlackReceiver),
        ("https://discord.com/api/v10/webhooks/1/x-y_z", receivers.DiscordReceiver),
        ("https://discord.com/api/webhooks/1/x/slack", receivers.Receiver),
        (
            "https://a.logic.azure.com/workflows/0a/triggers/manual/paths/invoke?sig=x",
            receivers.TeamsReceiver,
        ),
        (
            "https://a.logic.azure.com/workflows/0a/triggers/manual/paths/invoke#format=json",
            receivers.Receiver,
        ),
        ("https://events.eu.pagerduty.com/v2/enqueue?routing_key=k", receivers.PagerDutyReceiver),
        ("https://example.com/services/drumlin", receivers.Receiver),
        ("https://example.com", receivers.Receiver),
    ],
)
def test_receiver_is_selected_by_address(address, receiver_type):
    assert type(receivers.select_receiver(httpx.URL(address), "")) is receiver_type


@pytest.mark.parametrize(
    ("path", "cause"), [("/v2/enqueue", "routing_key"), ("/x#format=irc", "json, slack")]
)
def test_incomplete_address_is_refused(webhook, path, cause):
    with pytest.raises(UsageError, match=cause):
        WebhookDestination(webhook.base_url + path, None)
