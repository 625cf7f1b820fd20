"""Binds an address and serves the application until it is stopped."""

import asyncio
import contextlib
import ipaddress
import socket
import time
from collections.abc import Generator

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from ..core.errors import UsageError
from ..storage.repository import ModelRepository
from .app import create_app
from .auth import AuthMiddleware

MAX_CONNECTIONS = 256  # Well under the usual limit of 1,024 open files, which the worker shares.
SHUTDOWN_TIMEOUT_SECONDS = 2


class _EvictingProtocol(H11Protocol):
    """At MAX_CONNECTIONS, a new connection closes the one that has been silent longest.

    uvicorn's own limit would refuse every request, health probes included, until idle clients leave.
    """

    last_received_at = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.last_received_at = time.monotonic()
        if len(self.connections) >= MAX_CONNECTIONS:
            peers = [peer for peer in self.connections if isinstance(peer, _EvictingProtocol)]
            evicted = min(peers, key=lambda peer: (peer.is_responding, peer.last_received_at))
            self.connections.discard(evicted)
            evicted.transport.abort()
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self.last_received_at = time.monotonic()
        super().data_received(data)

    @property
    def is_responding(self) -> bool:
        """Whether a whole request has arrived and its response is unfinished, as for a stream of reports."""
        return bool(self.cycle and not (self.cycle.more_body or self.cycle.response_complete))


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None]:
        """The caller handles signals, since it must commit a checkpoint first."""
        yield


async def serve_api(
    repository: ModelRepository, host: str, port: int, token: str | None = None, *, stop: asyncio.Event
) -> None:
    """Serve until `stop` is set. An unusable address raises `UsageError` before the first await."""
    with _bind_socket(host, port, token) as listener:
        app = AuthMiddleware(
            create_app(repository, stop), token, is_loopback=_is_loopback(listener.getsockname()[0])
        )
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            http=_EvictingProtocol,
            backlog=MAX_CONNECTIONS,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        server = _Server(config)

        async def exit_on_stop() -> None:
            await stop.wait()
            server.should_exit = True

        watcher = asyncio.create_task(exit_on_stop())
        try:
            await server.serve([listener])
        finally:
            watcher.cancel()


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def _bind_socket(host: str, port: int, token: str | None) -> socket.socket:
    try:
        candidates = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(candidates, key=lambda entry: entry[0] != socket.AF_INET)
        if not token and not _is_loopback(str(address[0])):
            raise UsageError(
                f"{host} can be reached from other machines, so the API needs a token there: "
                "set DRUMLIN_TOKEN, or listen on 127.0.0.1"
            )
        bound_socket = socket.create_server(address, family=family)
    except (OSError, UnicodeError, OverflowError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0].lower()
        raise UsageError(
            f"cannot listen on {host}:{port}: {cause}; choose another address with --http"
        ) from None
    # asyncio disables Nagle's algorithm only for sockets that name TCP as their protocol.
    return socket.socket(family, kind, protocol, bound_socket.detach())
