"""The input of an engine: batches of messages with their partitions and offsets."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count, pairwise
from typing import Any, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ...models.arrays import FloatArray, IntArray
from ...models.persistence import State, read_state
from .counts import EventCounts
from .decoding.field_extraction import extract_keys
from .decoding.message_buffer import MessageBuffer
from .decoding.table_rows import TableRows

NO_INDEX = -1

RowSelector = slice | IntArray


def take_items[Item](items: Sequence[Item], rows: RowSelector) -> Sequence[Item]:
    if isinstance(rows, slice) or isinstance(items, MessageBuffer | TableRows):
        return items[rows]  # type: ignore[index]
    return [items[row] for row in rows.tolist()]


def _concatenate_messages(sequences: Sequence[Sequence[bytes]]) -> Sequence[bytes]:
    """Rows of tables with the same columns stay columnar."""
    tables = [messages for messages in sequences if isinstance(messages, TableRows)]
    if len(tables) == len(sequences) and len({table.paths for table in tables}) == 1:
        return TableRows.concatenate(tables)
    return MessageBuffer.concatenate(sequences)


def _concatenate_column(
    batches: Sequence[Batch], columns: Sequence[NDArray[Any] | None], default: float
) -> NDArray[Any] | None:
    """Join an optional column. The rows of a batch that lacks it get `default`."""
    if all(column is None for column in columns):
        return None
    pairs = zip(batches, columns, strict=True)
    return np.concatenate(
        [np.full(len(batch), default) if column is None else column for batch, column in pairs]
    )


class Batch(Struct):
    """JSON messages with the partition and offset of each. `keys` is None if no message has a key.

    `originals` are the messages before redaction, where they differ and the user asked for them. They are
    serialized only if `stores_originals`. `offset_bases` are added to the offsets in published records.

    `indices` number the records that one message held, and are NO_INDEX for a message that is one event.
    `timestamps` are the server's, in Unix seconds or NaN, and stand in for missing event times.
    `enum_names` are the fields that the messages' schemas declare as enums.
    """

    messages: Sequence[bytes]
    partitions: IntArray
    offsets: IntArray
    keys: Sequence[bytes | None] | None = None
    originals: Sequence[bytes] | None = None
    stores_originals: bool = False
    offset_bases: IntArray | None = None
    indices: IntArray | None = None
    timestamps: FloatArray | None = None
    enum_names: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(self.messages)

    @property
    def original_messages(self) -> Sequence[bytes]:
        return self.messages if self.originals is None else self.originals

    @property
    def published_offsets(self) -> IntArray:
        return self.offsets if self.offset_bases is None else self.offsets + self.offset_bases

    @property
    def byte_count(self) -> int:
        messages = self.messages
        return (
            messages.byte_count
            if isinstance(messages, MessageBuffer | TableRows)
            else sum(map(len, messages))
        )

    def get_index(self, row: int) -> int | None:
        return None if self.indices is None or self.indices[row] == NO_INDEX else int(self.indices[row])

    @classmethod
    def from_messages(
        cls, messages: Sequence[bytes], first_offset: int = 0, keys: Sequence[bytes | None] | None = None
    ) -> Self:
        """Create a batch with consecutive offsets in partition 0."""
        offsets = np.arange(first_offset, first_offset + len(messages))
        return cls(messages, np.zeros(len(messages), np.int64), offsets, keys)

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        if len(batches) <= 1:
            return batches[0] if batches else cls.from_messages([])
        keys = None
        if any(batch.keys for batch in batches):
            keys = list(chain.from_iterable(batch.keys or [None] * len(batch) for batch in batches))
        originals = None
        if any(batch.originals for batch in batches):
            originals = _concatenate_messages([batch.original_messages for batch in batches])
        return cls(
            _concatenate_messages([batch.messages for batch in batches]),
            np.concatenate([batch.partitions for batch in batches]),
            np.concatenate([batch.offsets for batch in batches]),
            keys,
            originals,
            all(batch.stores_originals for batch in batches if batch.originals),
            _concatenate_column(batches, [batch.offset_bases for batch in batches], 0),
            _concatenate_column(batches, [batch.indices for batch in batches], NO_INDEX),
            _concatenate_column(batches, [batch.timestamps for batch in batches], np.nan),
            frozenset[str]().union(*(batch.enum_names for batch in batches)),
        )

    @classmethod
    def interleave(cls, batches: Sequence[Self]) -> Self:
        """Merge `batches` proportionally. Concatenated, their clusters would seem to appear and vanish."""
        if len(batches) <= 1:
            return cls.concatenate(batches)
        progress = np.concatenate([(np.arange(len(batch)) + 0.5) / len(batch) for batch in batches])
        return cls.concatenate(batches).take(np.argsort(progress, kind="stable"))

    def take(self, rows: RowSelector) -> Self:
        keys = self.keys and take_items(self.keys, rows)
        return type(self)(
            take_items(self.messages, rows),
            self.partitions[rows],
            self.offsets[rows],
            keys or None,
            None if self.originals is None else take_items(self.originals, rows),
            self.stores_originals,
            None if self.offset_bases is None else self.offset_bases[rows],
            None if self.indices is None else self.indices[rows],
            None if self.timestamps is None else self.timestamps[rows],
            self.enum_names,
        )

    def drop_rows(self, rows: list[int]) -> Self:
        return self.take(np.delete(np.arange(len(self)), rows)) if rows else self

    def group_by_field(self, field_name: str) -> dict[str, Self]:
        """Return the events of each value of the field, in order. Those without one are under ""."""
        codes_by_key: defaultdict[str, int] = defaultdict(count().__next__)
        keys = extract_keys(self.messages, field_name)
        codes = np.fromiter(map(codes_by_key.__getitem__, keys), np.int64, len(self))
        # NumPy radix-sorts narrow integers, which is several times as fast.
        grouped = self.take(np.argsort(codes.astype(np.min_scalar_type(len(codes_by_key))), kind="stable"))
        grouped.messages = _concatenate_messages([grouped.messages])
        bounds = pairwise([0, *np.cumsum(np.bincount(codes)).tolist()])
        return {key: grouped.take(slice(*rows)) for key, rows in zip(codes_by_key, bounds, strict=True)}

    def to_state(self) -> State | None:
        """An empty batch is None, since most journal entries contain one."""
        if not len(self):
            return None
        messages = MessageBuffer.from_messages(self.messages)
        return {
            "messages": messages.to_contiguous(),
            "lengths": messages.ends - messages.starts,
            "partitions": self.partitions,
            "offsets": self.offsets,
            "keys": self.keys if any(self.keys or ()) else None,
            "originals": list(self.originals) if self.originals and self.stores_originals else None,
            "offset_bases": self.offset_bases,
            "indices": self.indices,
            "timestamps": self.timestamps,
        } | ({"enum_names": sorted(self.enum_names)} if self.enum_names else {})

    @classmethod
    def from_state(cls, state: State | None) -> Self:
        if state is None:
            return cls.from_messages([])
        with read_state(state, "batch") as stored:
            line_ends = np.cumsum(stored["lengths"] + 1) - 1
            messages = MessageBuffer.from_line_ends(bytes(stored["messages"]), line_ends)
            return cls(
                messages,
                stored["partitions"],
                stored["offsets"],
                stored["keys"],
                stored["originals"],
                True,
                stored["offset_bases"],
                stored["indices"],
                stored["timestamps"],
                frozenset(stored["enum_names"] if "enum_names" in state else ()),
            )


EMPTY_BATCH = Batch.from_messages([])


class TrainingInput(Struct):
    """What a router passes to an engine.

    The engine labels and learns `unlabeled`. Other events were labeled by a replica: `counts` covers all
    of those, and `labeled_sample` is the subset to learn.
    """

    unlabeled: Batch
    labeled_sample: Batch
    counts: EventCounts

    @property
    def byte_count(self) -> int:
        """At least 1, so that an input of counts alone is still checkpointed."""
        return self.unlabeled.byte_count + self.labeled_sample.byte_count + 1

    @classmethod
    def from_batch(cls, unlabeled: Batch) -> Self:
        return cls(unlabeled, EMPTY_BATCH, EventCounts())

    @classmethod
    def merge(cls, inputs_by_sender: Sequence[Sequence[Self]]) -> Self:
        """Concatenate each sender's inputs, and interleave the senders."""
        counts = EventCounts()
        unlabeled, samples = [], []
        for inputs in inputs_by_sender:
            unlabeled.append(Batch.concatenate([item.unlabeled for item in inputs]))
            samples.append(Batch.concatenate([item.labeled_sample for item in inputs]))
            for item in inputs:
                counts.add_counts(item.counts)
        return cls(Batch.interleave(unlabeled), Batch.interleave(samples), counts)

    def to_state(self) -> State:
        return {
            "unlabeled": self.unlabeled.to_state(),
            "labeled_sample": self.labeled_sample.to_state(),
            "counts": self.counts.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "training input") as stored:
            return cls(
                Batch.from_state(stored["unlabeled"]),
                Batch.from_state(stored["labeled_sample"]),
                EventCounts.from_state(stored["counts"]),
            )
