"""The transactional outbox: output is committed first and delivered afterwards.

An entry is deleted only after its destination has acknowledged it, so a crash may duplicate output but
never loses it. An entry's key is `partition/queue/order/size`, and the partition's owner delivers it.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ....models.persistence import dumps
from ...core.errors import UnavailableError
from ...core.output import Output
from ...core.ports import Destination, Entry, Store, Table
from ...core.records import AnyReport
from ...core.reporting.views import format_count
from ...core.settings import Settings
from .encoding import AssignmentColumns, OutboxPayload, encode_assignments, encode_rejections, encode_reports
from .queue import DeliveryQueue, create_format_1_queue_name, parse_order

log = logging.getLogger(__name__)

MAX_QUEUE_BYTES = 12 * 2**20  # About 0.5 s of assignments at full speed. Above it, reading pauses.
MAX_WEBHOOK_QUEUE_BYTES = 4 * 2**20  # Above it, a webhook's entries wait in the store alone.
WEBHOOK_DRAIN_SECONDS = 10.0  # How long the end of a run waits for a failing webhook,
MAX_REQUESTED_WAIT_SECONDS = 120.0  # and how much longer if the webhook asks for it with Retry-After.
WEBHOOK_SHUTDOWN_SECONDS = 3.0  # How long a run that is stopping waits for a working webhook.
DISK_TIMEOUT_SECONDS = 10.0  # How long a replayable run waits for space on a disk.
DRAIN_POLL_SECONDS = 0.005


class StagedEntry(NamedTuple):
    queue: DeliveryQueue
    entry: Entry
    payload: OutboxPayload


class Outbox:
    def __init__(self, settings: Settings, destinations: Sequence[Destination], store: Store) -> None:
        self._settings = settings
        self._store = store
        self._queues = [
            DeliveryQueue(destination_settings, destination, store, settings.name)
            for destination_settings, destination in zip(settings.destinations, destinations, strict=True)
        ]
        self._logged_warnings: set[str] = set()

    @property
    def byte_count(self) -> int:
        return sum(queue.byte_count for queue in self._queues)

    @property
    def is_full(self) -> bool:
        return any(
            queue.byte_count > MAX_QUEUE_BYTES and not queue.settings.is_webhook for queue in self._queues
        )

    async def recover_entries(self, owns_partition: Callable[[int], bool]) -> None:
        """Queue the entries of earlier owners. Orphaned ones go to the first destination of their stream."""
        queues_by_name: dict[str, DeliveryQueue] = {}
        for queue in self._queues:
            for name in (queue.name, create_format_1_queue_name(queue.settings), queue.settings.stream):
                queues_by_name.setdefault(name, queue)
        for key in sorted(await self._store.list_keys(self._settings.name, Table.OUTBOX), key=parse_order):
            partition, queue_name = key.split("/")[:2]
            if not owns_partition(int(partition)):
                continue
            stream = queue_name.partition("-")[0]
            if owner := queues_by_name.get(queue_name) or queues_by_name.get(stream):
                owner.add_entry(key, None)
            else:
                self._warn_once(
                    f"the store holds undelivered {stream} of an earlier run: add --{stream} to get them"
                )

    def stage_output(
        self, output: Output, reports: list[AnyReport], partition: int, commit_id: str
    ) -> list[StagedEntry]:
        """Encode entries for a checkpoint. Nothing is sent before `release_output`."""
        staged = []
        for order, (queue, payload) in enumerate(self._encode_payloads(output, reports), time.time_ns()):
            data = dumps(payload.to_state())
            size = payload.estimated_text_bytes if isinstance(payload, AssignmentColumns) else len(data)
            key = f"{partition}/{queue.name}/{order:020d}.{commit_id}/{size}"
            staged.append(StagedEntry(queue, Entry(Table.OUTBOX, key, data), payload))
        return staged

    def release_output(self, staged: list[StagedEntry]) -> None:
        for queue, entry, payload in staged:
            is_far_behind = queue.settings.is_webhook and queue.byte_count > MAX_WEBHOOK_QUEUE_BYTES
            queue.add_entry(entry.key, None if is_far_behind else payload)
            if is_far_behind:
                self._warn_once(
                    f"{queue.settings.label} is far behind: its reports accumulate in the store. "
                    "To send it fewer, put alert,change= before its address"
                )

    def raise_failures(self, *, is_replayable: bool = False) -> None:
        """Raise the error that ended a queue's task. A run that `is_replayable` also fails on a full disk."""
        for queue in self._queues:
            if queue.task.done():
                queue.task.result()
            if (
                is_replayable
                and queue.settings.is_local
                and queue.retry_policy.outage_seconds > DISK_TIMEOUT_SECONDS
            ):
                raise UnavailableError(
                    f"gave up writing to {queue.settings.label}: run again once it has space"
                )

    async def drain_queues(
        self, webhook_timeout: float, is_stopping: Callable[[], bool] = lambda: False
    ) -> None:
        """Wait until everything is delivered, but for a failing webhook only `webhook_timeout` seconds.

        If that is 0, or once the run `is_stopping`, a working webhook gets WEBHOOK_SHUTDOWN_SECONDS.
        """
        start, shutdown_deadline = time.monotonic(), math.inf

        def has_timed_out(queue: DeliveryQueue) -> bool:
            policy, now = queue.retry_policy, time.monotonic()
            if not queue.settings.is_webhook or policy.outage_start is None:
                return queue.settings.is_webhook and now > shutdown_deadline
            extension = policy.requested_wait_seconds
            timeout = webhook_timeout + (extension if extension <= MAX_REQUESTED_WAIT_SECONDS else 0)
            return shutdown_deadline < math.inf or now > max(start, policy.outage_start) + timeout

        while any(queue.pending and not has_timed_out(queue) for queue in self._queues):
            self.raise_failures(is_replayable=True)
            if not webhook_timeout or is_stopping():
                shutdown_deadline = min(shutdown_deadline, time.monotonic() + WEBHOOK_SHUTDOWN_SECONDS)
            await asyncio.sleep(DRAIN_POLL_SECONDS)

    async def finish_delivery(self, is_stopping: Callable[[], bool]) -> None:
        """Drain, and raise if a webhook fails. In a stopped run, only if it has accepted nothing."""
        await self.drain_queues(WEBHOOK_DRAIN_SECONDS, is_stopping)
        for queue in self._queues:
            if queue.failure and not (is_stopping() and queue.delivered_count):
                raise type(queue.failure)(
                    f"{queue.failure}. The model is saved, and the next run sends the "
                    f"{format_count(queue.undelivered_count, 'undelivered report')}"
                )

    def close(self) -> None:
        for queue in self._queues:
            if queue.undelivered_count and not queue.task.done():
                settings = queue.settings
                log.warning(
                    "%s has not had all its %s: the next run sends them", settings.label, settings.stream
                )
            queue.close()

    def _encode_payloads(
        self, output: Output, reports: list[AnyReport]
    ) -> Iterator[tuple[DeliveryQueue, OutboxPayload]]:
        labeled = [item for item in output.labeled if len(item.rows)]
        assignments = None
        for queue in self._queues:
            settings = queue.settings
            if settings.stream == "assignments" and labeled:
                assignments = assignments or encode_assignments(labeled, self._settings.with_event)
                yield queue, assignments
            elif settings.stream == "rejects" and output.rejections:
                yield queue, encode_rejections(output.rejections)
            elif settings.stream == "reports":
                selected = [report for report in reports if report.kind in settings.report_kinds]
                if settings.is_webhook:
                    for report in selected:
                        yield queue, encode_reports([report])
                elif selected:
                    yield queue, encode_reports(selected)

    def _warn_once(self, message: str) -> None:
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            log.warning("%s", message)
