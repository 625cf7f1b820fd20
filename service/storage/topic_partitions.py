"""Numbers the partitions of several Kafka topics consecutively. An id is permanent, and never reused."""

from ...models.persistence import dumps
from ..core.ports import Entry, Store, Table, Transaction
from ..core.records import TopicPartition
from .serialization import deserialize


async def read_topic_partitions(store: Store, name: str) -> list[TopicPartition]:
    """Return the registered partitions, by id."""
    entries = (await store.read_tables(name, [Table.TOPIC_PARTITIONS]))[Table.TOPIC_PARTITIONS]
    return [deserialize(name, entries[key], TopicPartition._make) for key in sorted(entries, key=int)]


async def register_partitions(
    store: Store, name: str, partitions: list[TopicPartition]
) -> list[TopicPartition]:
    """Give the next ids to those of `partitions` that have none. Return all that are registered, by id."""
    while True:
        registered = await read_topic_partitions(store, name)
        write = create_partition_entries(sorted(set(partitions).difference(registered)), len(registered))
        if not write:
            return registered
        # The last id must still exist, or a rollback since the read would leave a gap.
        expect = create_partition_entries(registered[-1:], len(registered) - 1)
        expect += [entry._replace(value=None) for entry in write]
        await store.commit(name, Transaction(expect=expect, write=write))


def create_partition_entries(partitions: list[TopicPartition], first_id: int = 0) -> list[Entry]:
    return [
        Entry(Table.TOPIC_PARTITIONS, str(partition_id), dumps(list(partition)))
        for partition_id, partition in enumerate(partitions, first_id)
    ]
