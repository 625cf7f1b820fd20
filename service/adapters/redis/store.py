"""The shared store: a Redis hash for each table, and one script for a transaction."""

import logging
import math
import time
from collections.abc import Sequence
from itertools import batched
from typing import Any, Self

from ...core.errors import UsageError
from ...core.ports import Entry, Table, Transaction
from ..addresses import Url
from .client import RedisClient

log = logging.getLogger(__name__)

# A script is never rolled back, so every check precedes the first write. Redis checks maxmemory only at a
# script's first write, and not for a deletion, so the first write must be an HSET.
# ARGV holds three counts, then entries as (index into KEYS, field, value or '' if absent).
_COMMIT_SCRIPT = """
local first_consume = 4 + 3 * ARGV[1]
local first_write = first_consume + 3 * ARGV[2]
local function get_key(i) return KEYS[tonumber(ARGV[i])] end
local function matches(i) return (redis.call('HGET', get_key(i), ARGV[i + 1]) or '') == ARGV[i + 2] end
local function was_applied() return (ARGV[3] ~= '0' and matches(first_write)) and 1 or 0 end
local function write_entry(i)
  if ARGV[i + 2] == '' then redis.call('HDEL', get_key(i), ARGV[i + 1])
  else redis.call('HSET', get_key(i), ARGV[i + 1], ARGV[i + 2]) end
end

for _, name in ipairs(KEYS) do redis.call('HLEN', name) end
for i = 4, first_consume - 1, 3 do
  if not matches(i) then return was_applied() end
end
for i = first_consume, first_write - 1, 3 do
  if redis.call('HEXISTS', get_key(i), ARGV[i + 1]) == 0 then return was_applied() end
end
for i = first_write, #ARGV, 3 do write_entry(i) end
for i = first_consume, first_write - 1, 3 do write_entry(i) end
return 1
"""
# Unlike MULTI, a script that only reads also runs on a full Redis.
_READ_TABLES_SCRIPT = """
local tables = {}
for i, name in ipairs(KEYS) do tables[i] = redis.call('HGETALL', name) end
return tables
"""
MIN_ZERO_COPY_BYTES = 4096
# In a Cluster the set of names is on another node than a model, and may be rolled back without it.
REGISTRATION_INTERVAL_SECONDS = 30.0
_KEY_NUMBERS = {table: number for number, table in enumerate(Table, start=1)}


class RedisStore:
    def __init__(self, url: Url) -> None:
        self._url = url
        self._prefix = url.query.get("prefix", "drumlin")
        self._names_key = f"{self._prefix}:models"
        self._client = RedisClient(url, "prefix")
        self._registered_at: dict[str, float] = {}

    @classmethod
    async def open(cls, url: Url, *, is_writer: bool) -> Self:
        store = cls(url)
        try:
            await store._client.execute_command(store._names_key, "PING")
            if is_writer:
                await store._check_durability()
        except BaseException:
            await store.close()
            raise
        return store

    async def commit(self, model: str, transaction: Transaction) -> bool:
        consumed = [Entry(table, key, None) for table, key in transaction.consume]
        arguments: list[Any] = [len(transaction.expect), len(consumed), len(transaction.write)]
        for table, key, value in transaction.expect + consumed + transaction.write:
            # The client copies a memoryview once, and a bytes object several times.
            view = value and len(value) > MIN_ZERO_COPY_BYTES and memoryview(value)
            arguments += _KEY_NUMBERS[table], key, view or value or b""
        await self._register_name(model, transaction)
        return bool(await self._run_script(_COMMIT_SCRIPT, model, list(Table), arguments))

    async def read_values(self, model: str, table: Table, keys: Sequence[str]) -> list[bytes | None]:
        return (
            list(await self._execute_command("HMGET", self._format_key(model, table), *keys)) if keys else []
        )

    async def read_tables(self, model: str, tables: Sequence[Table]) -> dict[Table, dict[str, bytes]]:
        if len(tables) == 1:
            replies = [(await self._execute_command("HGETALL", self._format_key(model, tables[0]))).items()]
        else:
            replies = [
                batched(reply, 2, strict=True)
                for reply in await self._run_script(_READ_TABLES_SCRIPT, model, tables)
            ]
        return {
            table: {key.decode(): value for key, value in reply}
            for table, reply in zip(tables, replies, strict=True)
        }

    async def list_keys(self, model: str, table: Table) -> list[str]:
        return sorted(
            key.decode() for key in await self._execute_command("HKEYS", self._format_key(model, table))
        )

    async def list_models(self) -> list[str]:
        names = sorted(name.decode() for name in await self._execute_command("SMEMBERS", self._names_key))
        return [
            name
            for name in names
            if await self._execute_command("EXISTS", self._format_key(name, Table.MANIFEST))
        ]

    async def delete_model(self, model: str) -> None:
        await self._execute_command("DEL", *(self._format_key(model, table) for table in Table))
        await self._execute_command("SREM", self._names_key, model)

    async def purge_deleted(self) -> None:
        # In a Cluster, each model may be on another node.
        for key in [self._format_key(model, Table.MANIFEST) for model in await self.list_models()]:
            (info,) = await self._client.execute_pipeline(key, ("INFO", "persistence"), optional_count=1)
            if info and info.get("aof_enabled"):
                await self._client.execute_pipeline(key, ("BGREWRITEAOF",), optional_count=1)

    async def close(self) -> None:
        await self._client.close()

    def _format_key(self, model: str, table: Table) -> str:
        # The braces keep one commit's keys in one hash slot of a Cluster.
        return f"{self._prefix}:{{{model}}}:{table}"

    async def _execute_command(self, command_name: str, key: str, *arguments: str) -> Any:
        return await self._client.execute_command(key, command_name, key, *arguments)

    async def _run_script(
        self, script: str, model: str, tables: Sequence[Table], arguments: Sequence[Any] = ()
    ) -> Any:
        """EVAL is used, not EVALSHA: a promoted replica has an empty script cache, and scripts are short."""
        keys = [self._format_key(model, table) for table in tables]
        return await self._client.execute_command(keys[0], "EVAL", script, len(keys), *keys, *arguments)

    async def _register_name(self, model: str, transaction: Transaction) -> None:
        """Not before an unconditional write, which may be the deletion that frees a full Redis."""
        age = time.monotonic() - self._registered_at.get(model, -math.inf)
        is_due = transaction.expect and age > REGISTRATION_INTERVAL_SECONDS
        if is_due or any(entry.table is Table.MANIFEST for entry in transaction.write):
            await self._execute_command("SADD", self._names_key, model)
            self._registered_at[model] = time.monotonic()

    async def _check_durability(self) -> None:
        (info,) = await self._client.execute_pipeline(self._names_key, ("INFO",), optional_count=1)
        if info is None:
            return
        policy = info.get("maxmemory_policy", "")
        if info.get("maxmemory") and policy.startswith("allkeys"):
            raise UsageError(
                f"{self._url} may evict the model when it is full (maxmemory-policy {policy}): "
                "set the policy to noeviction or a volatile one, or use another store"
            )
        if info.get("aof_enabled") == 0:
            log.warning(
                "%s has appendonly off: if it crashes, Drumlin rolls back to its last snapshot", self._url
            )
