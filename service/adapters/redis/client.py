"""Sends commands to the primary that serves a key, and translates Redis's errors.

A command is sent again only after a redirection, which guarantees that it did not run.
"""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from redis import exceptions

from ...core.errors import DrumlinError, UnavailableError, UsageError
from ..addresses import Url
from .nodes import (
    TLS_OPTIONS,
    Command,
    Credentials,
    NodeAddress,
    NodeConnections,
    format_error,
    indicates_failover,
    uses_tls,
)
from .topology import SENTINEL_OPTIONS, SentinelTopology, Topology, detect_topology

MAX_ENTRIES_PER_CALL = 2000  # Of a stream. This blocks other clients for a few milliseconds at most.
MAX_REDIRECTIONS = 16
MIGRATION_WAIT_SECONDS = 0.05  # After TRYAGAIN: a slot's keys are split between two nodes.
REPLICATION_INFO = ("INFO", "replication")

_TRANSIENT_ERROR = re.compile(r"\b(?:MISCONF|BUSY|NOREPLICAS|OOM)\b")
_CONFIGURATION_ERROR = re.compile(r"DB index|SELECT is not allowed|unknown command .SELECT", re.IGNORECASE)
_PERMISSION_ERROR = re.compile(r"\bNOPERM\b|ACL failure|user executing the script")


class RedisClient:
    def __init__(self, url: Url, *caller_options: str) -> None:
        """`caller_options` are the query parameters that the caller reads itself."""
        is_sentinel = url.scheme.endswith("+sentinel")
        allowed = (
            *caller_options,
            *(TLS_OPTIONS if uses_tls(url) else ()),
            *(SENTINEL_OPTIONS if is_sentinel else ()),
        )
        if url.query.keys() - allowed:
            raise UsageError(f"{url} has {_describe_unknown(url, allowed)}; it takes {', '.join(allowed)}")
        self._service, _, database = url.path.partition("/") if is_sentinel else ("", "", url.path)
        if not (database or "0").isdecimal() or (is_sentinel and not self._service):
            form = "redis+sentinel://host:26379/service/0" if is_sentinel else "redis://host:6379/0"
            raise UsageError(f"{url} is not of the form {form}")
        self._url = url
        self._connections = NodeConnections(url, Credentials(url.username, url.password), int(database or 0))
        self._topology: Topology | None = None

    async def execute_command(self, key: str, *command: Any) -> Any:
        """`key` selects the node."""
        (reply,) = await self.execute_pipeline(key, command)
        return reply

    async def execute_pipeline(self, key: str, *commands: Command, optional_count: int = 0) -> list[Any]:
        """Run `commands`, of which at most one may write, on the primary of `key`.

        The last `optional_count` may be refused, as by an ACL or a provider: their replies are then None.
        """
        with self._translate_errors():
            topology = self._topology or await self._create_topology()
            node = await topology.find_primary(key)
            try:
                replies = await self._follow_redirections(topology, node, commands)
                required_count = len(commands) - optional_count
                for index, reply in enumerate(replies):
                    if isinstance(reply, Exception) and (index < required_count or _is_transient(reply)):
                        raise reply
            except (exceptions.RedisError, OSError) as error:
                if indicates_failover(error):
                    topology.invalidate_node(node)
                raise
        return [None if isinstance(reply, Exception) else reply for reply in replies]

    async def disconnect(self) -> None:
        """The next command resolves the address again."""
        await self._connections.disconnect()

    async def close(self) -> None:
        if self._topology:
            await self._topology.close()
        await self._connections.disconnect()

    async def _create_topology(self) -> Topology:
        if self._service:
            self._topology = SentinelTopology(self._url, self._service)
            return self._topology
        topology = await detect_topology(self._url, self._connections)
        if self._topology:  # A concurrent call was faster.
            await topology.close()
        self._topology = self._topology or topology
        return self._topology

    async def _follow_redirections(
        self, topology: Topology, primary: NodeAddress, commands: tuple[Command, ...]
    ) -> list[Any]:
        importing_node = None
        for _ in range(MAX_REDIRECTIONS):
            if importing_node:
                prefixed = [item for command in commands for item in (("ASKING",), command)]
                replies = (await self._connections.send_commands(importing_node, *prefixed))[1::2]
            else:
                replies = await self._connections.send_commands(primary, *commands)
            match next((reply for reply in replies if _is_redirection(reply)), None):
                case None:
                    return replies
                case exceptions.MovedError() as moved:
                    primary, importing_node = NodeAddress(moved.host or primary.host, moved.port), None
                    topology.record_move(moved.slot_id, primary)
                case exceptions.AskError() as ask:
                    importing_node = NodeAddress(ask.host or primary.host, ask.port)
                case _:
                    importing_node = None
                    await asyncio.sleep(MIGRATION_WAIT_SECONDS)
        raise UnavailableError(f"{self._url} is migrating a hash slot")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.RedisError, OSError) as error:
            raise self._translate_error(error) from None

    def _translate_error(self, error: Exception) -> DrumlinError:
        # An "unknown command" error quotes the arguments, which for AUTH are the credentials.
        url, reason = self._url, format_error(error).partition(", with args beginning")[0]
        if isinstance(error, exceptions.AuthenticationError):
            return UsageError(f"{url} refused the credentials: {reason}")
        if _PERMISSION_ERROR.search(reason):
            return UsageError(f"{url} refused the credentials for lack of a permission: {reason}")
        if isinstance(error, exceptions.OutOfMemoryError):
            return UnavailableError(f"{url} is full: raise its maxmemory or free some")
        if not isinstance(error, exceptions.ResponseError):
            return UnavailableError(f"cannot reach {url}: {reason}")
        if indicates_failover(error):
            return UnavailableError(f"{url} is not a working primary, as during a failover: {reason}")
        if _is_transient(error):
            return UnavailableError(f"{url} rejects writes: {reason}")
        return (UsageError if _CONFIGURATION_ERROR.search(reason) else DrumlinError)(
            f"{url} answered: {reason}"
        )


def get_stream_key(url: Url) -> str:
    if not url.query.get("stream"):
        raise UsageError(f"{url} names no stream: add ?stream=KEY")
    return url.query["stream"]


async def check_stream_exists(client: RedisClient, url: Url) -> bool:
    """Return whether the stream's key exists. Raise `UsageError` if it has another type."""
    key = get_stream_key(url)
    key_type: str = (await client.execute_command(key, "TYPE", key)).decode()
    if key_type not in ("none", "stream"):
        raise UsageError(f"{url} is a {key_type}, not a stream")
    return key_type == "stream"


def _describe_unknown(url: Url, allowed: tuple[str, ...]) -> str:
    """Beside a password, an unknown parameter may be the rest of that password, and is not named."""
    if any("password" in name for name in url.query.keys() & allowed):
        return "an unknown parameter (write & in a password as %26)"
    return f"the unknown parameter {min(url.query.keys() - allowed)!r}"


def _is_redirection(reply: object) -> bool:
    return isinstance(reply, exceptions.AskError | exceptions.TryAgainError)


def _is_transient(error: Exception) -> bool:
    return indicates_failover(error) or bool(_TRANSIENT_ERROR.search(format_error(error)))
