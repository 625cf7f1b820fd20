"""Liveness and readiness probes. They need no token, so they reveal no model name or address."""

import time

from litestar import get
from litestar.datastructures import State
from litestar.exceptions import ServiceUnavailableException

from ..core.errors import UnavailableError
from .app_state import get_app_state
from .errors import document_errors
from .schemas import Health


@get("/healthz")
async def check_liveness() -> Health:
    """The process responds."""
    return Health("ok")


@get("/readyz", responses=document_errors(503))
async def check_readiness(state: State) -> Health:
    """The store is reachable, and so is the source of every live worker."""
    try:
        activities = await get_app_state(state).get_activities(time.time())
    except UnavailableError:
        raise ServiceUnavailableException("The store does not answer.") from None
    if not all(activity.source_ok for activity in activities.values()):
        raise ServiceUnavailableException("A worker cannot reach its source.")
    return Health("ready")
