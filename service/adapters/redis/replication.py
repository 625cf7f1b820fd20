"""Waits until a write has reached the primary's replicas, so that a failover cannot lose it."""

import asyncio
import logging
import time
from typing import Any

from ...core.errors import UnavailableError
from ..addresses import Url
from .client import REPLICATION_INFO, RedisClient

log = logging.getLogger(__name__)

# A primary that has lost a replica may be the one that is partitioned. By default, Sentinel replaces it
# after 30 s, and a Cluster after 15 s.
REPLICA_TIMEOUT_SECONDS = 40.0
WAIT_MILLISECONDS = 500
POLL_SECONDS = 0.01

type ReplicationInfo = dict[str, Any]


class ReplicationTracker:
    def __init__(self, client: RedisClient, url: Url, key: str) -> None:
        self._client = client
        self._url = url
        self._key = key
        self._replication_id: str | None = None
        self._required_count = 0  # The most replicas that this primary was seen to have.
        self._timed_out_offset = 0  # A replica that timed out is required again once it has reached this.

    def observe_info(self, info: ReplicationInfo) -> None:
        if info.get("master_replid") != self._replication_id:
            self._replication_id = info.get("master_replid")
            self._required_count = self._timed_out_offset = 0
        self._required_count = max(self._required_count, _count_replicas(info, self._timed_out_offset))

    async def wait_for_replicas(self, infos: list[ReplicationInfo]) -> None:
        """`infos` has the INFO that followed each write. Raise `UnavailableError` if the primary changes."""
        self.observe_info(infos[0])
        info: ReplicationInfo = infos[-1]
        offset, deadline = info.get("master_repl_offset", 0), time.monotonic() + REPLICA_TIMEOUT_SECONDS
        for earlier_info in infos:
            self._check_primary(earlier_info)
        while (count := _count_replicas(info, offset)) < self._required_count:
            if time.monotonic() > deadline:
                log.warning(
                    "%s: %d of %d replicas did not acknowledge a write in %g s; continuing without them",
                    *(self._url, self._required_count - count, self._required_count, REPLICA_TIMEOUT_SECONDS),
                )
                self._required_count, self._timed_out_offset = count, offset
                return
            if info is not infos[-1]:
                await asyncio.sleep(POLL_SECONDS)
            # TYPE is redirected as the write was. WAIT makes the replicas acknowledge at once.
            *_, latest_info = await self._client.execute_pipeline(
                self._key,
                ("TYPE", self._key),
                ("WAIT", self._required_count, WAIT_MILLISECONDS),
                REPLICATION_INFO,
                optional_count=2,
            )
            self._check_primary(info := latest_info or {})

    def _check_primary(self, info: ReplicationInfo) -> None:
        if info.get("master_replid") != self._replication_id or info.get("role") == "slave":
            raise UnavailableError(f"{self._url} changed its primary before a write was replicated")


def _count_replicas(info: ReplicationInfo, min_offset: int) -> int:
    replicas = [info.get(f"slave{index}", {}) for index in range(info.get("connected_slaves", 0))]
    return sum(item.get("state") == "online" and item.get("offset", 0) >= min_offset for item in replicas)
