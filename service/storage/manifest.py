"""A stored model's identity and settings, and the check that a run is compatible with them."""

import logging
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from msgspec import structs

from ...models.persistence import State, dumps, read_state
from ..core.errors import RESYNC_HINT, IncompatibleStateError, UsageError
from ..core.ports import Entry, Store, Table, Transaction
from ..core.settings import ModelSettings, Settings
from .serialization import deserialize, deserialize_view
lazy from .offset_bases import OffsetBases

log = logging.getLogger(__name__)

MANIFEST_KEY = "manifest"
# A frozen run may leave these for another source. Dropping a position on a server takes `--resync`.
LOCAL_SOURCES = ("a file", "standard input", "the demo")


def create_uid() -> str:
    return secrets.token_hex(4)


@dataclass(frozen=True)
class Manifest:
    """`uid` distinguishes this model from an earlier one of the same name, or one in another store.

    A model from format 1 has learned its fields under their names in the envelope, so it unwraps none.
    """

    source: str
    settings: ModelSettings
    uid: str = field(default_factory=create_uid)
    explode: str | None = None
    unwraps_envelopes: bool = True
    schema_checksum: int = 0  # Of the run that created the model.

    def apply_to(self, settings: Settings) -> Settings:
        """Return `settings` with all that determines how this model reads a message."""
        return structs.replace(
            settings, model=self.settings, explode=self.explode, unwraps_envelopes=self.unwraps_envelopes
        )

    def to_state(self) -> State:
        return {
            "uid": self.uid,
            "source": self.source,
            "settings": self.settings.to_state(),
            "explode": self.explode,
            "envelopes": self.unwraps_envelopes,
        } | ({"schema_checksum": self.schema_checksum} if self.schema_checksum else {})

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state({"schema_checksum": 0} | state, "manifest") as stored:
            settings = ModelSettings.from_state(stored["settings"])
            return cls(
                stored["source"],
                settings,
                stored["uid"],
                stored["explode"],
                stored["envelopes"],
                stored["schema_checksum"],
            )


async def read_manifest(store: Store, name: str) -> Manifest | None:
    (data,) = await store.read_values(name, Table.MANIFEST, [MANIFEST_KEY])
    return deserialize(name, data, Manifest.from_state) if data else None


async def swap_manifest(
    store: Store, name: str, expected: bytes | None, manifest: Manifest, extra_writes: Sequence[Entry] = ()
) -> bool:
    """Write `manifest` and `extra_writes` if the stored manifest is still `expected`."""
    write = [Entry(Table.MANIFEST, MANIFEST_KEY, dumps(manifest.to_state())), *extra_writes]
    expect = [Entry(Table.MANIFEST, MANIFEST_KEY, expected)]
    return await store.commit(name, Transaction(expect=expect, write=write))


async def ensure_manifest(
    store: Store,
    settings: Settings,
    source: str,
    initial_entries: Sequence[Entry] = (),
    *,
    has_several_topics: bool = False,
) -> Manifest:
    """Return a stored manifest that matches `settings` and `source`, or create it with `initial_entries`."""
    name = settings.name
    await check_frozen_model(store, settings)
    while True:
        (data,) = await store.read_values(name, Table.MANIFEST, [MANIFEST_KEY])
        if data is None:
            manifest = Manifest(
                source, settings.model, explode=settings.explode, schema_checksum=settings.schema_checksum
            )
            await swap_manifest(store, name, None, manifest, initial_entries)
            continue
        stored = deserialize(name, data, Manifest.from_state)
        # Roles may change, and more fields may be revealed. The engines apply both when they are loaded.
        may_update = not settings.frozen and set(settings.model.reveal) >= set(stored.settings.reveal)
        # The model holds the earlier values of a field, in its examples, samples and reports.
        sensitive_names = [
            field_name
            for field_name, role in settings.model.roles.items()
            if role == "sensitive" != stored.settings.roles.get(field_name)
        ]
        may_update &= not sensitive_names
        if settings.model != stored.settings and may_update:
            updated = structs.replace(
                stored.settings, reveal=settings.model.reveal, roles=settings.model.roles
            )
            if updated == settings.model and (stored.source, stored.explode) == (source, settings.explode):
                await swap_manifest(store, name, data, replace(stored, settings=updated))
                continue
        differences = settings.model.describe_differences(stored.settings)
        if settings.explode != stored.explode:
            differences.append(
                f"--explode was {stored.explode or 'not set'}, now {settings.explode or 'not set'}"
            )
        is_compatible = not differences and stored.source == source
        if is_compatible and stored.schema_checksum == settings.schema_checksum:
            return stored
        if not await has_learned(store, name):
            # An earlier run failed early, as with a mistyped field name or a missing schema.
            await store.delete_model(name)
        elif is_compatible:
            return stored
        elif sensitive_names:
            raise IncompatibleStateError(
                f"the stored model {name!r} holds values of {sensitive_names[0]!r}, which --role cannot "
                f"remove. Nothing was changed: `drumlin reset --name {name}`, and run this command again"
            )
        elif differences:
            raise IncompatibleStateError(
                f"the stored model {name!r} was made with other settings ({'; '.join(differences)}). Nothing "
                f"was changed: use those settings, another --name, or `drumlin reset --name {name}`"
            )
        elif not (settings.resync or (settings.frozen and stored.source in LOCAL_SOURCES)):
            raise IncompatibleStateError(
                f"the stored model {name!r} was learned from {stored.source}, not {source}. {RESYNC_HINT}"
            )
        else:
            # Topics that the model has read keep their ids, and so their positions.
            keeps_positions = has_several_topics and bool(await store.list_keys(name, Table.TOPIC_PARTITIONS))
            start = "--start" if initial_entries else "its start"
            start = "where it left each topic" if keeps_positions else start
            log.warning(
                "the model was learned from %s: continuing with %s from %s", stored.source, source, start
            )
            writes = await _detach_source(store, name, keeps_positions)
            writes += () if keeps_positions else initial_entries
            await swap_manifest(store, name, data, replace(stored, source=source), writes)


async def check_frozen_model(store: Store, settings: Settings) -> None:
    if settings.frozen and not await has_learned(store, settings.name):
        others = [name for name in await store.list_models() if name != settings.name]
        remedy = f"choose with --name from {', '.join(others)}" if others else "run without it first"
        raise UsageError(
            f"--frozen needs a stored model, and {settings.name!r} has learned nothing: {remedy}"
        )


async def _detach_source(store: Store, name: str, keeps_positions: bool) -> list[Entry]:
    """Return the writes that end the use of the old source. Deleting the leases fences its workers."""
    tables = [Table.LEASES] if keeps_positions else [Table.LEASES, Table.POSITIONS, Table.TOPIC_PARTITIONS]
    deletions = [Entry(table, key, None) for table in tables for key in await store.list_keys(name, table)]
    bases = await OffsetBases.from_store(store, name)
    if not keeps_positions:
        bases.restart_partitions()
    return deletions + bases.take_entries()


async def verify_manifest(
    store: Store, settings: Settings, manifest: Manifest, initial_entries: Sequence[Entry] = ()
) -> None:
    """Restore `manifest` if the store has lost it, and raise if another model has replaced it."""
    name = settings.name
    while (stored := await read_manifest(store, name)) is None:
        await check_frozen_model(store, settings)
        log.warning("the store has lost the model %r: learning it again from the start of the input", name)
        await swap_manifest(store, name, None, manifest, initial_entries)
    if stored != manifest:
        raise IncompatibleStateError(
            f"the model {name!r} was replaced while this run was using it: start the run again"
        )


async def has_learned(store: Store, name: str) -> bool:
    """Return whether any key of the model has completed its warm-up."""
    for key in await store.list_keys(name, Table.VIEWS):
        (data,) = await store.read_values(name, Table.VIEWS, [key])
        if data and not deserialize_view(name, data).warming_up:
            return True
    return False
