"""The base class of the readers, and the position from which one resumes."""

import abc
import os
from collections.abc import Sequence
from dataclasses import dataclass
from io import BufferedReader
from typing import Any, NamedTuple, Self

from msgspec import structs

from .....models.persistence import read_state
from ....core.batch import Batch
from ....core.errors import DrumlinError


class InputError(DrumlinError):
    """A file or pipe that cannot be read as events."""


class EmptyInputError(InputError):
    """The file holds nothing but whitespace."""


class InputReplacedError(InputError):
    """The file no longer starts with what was read from it before."""


@dataclass(frozen=True)
class Position:
    """The number of records read, and a fingerprint of the content up to there."""

    records: int = 0
    # In bytes, after decompression and conversion to UTF-8. 0 for a pipe, which cannot resume.
    length: int = 0
    checksum: int = 0
    file_format: str = ""  # The detected format, so that appended rows are parsed the same way.

    def to_state(self) -> dict[str, Any]:
        return {
            "records": self.records,
            "length": self.length,
            "checksum": self.checksum,
            "layout": self.file_format,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        with read_state(state, "file position") as stored:
            return cls(stored["records"], stored["length"], stored["checksum"], stored["layout"])


class Chunk(NamedTuple):
    messages: Sequence[bytes]
    first: int  # The first message's record number.
    position: Position  # After the last message.
    is_provisional: bool  # One row or line without a line break: it is complete, unless the file grows.
    enum_names: frozenset[str] = frozenset()

    def to_batch(self, first_offset: int) -> Batch:
        return structs.replace(Batch.from_messages(self.messages, first_offset), enum_names=self.enum_names)


class Reader(abc.ABC):
    def __init__(self, file: BufferedReader, name: str, position: Position, resumable: bool) -> None:
        self.name = name
        self.enum_names = frozenset[str]()  # The fields that the file's schema declares as enums.
        self.size = os.fstat(file.fileno()).st_size if resumable else None
        self.bytes_read = 0
        self.notes: list[str] = []  # Warnings to show once each.
        self.has_deferred_record = False  # Whether an incomplete last record was left unread.
        # Whether the record before the position has grown, and is read again.
        self.has_revised_record = False
        self._is_provisional = False
        self._file = file
        self._resumable = resumable
        self._record_count = position.records
        self._length = self._checksum = 0
        self._file_format = ""

    def read(self, max_records: int = 4096) -> Chunk | None:
        """Return up to `max_records` messages, or None at the end. A pipe blocks only for the first."""
        messages = self._read_messages(max_records)
        if not messages:
            return None
        self._record_count += len(messages)
        fingerprint = (self._length, self._checksum, self._file_format) if self._resumable else ()
        position = Position(self._record_count, *fingerprint)
        first = self._record_count - len(messages)
        return Chunk(messages, first, position, self._is_provisional, self.enum_names)

    @abc.abstractmethod
    def _read_messages(self, max_records: int) -> Sequence[bytes]: ...

    def _check_unchanged(self, position: Position, fingerprint: tuple[int, int]) -> None:
        if fingerprint != (position.length, position.checksum):
            raise InputReplacedError(
                f"{self.name} no longer starts with the {position.records:,} records that were read from it"
            )
