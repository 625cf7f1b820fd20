"""Access to committed views and models by name, for processes that do not learn."""

import asyncio

from ..core.errors import UnknownClusterError
from ..core.model_names import join_model_name, split_model_name
from ..core.ports import Store, Table
from ..core.reporting.views import View
from .cluster_names import deserialize_names, write_cluster_name
from .heartbeats import Activity, read_heartbeats, summarize_activity
from .manifest import read_manifest
from .serialization import deserialize_view
lazy from ..core.envelopes import BatchUnwrapper
lazy from ..core.model_state import ModelState
lazy from .snapshots import deserialize_model

CACHE_SIZE = 64  # More models than dashboards have open, and far fewer than there may be keys.


class _VersionedCache[Value]:
    """Decoded values by name, each valid while the stored bytes of its version are unchanged."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[bytes, Value]] = {}

    def get(self, name: str, version: bytes) -> Value | None:
        entry = self._entries.get(name)
        return entry[1] if entry and entry[0] == version else None

    def put(self, name: str, version: bytes, value: Value) -> Value:
        self._entries.pop(name, None)
        self._entries[name] = version, value
        if len(self._entries) > CACHE_SIZE:
            del self._entries[next(iter(self._entries))]
        return value


class ModelRepository:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._views = _VersionedCache[View]()
        self._models = _VersionedCache["ModelState"]()

    async def list_names(self, run_name: str | None = None) -> list[str]:
        """Return the name of each model, or under `--by` of each key's model. `run_name` selects one run."""
        return [
            join_model_name(name, key)
            for name in await self.store.list_models()
            if run_name in (None, name)
            for key in await self.store.list_keys(name, Table.VIEWS)
        ]

    async def get_view(self, name: str) -> View | None:
        """Return the latest view. It is the same object until a newer one, or a name, is committed."""
        data = await self._read_value(name, Table.VIEWS)
        if data is None:
            return None
        names = await self._read_value(name, Table.NAMES)
        version = data + (names or b"")
        return self._views.get(name, version) or self._views.put(
            name, version, deserialize_view(name, data).apply_names(deserialize_names(name, names))
        )

    async def set_cluster_name(self, name: str, cluster: int, text: str | None) -> int:
        """Return the id that was named. Raises `UnknownClusterError`, or `UsageError` for invalid `text`."""
        if (view := await self.get_view(name)) is None:
            raise UnknownClusterError(f"the model {name!r} does not exist, or has no clusters yet")
        return await write_cluster_name(self.store, view, cluster, text)

    async def list_runs(self) -> list[str]:
        """Unlike `list_names`, this includes a run that has committed no view yet."""
        return await self.store.list_models()

    async def get_uid(self, name: str) -> str | None:
        """Return an identifier that changes when the model is reset or imported."""
        manifest = await read_manifest(self.store, split_model_name(name)[0])
        return manifest.uid if manifest else None

    async def get_activity(self, name: str, now: float) -> Activity:
        heartbeats = await read_heartbeats(self.store, split_model_name(name)[0])
        return summarize_activity(heartbeats.values(), now)

    async def get_model(self, name: str) -> ModelState | None:
        """Return the model as of its latest view or slightly later. Callers must not modify it."""
        version = await self._read_value(name, Table.VIEWS)
        if version is None:
            return None
        if model := self._models.get(name, version):
            return model
        data = await self._read_value(name, Table.SNAPSHOTS)
        if data is None:
            return None
        return self._models.put(name, version, (await asyncio.to_thread(deserialize_model, name, data)).model)

    async def get_unwrapper(self, name: str) -> BatchUnwrapper | None:
        """Return what removes envelopes as the model's run did, or None if that removed none."""
        manifest = await read_manifest(self.store, split_model_name(name)[0])
        if manifest is None or not manifest.unwraps_envelopes:
            return None
        return BatchUnwrapper(manifest.settings.to_field_options(), manifest.explode)

    async def _read_value(self, name: str, table: Table) -> bytes | None:
        model, key = split_model_name(name)
        return (await self.store.read_values(model, table, [key]))[0]
