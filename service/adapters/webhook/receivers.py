"""The request that each kind of receiver needs. A message may quote events, so it is never markup."""

import hashlib
import html
import re
from datetime import UTC, datetime
from typing import Any, ClassVar, NamedTuple

import httpx

from ...core.errors import UsageError

type Report = dict[str, Any]

# PagerDuty takes 1,024 characters, and Discord 2,000, of which half may be escapes.
MAX_SUMMARY_LENGTH = 1000
_DISCORD_MARKUP = re.compile(r"[\\*_~`|<>\[\]@]|:(?! )")
_DISCORD_SUPPRESS_EMBEDS = 1 << 2
_RESOLVED_ALERTS = {
    "structure_gained": "structure_lost",
    "unassigned_cleared": "unassigned_surge",
    "rejected_cleared": "rejected_surge",
    "resumed": "idle",
}


class WebhookRequest(NamedTuple):
    url: httpx.URL
    body: dict[str, Any]


class Receiver:
    """Any receiver. It gets the whole report, and `text` for Slack-compatible hooks."""

    path_pattern: ClassVar[str] = ""
    min_interval_seconds: ClassVar[float] = 0.0
    # Matches the status of a failure that the receiver reports in the body of a successful response.
    failure_pattern: ClassVar[bytes | None] = None

    def __init__(self, url: httpx.URL, label: str) -> None:
        self._url = url

    def create_request(self, report: Report) -> WebhookRequest:
        text = html.escape(f"{report['model']}: {report['message']}", quote=False)
        return WebhookRequest(self._url, report | {"text": text})


class SlackReceiver(Receiver):
    path_pattern = r"/services/T\w*/B\w*/[^/]+"
    min_interval_seconds = 1.0

    def create_request(self, report: Report) -> WebhookRequest:
        text = html.escape(_format_summary(report), quote=False)  # `<...>` would be a link or a mention.
        body = {"text": text, "mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}
        return WebhookRequest(self._url, body)


class DiscordReceiver(Receiver):
    path_pattern = r"/api(?:/v\d+)?/webhooks/\d+/[^/]+"
    min_interval_seconds = 0.5

    def create_request(self, report: Report) -> WebhookRequest:
        body = {
            "content": _DISCORD_MARKUP.sub(r"\\\g<0>", _format_summary(report)),
            "allowed_mentions": {"parse": []},
            "flags": _DISCORD_SUPPRESS_EMBEDS,
        }
        # Without `wait`, Discord also answers with success for a message that it does not save.
        return WebhookRequest(self._url.copy_set_param("wait", "true"), body)


class TeamsReceiver(Receiver):
    """A Workflows webhook, or an incoming webhook connector."""

    path_pattern = r".*/workflows/[^/]+/triggers/manual/paths/invoke|/webhookb2/.+"
    min_interval_seconds = 0.5
    failure_pattern = rb"endpoint returned HTTP error (\d{3})"

    def create_request(self, report: Report) -> WebhookRequest:
        # Unlike a TextBlock, a TextRun is not Markdown.
        block = {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": _format_summary(report)}]}
        card = {
            "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
            "type": "AdaptiveCard",
            "version": "1.2",
            "body": [block],
        }
        attachment = {
            "contentType": "application/vnd.microsoft.card.adaptive",
            "contentUrl": None,
            "content": card,
        }
        return WebhookRequest(self._url, {"type": "message", "attachments": [attachment]})


class PagerDutyReceiver(Receiver):
    """Events API v2. An alert triggers or resolves. Other reports are change events, which page nobody."""

    path_pattern = r"/v2/enqueue"
    min_interval_seconds = 0.5

    def __init__(self, url: httpx.URL, label: str) -> None:
        super().__init__(url.copy_remove_param("routing_key"), label)
        self._routing_key = url.params.get("routing_key")
        if not self._routing_key:
            raise UsageError(f"{label} is PagerDuty's Events API: add ?routing_key=INTEGRATION_KEY")

    def create_request(self, report: Report) -> WebhookRequest:
        payload = {
            "summary": _format_summary(report),
            "source": report["model"][:255],
            "timestamp": datetime.fromtimestamp(report["time"], UTC).isoformat(timespec="milliseconds"),
            "custom_details": {name: report[name] for name in ("id", "kind", "key", "events")},
        }
        body = {"routing_key": self._routing_key, "payload": payload}
        if report["kind"] != "alert":
            change_path = re.sub(r"/enqueue/?$", "/change/enqueue", self._url.path)
            return WebhookRequest(self._url.copy_with(path=change_path), body)
        condition = _RESOLVED_ALERTS.get(report["alert"], report["alert"])
        # A key has at most 255 characters, and a model's name under `--by` may have more.
        model_digest = hashlib.blake2b(report["model"].encode(), digest_size=12).hexdigest()
        body |= {
            "event_action": "trigger" if condition == report["alert"] else "resolve",
            "dedup_key": f"drumlin-{condition}-{model_digest}",
            "payload": payload | {"severity": "warning", "class": condition},
        }
        return WebhookRequest(self._url, body)


_RECEIVERS: dict[str, type[Receiver]] = {
    "json": Receiver,
    "slack": SlackReceiver,
    "discord": DiscordReceiver,
    "teams": TeamsReceiver,
    "pagerduty": PagerDutyReceiver,
}


def select_receiver(url: httpx.URL, label: str) -> Receiver:
    """Select by `#format=NAME`, or else by the path, which also holds for regional hosts and proxies."""
    if url.fragment.startswith("format="):
        receiver_type = _RECEIVERS.get(url.fragment.removeprefix("format="))
        if receiver_type is None:
            raise UsageError(f"#format= in {label} takes {', '.join(_RECEIVERS)}")
    else:
        path = url.path.rstrip("/")
        matches = (item for item in _RECEIVERS.values() if re.fullmatch(item.path_pattern, path))
        receiver_type = next(matches, Receiver)
    return receiver_type(url, label)


def _format_summary(report: Report) -> str:
    summary = " ".join(f"{report['model']}: {report['message']}".split())
    return summary if len(summary) <= MAX_SUMMARY_LENGTH else f"{summary[: MAX_SUMMARY_LENGTH - 1]}…"
