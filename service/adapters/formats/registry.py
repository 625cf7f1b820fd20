"""A client for the two read routes of a Confluent-compatible schema registry."""

import re
import ssl
from http import HTTPStatus
from typing import Any, NamedTuple, Self
from urllib.parse import quote
from uuid import UUID

import httpx
import msgspec

from ...core.errors import DrumlinError, UnavailableError, UsageError
from ..addresses import Url, expand_path
from .base import InvalidSchemaError, SchemaDocument

REQUEST_TIMEOUT_SECONDS = 5.0
MAX_REFERENCES = 1000
PROBE_ROUTE = "schemas/ids/0"  # No schema has this id. With access control, the answer may be 403.
TLS_OPTIONS = ("ssl_cafile", "ssl_certfile", "ssl_keyfile", "ssl_password")
NOT_FOUND_CODES = (40401, 40402, 40403)  # Of a subject, a version and a schema.
_TRANSIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Response(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


class _ErrorResponse(msgspec.Struct):
    error_code: int


class _Endpoint(NamedTuple):
    base_url: str  # Without credentials.
    client: httpx.AsyncClient

    @classmethod
    def parse(cls, address: str) -> Self:
        try:
            url = Url.parse(address)
        except UsageError:
            url = None
        if not url or url.scheme not in ("http", "https") or "," in url.hosts:
            raise UsageError("--schema-registry takes http://host:8081 or https://user:password@host")
        if not set(url.query) <= set(TLS_OPTIONS):
            raise UsageError(f"--schema-registry takes only these parameters: {', '.join(TLS_OPTIONS)}")
        if url.query and url.scheme != "https":
            raise UsageError("--schema-registry has TLS parameters, so it must start with https://")
        client = httpx.AsyncClient(
            auth=(url.username or "", url.password or "") if url.username or url.password else None,
            verify=_create_tls_context(url.query),
            timeout=REQUEST_TIMEOUT_SECONDS,
            headers={"Accept": "application/vnd.schemaregistry.v1+json, application/json"},
        )
        return cls(f"{url.scheme}://{url.hosts}/{url.path}".rstrip("/"), client)


class SchemaRegistryClient:
    """Before the first schema arrives, a refusal is a `UsageError`. Later it is an outage like any other."""

    def __init__(self, addresses: str) -> None:
        """`addresses` are one URL, or several replicas separated by commas."""
        self._endpoints = list(map(_Endpoint.parse, re.split(r",\s*(?=https?://)", addresses.strip())))
        self._is_verified = False

    async def check_access(self) -> None:
        """Raise `UsageError` for wrong credentials or a TLS failure."""
        await self._fetch_route(PROBE_ROUTE, {})

    async def fetch_schema(self, schema_id: int | UUID) -> SchemaDocument | None:
        """Return None if the registry has no such schema."""
        route = f"schemas/{'guids' if isinstance(schema_id, UUID) else 'ids'}/{schema_id}"
        parameters: dict[str, str] = {}
        response = await self._fetch_route(route, parameters)
        if response and response.schema_type == "PROTOBUF":
            parameters["format"] = "serialized"  # Some registries refuse this for the other types.
            response = await self._fetch_route(route, parameters)
        if response is None:
            return None
        references: dict[str, str] = {}
        await self._fetch_references(response, parameters | {"deleted": "true"}, references, set())
        return SchemaDocument(response.schema_type or "AVRO", response.schema, references)

    async def close(self) -> None:
        for endpoint in self._endpoints:
            await endpoint.client.aclose()

    async def _fetch_references(
        self, parent: _Response, parameters: dict[str, str], texts: dict[str, str], visited: set[str]
    ) -> None:
        for reference in parent.references or ():
            if reference.name in visited:
                continue
            visited.add(reference.name)
            if len(visited) > MAX_REFERENCES:
                raise InvalidSchemaError(f"it has more than {MAX_REFERENCES:,} references")
            route = f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"
            if not (child := await self._fetch_route(route, parameters)):
                raise InvalidSchemaError(f"the registry lacks its reference {reference.subject}")
            await self._fetch_references(child, parameters, texts, visited)
            texts[reference.name] = child.schema

    async def _fetch_route(self, route: str, parameters: dict[str, str]) -> _Response | None:
        """Try each replica once, starting with the one that answered last."""
        for _ in self._endpoints[1:]:
            try:
                return await self._request_route(self._endpoints[0], route, parameters)
            except UnavailableError:
                self._endpoints.append(self._endpoints.pop(0))
        return await self._request_route(self._endpoints[0], route, parameters)

    async def _request_route(
        self, endpoint: _Endpoint, route: str, parameters: dict[str, str]
    ) -> _Response | None:
        name = f"the schema registry at {httpx.URL(endpoint.base_url).netloc.decode()}"
        try:
            response = await endpoint.client.get(f"{endpoint.base_url}/{route}", params=parameters)
        except (httpx.HTTPError, ssl.SSLError) as error:
            if tls_error := _find_tls_refusal(error):
                raise self._create_refusal(
                    f"TLS with {name} failed ({tls_error}): check the scheme, ssl_cafile and ssl_certfile"
                ) from None
            raise UnavailableError(f"{name} is unreachable ({type(error).__name__})") from None
        status = response.status_code
        if response.is_server_error or status in _TRANSIENT_STATUSES:
            raise UnavailableError(f"{name} answered with HTTP {status}")
        if route == PROBE_ROUTE and status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            return None
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise self._create_refusal(
                f"{name} refused the credentials for {route} (HTTP {status}): "
                "put user:password@ before the host in its URL"
            )
        try:
            if response.is_success:
                schema = msgspec.json.decode(response.content, type=_Response)
                self._is_verified = True
                return schema
            if msgspec.json.decode(response.content, type=_ErrorResponse).error_code in NOT_FOUND_CODES:
                return None
        except msgspec.DecodeError:
            pass
        raise self._create_refusal(f"{name} answered {route} with HTTP {status} and no schema: check its URL")

    def _create_refusal(self, message: str) -> DrumlinError:
        return UnavailableError(message) if self._is_verified else UsageError(message)


def _create_tls_context(options: dict[str, str]) -> ssl.SSLContext:
    paths: dict[str, Any] = {
        name: expand_path(path) for name, path in options.items() if name.endswith("file")
    }
    try:
        context = ssl.create_default_context(cafile=paths.get("ssl_cafile"))
        if "ssl_certfile" in paths:
            password = options.get("ssl_password", "")  # With None, OpenSSL would prompt for it.
            context.load_cert_chain(paths["ssl_certfile"], paths.get("ssl_keyfile"), password)
    except OSError as error:
        raise UsageError(f"cannot load the TLS files of --schema-registry: {error.strerror}") from None
    return context


def _find_tls_refusal(error: BaseException | None) -> str | None:
    """Return the reason of a TLS error among the causes, unless it is only a lost connection."""
    while error is not None:
        if type(error) in (ssl.SSLError, ssl.SSLCertVerificationError):
            return str(getattr(error, "verify_message", None) or getattr(error, "reason", None))
        error = error.__cause__ or error.__context__
    return None
