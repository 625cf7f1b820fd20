"""A model's tables as one document, for `drumlin export` and `drumlin import`."""

import time
from collections import Counter
from dataclasses import replace
from typing import Self

import msgspec
from msgspec import Struct, field

from ...models.persistence import dumps, loads
from ..core.model_names import join_model_name
from ..core.ports import Entry, Store, Table
from ..core.settings import Settings
from .manifest import MANIFEST_KEY, Manifest, create_uid, swap_manifest
from .serialization import deserialize, deserialize_position, deserialize_view
lazy from . import snapshots, upgrade

_EXPORTED_TABLES = [table for table in Table if table not in (Table.LEASES, Table.HEARTBEATS)]


class ModelExport(Struct, forbid_unknown_fields=True):
    name: str = field(name="model")
    tables: dict[Table, dict[str, bytes]] = field(name="tables")

    @classmethod
    async def from_store(cls, store: Store, name: str) -> Self:
        export = cls(name, await store.read_tables(name, _EXPORTED_TABLES))
        export.verify_entries()
        export._upgrade_entries()
        export._apply_journal()
        return export

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Raises `StateError` or `msgspec.ValidationError`."""
        return msgspec.convert(loads(data), cls)

    def verify_entries(self) -> None:
        """Check each entry's format version and checksum. Those of KEY_PARTITIONS are plain numbers."""
        for table, entries in self.tables.items():
            for data in entries.values() if table is not Table.KEY_PARTITIONS else ():
                deserialize(self.name, data, lambda state: state)

    async def write_to_store(self, store: Store, name: str) -> bool:
        """Store the model as `name`. Return False, and write nothing, if that name exists."""
        self._upgrade_entries()
        views = {
            key: dumps(
                msgspec.structs.replace(deserialize_view(name, data), model=join_model_name(name, key))
            )
            for key, data in self.tables[Table.VIEWS].items()
        }
        tables = self.tables | {Table.VIEWS: views, Table.MANIFEST: {}}
        entries = [Entry(table, key, value) for table in tables for key, value in tables[table].items()]
        # With a new uid, workers on the copy do not join the consumer group of the original.
        original = self._get_manifest()
        return await swap_manifest(store, name, None, replace(original, uid=create_uid()), entries)

    def _get_manifest(self) -> Manifest:
        return deserialize(self.name, self.tables[Table.MANIFEST][MANIFEST_KEY], Manifest.from_state)

    def _upgrade_entries(self) -> None:
        settings = Settings(name=self.name, model=self._get_manifest().settings)
        for table in upgrade.UPGRADED_TABLES:
            entries = self.tables[table]
            self.tables[table] = {
                key: upgrade.upgrade_entry(settings, table, entries[key]) for key in entries
            }

    def _apply_journal(self) -> None:
        """Replace the journal with new snapshots, since `drumlin.models.load` reads only those."""
        journal, stored_snapshots = self.tables[Table.JOURNAL], self.tables[Table.SNAPSHOTS]
        if not journal:
            return
        settings = Settings(name=self.name, model=self._get_manifest().settings)
        # The journal is committed with the positions, so it ends there, but for events still in an inbox.
        offsets = {
            int(partition): deserialize_position(self.name, data)["offset"]
            for partition, data in self.tables[Table.POSITIONS].items()
        }
        for key, count in Counter(map(snapshots.parse_journal_key, journal)).items():
            entries = [journal.pop(snapshots.format_journal_key(key, index)) for index in range(count)]
            engine = snapshots.restore_engine(settings, key, stored_snapshots.get(key), entries)
            self.tables[Table.CUTS].pop(key, None)
            if cut := snapshots.serialize_cut(engine.cut):
                self.tables[Table.CUTS][key] = cut
            learned_offsets = offsets
            if self.tables[Table.INBOX] and key in stored_snapshots:
                learned_offsets = snapshots.deserialize_model(
                    self.name, stored_snapshots[key]
                ).learned_offsets
            self.tables[Table.VIEWS][key] = dumps(engine.monitor.build_view(time.time(), learned_offsets))
            stored_snapshots[key] = snapshots.serialize_snapshot(engine, learned_offsets)
