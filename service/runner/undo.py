"""Undoes the learning of a provisional record.

A last row or line without a line break looks the same whether its file is finished or being written. It
is learned, so that a finished file loses no row, but the entries that it changes are saved with it. If a
later run finds that the row has grown, it restores them and reads the whole row. If other records were
learned after that row, the model is rebuilt from the start of the input.
"""

import logging
from typing import NamedTuple, Self

from ...models.persistence import State, dumps, read_state
from ..core.ports import Entry, GrowingSource, Position, Store, Table, Transaction
from ..storage.lease import Lease
from ..storage.serialization import deserialize, deserialize_position, translate_state_errors
from ..storage.snapshots import parse_journal_key
from .context import WorkerContext

log = logging.getLogger(__name__)

UNDO_KEY = POSITION_KEY = "0"
KEY_TABLES = Table.SNAPSHOTS, Table.CUTS, Table.VIEWS, Table.KEY_PARTITIONS
START_POSITION: Position = {"offset": 0, "files": []}


class UndoRecord(NamedTuple):
    offset: int  # Of the provisional record.
    key: str  # Of the model that learned it.
    entries: list[Entry]

    @classmethod
    async def from_store(cls, store: Store, name: str, offset: int, key: str) -> Self:
        """Save the committed entries of `key`, and the position."""
        locations = [(table, key) for table in KEY_TABLES]
        locations += [(Table.POSITIONS, POSITION_KEY), *await _list_journal(store, name, key)]
        entries = [
            Entry(table, item, (await store.read_values(name, table, [item]))[0]) for table, item in locations
        ]
        return cls(offset, key, entries)

    def to_entry(self) -> Entry:
        return Entry(
            Table.UNDO, UNDO_KEY, dumps({"offset": self.offset, "key": self.key, "entries": self.entries})
        )

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "undo record") as stored:
            entries = [Entry(Table(table), key, value) for table, key, value in stored["entries"]]
            return cls(stored["offset"], stored["key"], entries)


async def undo_revised_record(context: WorkerContext, source: GrowingSource, lease: Lease) -> None:
    """Roll the model back to before any provisional record that has grown."""
    store, name = context.store, context.settings.name
    position = await _seek_stored_position(context, source)
    (data,) = await store.read_values(name, Table.UNDO, [UNDO_KEY])
    if data is not None:
        undo = deserialize(name, data, UndoRecord.from_state)
        writes = [Entry(Table.UNDO, UNDO_KEY, None)]
        if position and position["offset"] == undo.offset + 1:
            if not source.has_revised_record:
                return
            writes += [Entry(table, key, None) for table, key in await _list_journal(store, name, undo.key)]
            for entry in undo.entries:
                if entry.table is Table.POSITIONS:
                    earlier = deserialize_position(name, entry.value) if entry.value else START_POSITION
                    entry = _create_position_entry(earlier, position)
                writes.append(entry)
        await lease.commit(Transaction(write=writes))
        position = await _seek_stored_position(context, source)
    if not (position and source.has_revised_record):
        return
    # Otherwise some events came from a file or a source that is gone, and the source refuses to continue.
    if source.resumed_count == position["offset"] and not await store.list_keys(name, Table.OFFSET_BASES):
        log.warning("a line has grown since it was learned: learning the input again from its start")
        tables = *KEY_TABLES, Table.JOURNAL
        writes = [Entry(table, key, None) for table in tables for key in await store.list_keys(name, table)]
        await lease.commit(Transaction(write=[*writes, _create_position_entry(START_POSITION, position)]))


async def _seek_stored_position(context: WorkerContext, source: GrowingSource) -> Position | None:
    name = context.settings.name
    (data,) = await context.store.read_values(name, Table.POSITIONS, [POSITION_KEY])
    position = deserialize_position(name, data) if data else None
    with translate_state_errors(name):
        await source.seek({0: position}, resync=context.settings.resync)
    return position


def _create_position_entry(earlier: Position, current: Position) -> Entry:
    revised_before = max(current["offset"], current["revised_before"])
    return Entry(Table.POSITIONS, POSITION_KEY, dumps(earlier | {"revised_before": revised_before}))


async def _list_journal(store: Store, name: str, key: str) -> list[tuple[Table, str]]:
    journal_keys = await store.list_keys(name, Table.JOURNAL)
    return [(Table.JOURNAL, item) for item in journal_keys if parse_journal_key(item) == key]
