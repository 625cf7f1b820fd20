"""Reports as server-sent events. An event's id is its report's number, so a listener can resume."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator
from typing import Annotated

import msgspec
from litestar import get
from litestar.datastructures import State
from litestar.exceptions import TooManyRequestsException
from litestar.params import FromPath, HeaderParameter, QueryParameter
from litestar.response import ServerSentEvent, ServerSentEventMessage
from litestar.types import ASGIApp, Receive, Scope, Send

from ..core.errors import UnavailableError
from ..core.records import AnyReport
from ..core.reporting.alerts import ACTIVITY_ALERTS
from ..core.reporting.views import MAX_HISTORY, View
from .app_state import MODEL_PATH, AppState, get_app_state
from .errors import QUERY_ERRORS, document_errors

MAX_LISTENERS = 64
POLL_SECONDS = 0.25
POLLS_PER_KEEP_ALIVE = 60  # Proxies commonly drop a connection after 30 s of silence.
RETRY_MILLISECONDS = 1000


def _limit_listeners(app: ASGIApp) -> ASGIApp:
    async def limited_app(scope: Scope, receive: Receive, send: Send) -> None:
        app_state = get_app_state(scope["litestar_app"].state)
        if app_state.listener_count >= MAX_LISTENERS:
            raise TooManyRequestsException(f"At most {MAX_LISTENERS} listeners are served at a time.")
        app_state.listener_count += 1
        try:
            await app(scope, receive, send)
        finally:
            app_state.listener_count -= 1

    return limited_app


@get(
    f"{MODEL_PATH}/stream",
    middleware=[_limit_listeners],
    media_type="text/event-stream",
    responses=QUERY_ERRORS | document_errors(429),
)
async def stream_reports(
    state: State,
    name: FromPath[str],
    after: Annotated[
        int | None, QueryParameter(description="Start after the report with this number.")
    ] = None,
    last_event_id: Annotated[int | None, HeaderParameter(name="Last-Event-ID")] = None,
) -> ServerSentEvent:
    """Each report as an event named for its kind, starting with the latest peaks and tendency."""
    view = await get_app_state(state).require_view(name)
    return ServerSentEvent(
        _generate_events(get_app_state(state), name, view, after if last_event_id is None else last_event_id)
    )


async def _generate_events(
    app_state: AppState, name: str, view: View, after: int | None
) -> AsyncGenerator[ServerSentEventMessage]:
    yield ServerSentEventMessage(None, retry=RETRY_MILLISECONDS)
    if after is None:
        after = _get_latest_number(view)
        for report in view.list_reports():
            if report is view.last_peaks or report is view.tendency:
                yield _create_event(report, after)
    poll_count = 0
    while not app_state.stop.is_set():
        for event in _list_new_events(view, after):
            yield event
        after = _get_latest_number(view)
        await asyncio.sleep(POLL_SECONDS)
        poll_count += 1
        if poll_count % POLLS_PER_KEEP_ALIVE == 0:
            yield ServerSentEventMessage(None, comment="alive")
        with contextlib.suppress(UnavailableError):
            view = await app_state.repository.get_view(name) or view


def _list_new_events(view: View, after: int) -> Iterator[ServerSentEventMessage]:
    if after > _get_latest_number(view):
        yield _create_gap_event("The model was reset or rolled back. Its history follows from the start.", -1)
        after = -1
    elif _has_dropped_reports(view, after):
        yield _create_gap_event(
            f"Only the last {MAX_HISTORY} changes and alerts are kept, so some may be missing.", after
        )
    for report in view.list_reports(after):
        yield _create_event(report, report.number)


def _has_dropped_reports(view: View, after: int) -> bool:
    """Whether a report above `after` may have left a full history. `idle` and `resumed` leave it first."""
    oldest_numbers = [view.changes[0].number] if len(view.changes) >= MAX_HISTORY else []
    if len(view.alerts) >= MAX_HISTORY:
        activity_alerts = (alert for alert in view.alerts if alert.alert in ACTIVITY_ALERTS)
        oldest_numbers.append(next(activity_alerts, view.alerts[0]).number)
    return any(number > after + 1 for number in oldest_numbers)


def _get_latest_number(view: View) -> int:
    return max((report.number for report in view.list_reports()), default=-1)


def _create_event(report: AnyReport, id: int) -> ServerSentEventMessage:
    return ServerSentEventMessage(msgspec.json.encode(report), event=report.kind, id=id)


def _create_gap_event(text: str, id: int) -> ServerSentEventMessage:
    return ServerSentEventMessage(msgspec.json.encode({"message": text}), event="gap", id=id)
