"""A worker's copy of the clusters' names, which other processes write."""

import time

from ..core.ports import Store, Table
from ..storage.cluster_names import deserialize_names

MIN_REFRESH_SECONDS = 0.2
REFRESH_SECONDS_PER_KEY = 0.001  # A refresh reads every key that has a name.


class NameCache:
    def __init__(self, store: Store, model: str) -> None:
        self._store = store
        self._model = model
        self._entries: dict[str, bytes] = {}
        self._next_refresh_at = 0.0

    async def refresh_if_due(self) -> None:
        if time.monotonic() >= self._next_refresh_at:
            self._entries = (await self._store.read_tables(self._model, [Table.NAMES]))[Table.NAMES]
            interval = max(MIN_REFRESH_SECONDS, REFRESH_SECONDS_PER_KEY * len(self._entries))
            self._next_refresh_at = time.monotonic() + interval

    def get_names(self, key: str) -> dict[int, str]:
        return deserialize_names(self._model, self._entries.get(key))
