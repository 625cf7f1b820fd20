"""Delivery to webhooks: retries, pacing, refusals and exit codes."""

import hashlib
import hmac
import json
from itertools import pairwise

import pytest

from drumlin.service.adapters.webhook.pacing import MAX_RETRY_AFTER_SECONDS, parse_retry_after
from drumlin.service.core.errors import RecordRejectedError, UnavailableError
from drumlin.service.core.ports import Table
from drumlin.service.core.settings import Interval
from testkit.harness import read_table, wait_until
from testkit.servers.webhook import Response
from tests.service.adapters.redis.support import append_entries
from tests.service.support import (
    generate_blobs,
    generate_noise,
    read_records,
    read_view,
    run_worker,
    start_worker,
    wait_for_event_count,
    write_lines,
)

REPORT_BY_COUNT = {"report_every": Interval(events=1000)}


@pytest.fixture
def run_with_peaks_webhook(tmp_path):
    """Runs a worker that makes three reports."""
    events = write_lines(tmp_path / "blobs.jsonl", generate_blobs(3000))
    return lambda url: run_worker(events, tmp_path / "s.db", reports=f"peaks={url}", **REPORT_BY_COUNT)


def list_intervals(webhook):
    return [later.time - earlier.time for earlier, later in pairwise(webhook.calls)]


@pytest.fixture
def dissolving_events(tmp_path):
    return write_lines(tmp_path / "e.jsonl", generate_blobs(3000) + generate_noise(4000))


async def test_webhook_receives_selected_kinds_signed_and_retried(webhook, dissolving_events, tmp_path):
    webhook.responses = [500, 429, 200]
    await run_worker(
        dissolving_events, tmp_path / "s.db", reports=f"alert={webhook.url}", secret="key", **REPORT_BY_COUNT
    )
    assert "structure_lost" in [report["alert"] for report in webhook.list_accepted()]
    assert len({call.body for call in webhook.calls[:3]}) == 1
    for _, headers, body, *_ in webhook.calls:
        signed = headers["X-Drumlin-Timestamp"].encode() + b"." + body
        assert (
            headers["X-Drumlin-Signature"] == "sha256=" + hmac.new(b"key", signed, hashlib.sha256).hexdigest()
        )
        assert json.loads(body)["text"].startswith("m: ")
    assert "<" not in webhook.list_accepted()[0]["text"]


async def test_failing_webhook_does_not_block_and_loses_no_report(
    webhook, dissolving_events, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("drumlin.service.runner.delivery.outbox.WEBHOOK_DRAIN_SECONDS", 0)
    monkeypatch.setattr("drumlin.service.runner.delivery.outbox.MAX_QUEUE_BYTES", 1)
    webhook.responses, state = [503], tmp_path / "s.db"
    monkeypatch.setattr("drumlin.service.runner.delivery.outbox.MAX_WEBHOOK_QUEUE_BYTES", 1)
    with pytest.raises(UnavailableError, match=r"HTTP 503.*the next run sends"):
        await run_worker(dissolving_events, state, reports=[webhook.url, tmp_path / "r"], **REPORT_BY_COUNT)
    assert (await read_view(state)).events == 7000
    assert "is far behind" in caplog.text
    assert "HTTP 503" in caplog.text
    assert "hunter2" not in caplog.text
    assert b"hunter2" not in state.read_bytes()
    webhook.responses = [200]
    await run_worker(dissolving_events, state, reports=f"{webhook.url}-new", **REPORT_BY_COUNT)
    assert [report["id"] for report in webhook.list_accepted()] == [
        report["id"] for report in read_records(tmp_path / "r")
    ]
    assert not await read_table(str(state), "m", Table.OUTBOX)


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (400, "rejected a peaks report with HTTP 400"),
        (308, "permanently with HTTP 308"),
        (410, "permanently with HTTP 410 Gone"),
    ],
)
async def test_refused_report_is_kept_and_does_not_block_later_ones(
    webhook, dissolving_events, tmp_path, status, cause
):
    webhook.responses = [status, 200]
    with pytest.raises(RecordRejectedError, match=f"{cause}.* 1 undelivered report$"):
        await run_worker(
            dissolving_events, tmp_path / "s.db", reports=f"peaks={webhook.url}", **REPORT_BY_COUNT
        )
    assert [report["events"] for report in webhook.list_accepted()] == list(range(2000, 7001, 1000))
    await run_worker(dissolving_events, tmp_path / "s.db", reports=f"peaks={webhook.url}", **REPORT_BY_COUNT)
    assert [report["events"] for report in webhook.list_accepted()[6:]] == [1000]
    assert not await read_table(str(tmp_path / "s.db"), "m", Table.OUTBOX)


async def test_rejected_reports_are_retried(webhook, redis_server, monkeypatch):
    monkeypatch.setattr("drumlin.service.runner.delivery.queue.REJECTED_RETRY_SECONDS", 0.1)
    monkeypatch.setattr("drumlin.service.runner.delivery.queue.REJECTED_PROBE_COUNT", 1)
    webhook.responses, url = [400] * 7 + [200], redis_server.url
    append_entries(redis_server, generate_blobs(3000))
    async with start_worker(f"{url}?stream=in", url, reports=f"peaks={webhook.url}", **REPORT_BY_COUNT):
        await wait_until(lambda: len(webhook.list_accepted()) == 3)
    assert sorted(report["events"] for report in webhook.list_accepted()) == [1000, 2000, 3000]


async def test_slow_receiver_gets_each_report_once(webhook, run_with_peaks_webhook):
    webhook.responses = [Response(200, delay=6), 200]
    await run_with_peaks_webhook(webhook.url)
    assert [report["events"] for report in webhook.list_accepted()] == [1000, 2000, 3000]


async def test_timeout_grows_until_receiver_answers(webhook, run_with_peaks_webhook, monkeypatch, caplog):
    monkeypatch.setattr("drumlin.service.adapters.webhook.destination.INITIAL_TIMEOUT_SECONDS", 0.1)
    webhook.responses = [Response(200, delay=0.3)]
    await run_with_peaks_webhook(webhook.url)
    assert {report["events"] for report in webhook.list_accepted()} == {1000, 2000, 3000}
    assert "did not answer within 0.1 s" in caplog.text


@pytest.mark.parametrize("status", [429, 503])
async def test_retry_after_is_honored_also_at_end_of_run(
    webhook, run_with_peaks_webhook, monkeypatch, status
):
    monkeypatch.setattr("drumlin.service.runner.delivery.outbox.WEBHOOK_DRAIN_SECONDS", 1.5)
    webhook.responses = [Response(status, {"Retry-After": "2"}), 200]
    await run_with_peaks_webhook(webhook.url)
    assert len(webhook.calls) == 4
    assert list_intervals(webhook)[0] >= 2


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("30", 30),
        ("0.5", 0.5),
        ("Thu, 01 Jan 1970 00:02:00 GMT", 20),
        ("Thu Jan  1 00:02:00 1970", 20),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        ("9" * 400, MAX_RETRY_AFTER_SECONDS),
        *((header, 0) for header in ("", "-1", "nan", "soon")),
    ],
)
def test_retry_after_is_parsed(header, seconds):
    assert parse_retry_after(header, now=100) == seconds


async def test_slack_gets_one_request_a_second(webhook, run_with_peaks_webhook):
    await run_with_peaks_webhook(f"{webhook.base_url}/services/T000/B000/hunter2")
    assert len(webhook.calls) == 3
    assert min(list_intervals(webhook)) >= 1


async def test_unknown_receiver_is_paced_after_it_throttles(webhook, run_with_peaks_webhook):
    webhook.responses = [429, 429, 200]
    await run_with_peaks_webhook(webhook.url)
    assert len(webhook.list_accepted()) == 3
    assert min(list_intervals(webhook)[1:]) >= 0.4


@pytest.mark.parametrize(("status", "exit_code"), [(204, 0), (400, 2), (404, 2), (500, 3)])
def test_exit_code_tells_whether_reports_were_delivered(
    webhook, drumlin, tmp_path, monkeypatch, status, exit_code
):
    monkeypatch.setattr("drumlin.service.runner.delivery.outbox.WEBHOOK_DRAIN_SECONDS", 0.1)
    webhook.responses = [
        Response(status, {"Location": "/hunter2"}, b"cannot POST /hooks/hunter2" * (status > 204))
    ]
    address = webhook.url.replace("://", "://me:hunter2@") + "?sig=hunter2"
    events = write_lines(tmp_path / "e.jsonl", generate_blobs(300))
    result = drumlin("run", events, "--reports", address, "--webhook-secret", "hunter2")
    assert result.exit_code == exit_code, result.stderr
    assert "hunter2" not in result.stdout + result.stderr
    assert not any(b"hunter2" in path.read_bytes() for path in (tmp_path / ".drumlin").iterdir())


async def test_stopped_run_fails_if_webhook_accepted_nothing(webhook, redis_server):
    webhook.responses, url = [410], redis_server.url
    append_entries(redis_server, generate_blobs(1000))
    with pytest.raises(RecordRejectedError, match="HTTP 410"):
        async with start_worker(f"{url}?stream=in", url, reports=webhook.url, **REPORT_BY_COUNT):
            await wait_until(lambda: webhook.calls)


async def test_stopped_run_leaves_paced_backlog_in_store(webhook, redis_server, monkeypatch):
    monkeypatch.setattr("drumlin.service.runner.delivery.outbox.WEBHOOK_SHUTDOWN_SECONDS", 0)
    monkeypatch.setattr("drumlin.service.adapters.webhook.receivers.Receiver.min_interval_seconds", 3600)
    url = redis_server.url
    append_entries(redis_server, generate_blobs(3000))
    async with start_worker(f"{url}?stream=in", url, reports=f"peaks={webhook.url}", **REPORT_BY_COUNT):
        await wait_for_event_count(url, 3000)
    assert len(webhook.calls) == 1
    assert len(await read_table(url, "m", Table.OUTBOX)) == 2
