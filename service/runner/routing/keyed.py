"""`--by`: one model for each key.

A key is permanently assigned to the partition in which it is first seen, and that partition's owner learns
it. If the topic is not partitioned by the key, its events in other partitions are forwarded.
"""

from itertools import islice

from ...core.batch import EMPTY_BATCH, Batch, TrainingInput
from ...core.counts import EventCounts
from ...core.decoding.json_parser import DecodeFailure, find_parse_failures
from ...core.model_names import DEFAULT_KEY
from ...core.output import Output
from ...core.ports import Entry, Table, Transaction
from ..context import PartitionAssignment, WorkerContext
from ..executor import run_in_engine_thread
from .base import Router, RouteResult
from .inbox import Inbox

MAX_KEYS = 10_000
MAX_KEY_LENGTH = 200


class KeyedRouter(Router):
    def __init__(
        self, context: WorkerContext, assignment: PartitionAssignment, inbox: Inbox, field_name: str
    ) -> None:
        super().__init__(context, assignment, inbox)
        self.is_partitioned_by_key = True  # Until an event arrives outside its key's partition.
        self._field_name = field_name
        self._partitions_by_key: dict[str, int] = {}
        self._preconditions: list[Entry] = []

    async def load_key_partitions(self) -> None:
        """With `--resync`, keys of partitions that no longer exist move to partition 0."""
        store, name = self._context.store, self._context.settings.name
        entries = (await store.read_tables(name, [Table.KEY_PARTITIONS]))[Table.KEY_PARTITIONS]
        self._partitions_by_key = {key: int(partition) for key, partition in entries.items()}
        partition_count = self.assignment.partition_count
        orphans = [key for key, partition in self._partitions_by_key.items() if partition >= partition_count]
        if orphans and self.assignment.resync:
            await store.commit(
                name, Transaction(write=[Entry(Table.KEY_PARTITIONS, key, b"0") for key in orphans])
            )
            self._partitions_by_key |= dict.fromkeys(orphans, 0)

    async def route_batch(self, batch: Batch) -> RouteResult:
        """Events without a usable key are rejected, and counted under DEFAULT_KEY."""
        batches = await run_in_engine_thread(batch.group_by_field, self._field_name)
        new_keys = [
            key for key in batches if key not in self._partitions_by_key and 0 < len(key) <= MAX_KEY_LENGTH
        ]
        await self._register_keys({key: int(batches[key].partitions[0]) for key in new_keys})
        inputs, output = {}, Output()
        for key, key_batch in batches.items():
            if key in self._partitions_by_key:
                inputs[key] = TrainingInput.from_batch(key_batch)
                if self.is_partitioned_by_key:
                    self.is_partitioned_by_key = bool((key_batch.partitions == self.get_partition(key)).all())
            else:
                output.extend(self._reject_batch(key, key_batch))
        if output:
            counts = EventCounts(rejected=len(output.rejections))
            inputs[DEFAULT_KEY] = TrainingInput(EMPTY_BATCH, EMPTY_BATCH, counts)
        if self.assignment.is_shared:
            for key in [key for key in inputs if not self.owns_key(key)]:
                self.forward_input(key, inputs.pop(key))
        return RouteResult(inputs, output)

    def get_partition(self, key: str) -> int:
        return self._partitions_by_key.get(key, 0)

    def take_preconditions(self) -> list[Entry]:
        """A rollback of the store may undo the registrations that were read since the last checkpoint."""
        preconditions, self._preconditions = self._preconditions, []
        return preconditions

    async def _register_keys(self, proposals: dict[str, int]) -> None:
        """Register each key with its proposed partition, unless another worker has registered it first."""
        store, name = self._context.store, self._context.settings.name
        while proposals:
            keys = list(proposals)
            for key, value in zip(
                keys, await store.read_values(name, Table.KEY_PARTITIONS, keys), strict=True
            ):
                if value is not None:
                    self._partitions_by_key[key] = int(value)
                    self._preconditions.append(Entry(Table.KEY_PARTITIONS, key, value))
                    del proposals[key]
            proposals = dict(islice(proposals.items(), max(0, MAX_KEYS - len(self._partitions_by_key))))
            if write := [Entry(Table.KEY_PARTITIONS, key, b"%d" % proposals[key]) for key in proposals]:
                expect = [entry._replace(value=None) for entry in write]
                await store.commit(name, Transaction(expect=expect, write=write))

    def _reject_batch(self, key: str, batch: Batch) -> Output:
        if key == DEFAULT_KEY:
            reason = f"has no value for {self._field_name!r}, which --by names"
        elif len(key) > MAX_KEY_LENGTH:
            reason = f"has a {self._field_name!r} of more than {MAX_KEY_LENGTH} characters"
        else:
            reason = f"has a new {self._field_name!r}, past the limit of {MAX_KEYS:,} keys"
        parse_failures = {failure.row: failure for failure in find_parse_failures(batch.messages)}
        failures = [
            parse_failures.get(row) or DecodeFailure.from_message(row, reason, message)
            for row, message in enumerate(batch.messages)
        ]
        return Output.from_failures(batch, failures)
