"""A source whose messages are converted to JSON as they are read."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

from msgspec import structs

from ...core.batch import EMPTY_BATCH, Batch
from ...core.decoding.message_buffer import MessageBuffer
from ...core.decoding.plain_text import PlainTextConverter
from ...core.errors import UnavailableError
from ...core.ports import ConsumerGroup, Position, RemoteSource, SourceStatus

DECODE_WAIT_SECONDS = 0.5  # After this, `read` returns, so that checkpoints and heartbeats continue.
RETRY_INTERVAL_SECONDS = 0.5
TEXT_SURPLUS_KEY = "text_surplus"  # In a position, unless it is 0.


class MessageDecoder(Protocol):
    allows_text: bool  # Whether a message may be a line of a plain-text log.

    def list_enum_names(self) -> frozenset[str]:
        """Return the dotted names of the enums in the schemas that have been used."""

    async def connect(self) -> None: ...

    def is_needed(self, messages: Sequence[bytes]) -> bool:
        """Return False if `decode_messages` would return `messages` unchanged."""

    async def decode_messages(self, messages: Sequence[bytes]) -> Sequence[bytes]:
        """Return each message as JSON, or marked invalid. An outage raises `UnavailableError`."""

    async def close(self) -> None: ...


class DecodingSource:
    """Implements `RemoteSource` and `SourceWrapper`.

    While a batch waits for its schemas, nothing more is read and the positions stay before it.
    """

    def __init__(self, source: RemoteSource, decoder: MessageDecoder) -> None:
        self.identity = source.identity
        self.is_finite = source.is_finite
        self.inner = source
        self._decoder = decoder
        self._text_converter = PlainTextConverter({})
        self._group = source if isinstance(source, ConsumerGroup) else None
        self._pending: asyncio.Task[Batch] | None = None
        self._pending_count = 0
        self._pending_positions: dict[int, Position] = {}
        self._outage: UnavailableError | None = None

    @property
    def status(self) -> SourceStatus:
        status = self.inner.status
        if not self._pending:
            return status
        return status._replace(
            is_reachable=status.is_reachable and not self._outage, lag=(status.lag or 0) + self._pending_count
        )

    async def connect(self) -> None:
        await self.inner.connect()
        await self._decoder.connect()

    async def seek(self, positions: dict[int, Position | None], *, resync: bool) -> None:
        self._discard_pending()
        positions = {partition: position and dict(position) for partition, position in positions.items()}
        self._text_converter = PlainTextConverter(
            {partition: item.pop(TEXT_SURPLUS_KEY, 0) for partition, item in positions.items() if item}
        )
        await self.inner.seek(positions, resync=resync)

    async def read(self, limit: int, timeout: float) -> Batch | None:
        batch = await self._read_decoded(limit, timeout)
        if batch and self._decoder.allows_text:
            batch.messages = self._text_converter.convert_messages(batch.messages, batch.partitions)
        return batch

    def get_positions(self) -> dict[int, Position]:
        positions = self._pending_positions if self._pending else self.inner.get_positions()
        surpluses = self._text_converter.text_surpluses
        return {
            partition: position | {TEXT_SURPLUS_KEY: surpluses[partition]}
            if surpluses[partition]
            else position
            for partition, position in positions.items()
        }

    async def is_exhausted(self) -> bool:
        return not self._pending and await self.inner.is_exhausted()

    async def close(self) -> None:
        self._discard_pending()
        await asyncio.gather(self.inner.close(), self._decoder.close())

    async def _read_decoded(self, limit: int, timeout: float) -> Batch | None:
        if not self._pending:
            positions = self.inner.get_positions()
            batch = await self.inner.read(limit, timeout)
            if batch:
                batch.messages = MessageBuffer.from_messages(batch.messages)  # Every later step needs one.
            if not (batch and self._decoder.is_needed(batch.messages)):
                return batch
            self._pending = asyncio.create_task(self._decode_batch(batch))
            self._pending_count, self._pending_positions = len(batch), positions
        elif self._group:
            self._group.check_assignment()
        await asyncio.wait([self._pending], timeout=DECODE_WAIT_SECONDS)
        if self._pending.done():
            batch, self._pending = self._pending.result(), None
            return batch
        if self._outage:
            raise UnavailableError(str(self._outage))
        return EMPTY_BATCH

    def _discard_pending(self) -> None:
        if self._pending:
            self._pending.cancel()
        self._pending = self._outage = None

    async def _decode_batch(self, batch: Batch) -> Batch:
        while True:
            try:
                messages = await self._decoder.decode_messages(batch.messages)
            except UnavailableError as error:
                self._outage = error
                await asyncio.sleep(RETRY_INTERVAL_SECONDS)
            else:
                self._outage = None
                return structs.replace(batch, messages=messages, enum_names=self._decoder.list_enum_names())
