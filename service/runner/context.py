"""What the parts of a worker share."""

from dataclasses import dataclass

from ..core.ports import ConsumerGroup, Source, Store
from ..core.settings import Settings
from .delivery.outbox import Outbox
from .membership import HeartbeatTracker
from .retry import RetryPolicy
from .statistics import RunStatistics
from .tendency_scheduler import TendencyScheduler


@dataclass(frozen=True)
class WorkerContext:
    """The objects that outlive a partition assignment."""

    settings: Settings
    store: Store
    source: Source
    group: ConsumerGroup | None  # The source, if it is one.
    source_retry: RetryPolicy
    outbox: Outbox
    heartbeats: HeartbeatTracker
    tendency_scheduler: TendencyScheduler
    statistics: RunStatistics

    def check_assignment(self) -> None:
        """Raise `PartitionsRevokedError` if a rebalance has begun."""
        if self.group:
            self.group.check_assignment()

    def get_read_offsets(self) -> dict[int, int]:
        return {partition: position["offset"] for partition, position in self.source.get_positions().items()}


@dataclass(frozen=True)
class PartitionAssignment:
    partitions: list[int]
    partition_count: int
    resync: bool

    @property
    def is_shared(self) -> bool:
        """Whether other workers read the remaining partitions."""
        return len(self.partitions) < self.partition_count

    def owns_partition(self, partition: int) -> bool:
        """With `resync`, the owner of partition 0 adopts those that only a replaced input had."""
        return (0 if self.resync and partition >= self.partition_count else partition) in self.partitions
