"""Tokens for SASL OAUTHBEARER: from an OAuth 2 token endpoint, from Amazon MSK's signer, or from a function.

Failures are raised as aiokafka's errors, since they pass through its connection code.
"""

import asyncio
import ipaddress
import math
import pkgutil
import ssl
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote_plus, urlsplit

import msgspec
from aiokafka import errors
from aiokafka.abc import AbstractTokenProvider
lazy import httpx

from ...core.errors import UsageError

OAUTH_OPTIONS = (
    "oauth_token_url",
    "oauth_client_id",
    "oauth_client_secret",
    "oauth_scope",
    "oauth_cafile",
    "oauth_extensions",
    "oauth_provider",
    "aws_region",
)
TOKEN_TIMEOUT_SECONDS = 8.0
REFRESH_FRACTION = 0.8  # Of a token's lifetime, as in Kafka's `sasl.login.refresh.window.factor`.
# RFC 6749, section 5.2. No other text of a response is shown, since it may repeat the secret.
_ERROR_CODES = (
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
)

type Token = tuple[str, float]  # With its lifetime in seconds.


class _TokenResponse(msgspec.Struct):
    access_token: str
    expires_in: float = 0.0


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Shares one token among the connections of an address."""

    def __init__(self, options: Mapping[str, str], hosts: str) -> None:
        self._fetch_token = _select_token_source(options, hosts)
        pairs = [pair.partition("=") for pair in options.get("oauth_extensions", "").split(",") if pair]
        if not all(name.isalpha() and value for name, _, value in pairs):
            raise UsageError("oauth_extensions takes NAME=VALUE,NAME=VALUE, with only letters in a name")
        self._extensions = {name: value for name, _, value in pairs}
        self._token = ""
        self._refresh_at = -math.inf
        self._lock = asyncio.Lock()

    async def token(self) -> str:
        async with self._lock:
            if time.time() >= self._refresh_at:
                self._token, lifetime = await self._fetch_token()
                self._refresh_at = time.time() + REFRESH_FRACTION * lifetime
            return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions


def _select_token_source(options: Mapping[str, str], hosts: str) -> Callable[[], Awaitable[Token]]:
    provider = options.get("oauth_provider")
    if bool(provider) == ("oauth_token_url" in options):
        raise UsageError("OAUTHBEARER needs either oauth_token_url or oauth_provider")
    if not provider:
        _validate_endpoint(options)
        return partial(_request_token, options, _create_ssl_context(options.get("oauth_cafile")))
    if provider == "aws-msk":
        return partial(_call_provider, provider, _load_msk_signer(options.get("aws_region"), hosts))
    try:
        return partial(_call_provider, provider, pkgutil.resolve_name(provider))
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"oauth_provider is aws-msk or MODULE:FUNCTION, not {provider!r}: {error}") from None


def _validate_endpoint(options: Mapping[str, str]) -> None:
    if not {"oauth_client_id", "oauth_client_secret"} <= options.keys():
        raise UsageError("oauth_token_url needs oauth_client_id and oauth_client_secret")
    with suppress(ValueError):
        url = urlsplit(options["oauth_token_url"])
        if url.hostname and url.scheme == "https":
            return
        if url.scheme == "http" and (
            url.hostname == "localhost" or ipaddress.ip_address(url.hostname or "").is_loopback
        ):
            return
    raise UsageError("oauth_token_url must start with https://, or with http:// for a loopback address")


def _create_ssl_context(cafile: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=cafile)
    except OSError as error:
        raise UsageError(f"cannot load oauth_cafile {cafile}: {error.strerror or error}") from None


async def _request_token(options: Mapping[str, str], ssl_context: ssl.SSLContext) -> Token:
    """The client credentials grant of RFC 6749, section 4.4."""
    form = {"grant_type": "client_credentials"}
    if scope := options.get("oauth_scope"):
        form["scope"] = scope
    auth = quote_plus(options["oauth_client_id"]), quote_plus(options["oauth_client_secret"])
    try:
        async with httpx.AsyncClient(verify=ssl_context, timeout=TOKEN_TIMEOUT_SECONDS) as client:
            response = await client.post(options["oauth_token_url"], data=form, auth=auth)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise errors.KafkaConnectionError(
            f"the token endpoint failed: {str(error) or type(error).__name__}"
        ) from None
    answer = f"the token endpoint answered HTTP {response.status_code}"
    if response.is_server_error or response.status_code == httpx.codes.TOO_MANY_REQUESTS:
        raise errors.KafkaConnectionError(answer)
    with suppress(msgspec.DecodeError):
        token = msgspec.json.decode(response.content, type=_TokenResponse, strict=False)
        return token.access_token, token.expires_in
    error_code = next((code for code in _ERROR_CODES if code in response.text), "no access_token")
    raise errors.AuthenticationFailedError(f"{answer} ({error_code})")


def _load_msk_signer(region: str | None, hosts: str) -> Callable[[], Any]:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        raise UsageError("oauth_provider=aws-msk needs an extra: pip install 'drumlin[msk]'") from None
    # A broker's name ends in REGION.amazonaws.com.
    prefix, is_aws, _ = hosts.partition(".amazonaws.com")
    if not (region or is_aws):
        raise UsageError("oauth_provider=aws-msk needs aws_region, since the broker's name has no region")
    return partial(MSKAuthTokenProvider.generate_auth_token, region or prefix.rpartition(".")[2])


async def _call_provider(name: str, get_token: Callable[[], Any]) -> Token:
    """`get_token` may block. It returns the token, alone or first in a tuple, and does its own caching."""
    try:
        result = await asyncio.to_thread(get_token)
    except Exception as error:  # Its text may hold a secret.
        raise errors.AuthenticationFailedError(
            f"oauth_provider {name} raised {type(error).__name__}"
        ) from None
    token = result[0] if isinstance(result, tuple) and result else result
    if not isinstance(token, str):
        raise errors.AuthenticationFailedError(
            f"oauth_provider {name} returned {type(token).__name__}, not str"
        )
    return token, 0.0
