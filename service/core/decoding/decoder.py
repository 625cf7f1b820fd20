"""Decodes a batch of messages into feature rows, with their ids, times and failures."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from ....models.arrays import FloatArray, IntArray
from ....models.fields import FieldOptions, NoUsableFieldsError, Role, Schema
from ....models.fields.encoded_batch import EncodedBatch
from ....models.fields.flattening import FlatEvent, UnusableEventError, flatten_event
from ....models.fields.raw_columns import ObjectArray
from ....models.fields.time_parsing import parse_time
from ....models.text.embedding import TextModelChangedError, TextModelError
from ..errors import IncompatibleStateError, InvalidInputError
from .field_extraction import extract_field
from .json_parser import DecodeFailure, find_parse_failures, parse_event
from .json_scanner import Scanner
from .message_buffer import MessageBuffer
from .table_rows import TableRows

MAX_CHUNK_VALUES = 2**19  # Scanned at once, which bounds the memory that wide events take.
MIN_CHUNK_MESSAGES = 1024  # Each chunk has a fixed cost for each field.
NO_USABLE_VALUE = "has no usable value in any known field"
_ID_TYPES = frozenset({str, int, float, type(None)})


@dataclass
class FeatureBlock:
    """Consecutive usable events that share their columns. `ids` and `times` are computed on first use."""

    rows: IntArray  # Each event's index among the messages.
    encoded: EncodedBatch
    hidden_names: list[str]  # The fields to omit from a stored event.
    _ids: ObjectArray | None = None
    _parse_times: Callable[[IntArray], FloatArray] | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def matrix(self) -> FloatArray:
        return self.encoded.matrix

    @property
    def columns(self) -> list[str]:
        return self.encoded.columns

    @property
    def is_embedding(self) -> bool:
        """Whether most columns are the components of vectors."""
        roles = [column.role for column in self.encoded.transformer.columns]
        return 2 * roles.count(Role.VECTOR) > len(roles)

    @property
    def values(self) -> FloatArray:
        """The fields in their own units."""
        return self.encoded.values

    @cached_property
    def ids(self) -> list[Any] | None:
        if self._ids is None:
            return None
        ids: list[Any] = self._ids.tolist()
        if _ID_TYPES.issuperset(map(type, ids)):
            return ids
        return [value if type(value) in _ID_TYPES else None for value in ids]

    @cached_property
    def times(self) -> FloatArray | None:
        return self._parse_times(self.rows) if self._parse_times else None

    def take(self, indices: slice | IntArray) -> FeatureBlock:
        ids = None if self._ids is None else self._ids[indices]
        return FeatureBlock(
            self.rows[indices],
            self.encoded.take(indices),
            self.hidden_names,
            ids,
            self._parse_times,
        )


class DecodeResult(NamedTuple):
    blocks: list[FeatureBlock]
    failures: list[DecodeFailure]


class Decoder:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._scanner = Scanner(schema)
        self._saw_unknown_fields = False

    @classmethod
    def from_messages(cls, messages: Sequence[bytes], options: FieldOptions) -> Self:
        """Infer the schema from `messages`. They must then be decoded like any other batch."""
        events = _flatten_usable_events(messages)
        if (first_event := next(events, None)) is None:
            reasons = Counter(failure.reason for failure in find_parse_failures(messages))
            cause = f"; the commonest reason is that it {reasons.most_common(1)[0][0]}" if reasons else ""
            raise NoUsableFieldsError(f"none of the first {len(messages):,} events can be read{cause}")
        with _translate_text_errors():
            return cls(Schema.from_events(chain([first_event], events), options, reads_text=True))

    def decode(self, messages: Sequence[bytes], *, learning: bool = True) -> DecodeResult:
        """Without `learning`, the schema does not change and there is at most one block."""
        result, start = DecodeResult([], []), 0
        while start < len(messages):
            end = start + self._get_chunk_size() if learning else len(messages)
            block, failures, start = self._decode_chunk(messages, start, end, learning)
            if len(block):
                result.blocks.append(block)
            result.failures.extend(failures)
        return result

    def _get_chunk_size(self) -> int:
        schema, limit = self.schema, max(MAX_CHUNK_VALUES // self.schema.width, MIN_CHUNK_MESSAGES)
        if self._saw_unknown_fields:  # A new field ends a block, and the rest of the chunk is scanned again.
            limit = schema.events_until_admission if schema.is_wide else MIN_CHUNK_MESSAGES
        return min(schema.events_until_selection, limit)

    def _decode_chunk(
        self, messages: Sequence[bytes], start: int, end: int, learning: bool
    ) -> tuple[FeatureBlock, list[DecodeFailure], int]:
        """Decode `messages[start:end]` up to the first schema change. Also return the next start."""
        schema, chunk = self.schema, messages[start:end]
        raw_batch, reasons = self._scanner.scan_messages(chunk)
        self._saw_unknown_fields = bool(raw_batch.unknown_fields)
        rows = np.arange(len(chunk))
        if reasons:
            rows = np.delete(rows, list(reasons))
        ids = schema.read_column(raw_batch, schema.id_path, len(rows))
        with _translate_text_errors():
            hidden_names, encoded = schema.hidden_names, schema.encode_batch(raw_batch, learning=learning)
        values = encoded.values
        consumed_count = len(chunk) if len(values) == len(rows) else int(rows[len(values)])
        rows = rows[: len(values)]
        block = FeatureBlock(
            rows + start,
            encoded,
            hidden_names,
            None if ids is None else ids[: len(values)],
            partial(self._parse_times, messages) if schema.time_path else None,
        )
        if not encoded.value_counts.all():
            is_empty = schema.find_empty_rows(encoded)
            reasons |= dict.fromkeys(rows[is_empty].tolist(), NO_USABLE_VALUE)
            block = block.take(np.flatnonzero(~is_empty))
        failures = [
            DecodeFailure.from_message(start + row, reasons[row], chunk[row])
            for row in sorted(reasons)
            if row < consumed_count
        ]
        return block, failures, start + consumed_count

    def _parse_times(self, messages: Sequence[bytes], rows: IntArray) -> FloatArray:
        """Only a half-life in time needs them, so the scanner does not extract them."""
        field_name = ".".join(self.schema.time_path or ())
        indexable = messages if isinstance(messages, TableRows) else MessageBuffer.from_messages(messages)
        values = extract_field(indexable[rows], field_name)
        return np.array([parse_time(value, self.schema.time_unit) for value in values])


def _flatten_usable_events(messages: Sequence[bytes]) -> Iterator[FlatEvent]:
    for message in messages:
        with suppress(UnusableEventError):
            yield flatten_event(parse_event(message))


@contextmanager
def _translate_text_errors() -> Iterator[None]:
    try:
        yield
    except TextModelChangedError as error:
        raise IncompatibleStateError(str(error)) from None
    except TextModelError as error:
        raise InvalidInputError(str(error)) from None
