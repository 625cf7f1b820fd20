"""Rewrites a model that was stored in an earlier format, so that the store holds no unredacted value."""

from msgspec import structs

from ...models.persistence import dumps, is_current_format
from ..core.batch import Batch
from ..core.ports import Entry, Store, Table, Transaction
from ..core.redaction import BatchRedactor
from ..core.settings import Settings
from .manifest import MANIFEST_KEY, Manifest
from .serialization import deserialize

# The manifest is last, since its format marks the upgrade as complete.
UPGRADED_TABLES = (Table.SNAPSHOTS, Table.JOURNAL, Table.INBOX, Table.VIEWS, Table.OUTBOX, Table.MANIFEST)


async def upgrade_model(store: Store, settings: Settings) -> None:
    """Replace each entry by compare-and-swap, so that several workers may upgrade at once."""
    name = settings.name
    (manifest,) = await store.read_values(name, Table.MANIFEST, [MANIFEST_KEY])
    if manifest is None or is_current_format(manifest):
        return
    stored = deserialize(name, manifest, Manifest.from_state).settings
    if structs.replace(settings.model, reveal=(), roles=stored.roles) != stored:
        return  # The run is refused, and must change nothing.
    settings = structs.replace(settings, model=stored)
    for table in UPGRADED_TABLES:
        if table is Table.MANIFEST:
            await store.purge_deleted()
        for key in await store.list_keys(name, table):
            (data,) = await store.read_values(name, table, [key])
            if data and not is_current_format(data):
                write = [Entry(table, key, upgrade_entry(settings, table, data))]
                await store.commit(name, Transaction(expect=[Entry(table, key, data)], write=write))


def upgrade_entry(settings: Settings, table: Table, data: bytes) -> bytes:
    """Return `data` in the current format, with the events that it buffers redacted."""
    if is_current_format(data):
        return data
    document = deserialize(settings.name, data, lambda state: state)
    if table is Table.SNAPSHOTS:
        owners = [(document["engine"]["model"]["warmup"], "batch")]
    else:
        inputs = (
            document["inputs"]
            if table is Table.JOURNAL
            else document["inputs"].values()
            if table is Table.INBOX
            else []
        )
        owners = [(item, key) for item in inputs for key in ("unlabeled", "labeled_sample")]
    redactor = BatchRedactor.from_settings(settings)
    for owner, key in owners:
        owner[key] = redactor.redact_batch(Batch.from_state(owner[key])).to_state()
    return dumps(document)
