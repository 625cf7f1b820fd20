"""Caches the responses that are computed from a snapshot, and refreshes slow ones in the background."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Any

MAX_ENTRIES = 64
MAX_WAIT_SECONDS = 0.025  # A request waits for a result that took less than this the last time.
MAX_STALENESS_SECONDS = 30.0  # From the commit of a result that is still served to the latest commit.
MAX_REFRESH_DUTY_CYCLE = 0.1  # The fraction of time for refreshing one entry, unless it would expire first.


@dataclass
class _Entry:
    task: asyncio.Task[Any] | None = None  # The latest computation, which may have finished.
    task_commit_time: float = -math.inf
    result: Any = None
    result_commit_time: float = -math.inf
    duration: float = 0.0  # Of the computation of `result`.
    next_refresh_at: float = math.inf


class ResultCache:
    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}

    async def get_result[Result](
        self,
        key: Hashable,
        commit_time: float,
        compute: Callable[[], Awaitable[Result]],
        *,
        allows_stale: bool,
    ) -> Result:
        """Return the result for the commit at `commit_time`. Concurrent calls share one computation.

        If `allows_stale`, a slow result may be that of a slightly earlier commit.
        """

        async def refresh_entry() -> Result:
            start = time.monotonic()
            result = await compute()
            entry.result, entry.result_commit_time = result, commit_time
            entry.duration = time.monotonic() - start
            interval = min(entry.duration / MAX_REFRESH_DUTY_CYCLE, MAX_STALENESS_SECONDS / 2)
            entry.next_refresh_at = start + interval
            return result

        def evict_on_failure(task: asyncio.Task[Result]) -> None:
            if task.cancelled() or task.exception():
                self._entries.pop(key, None)

        entry = self._entries[key] = self._entries.pop(key, _Entry())
        if len(self._entries) > MAX_ENTRIES:
            del self._entries[next(iter(self._entries))]
        is_recent = 0 <= commit_time - entry.result_commit_time < MAX_STALENESS_SECONDS
        serves_stale = allows_stale and is_recent and entry.duration > MAX_WAIT_SECONDS
        is_deferred = serves_stale and time.monotonic() < entry.next_refresh_at
        if entry.task is None or (entry.task_commit_time != commit_time and not is_deferred):
            entry.task = asyncio.create_task(refresh_entry())
            entry.task.add_done_callback(evict_on_failure)
            entry.task_commit_time, entry.next_refresh_at = commit_time, math.inf
        result: Result = entry.result if serves_stale else await asyncio.shield(entry.task)
        return result
