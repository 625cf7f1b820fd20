"""The servers of one Redis address: their options, and one connection to each.

A pool of several connections is not used. After a failover behind one address it would hold connections
to both the old and the new primary, and a worker could load its positions from one and its model from the
other. redis-py's Cluster and Sentinel clients have such pools.
"""

import asyncio
import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from redis import exceptions
from redis.asyncio import Connection, ConnectionPool, Redis, SSLConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from ..addresses import Url

TIMEOUT_SECONDS = 5.0
TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_password")
# Searched for in the whole message, where Redis 6 puts the error code of a script.
_FAILOVER_ERROR = re.compile(r"\b(?:READONLY|UNBLOCKED|MASTERDOWN|CLUSTERDOWN)\b")

type Command = tuple[Any, ...]


class NodeAddress(NamedTuple):
    host: str
    port: int


class Credentials(NamedTuple):
    username: str | None = None
    password: str | None = None


def parse_hosts(url: Url, default_port: int) -> list[NodeAddress]:
    servers = [urlsplit(f"//{host}") for host in url.hosts.split(",")]
    return [NodeAddress(server.hostname or "", server.port or default_port) for server in servers]


def uses_tls(url: Url) -> bool:
    return url.scheme.startswith("rediss")


def format_error(error: Exception) -> str:
    """Restore the error code, which redis-py removes from the message of those that it knows."""
    code = getattr(error, "status_code", None) or "ERR"
    return str(error) if code == "ERR" or str(error).startswith(code) else f"{code} {error}"


def indicates_failover(error: Exception) -> bool:
    """Whether the node is unreachable, or is not a working primary."""
    return not isinstance(error, exceptions.ResponseError) or bool(
        _FAILOVER_ERROR.search(format_error(error))
    )


class NodeConnections:
    def __init__(self, url: Url, credentials: Credentials, database: int = 0) -> None:
        self._options: dict[str, Any] = {
            "connection_class": SSLConnection if uses_tls(url) else Connection,
            "db": database,
            **credentials._asdict(),
            **{name: value for name, value in url.query.items() if name in TLS_OPTIONS},
        }
        self._clients: dict[NodeAddress, tuple[Any, asyncio.Lock]] = {}

    async def send_commands(self, node: NodeAddress, *commands: Command) -> list[Any]:
        """Send `commands` as one pipeline. An error reply is returned as an exception object."""
        if node not in self._clients:
            self._clients[node] = self._create_client(node), asyncio.Lock()
        client, lock = self._clients[node]
        pipeline = client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        try:
            await asyncio.wait_for(lock.acquire(), TIMEOUT_SECONDS)
        except TimeoutError:
            raise exceptions.TimeoutError(
                f"{node.host}:{node.port} has not answered an earlier command"
            ) from None
        try:
            replies: list[Any] = await pipeline.execute(raise_on_error=False)
            if any(isinstance(reply, Exception) and indicates_failover(reply) for reply in replies):
                await client.connection_pool.disconnect()  # The address may lead to another node by now.
        finally:
            lock.release()
        return replies

    async def send_command(self, node: NodeAddress, *command: Any) -> Any:
        (reply,) = await self.send_commands(node, command)
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def disconnect(self) -> None:
        """Close every connection. The next command resolves its host name and connects again."""
        for client, _ in list(self._clients.values()):
            await client.connection_pool.disconnect()

    def _create_client(self, node: NodeAddress) -> Any:
        pool = ConnectionPool(
            max_connections=1,
            host=node.host,
            port=node.port,
            protocol=2,  # The shapes of replies differ between protocols.
            retry=Retry(NoBackoff(), 0),  # A command that timed out may still run.
            socket_timeout=TIMEOUT_SECONDS,
            socket_connect_timeout=TIMEOUT_SECONDS,
            **self._options,
        )
        return Redis.from_pool(pool)
