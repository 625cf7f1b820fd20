"""Conversion of arrays, dataframes and lists of dicts to one matrix."""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
lazy import narwhals

from .._features import Event, Features
from ..arrays import FloatArray
from ..base import MAX_FEATURES
from ..fields import FieldOptions, NoUsableFieldsError, Schema
from ..fields.encoder import convert_frame_to_events
from ..fields.field import CATEGORICAL_ROLES
from ..fields.flattening import flatten_event
from ..statistics.sampling import sample_in_order

MAX_RAW_EVENTS = 16_384  # Raw events are encoded one at a time, so a larger window is subsampled.


def read_window(
    X: Any, columns: Sequence[Hashable] | None, fields: Mapping[Any, str], rng: np.random.Generator
) -> tuple[FloatArray, list[str], int]:
    """Return the matrix of `X`, the field name of each column, and the number of events."""
    if (
        isinstance(X, str | bytes | Mapping)
        or hasattr(type(X), "toarray")
        or not isinstance(X, Sized | Iterable)
    ):
        raise TypeError(f"X must be a dense array, a dataframe or a list of dicts, not {type(X).__name__}")
    if not isinstance(X, Sized):
        X = list(X)
    if not len(X):
        return np.empty((0, 0)), [], 0
    if hasattr(X, "columns"):
        frame = narwhals.from_native(X, eager_only=True)
        if not all(dtype.is_numeric() or dtype == narwhals.Boolean for dtype in frame.schema.values()):
            sample = frame[sample_in_order(len(X), MAX_RAW_EVENTS, rng)].to_native()
            return *_encode_events(convert_frame_to_events(sample)), len(X)
    elif isinstance(next(iter(X)), Mapping):
        events = list(X)
        if not all(isinstance(event, Mapping) for event in events):
            raise ValueError("X mixes dicts with other types: every event must be a dict")
        return *_encode_events([events[row] for row in sample_in_order(len(X), MAX_RAW_EVENTS, rng)]), len(X)
    else:
        X = np.asarray(X)
        if X.dtype.names:
            X, columns = np.array(X.tolist(), object), X.dtype.names
        X = X[:, None] if X.ndim == 1 else X
        columns = [f"column {index}" for index in range(X.shape[1])] if columns is None else columns
        if X.dtype.kind not in "fiub" and X.shape[1:] == (len(columns),):
            rows = X[sample_in_order(len(X), MAX_RAW_EVENTS, rng)].tolist()
            return *_encode_events([dict(zip(columns, row, strict=True)) for row in rows]), len(X)
    features = Features(MAX_FEATURES)
    values = features.read_matrix(X, columns, learning=True)
    return values, [fields.get(name, str(name)) for name in features.names], len(values)


def _encode_events(events: Sequence[Event]) -> tuple[FloatArray, list[str]]:
    """Encode `events` as the service does, but without feature selection for categories."""
    flat_events = [flatten_event(event) for event in events]
    if all(value == 1 for event in flat_events for value in event.values()):
        # River's sparse form for flags: an event has keys only for those that are set.
        paths = list(dict.fromkeys(path for event in flat_events for path in event))[:MAX_FEATURES]
        flags = np.array([[path in event for path in paths] for event in flat_events], np.float64)
        return flags, [".".join(path) for path in paths]
    try:
        schema = Schema.from_events(flat_events, FieldOptions())
    except NoUsableFieldsError:
        return np.empty((len(events), 0)), []
    if any(field.assigned_role in CATEGORICAL_ROLES for field in schema.converted_fields):
        schema = Schema.from_events(
            flat_events, FieldOptions(features=[field.name for field in schema.converted_fields])
        )
    encoded = schema.encode_batch(
        schema.build_batch([schema.flatten_event(event) for event in events]), learning=False
    )
    return encoded.matrix, [column.field for column in schema.columns]
