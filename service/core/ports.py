"""The interfaces that adapters implement: a store, a source and destinations.

Any call may raise `UnavailableError`. It then may or may not have taken effect, and is safe to retry.
"""

from collections.abc import Awaitable, Callable, Sequence
from enum import StrEnum
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

from msgspec import Struct

from ...models.persistence import State, read_state
from .records import TopicPartition
lazy from .batch import Batch


class Table(StrEnum):
    """The tables of a stored model, each a map from text to bytes. The values are stored names."""

    MANIFEST = "manifest"  # One entry: the model's identity and settings.
    LEASES = "owners"  # Partition -> its owner's fencing token and commit number.
    POSITIONS = "positions"  # Partition -> where reading resumes.
    SNAPSHOTS = "states"  # Key -> an engine's state.
    JOURNAL = "journal"  # Events that an engine has learned since its snapshot.
    CUTS = "cuts"  # Key -> the cut of its snapshot, unless that is the default.
    VIEWS = "views"  # Key -> what readers see.
    NAMES = "names"  # Key -> the names of its clusters, by id.
    OUTBOX = "outbox"  # Output that its destination has not acknowledged.
    INBOX = "inbox"  # Events forwarded to the worker that learns them.
    KEY_PARTITIONS = "homes"  # Key -> the partition whose owner learns it.
    OFFSET_BASES = "offset_bases"  # Partition -> what is added to its offsets in published records.
    TOPIC_PARTITIONS = "topics"  # Partition id -> its Kafka topic, and its number in that topic.
    ID_FIELDS = "id_fields"  # The hashes of the fields that have shown ordinary ids of a card's length.
    UNDO = "undo"  # One entry: the model as it was before it learned a provisional record.
    HEARTBEATS = "workers"  # Worker id -> its latest heartbeat.


class Entry(NamedTuple):
    """One entry of a table. A `value` of None means that the entry is absent."""

    table: Table
    key: str
    value: bytes | None


class Transaction(Struct, kw_only=True):
    """Atomically: if every `expect` matches and every `consume` exists, delete `consume` and apply `write`.

    If the conditions fail but `write[0]` is already present, the transaction counts as applied. That makes
    a retry after a lost response idempotent.
    """

    expect: list[Entry] = []
    consume: list[tuple[Table, str]] = []
    write: list[Entry] = []


class Store(Protocol):
    async def commit(self, model: str, transaction: Transaction) -> bool:
        """Return whether `transaction` is now applied. False means a conflict with another writer."""

    async def read_values(self, model: str, table: Table, keys: Sequence[str]) -> list[bytes | None]: ...

    async def read_tables(self, model: str, tables: Sequence[Table]) -> dict[Table, dict[str, bytes]]:
        """Return a consistent copy of whole tables."""

    async def list_keys(self, model: str, table: Table) -> list[str]:
        """Return the keys in sorted order."""

    async def list_models(self) -> list[str]:
        """Return the names that have a manifest, in sorted order."""

    async def delete_model(self, model: str) -> None: ...

    async def purge_deleted(self) -> None:
        """Erase what remains on disk of deleted and replaced values, where the store allows it."""

    async def close(self) -> None: ...


Position = dict[str, Any]
"""How far one partition has been read: the next `offset`, and any keys that the source defines."""


class SourceStatus(NamedTuple):
    is_reachable: bool = True
    lag: int | None = None  # Unread events, if a server reports them.
    progress: float | None = None  # The fraction read, for a regular file only.


class Source(Protocol):
    identity: str
    """What is read, as the manifest records it. Contains no secret."""
    is_finite: bool

    @property
    def status(self) -> SourceStatus: ...

    async def connect(self) -> None:
        """Raise at once if the input does not exist."""

    async def seek(self, positions: dict[int, Position | None], *, resync: bool) -> None:
        """Raise `IncompatibleStateError` if the input no longer matches a position, unless `resync`."""

    async def read(self, limit: int, timeout: float) -> Batch | None:
        """Return from zero to about `limit` events, or None at the end of a finite source."""

    def get_positions(self) -> dict[int, Position]:
        """Return the positions just after the events read so far."""

    async def close(self) -> None: ...


@runtime_checkable
class RemoteSource(Source, Protocol):
    """A source on a server, where an absence of events may also mean an outage."""

    async def is_exhausted(self) -> bool:
        """Return whether the server confirms that no unread event exists."""


@runtime_checkable
class SourceWrapper(Protocol):
    """A source that converts another's messages. `ConsumerGroup` and `TimeIndexedSource` apply to `inner`."""

    inner: RemoteSource


@runtime_checkable
class GrowingSource(Source, Protocol):
    """A finite source whose last record may be provisional: complete, unless more of it is written later."""

    resumed_count: int  # As of `seek`: the records of the current input that were read before.
    has_revised_record: bool  # As of `seek`: whether such a record has grown since it was read.

    def peek_provisional(self) -> Batch | None:
        """After `read` has returned None, return the provisional record that it withheld, if any."""

    def accept_provisional(self) -> None:
        """Advance the position past that record."""


@runtime_checkable
class TimeIndexedSource(Protocol):
    """Implemented by a source that can begin at a point in time, for `--start`."""

    async def find_positions(self, start_time: float) -> dict[int, Position]:
        """Return each partition's position before its first event at or after the Unix `start_time`.

        That is the current end if there is no such event, as for `math.inf`.
        """


class PartitionsRevokedError(Exception):
    """A rebalance has begun. The worker must commit, and request a new assignment."""


type PartitionRegistrar = Callable[[list[TopicPartition]], Awaitable[list[TopicPartition]]]
"""Gives an id to each of these partitions that has none, and returns all that have one, by id."""


@runtime_checkable
class ConsumerGroup(Protocol):
    """Implemented by a source that divides its partitions among workers. Others have only partition 0.

    Outside the source, a partition is its id: its index in `topic_partitions`. With one topic, that is its
    number. A partition that no longer exists keeps its id and has an owner, but no position.
    """

    topic_partitions: list[TopicPartition]
    has_several_topics: bool

    async def join_group(self, group_id: str, register: PartitionRegistrar) -> None: ...

    async def request_assignment(self) -> list[int] | None:
        """Release the current partitions and wait briefly for new ones. None means none yet."""

    def check_assignment(self) -> None:
        """Raise `PartitionsRevokedError` as `read` would, for a caller that is not reading."""

    def set_read_order(self, *, by_partition: bool) -> None:
        """Make subsequent reads drain one partition at a time, or else interleave all proportionally."""

    async def fetch_end_offsets(self) -> dict[int, int]:
        """Return the current end offset of every partition, including those of other workers."""

    def publish_offsets(self, positions: dict[int, Position]) -> None:
        """Report committed `positions` to the server, for monitoring tools only."""


class RecordBatch(Struct):
    """Records for one destination as JSON Lines, with one line of `keys` for each.

    `partition_runs` is the run-length encoding of the records' input partitions: (partition, count).
    """

    lines: bytes
    keys: bytes
    partition_runs: list[tuple[int, int]]

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        return cls(
            b"".join([batch.lines for batch in batches]),
            b"".join([batch.keys for batch in batches]),
            [run for batch in batches for run in batch.partition_runs],
        )

    def to_state(self) -> State:
        return {"lines": self.lines, "keys": self.keys, "runs": self.partition_runs}

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "record batch") as stored:
            return cls(stored["lines"], stored["keys"], stored["runs"])


class Destination(Protocol):
    async def open(self) -> None: ...

    async def send(self, records: RecordBatch) -> None:
        """Return once the destination has acknowledged every record."""

    async def close(self) -> None: ...
