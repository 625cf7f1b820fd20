"""One model with several workers. The owner of partition 0 is the leader, and only it learns.

Every worker forwards its events to the leader's inbox. At high rates it labels them with a replica of the
model instead, and forwards exact counts and a sample.
"""

import math

from ...core.batch import Batch, TrainingInput
from ...core.model_names import DEFAULT_KEY
from ...core.ports import ConsumerGroup
from ..context import PartitionAssignment, WorkerContext
from .base import Router, RouteResult
from .inbox import Inbox
from .inbox_merger import InboxMerger
from .replica_labeler import REFRESH_INTERVAL_SECONDS, ReplicaLabeler, compute_sample_rate
from .single import SingleRouter


class ReplicatedRouter(Router):
    backlog_checkpoint_seconds = 0.15  # The leader waits for every worker's checkpoint.

    def __init__(
        self, context: WorkerContext, assignment: PartitionAssignment, inbox: Inbox, group: ConsumerGroup
    ) -> None:
        super().__init__(context, assignment, inbox)
        self._labeler = ReplicaLabeler(context.store, context.settings.name)
        self._merger = InboxMerger(context, group, inbox)

    async def route_batch(self, batch: Batch) -> RouteResult:
        training_input, output = await self._labeler.label_or_forward(
            batch, self._context.get_read_offsets(), self._get_sample_rate()
        )
        # The leader's own events go through the inbox too, so that they weigh no more than the others.
        self.forward_input(DEFAULT_KEY, training_input)
        return RouteResult({}, output)

    async def receive_inputs(self, *, is_final: bool) -> dict[str, TrainingInput]:
        if self.owns_key(DEFAULT_KEY):
            return await self._merger.take_inputs(is_final=is_final)
        return await super().receive_inputs(is_final=is_final)

    @property
    def expects_messages(self) -> bool:
        return True

    @property
    def has_inbox_backlog(self) -> bool:
        return False  # The merger orders the inbox and newly read events together.

    @property
    def has_ready_inputs(self) -> bool:
        return self._merger.has_ready_inputs

    def get_learned_offsets(self) -> dict[int, int]:
        return self._merger.learned_offsets

    def get_max_snapshot_age(self) -> float:
        return REFRESH_INTERVAL_SECONDS if self._get_sample_rate() < 1 else math.inf

    def get_successor(self) -> Router:
        """A worker that is left alone merges only until one epoch has brought the partitions level."""
        if self._merger.has_completed_epoch and not self.assignment.is_shared:
            return SingleRouter(self._context, self.assignment, self.inbox)
        return self

    def _get_sample_rate(self) -> float:
        if not self.assignment.is_shared:
            return 1
        return compute_sample_rate(self._context.heartbeats.list_active_heartbeats())
