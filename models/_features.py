"""Dicts, arrays and dataframes as rows of floats, with one lasting column for each feature."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from operator import itemgetter
from struct import Struct
from struct import error as PackError
from typing import Any

import numpy as np
lazy import narwhals

from .arrays import FloatArray, IntArray

Event = Mapping[Any, Any]


class Features:
    """The features seen so far, in order of first sight. A feature that an event lacks is NaN.

    Learning adds unknown features, up to `limit`. Reading passes over them.
    """

    def __init__(self, limit: int, names: Iterable[Hashable] = ()) -> None:
        self.limit = limit
        self.names: list[Any] = []
        self._columns: dict[Hashable, int] = {}
        self._add_names(names)

    def __len__(self) -> int:
        return len(self.names)

    def __reduce__(self) -> tuple[Any, ...]:
        return Features, (self.limit, self.names)

    def pack_event(self, x: Event) -> bytes | None:
        """An event's values as doubles, if it has a number for exactly the known features."""
        if len(x) != len(self.names) or not self.names:
            return None
        try:
            return self._pack(*self._pick(x))
        except LookupError, TypeError, PackError:
            return None

    def read_event(self, x: Event, *, learning: bool) -> FloatArray:
        """One event as a matrix of one row."""
        packed = self.pack_event(x)
        if packed is not None:
            return np.frombuffer(bytearray(packed))[None]
        if not hasattr(x, "items"):
            raise TypeError(f"an event is a dict of features, not {type(x).__name__}: rows go to learn_many")
        numbers = {
            name: _convert_number(name, value)
            for name, value in x.items()
            if learning or name in self._columns
        }
        if learning and len(self.names) < self.limit and not numbers.keys() <= self._columns.keys():
            self._add_names(numbers)
        row = np.full((1, len(self.names)), np.nan)
        for name, number in numbers.items():
            if name in self._columns:
                row[0, self._columns[name]] = number
        return row

    def sort_columns(self) -> IntArray:
        """The columns by name, numbered names in their natural order, whatever the order of keys."""
        names = [str(name) for name in self.names]
        return np.array(
            sorted(range(len(names)), key=lambda column: (len(names[column]), names[column])), dtype=np.int64
        )

    def read_matrix(self, X: Any, columns: Sequence[Hashable] | None = None, *, learning: bool) -> FloatArray:
        """A dataframe, or a 2-D array whose columns are `columns` or else the known features."""
        if hasattr(X, "columns"):
            values, columns = _read_frame(X)
        elif isinstance(X, list) and X and isinstance(X[0], Mapping):
            raise TypeError("expected an array or a dataframe, not a list of dicts: those go to learn_one")
        else:
            values = np.asarray(X, dtype=np.float64)
        if values.ndim != 2:
            raise ValueError(f"expected one row for each event, but the input has shape {values.shape}")
        if columns is None:
            columns = self.names or range(values.shape[1])
        if values.shape[1] != len(columns):
            raise ValueError(f"expected {len(columns)} features, but the input has {values.shape[1]}")
        columns = list(columns)
        if learning and len(values) and columns != self.names:
            self._add_names(columns)
        if columns == self.names:
            # One memory layout keeps each kernel to one compilation.
            return values if values.flags.carray else values.copy()
        aligned = np.full((len(values), len(self.names)), np.nan)
        for source, name in enumerate(columns):
            if name in self._columns:
                aligned[:, self._columns[name]] = values[:, source]
        return aligned

    def _add_names(self, names: Iterable[Hashable]) -> None:
        for name in names:
            if name not in self._columns and len(self.names) < self.limit:
                self._columns[name] = len(self.names)
                self.names.append(name)
        if self.names:
            pick = itemgetter(*self.names)
            self._pick = pick if len(self.names) > 1 else lambda x: (pick(x),)
            self._pack = Struct(f"{len(self.names)}d").pack


def _convert_number(name: Hashable, value: Any) -> float:
    try:
        return np.nan if value is None else float(value)
    except TypeError, ValueError, OverflowError:
        raise ValueError(
            f"feature {name!r} is not a number: {value!r:.60}. Put a FieldEncoder before the model."
        ) from None


def _list_column_names(columns: Any) -> list[Any]:
    """pandas keeps names in Arrow, and fetches them one by one for several microseconds."""
    if type(array := getattr(columns, "array", None)).__name__ == "ArrowStringArray":
        columns = array.__arrow_array__().to_pylist()  # type: ignore[union-attr]
    return list(columns)


def _read_frame(X: Any) -> tuple[FloatArray, list[Any]]:
    # Wrapping a frame costs more than labelling a thousand rows, so a plainly numeric one goes without.
    if hasattr(X, "to_numpy"):
        # Asked for rows, polars copies once and not twice.
        values = X.to_numpy(order="c") if type(X).__module__.startswith("polars.") else X.to_numpy()
        if values.dtype.kind in "fiub":
            return np.ascontiguousarray(values, dtype=np.float64), _list_column_names(X.columns)
    frame = narwhals.from_native(X, eager_only=True)
    for name, dtype in frame.schema.items():
        if not (dtype.is_numeric() or dtype == narwhals.Boolean):
            raise ValueError(
                f"column {name!r} holds {dtype}, not numbers. Put a FieldEncoder before the model."
            )
    return frame.select(narwhals.all().cast(narwhals.Float64)).to_numpy(), frame.columns
