"""Keeps the published `(partition, offset)` keys unique when `--resync` starts a partition's offsets again.

Each partition has a base, which is added to the source's offsets in published records. It grows by the old
position whenever the position moves back.
"""

from typing import Self

import numpy as np
from msgspec.structs import replace

from ...models.persistence import dumps
from ..core.batch import Batch
from ..core.ports import Entry, Store, Table
from .serialization import deserialize, deserialize_position


class OffsetBases:
    def __init__(self, bases: dict[int, int], offsets: dict[int, int]) -> None:
        self._bases = bases
        self._offsets = offsets
        self._changed_partitions: set[int] = set()

    @classmethod
    async def from_store(cls, store: Store, name: str) -> Self:
        # One table in each call, since a full Redis refuses a transaction.
        bases = (await store.read_tables(name, [Table.OFFSET_BASES]))[Table.OFFSET_BASES]
        positions = (await store.read_tables(name, [Table.POSITIONS]))[Table.POSITIONS]
        return cls(
            {int(key): deserialize(name, data, int) for key, data in bases.items()},
            {int(key): deserialize_position(name, data)["offset"] for key, data in positions.items()},
        )

    def track_offsets(self, offsets: dict[int, int]) -> None:
        for partition, offset in offsets.items():
            if offset < (previous_offset := self._offsets.get(partition, 0)):
                self._bases[partition] = self._bases.get(partition, 0) + previous_offset
                self._changed_partitions.add(partition)
        self._offsets |= offsets

    def restart_partitions(self) -> None:
        """Record that every partition starts again, as it does with another source."""
        self.track_offsets(dict.fromkeys(self._offsets, 0))

    def attach_bases(self, batch: Batch) -> Batch:
        if not self._bases:
            return batch
        bases = [self._bases.get(partition, 0) for partition in range(batch.partitions.max() + 1)]
        return replace(batch, offset_bases=np.array(bases)[batch.partitions])

    def take_entries(self) -> list[Entry]:
        """Return the changed bases, to be committed with the positions."""
        partitions, self._changed_partitions = self._changed_partitions, set()
        return [
            Entry(Table.OFFSET_BASES, str(partition), dumps(self._bases[partition]))
            for partition in partitions
        ]
