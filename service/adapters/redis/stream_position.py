"""A reader's position in a Redis stream, and its check against the stream's counters.

Redis counts the entries that were ever added, and so those that were removed. Once every entry that was
read has been removed, any further removal was of an unread entry.
"""

import logging
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from ....models.persistence import read_state
from ...core.ports import Position

log = logging.getLogger(__name__)

START_ID = "0-0"
MIN_TIMESTAMP_ID = (10**12, 0)  # September 2001. A lower entry id was chosen by its producer.


def parse_entry_id(entry_id: str) -> tuple[int, ...]:
    return tuple(map(int, entry_id.split("-")))


class StreamInfo(NamedTuple):
    added_count: int
    removed_count: int
    first_id: str | None
    last_id: str | None
    last_generated_id: str
    max_deleted_id: str  # Of XDEL. Trimming does not change it.
    replication_id: str  # Changes with a failover or a restart. Empty if INFO is not permitted.
    is_replica: bool

    @classmethod
    def from_replies(cls, stream: dict[str, Any], replication: dict[str, Any]) -> Self:
        first, last = stream["first-entry"], stream["last-entry"]
        return cls(
            stream["entries-added"],
            stream["entries-added"] - stream["length"],
            first[0].decode() if first else None,
            last[0].decode() if last else None,
            stream["last-generated-id"].decode(),
            stream["max-deleted-entry-id"].decode(),
            str(replication.get("master_replid", "")),
            replication.get("role") == "slave",
        )


@dataclass
class StreamPosition:
    offset: int = 0  # Of the next entry.
    last_id: str = START_ID
    # Entries deleted before they were read, less those that a failover removed after they were read.
    skipped_count: int = 0
    max_deleted_id: str = START_ID  # The latest deletion that `skipped_count` includes.
    replication_id: str = ""  # Of the server on which `skipped_count` was last exact.

    @property
    def passed_count(self) -> int:
        """The number of the stream's added entries that need not be read any more."""
        return self.offset + self.skipped_count

    def restart_at_first_entry(self, info: StreamInfo) -> None:
        """Offsets count from the first entry ever added, so that trimmed entries show as a gap."""
        self.offset, self.last_id, self.skipped_count = info.removed_count, START_ID, 0
        self.max_deleted_id, self.replication_id = info.max_deleted_id, info.replication_id

    def reconcile_counts(self, info: StreamInfo, label: str) -> str | None:
        """Account for deletions and failovers. Return the problem if entries may have been missed."""
        if self.last_id == START_ID:
            self.restart_at_first_entry(info)
            return None
        last_id = parse_entry_id(self.last_id)
        is_ahead = last_id > parse_entry_id(info.last_generated_id)
        if is_ahead and info.is_replica:
            return None
        has_deleted_unread = parse_entry_id(info.max_deleted_id) > last_id
        if has_deleted_unread and info.max_deleted_id != self.max_deleted_id:
            self.skipped_count += 1  # At least one. `record_end` makes the count exact.
            self.max_deleted_id = info.max_deleted_id
        is_before_first = info.first_id is None or last_id < parse_entry_id(info.first_id)
        max_passed_count = info.removed_count if is_before_first else info.added_count
        if max_passed_count < self.passed_count:
            # With timestamps for ids, entries that were added after a failover sort after those read before.
            if self.replication_id in ("", info.replication_id) or last_id < MIN_TIMESTAMP_ID:
                return f"{label} was deleted and recreated since it was last read"
            log.warning(
                "%s was rolled back by a failover or a restart: continuing with its new entries", label
            )
            self.skipped_count = max_passed_count - self.offset
            if is_ahead and info.last_generated_id != START_ID:  # The new primary's clock may be behind.
                self.last_id = self.max_deleted_id = info.last_generated_id
        elif is_before_first and (lost_count := info.removed_count - self.passed_count):
            problem = f"{lost_count:,} entries of {label} were trimmed before they were read"
            return f"{problem}, or deleted" if has_deleted_unread else problem
        elif is_ahead:
            return (
                f"{label} was deleted and recreated, or rolled back, and has new entries with ids read before"
            )
        return None

    def consume_entries(self, entry_count: int, last_id: str) -> None:
        self.offset += entry_count
        self.last_id = last_id

    def record_end(self, info: StreamInfo) -> None:
        """If no entry is unread, every added entry has been passed."""
        last_id = parse_entry_id(self.last_id)
        if parse_entry_id(info.last_id or START_ID) <= last_id <= parse_entry_id(info.last_generated_id):
            self.skipped_count = info.added_count - self.offset
            self.max_deleted_id, self.replication_id = info.max_deleted_id, info.replication_id

    def to_state(self) -> Position:
        return {
            "offset": self.offset,
            "id": self.last_id,
            "skipped": self.skipped_count,
            "max_deleted_id": self.max_deleted_id,
            "replication_id": self.replication_id,
        }

    @classmethod
    def from_state(cls, state: Position | None) -> Self:
        """Format 1 has only `offset` and `id`."""
        with read_state(cls().to_state() | (state or {}), "stream position") as stored:
            return cls(
                stored["offset"],
                stored["id"],
                stored["skipped"],
                stored["max_deleted_id"],
                stored["replication_id"],
            )
