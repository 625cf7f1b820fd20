"""The brokers, topics and security options of a Kafka address, and the translation of aiokafka's errors."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from aiokafka import errors
from aiokafka.helpers import create_ssl_context

from ...core.errors import DrumlinError, UnavailableError, UsageError
from ...core.settings import parse_seconds
from ..addresses import Url
from .oauth import OAUTH_OPTIONS, TokenProvider
from .topics import TopicSelector

OUTAGE_TIMEOUT_SECONDS = 10.0  # aiokafka retries silently and without limit.
DEFAULT_REQUEST_TIMEOUT = "30s"  # Kafka's own default. Event Hubs asks for more than 20 s.
STOP_TIMEOUT_SECONDS = 1.0

_CHOICES = {
    "security_protocol": ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    "sasl_mechanism": ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"),
    "compression": ("none", "gzip", "snappy", "lz4", "zstd"),
    "key": ("position", "input"),
}
OPTIONS = (
    *_CHOICES,
    "username",
    "password",
    "ssl_cafile",
    "ssl_certfile",
    "ssl_keyfile",
    "ssl_password",
    "group",
    "session_timeout",
    "request_timeout",
    "pattern",
    *OAUTH_OPTIONS,
)
_ADDRESS_ONLY_OPTIONS = ("key", "pattern")


class _LastErrorHandler(logging.Handler):
    """aiokafka logs every retry, and gives the cause of a failed connection nowhere else."""

    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.text = record.getMessage()


_last_error = _LastErrorHandler(logging.ERROR)
logging.getLogger("aiokafka").addHandler(_last_error)
logging.getLogger("aiokafka").propagate = False


@dataclass(frozen=True, repr=False)
class KafkaAddress:
    url: Url
    options: dict[str, str]
    topics: TopicSelector

    @classmethod
    def parse(cls, url: Url, defaults: Mapping[str, str]) -> KafkaAddress:
        for name in defaults.keys() & _ADDRESS_ONLY_OPTIONS:
            raise UsageError(f"{name} applies to one Kafka address: put ?{name}=... in it, not in --kafka")
        credentials = {"username": url.username, "password": url.password}
        options = {**defaults, **url.query, **{name: value for name, value in credentials.items() if value}}
        for name in options.keys() - OPTIONS:
            raise UsageError(f"{name!r} is not a Kafka option: choose from {', '.join(OPTIONS)}")
        for name in options.keys() & _CHOICES.keys():
            options[name] = options[name].lower() if name in ("compression", "key") else options[name].upper()
            if options[name] not in _CHOICES[name]:
                raise UsageError(
                    f"Kafka's {name} is one of {', '.join(_CHOICES[name])}, not {options[name]!r}"
                )
        return cls(url, options, TopicSelector.from_url(url))

    def format_topic(self, topic: str) -> str:
        return f"kafka://{self.url.hosts}/{topic}"

    @property
    def request_timeout(self) -> float:
        return parse_seconds("request_timeout", self.options.get("request_timeout", DEFAULT_REQUEST_TIMEOUT))

    @property
    def mechanism(self) -> str:
        has_oauth_options = any(name.startswith("oauth_") for name in self.options)
        return self.options.get("sasl_mechanism", "OAUTHBEARER" if has_oauth_options else "PLAIN")

    @property
    def protocol(self) -> str:
        """With a login the default is SASL over TLS, so no password is sent in clear text by default."""
        has_login = (
            "username" in self.options or "password" in self.options or self.mechanism == "OAUTHBEARER"
        )
        has_tls_files = any(name.startswith("ssl_") for name in self.options)
        default_protocol = "SASL_SSL" if has_login else "SSL" if has_tls_files else "PLAINTEXT"
        return self.options.get("security_protocol", default_protocol)

    def get_client_options(self) -> dict[str, Any]:
        options, protocol = self.options, self.protocol
        uses_token = protocol.startswith("SASL") and self.mechanism == "OAUTHBEARER"
        if protocol.startswith("SASL") and not uses_token and not {"username", "password"} <= options.keys():
            raise UsageError(f"{protocol} needs a username and a password for {self.url}")
        return {
            "bootstrap_servers": self.url.hosts.split(","),
            "client_id": "drumlin",
            "security_protocol": protocol,
            "ssl_context": self._create_ssl_context() if protocol.endswith("SSL") else None,
            "request_timeout_ms": int(self.request_timeout * 1000),
            "sasl_mechanism": self.mechanism,
            "sasl_oauth_token_provider": self._token_provider if uses_token else None,
            "sasl_plain_username": options.get("username"),
            "sasl_plain_password": options.get("password"),
        }

    @asynccontextmanager
    async def translate_errors(
        self,
        timeout: float = OUTAGE_TIMEOUT_SECONDS,
        *,
        is_first_request: bool = False,
        operation: str = "Read",
    ) -> AsyncIterator[None]:
        """`operation` is the one that the caller's ACL must allow on the topic."""
        _last_error.text = ""
        try:
            async with asyncio.timeout(timeout):
                yield
        except errors.TopicAuthorizationFailedError as error:
            topic = error.args[0] if error.args and isinstance(error.args[0], str) else self.url.path
            raise self.create_permission_error(operation, f"the topic {topic}") from None
        except errors.GroupAuthorizationFailedError as error:
            raise self.create_permission_error("Read", f"the consumer group {error.args[0]}") from None
        except (TimeoutError, OSError, errors.KafkaError) as error:
            cause = _last_error.text.rpartition('": ')[2] or str(error) or "no answer"
            if is_first_request and ("authentication" in cause.lower() or "sasl" in cause.lower()):
                raise UsageError(f"{self.url} refused the credentials: {cause}") from None
            is_corrupt = isinstance(error, errors.CorruptRecordException)  # Possibly only in transit.
            if isinstance(error, errors.BrokerResponseError) and not (error.retriable or is_corrupt):
                raise DrumlinError(f"{self.url} answered: {error}") from None
            if is_first_request:  # A listener that expects another protocol closes the connection.
                cause = "the connection was closed" if "Unable to bootstrap" in cause else cause
                cause += f" (security_protocol is {self.protocol})"
            raise UnavailableError(f"cannot reach {self.url}: {cause}") from None

    def create_permission_error(self, operation: str, resource: str) -> UsageError:
        return UsageError(
            f"Kafka at {self.url.hosts} denies this user access: it needs an ACL with the {operation} "
            f"permission on {resource}"
        )

    @cached_property
    def _token_provider(self) -> TokenProvider:
        return TokenProvider(self.options, self.url.hosts)

    def _create_ssl_context(self) -> ssl.SSLContext:
        files = {
            name: self.options.get(f"ssl_{name}") for name in ("cafile", "certfile", "keyfile", "password")
        }
        try:
            context: ssl.SSLContext = create_ssl_context(**files)
        except OSError as error:
            raise UsageError(f"cannot load the TLS files for {self.url}: {error.strerror or error}") from None
        return context


async def stop_client(client: Any) -> None:
    """If the broker is unreachable, aiokafka's `stop` may never return."""
    with suppress(TimeoutError, errors.KafkaError):
        await asyncio.wait_for(client.stop(), STOP_TIMEOUT_SECONDS)
