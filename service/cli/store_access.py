"""Opens the store for a command, and resolves the model that `--name` refers to."""

import asyncio
import difflib
from collections.abc import Awaitable, Callable

from ..adapters.addresses import redact_secrets
from ..adapters.stores import open_store
from ..core.errors import UsageError
from ..core.model_names import split_model_name
from ..core.ports import Store
from .terminal import configure_logging


def run_with_store[Result](
    state: str, operation: Callable[[Store], Awaitable[Result]], *, create: bool = False
) -> Result:
    async def open_and_run() -> Result:
        store = await open_store(state, create=create)
        try:
            return await operation(store)
        finally:
            await store.close()

    configure_logging()
    return asyncio.run(open_and_run())


async def resolve_model_name(store: Store, state: str, name: str | None) -> str:
    """Return `name`, or the name of the only model. It may include a key, as in `sensors:device-7`."""
    models = await store.list_models()
    if not models:
        raise UsageError(f"{redact_secrets(state)} holds no model yet: start with `drumlin run`")
    if name is None and len(models) > 1:
        raise UsageError(f"the store holds several models: choose with --name from {', '.join(models)}")
    if name is not None and split_model_name(name)[0] not in models:
        similar = difflib.get_close_matches(name, models, 1)
        hint = f"did you mean {similar[0]!r}?" if similar else f"it has {', '.join(models)}"
        raise UsageError(f"the store has no model {name!r}; {hint}")
    return name or models[0]


async def resolve_unkeyed_name(store: Store, state: str, name: str | None) -> str:
    """Like `resolve_model_name`, for commands that act on all the keys of a model."""
    run_name, key = split_model_name(await resolve_model_name(store, state, name))
    if key:
        raise UsageError(f"this works on a model with all its keys: use --name {run_name}")
    return run_name
