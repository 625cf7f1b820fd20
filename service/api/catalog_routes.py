"""The routes that list what the store holds."""

import time
from typing import Annotated

from litestar import get
from litestar.datastructures import State
from litestar.params import FromQuery, QueryParameter

from .app_state import get_app_state
from .errors import QUERY_ERRORS
from .schemas import MAX_PAGE_SIZE, Limit, Models, Run, Runs

Search = Annotated[str, QueryParameter(description="Text that the name or the key contains, in any case.")]


@get("/v1/models", responses=QUERY_ERRORS)
async def list_models(
    state: State, search: Search = "", after: FromQuery[str] = "", limit: Limit = MAX_PAGE_SIZE
) -> Models:
    """The models in the store, in order of name."""
    return await get_app_state(state).catalog.search_models(search, after, limit)


@get("/v1/runs", responses=QUERY_ERRORS)
async def list_runs(state: State) -> Runs:
    """The runs in the store, latest first. Under `--by`, one run has a model for each key."""
    app, now = get_app_state(state), time.time()
    runs = [
        Run(name, activity, await app.catalog.find_default_model(name))
        for name, activity in (await app.get_activities(now)).items()
    ]

    def get_last_active_time(run: Run) -> float:
        if run.activity.state == "starting":
            return now
        return run.activity.committed_at or (run.default_model.time if run.default_model else 0.0)

    return Runs(sorted(runs, key=get_last_active_time, reverse=True))


HANDLERS = [list_models, list_runs]
