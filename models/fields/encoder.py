"""The service's encoding of raw events, as a River transformer."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

from river import base
lazy import narwhals

from .._features import Event
from ..base import State
from .field import Field
from .flattening import FlatEvent, flatten_event
from .options import FieldOptions
from .schema import NoUsableFieldsError, Schema

# Fewer events cannot reveal an identifier or a counter, so until then only fractions are encoded.
MIN_EVENTS_FOR_ROLES = 10


class FieldEncoder(base.Transformer):
    """Encodes raw, nested events as numeric features for a clusterer.

    Each field's role is inferred from the first `warm_up` events; until then the roles are provisional.
    Identifiers, counters, timestamps and free text are dropped, and heavy-tailed amounts are log-scaled. A
    category, flag or tag is encoded only once it is found to depend on other fields, so an independent one
    creates no clusters. Secrets and personal data are redacted. Missing values are omitted from the result.

    Parameters
    ----------
    features
        Use only these fields. Names are dotted, and a name covers all that is nested under it.
    ignore
        Leave these fields out.
    roles
        Roles to use in place of the inferred ones, such as `{"zip": "category"}`.
    warm_up
        The number of events from which roles are decided.
    reveal
        Treat these fields as not sensitive.

    Attributes
    ----------
    fields
        Each field's `name`, `role` and `reason`, and whether it is `used`.

    Examples
    --------
    >>> encoder = FieldEncoder()
    >>> for n in range(100):
    ...     size = 5.5 + n % 7 + 20 * (n % 2)
    ...     encoder.learn_one({"id": f"e{n}", "order": {"size": size, "via": ["web", "api"][n % 2]}})
    >>> {field.name: str(field.role) for field in encoder.fields}
    {'id': 'identifier', 'order.size': 'number', 'order.via': 'category'}
    >>> encoder.transform_one({"id": "e100", "order": {"size": "7.5", "via": "web"}})
    {'order.size': 7.5, 'order.via=web': 1.0}
    """

    def __init__(
        self,
        features: Sequence[str] | None = None,
        ignore: Sequence[str] | None = None,
        roles: Mapping[str, str] | None = None,
        warm_up: int = 100,
        reveal: Sequence[str] | None = None,
    ) -> None:
        if warm_up < 1:
            raise ValueError(f"warm_up must be at least 1, not {warm_up}")
        self.features = features
        self.ignore = ignore
        self.roles = roles
        self.warm_up = warm_up
        self.reveal = reveal
        self._options = FieldOptions(features or (), ignore or (), roles or {}, reveal=reveal or ())
        self._warmup_buffer: list[FlatEvent] = []
        self._schema: Schema | None = None  # Provisional while `_warmup_buffer` is not empty.

    @property
    def fields(self) -> list[Field]:
        return self._schema.fields if self._schema else []

    def original(self, column: str, value: float) -> float:
        """Convert `value` of `column`, such as a coordinate of a centre, back to its field's units."""
        return self._schema.inverse_transform(column, value) if self._schema else value

    def learn_one(self, x: Event) -> None:
        """Learn from one event. Raises ValueError if `x` exceeds the limits, or if no field is usable."""
        self._learn_events([x])

    def transform_one(self, x: Event) -> dict[Any, float]:
        """Return the numeric features of `x`. Does not modify the encoder."""
        if not self._schema:
            return {}
        encoded = self._schema.encode_batch(
            self._schema.build_batch([self._flatten_event(x, self._schema)]), learning=False
        )
        pairs = zip(encoded.columns, encoded.matrix[0].tolist(), strict=True)
        return {name: value for name, value in pairs if not math.isnan(value)}

    def learn_many(self, X: Any) -> None:
        """Learn from the rows of a dataframe, with the same result as `learn_one` on each."""
        self._learn_events(convert_frame_to_events(X))

    def transform_many(self, X: Any) -> Any:
        """Return the encoded columns in a dataframe of the type of `X`, with NaN for missing values."""
        frame = narwhals.from_native(X, eager_only=True)
        columns = {}
        if self._schema:
            batch = self._schema.build_batch(
                [self._flatten_event(row, self._schema) for row in convert_frame_to_events(X)]
            )
            encoded = self._schema.encode_batch(batch, learning=False)
            columns = dict(zip(encoded.columns, encoded.matrix.T, strict=True))
        return frame.with_columns(**columns).select(list(columns)).to_native()

    def to_state(self) -> State:
        """Serialize the encoding as arrays and scalars. Raises ValueError during the warm-up."""
        if self._warmup_buffer or not self._schema:
            raise ValueError("the encoder is still warming up, so it has no encoding to save")
        return self._schema.to_state()

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore an encoder from `to_state`, or from the schema that the service stored."""
        schema = Schema.from_state(state)
        options = schema.options
        encoder = cls(
            options.features or None,
            options.ignore or None,
            options.roles or None,
            reveal=options.reveal or None,
        )
        encoder._options, encoder._schema = options, schema
        return encoder

    def _flatten_event(self, event: Event, schema: Schema | None) -> FlatEvent:
        flat_event = schema.flatten_event(event) if schema else flatten_event(event)
        return self._options.redactor.redact_flat_event(flat_event)

    def _learn_events(self, events: Sequence[Event]) -> None:
        start = 0
        if self._warmup_buffer or not self._schema:
            n_before = len(self._warmup_buffer)
            start = self.warm_up - n_before
            self._warmup_buffer += [self._flatten_event(event, None) for event in events[:start]]
            if len(self._warmup_buffer) < self.warm_up:
                if (inference_size := _get_inference_size(len(self._warmup_buffer))) > n_before:
                    self._infer_provisional_schema(self._warmup_buffer[:inference_size])
                return
            buffered, self._warmup_buffer, self._schema = self._warmup_buffer, [], None
            self._schema = Schema.from_events(buffered, self._options)
            self._schema.encode_batch(self._schema.build_batch(buffered), learning=True)
        while start < len(events):
            flat_events = [
                self._flatten_event(event, self._schema)
                for event in events[start : start + min(self._schema.events_until_selection, 4096)]
            ]
            start += len(
                self._schema.encode_batch(self._schema.build_batch(flat_events), learning=True).values
            )

    def _infer_provisional_schema(self, events: list[FlatEvent]) -> None:
        if len(events) < MIN_EVENTS_FOR_ROLES:
            events = [
                {path: value for path, value in event.items() if _is_fraction(value)} for event in events
            ]
        try:
            self._schema = Schema.from_events(events, self._options)
        except NoUsableFieldsError:
            self._schema = None


def _get_inference_size(n_events: int) -> int:
    """Return the sample size of the provisional schema. It doubles, so the total cost stays linear."""
    return (
        n_events
        if n_events < MIN_EVENTS_FOR_ROLES
        else MIN_EVENTS_FOR_ROLES << (n_events // MIN_EVENTS_FOR_ROLES).bit_length() - 1
    )


def _is_fraction(value: Any) -> bool:
    return isinstance(value, float) and not value.is_integer()


def convert_frame_to_events(X: Any) -> list[dict[str, Any]]:
    frame = narwhals.from_native(X, eager_only=True)
    null_masks = frame.select(narwhals.all().is_null()).rows()
    return [
        {
            name: None if is_null else value
            for name, value, is_null in zip(frame.columns, row, null_mask, strict=True)
        }
        for row, null_mask in zip(frame.rows(), null_masks, strict=True)
    ]
