"""The scores of the fields that have shown ordinary ids, which hold after a restart and for queries."""

from collections.abc import Mapping

from ...models.persistence import dumps
from ..core.ports import Entry, Store, Table
from .serialization import deserialize


async def read_id_scores(store: Store, name: str) -> dict[int, int]:
    entries = (await store.read_tables(name, [Table.ID_FIELDS]))[Table.ID_FIELDS]
    return {int(field_hash): deserialize(name, data, int) for field_hash, data in entries.items()}


def create_id_score_entries(scores: Mapping[int, int]) -> list[Entry]:
    """A score of 0 deletes its entry."""
    return [
        Entry(Table.ID_FIELDS, str(field_hash), dumps(score) if score else None)
        for field_hash, score in scores.items()
    ]
