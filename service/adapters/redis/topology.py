"""Finds the primary that serves a key: on a single server, in a Cluster, or through Sentinel."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from redis import exceptions
from redis.crc import key_slot

from ...core.errors import DrumlinError, UsageError
from ..addresses import Url
from .nodes import Credentials, NodeAddress, NodeConnections, parse_hosts

REDIS_PORT, SENTINEL_PORT = 6379, 26379
SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
SENTINEL_POLL_SECONDS = 1.0


class Topology:
    """A single server, or a primary and its replicas behind one address."""

    def __init__(self, nodes: list[NodeAddress]) -> None:
        self._nodes = nodes

    async def find_primary(self, key: str) -> NodeAddress:
        return self._nodes[0]

    def invalidate_node(self, node: NodeAddress) -> None:
        """Record that `node` has failed, or is no longer a primary."""

    def record_move(self, slot: int, node: NodeAddress) -> None:
        """Record a MOVED redirection."""

    async def close(self) -> None:
        pass


class ClusterTopology(Topology):
    def __init__(self, nodes: list[NodeAddress], connections: NodeConnections) -> None:
        super().__init__(nodes)
        self._connections = connections
        self._primaries: dict[int, NodeAddress] = {}  # By hash slot.

    async def find_primary(self, key: str) -> NodeAddress:
        slot = key_slot(key.encode())
        if slot not in self._primaries:
            self._primaries[slot] = await _query_any_node(
                self._nodes, lambda node: self._query_slot(node, slot)
            )
        return self._primaries[slot]

    def invalidate_node(self, node: NodeAddress) -> None:
        self._primaries = {slot: primary for slot, primary in self._primaries.items() if primary != node}
        self._nodes.sort(key=node.__eq__)

    def record_move(self, slot: int, node: NodeAddress) -> None:
        self._primaries[slot] = node
        _add_nodes(self._nodes, [node])

    async def _query_slot(self, node: NodeAddress, slot: int) -> NodeAddress:
        primary = None
        for first, last, *members in await self._connections.send_command(node, "CLUSTER", "SLOTS"):
            # An empty host stands for that of the node that answers.
            addresses = [NodeAddress((host or b"").decode() or node.host, port) for host, port, *_ in members]
            _add_nodes(self._nodes, addresses)
            if first <= slot <= last:
                primary = addresses[0]
        if primary is None:
            raise exceptions.ConnectionError(f"no node of the cluster serves hash slot {slot}")
        return primary


class SentinelTopology(Topology):
    """Polls Sentinel, since a replaced primary accepts writes until Sentinel reaches and demotes it."""

    def __init__(self, url: Url, service: str | None) -> None:
        """`service` may be None if the Sentinels monitor only one."""
        super().__init__(parse_hosts(url, SENTINEL_PORT))
        self._url = url
        self._service = service
        credentials = Credentials(*map(url.query.get, SENTINEL_OPTIONS))
        self._connections = NodeConnections(url, credentials)
        # Used once a Sentinel asks for a password and the address gives none for it.
        self._fallback = None if credentials.password else Credentials(url.username, url.password)
        self._primary: NodeAddress | None = None
        self._is_primary_stale = False
        self._poll_task = asyncio.create_task(self._poll_forever())

    async def find_primary(self, key: str) -> NodeAddress:
        if self._primary is None:
            return await self._refresh_primary()
        if self._is_primary_stale:
            # The known primary may outlive the Sentinels.
            with suppress(exceptions.ConnectionError, exceptions.TimeoutError):
                await self._refresh_primary()
        return self._primary

    def invalidate_node(self, node: NodeAddress) -> None:
        self._is_primary_stale = True
        self._nodes.append(self._nodes.pop(0))  # The first Sentinel may be partitioned from the others.

    async def close(self) -> None:
        self._poll_task.cancel()
        await self._connections.disconnect()

    async def _poll_forever(self) -> None:
        while True:
            await asyncio.sleep(SENTINEL_POLL_SECONDS)
            with suppress(exceptions.RedisError, OSError, DrumlinError):  # The known primary stays in use.
                await self._refresh_primary()

    async def _refresh_primary(self) -> NodeAddress:
        try:
            self._primary = await _query_any_node(self._nodes, self._query_primary)
        except exceptions.AuthenticationError:
            if self._fallback is None:
                raise
            await self._connections.disconnect()
            self._connections, self._fallback = NodeConnections(self._url, self._fallback), None
            return await self._refresh_primary()
        self._is_primary_stale = False
        return self._primary

    async def _query_primary(self, sentinel: NodeAddress) -> NodeAddress:
        send_command = self._connections.send_command
        self._service = self._service or await self._select_only_service(sentinel)
        address = await send_command(sentinel, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._service)
        if address is None:
            services = ", ".join(await self._list_services(sentinel)) or "none"
            raise UsageError(f"{self._url} monitors no service {self._service!r}; it monitors {services}")
        primary = NodeAddress(address[0].decode(), int(address[1]))
        if primary != self._primary:
            with suppress(exceptions.ResponseError):  # An ACL may forbid it.
                peers = map(
                    _parse_fields, await send_command(sentinel, "SENTINEL", "SENTINELS", self._service)
                )
                _add_nodes(self._nodes, [NodeAddress(peer["ip"], int(peer["port"])) for peer in peers])
        return primary

    async def _select_only_service(self, sentinel: NodeAddress) -> str:
        services = await self._list_services(sentinel)
        if len(services) != 1:
            raise UsageError(
                f"{self._url} is a Sentinel that monitors {', '.join(services) or 'no service'}: "
                f"use redis+sentinel://{self._url.hosts}/SERVICE/0"
            )
        return services[0]

    async def _list_services(self, sentinel: NodeAddress) -> list[str]:
        services = await self._connections.send_command(sentinel, "SENTINEL", "MASTERS")
        return sorted(_parse_fields(service)["name"] for service in services)


async def detect_topology(url: Url, connections: NodeConnections) -> Topology:
    """Ask the server of a `redis://` address for its mode. HELLO needs no ACL permission."""
    nodes = parse_hosts(url, REDIS_PORT)
    (reply,) = await _query_any_node(nodes, lambda node: connections.send_commands(node, ("HELLO", 2)))
    if isinstance(reply, Exception):  # Redis 5, or a proxy.
        mode = "standalone"
    else:
        mode = reply[reply.index(b"mode") + 1].decode() if b"mode" in reply else "standalone"
    if mode == "cluster":
        return ClusterTopology(nodes, connections)
    if mode == "sentinel":
        return SentinelTopology(url, None)
    if len(nodes) > 1:
        raise UsageError(f"{url} has several hosts, but is not a Redis Cluster: give the primary alone")
    return Topology(nodes)


async def _query_any_node[Result](
    nodes: list[NodeAddress], query: Callable[[NodeAddress], Awaitable[Result]]
) -> Result:
    """Return the first answer. Unreachable nodes move to the end of `nodes`."""
    errors = []
    for node in list(nodes):
        try:
            return await query(node)
        except exceptions.AuthenticationError:
            raise
        except (exceptions.ConnectionError, exceptions.TimeoutError) as error:
            errors.append(error)
            nodes.sort(key=node.__eq__)
    raise errors[0]


def _add_nodes(nodes: list[NodeAddress], discovered: list[NodeAddress]) -> None:
    nodes[:] = dict.fromkeys([*nodes, *discovered])


def _parse_fields(reply: list[bytes]) -> dict[str, str]:
    return {name.decode(): value.decode() for name, value in zip(reply[::2], reply[1::2], strict=True)}
