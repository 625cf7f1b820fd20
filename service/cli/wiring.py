"""Creates the adapter for each address. A new source or destination is registered here."""

import logging
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from ..adapters.addresses import REDIS_SCHEMES, Url, expand_path, get_scheme, redact_secrets
from ..adapters.tables import find_table_path
from ..core.errors import UsageError
from ..core.ports import Destination, RemoteSource, Source
from ..core.settings import DestinationSettings
lazy from ..adapters.files.destination import create_file_destination
lazy from ..adapters.files.source import create_file_source
lazy from ..adapters.formats.decoder import create_message_decoder
lazy from ..adapters.formats.source import DecodingSource
lazy from ..adapters.kafka.client import KafkaAddress
lazy from ..adapters.kafka.destination import KafkaDestination
lazy from ..adapters.kafka.source import KafkaSource
lazy from ..adapters.redis.stream_destination import RedisStreamDestination
lazy from ..adapters.redis.stream_source import RedisStreamSource
lazy from ..adapters.tables.destination import TableDestination
lazy from ..adapters.webhook import WebhookDestination

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class AdapterFactory:
    """Must be used inside the event loop. It imports only the client libraries that are needed."""

    kafka_options: Mapping[str, str] = field(default_factory=dict)
    webhook_secret: str | None = None
    schema_registry: str | None = None
    schema_file: str | None = None

    def compute_schema_checksum(self) -> int:
        """Cover the schema file's content, and the registry's address without its credentials."""
        data = f"{redact_secrets(self.schema_registry or '')}{self.schema_file or ''}".encode()
        if self.schema_file:
            with suppress(OSError):  # `create_source` reports it.
                data += expand_path(self.schema_file.partition("#")[0]).read_bytes()
        return zlib.crc32(data)

    def create_source(self, address: str) -> Source:
        if get_scheme(address) is None:
            if self.schema_file:
                log.warning("--schema applies to topics and streams: a file's format is detected")
            return create_file_source(str(expand_path(address)))
        if "://" in (self.schema_file or ""):
            raise UsageError("--schema takes a file: give a registry's URL to --schema-registry")
        decoder = create_message_decoder(self.schema_registry, self.schema_file)
        return DecodingSource(self._create_remote_source(address), decoder)

    def _create_remote_source(self, address: str) -> RemoteSource:
        scheme = get_scheme(address)
        if scheme == "kafka":
            return KafkaSource(KafkaAddress.parse(Url.parse(address), self.kafka_options))
        if scheme in REDIS_SCHEMES:
            return RedisStreamSource(Url.parse(address))
        raise UsageError(
            f"a source is a file, -, kafka://... or redis://...?stream=key, not {redact_secrets(address)}"
        )

    def create_destination(self, settings: DestinationSettings) -> Destination:
        if table_path := find_table_path(settings):
            return TableDestination(table_path)
        scheme = get_scheme(settings.address)
        if scheme is None:
            return create_file_destination(settings.address)
        if scheme == "kafka":
            return KafkaDestination(KafkaAddress.parse(Url.parse(settings.address), self.kafka_options))
        if scheme in REDIS_SCHEMES:
            return RedisStreamDestination(Url.parse(settings.address))
        return WebhookDestination(settings.address, self.webhook_secret)
