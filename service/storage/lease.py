"""Fencing: a worker may write only until another worker acquires one of its partitions.

Each partition's lease entry holds a random token and a commit number. A commit expects the current value
and writes the next. It therefore fails after a takeover (another token) and after a rollback of the store
(an earlier number), while a retry of an applied commit finds its own value.
"""

import secrets
from typing import Self

from ..core.ports import Entry, Store, Table, Transaction


class LeaseLostError(Exception):
    """The store has changed since this worker's last commit. Its in-memory state must be discarded."""


class Lease:
    def __init__(self, store: Store, model: str, partitions: list[int]) -> None:
        self._store = store
        self._model = model
        self._partitions = partitions
        self._token = secrets.token_hex(8)
        self._commit_number = 0

    @classmethod
    async def acquire(
        cls, store: Store, model: str, partitions: list[int], extra_writes: list[Entry]
    ) -> Self:
        """Acquire by compare-and-swap, so that an attempt that timed out and runs late has no effect."""
        lease = cls(store, model, partitions)
        keys = list(map(str, partitions))
        while True:
            values = await store.read_values(model, Table.LEASES, keys)
            expect = [Entry(Table.LEASES, key, value) for key, value in zip(keys, values, strict=True)]
            write = lease._create_entries(0) + extra_writes
            if await store.commit(model, Transaction(expect=expect, write=write)):
                return lease

    @property
    def next_commit_id(self) -> str:
        """Unique across workers and restarts."""
        return f"{self._token}.{self._commit_number + 1}"

    async def commit(self, transaction: Transaction) -> None:
        """Apply `transaction` if the lease is still held, or raise `LeaseLostError`."""
        fenced = Transaction(
            expect=self._create_entries(self._commit_number) + transaction.expect,
            consume=transaction.consume,
            write=self._create_entries(self._commit_number + 1) + transaction.write,
        )
        if not await self._store.commit(self._model, fenced):
            raise LeaseLostError
        self._commit_number += 1

    def _create_entries(self, commit_number: int) -> list[Entry]:
        value = f"{self._token}.{commit_number}".encode()
        return [Entry(Table.LEASES, str(partition), value) for partition in self._partitions]
