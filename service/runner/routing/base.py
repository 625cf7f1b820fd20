"""The interface between the partition processor and a mode of running."""

import abc
import math
from typing import NamedTuple

from ...core.batch import Batch, TrainingInput
from ...core.output import Output
from ...core.ports import Entry
from ..context import PartitionAssignment, WorkerContext
from .inbox import Inbox


class RouteResult(NamedTuple):
    local_inputs: dict[str, TrainingInput]  # By key: what this worker learns now.
    output: Output  # Labels and rejections that routing itself produced.


class Router(abc.ABC):
    """The defaults describe a worker that learns all that it reads."""

    backlog_checkpoint_seconds = 0.5  # Far behind the input, fewer checkpoints catch up sooner.
    is_partitioned_by_key = False

    def __init__(self, context: WorkerContext, assignment: PartitionAssignment, inbox: Inbox) -> None:
        self.assignment = assignment
        self.inbox = inbox
        self._context = context

    @abc.abstractmethod
    async def route_batch(self, batch: Batch) -> RouteResult:
        """Return the events to learn here, and forward the others through the inbox."""

    async def receive_inputs(self, *, is_final: bool) -> dict[str, TrainingInput]:
        """Return the forwarded events to learn now, by key. With `is_final`, return all of them."""
        await self.inbox.refresh_messages()
        return self.inbox.take_all()

    @property
    def expects_messages(self) -> bool:
        """Whether the inbox must be polled."""
        return self.assignment.is_shared

    @property
    def has_inbox_backlog(self) -> bool:
        """Whether events in the inbox must be learned before any more are read."""
        return not self.inbox.is_empty

    @property
    def has_ready_inputs(self) -> bool:
        """Whether `receive_inputs` would return events without waiting for another worker."""
        return False

    def get_partition(self, key: str) -> int:
        """Return the partition whose owner learns `key`."""
        return 0

    def owns_key(self, key: str) -> bool:
        return self.assignment.owns_partition(self.get_partition(key))

    def forward_input(self, key: str, training_input: TrainingInput) -> None:
        self.inbox.send_input(self.get_partition(key), key, training_input)

    def get_learned_offsets(self) -> dict[int, int]:
        return self._context.get_read_offsets()

    def get_max_snapshot_age(self) -> float:
        """Return the seconds after which an engine that has learned must be snapshotted."""
        return math.inf

    def take_preconditions(self) -> list[Entry]:
        """Return the entries that the next checkpoint must find unchanged."""
        return []

    def get_successor(self) -> Router:
        """Return the router to use from now on."""
        return self
