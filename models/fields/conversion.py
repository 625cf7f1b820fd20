"""Converts a batch of raw values to rows of floats, with a slot for each field."""

from typing import Any

import numpy as np

from ..arrays import BoolArray, FloatArray, IntArray
from ..jit import kernel
from .columns import MAX_MAGNITUDE
from .converters import NumberConverter, VectorConverter
from .layout import FieldLayout
from .raw_columns import CodeArray, RawBatch, ScannedCells
from .text_converters import EmbeddingConverter, TemplateConverter


class BatchConverter:
    """For one `layout`, whose first columns are its converted fields."""

    def __init__(self, layout: FieldLayout, width: int) -> None:
        fields = layout.converted_fields
        self._width = width
        self._converters: list[Any] = [field.converter for field in fields]
        self._slots = np.array([field.slot for field in fields], np.int64)
        self._sentinel_fields = [field for field in fields if field.missing_sentinel is not None]
        self._cyclic_slots = [(field.slot, field.cycle) for field in fields if field.cycle]
        slots_by_path = {field.path: field.slot for field in fields}
        self._duration_slots = [
            (field.slot, slots_by_path[field.start_path]) for field in fields if field.start_path
        ]
        # A text converter takes every row in order, and a vector has several slots.
        is_scalar = [
            not isinstance(converter, VectorConverter | TemplateConverter | EmbeddingConverter)
            for converter in self._converters
        ]
        self._scalar_columns = np.flatnonzero(is_scalar)
        self._other_columns = [column for column, scalar in enumerate(is_scalar) if not scalar]
        # A number converter counts each invalid value.
        self._takes_repeats = np.array([isinstance(item, NumberConverter) for item in self._converters], bool)

    def convert_batch(self, batch: RawBatch, n_rows: int, *, learning: bool) -> tuple[FloatArray, IntArray]:
        """Return the first `n_rows` rows, and the number of values in each."""
        if isinstance(batch.columns, ScannedCells):
            values = self._convert_cells(batch.columns, n_rows, learning)
        else:
            values = self._convert_lists(batch.columns, n_rows, learning)
        for field in self._sentinel_fields:
            values[values[:, field.slot] == field.missing_sentinel, field.slot] = np.nan
        for slot, cycle in self._cyclic_slots:
            values[:, slot] = cycle.unwrap_values(values[:, slot])
        for slot, start_slot in self._duration_slots:
            values[:, slot] -= values[:, start_slot]
        counts = np.empty(n_rows, dtype=np.int64)
        _sanitize_values(values, counts)
        return values, counts

    def _convert_lists(self, columns: list[list[Any]], n_rows: int, learning: bool) -> FloatArray:
        values = np.full((n_rows, self._width), np.nan)
        for converter, slot, column in zip(self._converters, self._slots.tolist(), columns, strict=False):
            if n_rows == 1 and not isinstance(converter, VectorConverter | EmbeddingConverter):
                values[0, slot] = converter.convert_value(column[0], learning)
            else:
                values.T[slot : slot + converter.width] = converter.convert_column(column[:n_rows], learning)
        return values

    def _convert_cells(self, cells: ScannedCells, n_rows: int, learning: bool) -> FloatArray:
        values, codes, dictionary = cells.numbers[:n_rows], cells.codes, cells.dictionary
        for column in self._other_columns:
            converter, slot = self._converters[column], self._slots[column]
            is_vector = isinstance(converter, VectorConverter)
            rows = np.flatnonzero(codes[column, :n_rows]) if is_vector else np.arange(n_rows)
            converted = converter.convert_column(dictionary[codes[column, rows]].tolist(), learning)
            values[rows, slot : slot + converter.width] = converted.T.reshape(-1, converter.width)
        if len(dictionary) > 1:
            entries, spans = _list_entries(
                codes, n_rows, self._scalar_columns, self._takes_repeats, len(dictionary)
            )
            raw_values, converted = dictionary[entries].tolist(), np.empty(len(entries))
            for column, start, end in spans.tolist():
                converted[start:end] = self._converters[column].convert_column(
                    raw_values[start:end], learning
                )
            _fill_slots(codes, entries, spans, converted, self._slots, len(dictionary), values)
        return values


@kernel
def _list_entries(
    codes: CodeArray, n_rows: int, columns: IntArray, takes_repeats: BoolArray, dictionary_size: int
) -> tuple[CodeArray, IntArray]:
    """Return the codes in `columns`, and the (column, start, end) of each column that has any.

    They are in order of first occurrence, which determines the codes of a category.
    """
    entries, spans = np.empty(len(columns) * n_rows, np.int32), np.empty((len(columns), 3), np.int64)
    last_columns, entry_count, span_count = np.full(dictionary_size, -1, np.int32), 0, 0
    for column in columns:
        start = entry_count
        for code in codes[column, :n_rows]:
            if code and (last_columns[code] != column or takes_repeats[column]):
                last_columns[code], entries[entry_count] = column, code
                entry_count += 1
        spans[span_count, 0], spans[span_count, 1], spans[span_count, 2] = column, start, entry_count
        span_count += entry_count > start
    return entries[:entry_count], spans[:span_count]


@kernel
def _fill_slots(
    codes: CodeArray,
    entries: CodeArray,
    spans: IntArray,
    converted: FloatArray,
    slots: IntArray,
    dictionary_size: int,
    values: FloatArray,
) -> None:
    """Write `converted`, which has a number for each of `entries`, into the cells with those codes."""
    numbers_by_code = np.empty(dictionary_size)
    for span in range(len(spans)):
        column = spans[span, 0]
        for index in range(spans[span, 1], spans[span, 2]):
            numbers_by_code[entries[index]] = converted[index]
        for row in range(len(values)):
            if codes[column, row]:
                values[row, slots[column]] = numbers_by_code[codes[column, row]]


@kernel
def _sanitize_values(values: FloatArray, counts: IntArray) -> None:
    """Map infinities to NaN and -0.0 to 0.0, and clip to MAX_MAGNITUDE. Fill `counts` of non-NaN values."""
    for row in range(len(values)):
        count = 0
        for slot in range(values.shape[1]):
            value = values[row, slot] + 0.0
            is_finite = abs(value) < np.inf
            count += is_finite
            values[row, slot] = max(min(value, MAX_MAGNITUDE), -MAX_MAGNITUDE) if is_finite else np.nan
        counts[row] = count
