"""Lists and searches the store's models, of which there may be thousands, without decoding whole views."""

import bisect
import contextlib
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

from msgspec import Struct, ValidationError

from ...models.persistence import StateError, loads
from ..core.model_names import join_model_name
from ..core.ports import Store, Table
from .schemas import Models, ModelSummary

READ_BATCH_SIZE = 50  # Views in one read. Other requests are served between two reads.
DEFAULT_CANDIDATE_COUNT = 50  # The keys from which a run's default model is chosen.


class VerdictHeader(Struct):
    verdict: str
    p_value: float | None


class ViewHeader(Struct):
    """The few members of a `View` that listings and metrics need."""

    model: str
    key: str | None
    time: float
    positions: dict[int, int]
    warming_up: bool
    events: int
    rejected: int
    unassigned: int
    n_clusters: int
    tendency: VerdictHeader | None
    by: str | None = None  # Format 1 lacks it.

    @property
    def verdict(self) -> str:
        return self.tendency.verdict if self.tendency else "undetermined"


class _IndexEntry(NamedTuple):
    name: str
    run_name: str
    key: str
    search_text: str


class ModelCatalog:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._indexed_keys: dict[str, list[str]] = {}  # By run name.
        self._index: list[_IndexEntry] = []  # In order of name.

    async def search_models(self, search: str, after: str, limit: int) -> Models:
        """Return a page of the models whose name or key contains `search`, in any case."""
        text = search.casefold()
        matches = [entry for entry in await self._refresh_index() if text in entry.search_text]
        start = bisect.bisect_right(matches, after, key=lambda entry: entry.name)
        page, summaries = matches[start : start + limit], []
        for run_name in {entry.run_name for entry in page}:
            headers = await self.read_headers(
                run_name, [item.key for item in page if item.run_name == run_name]
            )
            summaries += [ModelSummary.from_view(header, name=name) for name, header in headers.items()]
        summaries.sort(key=lambda summary: summary.name)
        return Models(summaries, len(matches), page[-1].name if start + limit < len(matches) else None)

    async def list_keys(self, run_name: str) -> list[str]:
        return await self._store.list_keys(run_name, Table.VIEWS)

    async def list_models_with_names(self, run_name: str) -> list[str]:
        """Return the run's models in which some cluster has a name."""
        return [join_model_name(run_name, key) for key in await self._store.list_keys(run_name, Table.NAMES)]

    async def find_default_model(self, run_name: str) -> ModelSummary | None:
        """Return the busiest of the run's first keys. The model that counts events with no key is last."""
        headers = await self.read_headers(
            run_name, (await self.list_keys(run_name))[:DEFAULT_CANDIDATE_COUNT]
        )
        name = max(
            headers, key=lambda name: (headers[name].events, headers[name].key is not None), default=None
        )
        return None if name is None else ModelSummary.from_view(headers[name], name=name)

    async def read_headers(self, run_name: str, keys: Sequence[str]) -> dict[str, ViewHeader]:
        """Return them by model name. A corrupt view is skipped, and its own routes report the error."""
        headers = {}
        for batch in batched(keys, READ_BATCH_SIZE, strict=False):
            for key, data in zip(
                batch, await self._store.read_values(run_name, Table.VIEWS, batch), strict=True
            ):
                with contextlib.suppress(StateError, ValidationError):
                    headers[join_model_name(run_name, key)] = loads(data or b"", ViewHeader)
        return headers

    async def _refresh_index(self) -> list[_IndexEntry]:
        """Entries are reused, since escaping thousands of keys would take most of a request's time."""
        keys_by_run = {name: await self.list_keys(name) for name in await self._store.list_models()}
        if keys_by_run != self._indexed_keys:
            known = {(entry.run_name, entry.key): entry for entry in self._index}
            self._indexed_keys = keys_by_run
            self._index = sorted(
                known.get((run_name, key)) or _create_index_entry(run_name, key)
                for run_name, keys in keys_by_run.items()
                for key in keys
            )
        return self._index


def _create_index_entry(run_name: str, key: str) -> _IndexEntry:
    name = join_model_name(run_name, key)
    return _IndexEntry(name, run_name, key, f"{name}\n{run_name}: {key}".casefold())
