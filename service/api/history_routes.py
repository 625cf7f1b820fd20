"""The routes that page through a model's recent changes and alerts."""

from typing import Annotated

from litestar import get
from litestar.datastructures import State
from litestar.params import FromPath, QueryParameter

from ..core.records import AlertReport, ChangeReport, Report
from .app_state import MODEL_PATH, get_app_state
from .errors import QUERY_ERRORS
from .schemas import MAX_PAGE_SIZE, Alerts, Changes, History, Limit

After = Annotated[int, QueryParameter(description="Return only reports with a higher `number`.")]
Before = Annotated[int | None, QueryParameter(description="Return only reports with a lower `number`.")]
Excluded = Annotated[
    list[str] | None, QueryParameter(description="Kinds of report, change or alert to omit, such as `idle`.")
]


@get(f"{MODEL_PATH}/changes", responses=QUERY_ERRORS)
async def list_changes(
    state: State, name: FromPath[str], after: After = -1, limit: Limit = MAX_PAGE_SIZE
) -> Changes:
    """Recent appearances, disappearances, splits and merges, oldest first."""
    view = await get_app_state(state).require_view(name)
    page, next_after = _take_page_after(view.changes, after, limit)
    return Changes.from_view(view, changes=page, next_after=next_after)


@get(f"{MODEL_PATH}/alerts", responses=QUERY_ERRORS)
async def list_alerts(
    state: State, name: FromPath[str], after: After = -1, limit: Limit = MAX_PAGE_SIZE
) -> Alerts:
    """Recent alerts, oldest first."""
    view = await get_app_state(state).require_view(name)
    page, next_after = _take_page_after(view.alerts, after, limit)
    return Alerts.from_view(view, alerts=page, next_after=next_after)


@get(f"{MODEL_PATH}/history", responses=QUERY_ERRORS)
async def list_history(
    state: State,
    name: FromPath[str],
    before: Before = None,
    exclude: Excluded = None,
    limit: Limit = MAX_PAGE_SIZE,
) -> History:
    """Recent changes and alerts together, newest first."""
    view, excluded = await get_app_state(state).require_view(name), set(exclude or ())
    reports: list[ChangeReport | AlertReport] = [
        *(report for report in view.changes if excluded.isdisjoint((report.kind, report.change))),
        *(report for report in view.alerts if excluded.isdisjoint((report.kind, report.alert))),
    ]
    reports.sort(key=lambda report: -report.number)
    page, next_before = _take_page(
        [item for item in reports if before is None or item.number < before], limit
    )
    return History.from_view(view, reports=page, total=len(reports), next_before=next_before)


HANDLERS = [list_changes, list_alerts, list_history]


def _take_page_after[Item: Report](
    reports: list[Item], after: int, limit: int
) -> tuple[list[Item], int | None]:
    return _take_page([report for report in reports if report.number > after], limit)


def _take_page[Item: Report](reports: list[Item], limit: int) -> tuple[list[Item], int | None]:
    """Return the first `limit` reports, and the number of the last of them if more follow."""
    return reports[:limit], reports[limit - 1].number if len(reports) > limit else None
