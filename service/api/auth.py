"""Checks the host, origin and bearer token of every request, and adds security headers to responses."""

import hmac
import ipaddress
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

import msgspec

from .schemas import Problem

Message = dict[str, Any]
Send = Callable[[Message], Awaitable[None]]

# These expose no stream data. Probes send no token, and the page must load to ask for one.
PUBLIC_PATHS = {"/", "/healthz", "/readyz", "/openapi.json"}
SAFE_METHODS = {"GET", "HEAD", "OPTIONS"}

SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
]


class AuthMiddleware:
    """ASGI middleware around the whole application, so that no route can be added outside it."""

    def __init__(self, app: Callable[..., Awaitable[None]], token: str | None, *, is_loopback: bool) -> None:
        self._app = app
        self._token = token
        self._is_loopback = is_loopback

    async def __call__(self, scope: Message, receive: Any, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *SECURITY_HEADERS]
            await send(message)

        headers = dict(scope["headers"])
        if self._is_loopback and not _is_loopback_host(headers.get(b"host", b"").decode("latin-1")):
            # Prevents DNS rebinding, in which a web page resolves its own name to 127.0.0.1.
            await _send_error(
                send_with_headers, 403, "The Host header must be localhost or a loopback address."
            )
        elif scope["method"] not in SAFE_METHODS and _is_cross_origin(headers):
            await _send_error(
                send_with_headers, 403, f"A page of another origin may not send {scope['method']} requests."
            )
        elif not _is_public_path(scope["path"]) and not self._is_authorized(
            headers.get(b"authorization", b"")
        ):
            await _send_error(
                send_with_headers, 401, "Send the token as the header 'Authorization: Bearer TOKEN'."
            )
        else:
            await self._app(scope, receive, send_with_headers)

    def _is_authorized(self, authorization: bytes) -> bool:
        if not self._token:
            return True
        scheme, _, token = authorization.partition(b" ")
        return scheme.lower() == b"bearer" and hmac.compare_digest(token.strip(), self._token.encode())


def _is_public_path(path: str) -> bool:
    return path in PUBLIC_PATHS or path.startswith("/static/")


def _is_loopback_host(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _is_cross_origin(headers: dict[bytes, bytes]) -> bool:
    """Browsers send Sec-Fetch-Site to loopback and over HTTPS, and otherwise Origin. Others send neither."""
    if site := headers.get(b"sec-fetch-site"):
        return site != b"same-origin"
    return b"origin" in headers and headers[b"origin"].partition(b"://")[2] != headers.get(b"host")


async def _send_error(send: Send, status: int, message: str) -> None:
    headers = [(b"content-type", b"application/json")]
    if status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": msgspec.json.encode(Problem(status, message))})
