"""Server-sent events."""

import contextlib
import itertools
import json

from drumlin.service.api.report_stream import MAX_LISTENERS
from drumlin.service.core.reporting.views import MAX_HISTORY
from tests.service.api.serving import create_alert, create_change, wait_until

PATH = "/v1/models/m/stream"


@contextlib.contextmanager
def open_stream(api, path=PATH, **options):
    """Yields an iterator over (event, id, data)."""

    def parse_events(lines):
        for is_nonblank, block in itertools.groupby(lines, bool):
            fields = dict(line.split(": ", 1) for line in block) if is_nonblank else {}
            if "data" in fields:
                yield fields["event"], int(fields["id"]), json.loads(fields["data"])

    with api.client.stream("GET", path, **options) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        yield parse_events(response.iter_lines())


def take_events(events, count):
    return [(kind, id) for kind, id, _ in itertools.islice(events, count)]


def test_listener_receives_new_reports_and_resumes(api):
    api.publish_view(changes=[create_change(0)])
    with open_stream(api) as events:
        api.publish_view(changes=[create_change(0), create_change(2)], alerts=[create_alert(1)])
        assert take_events(events, 2) == [("alert", 1), ("change", 2)]
    api.publish_view(
        changes=[create_change(0), create_change(2), create_change(3)],
        alerts=[create_alert(1), create_alert(4)],
    )
    with open_stream(api, headers={"Last-Event-ID": "2"}, params={"after": 0}) as events:
        assert take_events(events, 2) == [("change", 3), ("alert", 4)]


def test_new_listener_starts_with_latest_peaks_and_tendency(payments_api):
    with open_stream(payments_api, "/v1/models/payments/stream") as events:
        reports = {kind: report for kind, _, report in itertools.islice(events, 2)}
    assert (reports["peaks"]["n_clusters"], reports["tendency"]["verdict"]) == (3, "clustered")


def test_expired_history_sends_gap_event(api):
    api.publish_view(changes=[create_change(number) for number in range(10, 10 + MAX_HISTORY)])
    with open_stream(api, params={"after": 3}) as events:
        assert take_events(events, 2) == [("gap", 3), ("change", 10)]
    with open_stream(api, params={"after": 9}) as events:
        assert take_events(events, 1) == [("change", 10)]


def test_idle_alerts_dropped_after_retained_alert_send_gap_event(api):
    idle_alerts = [create_alert(number) for number in range(10, 9 + MAX_HISTORY)]
    api.publish_view(alerts=[create_alert(0, "structure_lost"), *idle_alerts])
    with open_stream(api, params={"after": 3}) as events:
        assert take_events(events, 2) == [("gap", 3), ("alert", 10)]


def test_reset_model_is_streamed_from_start(api):
    api.publish_view(changes=[create_change(0)])
    with open_stream(api, params={"after": 50}) as events:
        assert take_events(events, 2) == [("gap", -1), ("change", 0)]


def test_listener_limit_is_enforced_and_released(api):
    def get_status():
        with api.client.stream("GET", PATH) as response:
            return response.status_code

    api.publish_view()
    with contextlib.ExitStack() as listeners:
        for _ in range(MAX_LISTENERS):
            listeners.enter_context(open_stream(api))
        assert get_status() == 429
        assert api.client.get("/v1/models/m/clusters").status_code == 200
    wait_until(lambda: get_status() == 200)


def test_shutdown_ends_stream_cleanly(api):
    api.publish_view()
    with open_stream(api) as events:
        api.stop()
        assert list(events) == []
