"""A Redis stream as a destination."""

import logging

from ...core.errors import UsageError
from ...core.ports import RecordBatch
from ..addresses import Url
from .client import MAX_ENTRIES_PER_CALL, REPLICATION_INFO, RedisClient, check_stream_exists, get_stream_key
from .replication import ReplicationTracker

log = logging.getLogger(__name__)

# XADD in a script's loop is about 20 times as fast as a pipeline of XADD commands.
_APPEND_SCRIPT = """
for line in string.gmatch(ARGV[1], '[^\\n]+') do
  if ARGV[2] == '' then redis.call('XADD', KEYS[1], '*', 'data', line)
  else redis.call('XADD', KEYS[1], 'MAXLEN', '~', ARGV[2], '*', 'data', line) end
end
"""


class RedisStreamDestination:
    """Each record is the field `data` of one entry."""

    def __init__(self, url: Url) -> None:
        self._url = url
        self._key = get_stream_key(url)
        self._maxlen = url.query.get("maxlen", "")
        if self._maxlen and not self._maxlen.isdecimal():
            raise UsageError(f"maxlen in {url} must be a number of entries, not {self._maxlen!r}")
        self._client = RedisClient(url, "stream", "maxlen")
        self._replication = ReplicationTracker(self._client, url, self._key)

    async def open(self) -> None:
        await check_stream_exists(self._client, self._url)
        (info,) = await self._client.execute_pipeline(self._key, REPLICATION_INFO, optional_count=1)
        if info is None:
            log.warning("%s does not permit INFO, so records cannot wait for its replicas", self._url)
        self._replication.observe_info(info or {})

    async def send(self, records: RecordBatch) -> None:
        lines, infos = records.lines.split(b"\n")[:-1], []
        for start in range(0, len(lines), MAX_ENTRIES_PER_CALL):
            chunk = b"\n".join(lines[start : start + MAX_ENTRIES_PER_CALL])
            append = ("EVAL", _APPEND_SCRIPT, 1, self._key, chunk, self._maxlen)
            _, info = await self._client.execute_pipeline(
                self._key, append, REPLICATION_INFO, optional_count=1
            )
            infos.append(info or {})
        if infos:
            await self._replication.wait_for_replicas(infos)

    async def close(self) -> None:
        await self._client.close()
