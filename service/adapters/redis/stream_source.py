"""A Redis stream as a source."""

import logging
from bisect import bisect_left
from typing import Any

import msgspec
import numpy as np

from ...core.batch import EMPTY_BATCH, Batch
from ...core.errors import RESYNC_HINT, DrumlinError, IncompatibleStateError, UnavailableError, UsageError
from ...core.ports import Position, SourceStatus
from ..addresses import Url
from .client import MAX_ENTRIES_PER_CALL, REPLICATION_INFO, RedisClient, check_stream_exists, get_stream_key
from .stream_position import MIN_TIMESTAMP_ID, StreamInfo, StreamPosition, parse_entry_id

log = logging.getLogger(__name__)

_PAYLOAD_FIELDS = frozenset({b"data", b"line", b"log", b"message", b"msg"})  # These may hold a log line.


class RedisStreamSource:
    is_finite = False

    def __init__(self, url: Url) -> None:
        self._url = url
        self._key = get_stream_key(url)
        self._client = RedisClient(url, "stream")
        self.identity = f"the Redis stream {self._key}"
        self.status = SourceStatus()
        self._position = StreamPosition()
        self._resync = False
        self._has_read_primary = False

    async def connect(self) -> None:
        if not await check_stream_exists(self._client, self._url):
            log.warning("%s does not exist yet: waiting for its first entry", self._url)

    async def seek(self, positions: dict[int, Position | None], *, resync: bool) -> None:
        self._position, self._resync = StreamPosition.from_state(positions[0]), resync

    async def find_positions(self, start_time: float) -> dict[int, Position]:
        """Redis cannot tell an entry's rank, so earlier entries are counted, unless all are earlier."""
        self._position = position = StreamPosition()
        while True:
            entries, info = await self._fetch_entries(MAX_ENTRIES_PER_CALL)
            if info is None:
                break
            if position.reconcile_counts(info, str(self._url)):  # Trimming has overtaken the count.
                position.restart_at_first_entry(info)
                continue
            if _parse_timestamp(info.last_generated_id.encode()) < start_time:
                position.offset, position.last_id = info.added_count, info.last_generated_id
                position.record_end(info)
                break
            ids = [entry_id for entry_id, _ in entries]
            if count := bisect_left(ids, start_time, key=_parse_timestamp):
                position.consume_entries(count, ids[count - 1].decode())
            if count < MAX_ENTRIES_PER_CALL:
                break
        return self.get_positions()

    async def read(self, limit: int, timeout: float) -> Batch:
        position = self._position
        entries, info = await self._fetch_entries(min(limit, MAX_ENTRIES_PER_CALL))
        if info and (problem := position.reconcile_counts(info, str(self._url))):
            if not self._resync:
                raise IncompatibleStateError(f"{problem}. {RESYNC_HINT}")
            log.warning("%s: continuing from its first entry", problem)
            position.restart_at_first_entry(info)
            return EMPTY_BATCH
        if not (entries and info):
            if info:
                position.record_end(info)
            self.status = SourceStatus(lag=0)
            block = ("BLOCK", max(1, int(timeout * 1000)))
            await self._client.execute_command(
                self._key, "XREAD", "COUNT", 1, *block, "STREAMS", self._key, position.last_id
            )
            return EMPTY_BATCH
        messages = [_convert_entry(fields) for _, fields in entries]
        ids = [entry_id for entry_id, _ in entries]
        batch = Batch.from_messages(messages, position.offset, ids)
        if parse_entry_id(ids[0].decode()) >= MIN_TIMESTAMP_ID:
            batch.timestamps = np.fromiter(map(_parse_timestamp, ids), float)
        position.consume_entries(len(batch), ids[-1].decode())
        position.record_end(info)
        self.status = SourceStatus(lag=max(0, info.added_count - position.passed_count))
        return batch

    def get_positions(self) -> dict[int, Position]:
        return {0: self._position.to_state()}

    async def is_exhausted(self) -> bool:
        entries, _ = await self._fetch_entries(1)
        return not entries

    async def close(self) -> None:
        await self._client.close()

    async def _fetch_entries(self, count: int) -> tuple[list[Any], StreamInfo | None]:
        """Return the next entries, and the stream's counters unless it does not exist.

        The counters are read last, so they include every trim that affected the entries. A transaction is
        not used, since a full Redis refuses it.
        """
        try:
            entries, stream, replication = await self._client.execute_pipeline(
                self._key,
                ("XRANGE", self._key, f"({self._position.last_id}", "+", "COUNT", count),
                ("XINFO STREAM", self._key),
                REPLICATION_INFO,
                optional_count=1,
            )
        except UnavailableError:
            self.status = self.status._replace(is_reachable=False)
            raise
        except DrumlinError as error:
            if "no such key" not in str(error):
                raise
            entries = stream = None
        self.status = self.status._replace(is_reachable=True)
        if stream is None:
            return [], None
        if "entries-added" not in stream:
            raise UsageError(f"{self._url} needs Redis 7 or later: older versions do not report lost entries")
        info = StreamInfo.from_replies(stream, replication or {})
        if info.is_replica and self._has_read_primary and not entries:
            await self._client.disconnect()  # A demoted primary answers reads, but may get no new entries.
        self._has_read_primary |= not info.is_replica
        return entries, info


def _parse_timestamp(entry_id: bytes) -> float:
    return int(entry_id.partition(b"-")[0]) / 1000


def _convert_entry(fields: dict[bytes, bytes]) -> bytes:
    """Return the message of an entry, which is one field that holds it, or the event's own fields."""
    if len(fields) == 1:
        (value,) = fields.values()
        if value.lstrip().startswith(b"{") or not _PAYLOAD_FIELDS.isdisjoint(fields):
            return value
    return msgspec.json.encode(
        {name.decode(errors="replace"): value.decode(errors="replace") for name, value in fields.items()}
    )
