"""Forwards events between workers through the store, exactly once.

The sender commits a message together with its input positions. The receiver consumes it in the checkpoint
that holds what it learned from it. An entry's key is `partition/sender/order/size`.
"""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Self

from ....models.persistence import State, dumps, read_state
from ...core.batch import TrainingInput
from ...core.ports import Entry, Store, Table
from ...storage.lease import LeaseLostError
from ...storage.serialization import deserialize
from ..context import PartitionAssignment

MAX_PENDING_BYTES = 2 * 2**20  # For each sender. Above it, the sender stops reading (backpressure).


@dataclass
class InboxMessage:
    """What one checkpoint of `sender` forwards to the owner of `partition`, by key."""

    partition: int
    sender: str
    sender_partitions: list[int]
    inputs: dict[str, TrainingInput]

    def to_entry(self, commit_id: str) -> Entry:
        inputs = {key: training_input.to_state() for key, training_input in self.inputs.items()}
        data = dumps({"sender_partitions": self.sender_partitions, "inputs": inputs})
        key = f"{self.partition}/{self.sender}/{time.time_ns():020d}.{commit_id}/{len(data)}"
        return Entry(Table.INBOX, key, data)

    @classmethod
    def from_state(cls, entry_key: str, state: State) -> Self:
        partition, sender = entry_key.split("/")[:2]
        with read_state(state, "inbox message") as stored:
            inputs = {key: TrainingInput.from_state(item) for key, item in stored["inputs"].items()}
            return cls(int(partition), sender, stored["sender_partitions"], inputs)


class Inbox:
    def __init__(self, store: Store, model: str, worker_id: str, assignment: PartitionAssignment) -> None:
        self.messages: dict[str, InboxMessage] = {}  # Those for this worker, by entry key.
        self.blocked_senders: set[str] = set()
        self._store = store
        self._model = model
        self._worker_id = worker_id
        self._assignment = assignment
        self._outgoing: defaultdict[int, defaultdict[str, list[TrainingInput]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._outgoing_bytes = 0
        self._consumed_keys: set[str] = set()  # Messages taken from since the last checkpoint.
        self._has_unread_messages = False  # Whether this worker has committed messages to itself.

    @property
    def is_full(self) -> bool:
        return self._worker_id in self.blocked_senders or self._outgoing_bytes > MAX_PENDING_BYTES

    @property
    def is_empty(self) -> bool:
        is_sending_to_self = any(map(self._assignment.owns_partition, self._outgoing))
        return not (self.messages or self._has_unread_messages or is_sending_to_self)

    def send_input(self, partition: int, key: str, training_input: TrainingInput) -> None:
        self._outgoing[partition][key].append(training_input)
        self._outgoing_bytes += training_input.byte_count

    async def refresh_messages(self) -> None:
        keys = await self._store.list_keys(self._model, Table.INBOX)
        bytes_by_sender: Counter[str] = Counter()
        for key in set(keys) - self._consumed_keys.difference(self.messages):
            bytes_by_sender[key.split("/")[1]] += int(key.rpartition("/")[2])
        self.blocked_senders = {
            sender for sender, size in bytes_by_sender.items() if size > MAX_PENDING_BYTES
        }
        known_keys = self.messages.keys() | self._consumed_keys
        new_keys = [
            key
            for key in keys
            if self._assignment.owns_partition(int(key.partition("/")[0])) and key not in known_keys
        ]
        values = await self._store.read_values(self._model, Table.INBOX, new_keys)
        if not (known_keys.issubset(keys) and all(values)):
            raise LeaseLostError  # Only a takeover or a rollback removes them.
        for key, data in zip(new_keys, filter(None, values), strict=True):
            self.messages[key] = deserialize(self._model, data, partial(InboxMessage.from_state, key))
        self._has_unread_messages = False

    def take_all(self) -> dict[str, TrainingInput]:
        """Consume every message, and return the merged input of each key."""
        inputs: defaultdict[str, defaultdict[str, list[TrainingInput]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for entry_key, message in list(self.messages.items()):
            for key, training_input in message.inputs.items():
                inputs[key][message.sender].append(training_input)
            self.consume_message(entry_key, remainder={})
        return {key: TrainingInput.merge(list(by_sender.values())) for key, by_sender in inputs.items()}

    def consume_message(self, entry_key: str, remainder: dict[str, TrainingInput]) -> None:
        """Mark all of a message but `remainder` as taken."""
        self._consumed_keys.add(entry_key)
        self.messages[entry_key].inputs = remainder
        if not remainder:
            del self.messages[entry_key]

    def take_changes(self, commit_id: str) -> tuple[list[tuple[Table, str]], list[Entry]]:
        """Return what the next checkpoint consumes and writes. A remainder becomes a new entry."""
        entries = []
        for partition, inputs_by_key in self._outgoing.items():
            inputs = {key: TrainingInput.merge([items]) for key, items in inputs_by_key.items()}
            message = InboxMessage(partition, self._worker_id, self._assignment.partitions, inputs)
            entries.append(message.to_entry(commit_id))
            self._has_unread_messages |= self._assignment.owns_partition(partition)
        for key in sorted(self._consumed_keys & self.messages.keys()):
            entries.append(self.messages[key].to_entry(commit_id))
            self.messages[entries[-1].key] = self.messages.pop(key)
        consumed = [(Table.INBOX, key) for key in self._consumed_keys]
        self._outgoing.clear()
        self._consumed_keys, self._outgoing_bytes = set(), 0
        return consumed, entries
