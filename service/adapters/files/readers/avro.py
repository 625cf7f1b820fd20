"""Reads Avro object container files."""

import zlib
from collections.abc import Iterator, Sequence
from io import BufferedReader
from itertools import islice
from typing import Any

lazy import fastavro

from ...formats.base import InvalidSchemaError, require_extra
from .base import InputError, Position, Reader
lazy from ...formats.avro import READ_ERRORS, AvroDeserializer, describe_read_error

FINGERPRINT = "avro_records"  # Stored as the position's `file_format`.
MAX_READ_BYTES = 2**24  # A corrupt length must not be allocated at once.


class _CountingStream:
    """Gives a pipe the `tell` that fastavro calls, and shows whether a read was cut short by the end."""

    def __init__(self, file: BufferedReader) -> None:
        self.is_at_end = False
        self._file = file
        self._offset = 0

    def read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size and (part := self._file.read(min(size - len(data), MAX_READ_BYTES))):
            data += part
        self._offset += len(data)
        self.is_at_end = len(data) < size
        return bytes(data)

    def tell(self) -> int:
        return self._offset


class AvroReader(Reader):
    """The fingerprint covers records and not bytes, since each writing of a file has a new sync marker."""

    def __init__(self, file: BufferedReader, name: str, position: Position, resumable: bool) -> None:
        super().__init__(file, name, position, resumable)
        require_extra("avro", "fastavro")
        self._file_format = FINGERPRINT
        self._blocks = self._generate_blocks()
        self._pending: Iterator[bytes] = iter(())
        if position.length and resumable:
            remaining = position.records
            while remaining and (skipped := self._read_messages(min(remaining, 4096))):
                remaining -= len(skipped)
            self._check_unchanged(position, (self._length, self._checksum))

    def _read_messages(self, max_records: int) -> Sequence[bytes]:
        messages = list(islice(self._pending, max_records))
        while len(messages) < max_records and (self._resumable or not messages):
            if (block := next(self._blocks, None)) is None:
                break
            self._pending = iter(block)
            messages += islice(self._pending, max_records - len(messages))
        data = b"".join(messages)
        self._length += len(data)
        self._checksum = zlib.crc32(data, self._checksum)
        return messages

    def _generate_blocks(self) -> Iterator[list[bytes]]:
        stream = _CountingStream(self._file)
        try:
            # With a reader's schema, which is never applied here, fastavro accepts an invalid default.
            blocks: Any = fastavro.block_reader(stream, "null")  # type: ignore[arg-type]
            deserializer = AvroDeserializer(blocks.metadata["avro.schema"])
        except (InvalidSchemaError, fastavro.schema.SchemaParseException, *READ_ERRORS) as error:
            raise InputError(f"cannot read the Avro header of {self.name}: {error}") from None
        self.bytes_read, self.enum_names = stream.tell(), deserializer.enum_names
        try:
            for block in blocks:
                yield deserializer.read_block(block.bytes_.read(), block.num_records)
                self.bytes_read = stream.tell()
        except Exception as error:  # Each codec's library has its own exception class.
            if not stream.is_at_end:
                is_codec_error = "codec" in str(error).lower()
                cause = error if is_codec_error else describe_read_error(error)
                raise InputError(
                    f"cannot read the Avro block at byte {self.bytes_read:,} of {self.name}: {cause}"
                ) from None
        if stream.tell() > self.bytes_read:
            self.has_deferred_record = True
            self.notes.append(f"{self.name} ends within an Avro block, which was left unread")
