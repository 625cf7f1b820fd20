"""The leader's side of replication: takes forwarded events from the inbox in merge order."""

import time
from contextlib import suppress

from ...core.batch import TrainingInput
from ...core.errors import UnavailableError
from ...core.model_names import DEFAULT_KEY
from ...core.ports import ConsumerGroup, Table
from ...storage.heartbeats import HEARTBEAT_TIMEOUT_SECONDS
from ...storage.serialization import deserialize_position
from ..context import WorkerContext
from .inbox import Inbox
from .merge_order import MergeEpoch, find_first_offsets

# By then the group has replaced a dead worker. A partition that is still stalled is no longer awaited.
STALL_TIMEOUT_SECONDS = HEARTBEAT_TIMEOUT_SECONDS + 5
MAX_EVENTS_PER_TAKE = 16_384  # Checkpoints, rebalances and signals wait while they are learned.
DEADLOCK_POLL_COUNT = 12  # At least 0.5 s, in which a blocked sender would have used any freed space.


class InboxMerger:
    def __init__(self, context: WorkerContext, group: ConsumerGroup, inbox: Inbox) -> None:
        self.learned_offsets: dict[int, int] = {}
        self.has_ready_inputs = False
        self.has_completed_epoch = False
        self._context = context
        self._group = group
        self._inbox = inbox
        self._epoch: MergeEpoch | None = None
        self._stalled_since: dict[tuple[int, int | None], float] = {}  # By partition and received offset.
        self._empty_poll_count = 0  # Consecutive calls that took nothing.

    async def take_inputs(self, *, is_final: bool) -> dict[str, TrainingInput]:
        """Take the events that no event still in transit precedes, or with `is_final` all of them."""
        self.has_ready_inputs = False
        # Positions are read first, so every event before them is either learned or in the inbox.
        received_offsets = await self._read_received_offsets()
        await self._inbox.refresh_messages()
        if is_final or not self._inbox.messages:
            self.learned_offsets = received_offsets
            return self._inbox.take_all()
        pending = {key: message.inputs[DEFAULT_KEY] for key, message in self._inbox.messages.items()}
        if self._epoch is None and self._context.source.status.is_reachable:
            with suppress(UnavailableError):
                self._epoch = MergeEpoch(await self._group.fetch_end_offsets(), pending.values())
        if self._epoch is None:
            return {}
        self._epoch.set_start_offsets(find_first_offsets(pending.values(), received_offsets))
        watermark = self._compute_watermark(self._epoch, received_offsets)
        progress = min(watermark, self._epoch.find_progress_limit(pending.values(), MAX_EVENTS_PER_TAKE))
        self.has_ready_inputs = progress < watermark
        taken, remainders = self._epoch.split_inputs(list(pending.values()), progress)
        changed = {
            key: item for key, item in zip(pending, remainders, strict=True) if item is not pending[key]
        }
        for key, remainder in changed.items():
            has_events = len(remainder.unlabeled) or len(remainder.labeled_sample)
            self._inbox.consume_message(key, {DEFAULT_KEY: remainder} if has_events else {})
        self.learned_offsets = find_first_offsets(remainders, received_offsets)
        self._empty_poll_count = 0 if changed else self._empty_poll_count + 1
        if progress == 1:
            self._epoch, self.has_completed_epoch = None, True
        return {DEFAULT_KEY: taken} if changed else {}

    async def _read_received_offsets(self) -> dict[int, int]:
        name = self._context.settings.name
        entries = (await self._context.store.read_tables(name, [Table.POSITIONS]))[Table.POSITIONS]
        return {int(key): deserialize_position(name, data)["offset"] for key, data in entries.items()}

    def _compute_watermark(self, epoch: MergeEpoch, received_offsets: dict[int, int]) -> float:
        """Return the least progress through `epoch` of the partitions that are still awaited."""
        now, progress_by_partition = time.monotonic(), epoch.get_unfinished_progress(received_offsets)
        positions = [(partition, received_offsets.get(partition)) for partition in progress_by_partition]
        self._stalled_since = {position: self._stalled_since.get(position, now) for position in positions}
        skipped = {
            partition
            for (partition, _), since in self._stalled_since.items()
            if now > since + STALL_TIMEOUT_SECONDS
        }
        if self._empty_poll_count >= DEADLOCK_POLL_COUNT:
            # A sender that has filled its quota with later events cannot send the awaited ones.
            for message in self._inbox.messages.values():
                if message.sender in self._inbox.blocked_senders:
                    skipped.update(message.sender_partitions)
        return min(
            (progress_by_partition[item] for item in progress_by_partition.keys() - skipped), default=1
        )
