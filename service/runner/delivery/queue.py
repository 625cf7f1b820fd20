"""The ordered queue of one destination's outbox entries, and the task that delivers them."""

import asyncio
import hashlib
import logging
from itertools import islice
from urllib.parse import urlsplit

from ...core.errors import DrumlinError, RecordRejectedError
from ...core.ports import Destination, Entry, RecordBatch, Store, Table, Transaction
from ...core.settings import DestinationSettings
from ...storage.serialization import deserialize
from ..retry import MAX_BACKOFF_SECONDS, RetryPolicy
from .encoding import AssignmentColumns, OutboxPayload

log = logging.getLogger(__name__)

MAX_SEND_BYTES = 2 * 2**20
WEBHOOK_MAX_BACKOFF_SECONDS = 30.0
REJECTED_RETRY_SECONDS = 300.0
REJECTED_PROBE_COUNT = 10  # Rejected entries that are retried at a time, until one of them is accepted.
QUEUE_DIGEST_BYTES = 6


class DeliveryQueue:
    def __init__(
        self, settings: DestinationSettings, destination: Destination, store: Store, model: str
    ) -> None:
        self.settings = settings
        self.name = create_queue_name(settings)
        # By entry key, oldest first. A payload of None has yet to be read from the store.
        self.pending: dict[str, OutboxPayload | None] = {}
        # Least recently tried first. They stay in the store, and later entries overtake them.
        self.rejected_keys: dict[str, None] = {}
        self.byte_count = 0
        self.delivered_count = 0
        self.retry_policy = RetryPolicy(
            settings.label,
            "its records are kept, and sent when it is back",
            WEBHOOK_MAX_BACKOFF_SECONDS if settings.is_webhook else MAX_BACKOFF_SECONDS,
        )
        self._destination = destination
        self._store = store
        self._model = model
        self._last_rejection: RecordRejectedError | None = None
        self._probe_keys: set[str] = set()
        self._probe_timer: asyncio.TimerHandle | None = None
        self._has_work = asyncio.Event()
        self.task = asyncio.create_task(self._deliver_forever())

    @property
    def undelivered_count(self) -> int:
        return len(self.pending) + len(self.rejected_keys)

    @property
    def failure(self) -> DrumlinError | None:
        """Why entries are undelivered, unless they only wait for their turn."""
        return self.retry_policy.last_error or (self._last_rejection if self.rejected_keys else None)

    def close(self) -> None:
        self.task.cancel()
        if self._probe_timer:
            self._probe_timer.cancel()

    def add_entry(self, key: str, payload: OutboxPayload | None) -> None:
        if key not in self.pending and key not in self.rejected_keys:
            self.pending[key] = payload
            self.byte_count += _parse_size(key)
            self._has_work.set()

    async def _deliver_forever(self) -> None:
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            while self.pending:
                try:
                    await self._deliver_entries(keys := self._select_next_keys())
                except RecordRejectedError as error:
                    self._defer_rejected(keys, error)

    def _select_next_keys(self) -> list[str]:
        """Select all that fit one send. Sent one by one, they would fall ever further behind."""
        remaining_bytes, keys = 0 if self.settings.is_webhook else MAX_SEND_BYTES, list[str]()
        for key in self.pending:
            remaining_bytes -= _parse_size(key)
            if keys and remaining_bytes < 0:
                break
            keys.append(key)
        return keys

    async def _deliver_entries(self, keys: list[str]) -> None:
        await self._load_payloads([key for key in keys if self.pending[key] is None])
        if payloads := [payload for key in keys if (payload := self.pending[key])]:
            records = RecordBatch.concatenate(
                [item.to_record_batch() if isinstance(item, AssignmentColumns) else item for item in payloads]
            )
            await self.retry_policy.call_with_retries(lambda: self._destination.send(records))
            self.delivered_count += len(keys)
            deletions = [Entry(Table.OUTBOX, key, None) for key in keys]
            await self._store.commit(self._model, Transaction(write=deletions))
        for key in keys:
            del self.pending[key]
            self.byte_count -= _parse_size(key)
        if not self._probe_keys.isdisjoint(keys):
            self._requeue_rejected(list(self.rejected_keys))
            self._probe_keys.clear()

    async def _load_payloads(self, keys: list[str]) -> None:
        """A payload stays None if another worker has delivered it meanwhile."""
        for key, data in zip(
            keys, await self._store.read_values(self._model, Table.OUTBOX, keys), strict=True
        ):
            if data and self.settings.stream == "assignments":
                self.pending[key] = deserialize(self._model, data, AssignmentColumns.from_state)
            elif data:
                self.pending[key] = deserialize(self._model, data, RecordBatch.from_state)

    def _defer_rejected(self, keys: list[str], error: RecordRejectedError) -> None:
        self.retry_policy.record_success()
        if self._probe_timer is None:
            log.warning("%s; its reports are kept, and retried later", error)
            self._probe_timer = asyncio.get_running_loop().call_later(
                REJECTED_RETRY_SECONDS, self._probe_rejected
            )
        self._last_rejection = error
        for key in keys:
            del self.pending[key]
            self.rejected_keys[key] = None

    def _probe_rejected(self) -> None:
        keys = list(islice(self.rejected_keys, REJECTED_PROBE_COUNT))
        self._requeue_rejected(keys)
        self._probe_keys, self._probe_timer = set(keys), None

    def _requeue_rejected(self, keys: list[str]) -> None:
        for key in sorted(keys, key=parse_order):
            del self.rejected_keys[key]
            self.pending[key] = None
        self._has_work.set()


def create_queue_name(settings: DestinationSettings) -> str:
    """The name is stored, so no password goes into it.

    Webhooks of one host differ only in the token in their path or query, which gets a password hash.
    """
    identity = f"{settings.report_kinds}{settings.label}".encode()
    if settings.is_webhook:
        target = urlsplit(settings.address)._replace(netloc="").geturl()
        identity = hashlib.scrypt(target.encode(), salt=identity, n=2**14, r=8, p=1)
    return _format_queue_name(settings.stream, identity)


def create_format_1_queue_name(settings: DestinationSettings) -> str:
    """Only for finding the entries that release 0.1.0 has left undelivered."""
    return _format_queue_name(settings.stream, f"{settings.report_kinds}{settings.address}".encode())


def _format_queue_name(stream: str, identity: bytes) -> str:
    return f"{stream}-{hashlib.blake2b(identity, digest_size=QUEUE_DIGEST_BYTES).hexdigest()}"


def parse_order(entry_key: str) -> str:
    return entry_key.split("/")[2]


def _parse_size(entry_key: str) -> int:
    return int(entry_key.rpartition("/")[2])
