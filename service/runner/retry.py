"""Retries with exponential back-off, logging each outage once when it begins and once when it ends."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

from ..core.errors import UnavailableError
from ..core.ports import Store, Table, Transaction

log = logging.getLogger(__name__)

INITIAL_BACKOFF_SECONDS = 0.1
MAX_BACKOFF_SECONDS = 2.0


class RetryPolicy:
    """One for each server, shared by all its callers. `consequence` completes the outage's log message."""

    def __init__(self, server_name: str, consequence: str, max_backoff: float = MAX_BACKOFF_SECONDS) -> None:
        self.outage_start: float | None = None
        self.last_error: UnavailableError | None = None  # Of the current outage.
        self.requested_wait_seconds = 0.0  # The total that the server has asked for in this outage.
        self._server_name = server_name
        self._consequence = consequence
        self._max_backoff = max_backoff

    @property
    def outage_seconds(self) -> float:
        return 0.0 if self.outage_start is None else time.monotonic() - self.outage_start

    async def call_with_retries[Result](
        self, operation: Callable[[], Awaitable[Result]], *, ends_outage: bool = True
    ) -> Result:
        backoff = INITIAL_BACKOFF_SECONDS
        while True:
            try:
                result = await operation()
            except UnavailableError as error:
                self.record_failure(error)
                await asyncio.sleep(backoff)
                backoff = min(2 * backoff, self._max_backoff)
            else:
                if ends_outage:
                    self.record_success()
                return result

    def record_failure(self, error: UnavailableError) -> None:
        self.last_error = error
        self.requested_wait_seconds += error.retry_after
        if self.outage_start is None:
            self.outage_start = time.monotonic()
            log.warning("%s; %s", str(error).rstrip("."), self._consequence)

    def record_success(self) -> None:
        if self.outage_start is not None:
            log.info("%s is back after %.0f s", self._server_name, self.outage_seconds)
            self.outage_start, self.last_error, self.requested_wait_seconds = None, None, 0.0


class RetryingStore:
    """A `Store` that retries every call until it succeeds."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._policy = RetryPolicy("the store", "pausing until it is back; nothing is lost")

    async def commit(self, model: str, transaction: Transaction) -> bool:
        return await self._call_with_retries(
            lambda: self._store.commit(model, transaction), bool(transaction.expect)
        )

    async def read_values(self, model: str, table: Table, keys: Sequence[str]) -> list[bytes | None]:
        return (
            await self._call_with_retries(lambda: self._store.read_values(model, table, keys)) if keys else []
        )

    async def read_tables(self, model: str, tables: Sequence[Table]) -> dict[Table, dict[str, bytes]]:
        return await self._call_with_retries(lambda: self._store.read_tables(model, tables))

    async def list_keys(self, model: str, table: Table) -> list[str]:
        return await self._call_with_retries(lambda: self._store.list_keys(model, table))

    async def list_models(self) -> list[str]:
        return await self._call_with_retries(self._store.list_models)

    async def delete_model(self, model: str) -> None:
        await self._call_with_retries(lambda: self._store.delete_model(model))

    async def purge_deleted(self) -> None:
        await self._call_with_retries(self._store.purge_deleted)

    async def close(self) -> None:
        await self._store.close()

    async def _call_with_retries[Result](
        self, operation: Callable[[], Awaitable[Result]], ends_outage: bool = False
    ) -> Result:
        """Reads and deletions succeed in a full store, so only a conditional write ends an outage."""
        return await self._policy.call_with_retries(operation, ends_outage=ends_outage)
