"""`drumlin clusters`."""

import asyncio
import sys

import msgspec

from ...core.errors import UsageError
from ...core.model_names import split_model_name
from ...core.ports import Store
from ...core.reporting.views import View
from ...storage.repository import ModelRepository
from ..store_access import resolve_model_name, run_with_store
lazy from ...core.model_state import ModelState
lazy from ...core.reporting.tree import build_tree_view
lazy from ..summary import create_console, print_trimmed, render_keys, render_model
lazy from ..tree_rendering import render_tree

WATCH_INTERVAL_SECONDS = 1.0
_JSON_FIELDS = (
    "model",
    "key",
    "time",
    "positions",
    "warming_up",
    "events",
    "rejected",
    "unassigned",
    "missing",
    "n_clusters",
    "clusters",
    "earlier_clusters",
    "successors",
    "fields",
    "note",
)
_OPTIONAL_JSON_FIELDS = ("event_time", "frozen")


def show_clusters(state: str, name: str | None, *, as_json: bool, as_tree: bool, watch: bool) -> None:
    async def poll_views(store: Store) -> None:
        model_name, repository = await resolve_model_name(store, state, name), ModelRepository(store)
        printed_views = None
        while True:
            views = await _read_views(repository, model_name)
            if views != printed_views and as_tree:
                await _print_tree(repository, views, as_json, clear=watch)
            elif views != printed_views and as_json:
                _print_json(views)
            elif views != printed_views:
                _print_table(views, clear=watch)
            if not watch:
                return
            printed_views = views
            await asyncio.sleep(WATCH_INTERVAL_SECONDS)

    run_with_store(state, poll_views)


async def _read_views(repository: ModelRepository, model_name: str) -> list[View]:
    """Return one model's view, or under `--by` those of all its keys."""
    if split_model_name(model_name)[1]:
        if view := await repository.get_view(model_name):
            return [view]
        raise UsageError(f"the store has no model {model_name!r}: `drumlin clusters` lists its keys")
    views = [
        view for name in await repository.list_names(model_name) if (view := await repository.get_view(name))
    ]
    return views or [View.create_empty(model_name)]


def _print_json(views: list[View]) -> None:
    for view in views:
        record = {name: getattr(view, name) for name in _JSON_FIELDS} | {
            "verdict": view.tendency and view.tendency.verdict,
            "p_value": view.tendency and view.tendency.p_value,
        }
        record |= {name: value for name in _OPTIONAL_JSON_FIELDS if (value := getattr(view, name))}
        sys.stdout.buffer.write(msgspec.json.encode(record) + b"\n")
    sys.stdout.flush()


async def _print_tree(repository: ModelRepository, views: list[View], as_json: bool, clear: bool) -> None:
    if len(views) > 1:
        raise UsageError(f"each key has its own tree: choose one, as with --name {views[-1].model}")
    (view,), console = views, create_console()
    tree = build_tree_view(await repository.get_model(view.model) or ModelState(), view)
    if as_json:
        sys.stdout.buffer.write(
            msgspec.json.encode({"model": view.model} | msgspec.structs.asdict(tree)) + b"\n"
        )
        sys.stdout.flush()
        return
    if clear:
        console.clear()
    print_trimmed(console, render_tree(view.model, tree))


def _print_table(views: list[View], clear: bool) -> None:
    console = create_console()
    if clear:
        console.clear()
    print_trimmed(console, render_model(views[0]) if len(views) == 1 else render_keys(views, len(views)))
