"""`drumlin reset`."""

import asyncio
import logging
import time

import typer

from ...core.errors import IncompatibleStateError, UsageError
from ...core.ports import Store
from ...storage.heartbeats import HEARTBEAT_INTERVAL_SECONDS, is_any_alive, read_heartbeats
from ..store_access import resolve_unkeyed_name, run_with_store

log = logging.getLogger(__name__)


def reset_model(state: str, name: str | None, *, confirm: bool) -> None:
    async def delete_model(store: Store) -> None:
        model_name = await resolve_unkeyed_name(store, state, name)
        if await _has_running_worker(store, model_name):
            raise UsageError(f"a worker is using the model {model_name!r}: stop it first")
        if confirm:
            typer.confirm(f"Delete the model {model_name!r}?", abort=True, err=True)
        await store.delete_model(model_name)
        log.info("deleted the model %r", model_name)

    run_with_store(state, delete_model)


async def _has_running_worker(store: Store, name: str) -> bool:
    """A worker that was just killed also has a recent heartbeat, so wait for another."""
    try:
        before = await read_heartbeats(store, name)
        if not is_any_alive(before.values(), time.time()):
            return False
        await asyncio.sleep(2.5 * HEARTBEAT_INTERVAL_SECONDS)
        after = await read_heartbeats(store, name)
    except IncompatibleStateError:
        return False
    return after != before and is_any_alive(after.values(), time.time())
