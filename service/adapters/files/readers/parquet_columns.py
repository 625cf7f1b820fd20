"""Conversion of Arrow record batches to `TableRows`, whose cells are JSON values."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
lazy import pyarrow
lazy from pyarrow import compute, types

from .....models.arrays import BoolArray, IntArray
from .....models.fields.flattening import Path
from .....models.fields.raw_columns import to_object_array
from ....core.decoding.logical_types import convert_bytes
from ....core.decoding.table_rows import TableRows
from .arrow_text import MAX_EXACT_INTEGER, encode_dictionary, filter_array, to_numpy

NUMBER_BYTES = 20  # The estimated size of a number in JSON.
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def convert_batch(batch: Any) -> TableRows:
    columns = dict(_flatten_structs((), batch.schema.names, batch.columns))
    shape = len(columns), len(batch)
    numbers, is_integer, codes = np.full(shape, np.nan), np.zeros(shape, np.bool_), np.zeros(shape, np.int32)
    dictionary: list[Any] = [None]
    row_sizes = np.full(len(batch), sum(len(path[-1]) + NUMBER_BYTES for path in columns))
    for column, array in enumerate(columns.values()):
        is_remaining = _get_validity(array)
        if types.is_floating(array.type) or types.is_integer(array.type):
            values = to_numpy(array.cast(pyarrow.float64(), safe=False), np.float64)
            is_number = is_remaining & (
                abs(values) < (np.inf if types.is_floating(array.type) else MAX_EXACT_INTEGER)
            )
            numbers[column] = np.where(is_number, values, np.nan)
            is_integer[column] = is_number & types.is_integer(array.type)
            is_remaining = is_remaining & ~is_number & types.is_integer(array.type)
        if not is_remaining.any():
            continue
        array = filter_array(array, is_remaining)
        row_sizes[is_remaining] += _estimate_sizes(array)
        if types.is_struct(array.type):
            indices, distinct = np.zeros(len(array), np.int32), list[Any]([{}])
        elif _is_string(array.type) or types.is_boolean(array.type):
            indices, distinct = encode_dictionary(array)
        else:
            indices, distinct = np.arange(len(array), dtype=np.int32), _convert_values(array)
        codes[column, is_remaining] = indices + len(dictionary)
        dictionary += distinct
    refusals = np.empty(len(batch), object)
    return TableRows(
        tuple(columns), numbers, is_integer, codes, to_object_array(dictionary), row_sizes, refusals
    )


def has_map_column(fields: Any) -> bool:
    """Whether a schema or struct type has a map, whose keys are fields that differ from row to row."""
    return any(
        types.is_map(field.type) or (types.is_struct(field.type) and has_map_column(field.type))
        for field in fields
    )


def _flatten_structs(parent: Path, names: list[str], arrays: list[Any]) -> Iterator[tuple[Path, Any]]:
    for name, array in dict(zip(names, arrays, strict=True)).items():
        array = _unwrap_array(array)
        yield (*parent, name), array
        if types.is_struct(array.type):
            yield from _flatten_structs((*parent, name), array.type.names, array.flatten())


def _unwrap_array(array: Any) -> Any:
    if isinstance(array, pyarrow.ExtensionArray) and types.is_nested(array.type.storage_type):
        return array.storage
    if types.is_string_view(array.type) or types.is_binary_view(array.type):
        return array.cast(pyarrow.string() if types.is_string_view(array.type) else pyarrow.binary())
    return array.dictionary_decode() if types.is_dictionary(array.type) else array


def _get_validity(array: Any) -> BoolArray:
    return to_numpy(array.is_valid(), np.bool_)


def _is_string(data_type: Any) -> bool:
    return bool(types.is_string(data_type) or types.is_large_string(data_type))


def _is_binary(data_type: Any) -> bool:
    return bool(types.is_binary(data_type) or types.is_large_binary(data_type))


def _is_list(data_type: Any) -> bool:
    return hasattr(data_type, "value_field")


def _estimate_sizes(array: Any) -> IntArray | int:
    """Estimate the JSON size of each element of `array`, which has no nulls, beyond NUMBER_BYTES."""
    if _is_string(array.type) or _is_binary(array.type):
        return to_numpy(compute.binary_length(array).cast(pyarrow.int64()), np.int64)
    if _is_list(array.type) and not types.is_map(array.type):
        return np.asarray(
            NUMBER_BYTES * to_numpy(compute.list_value_length(array).cast(pyarrow.int64()), np.int64)
        )
    return 0


def _convert_values(array: Any) -> list[Any]:
    """Convert each element of `array` to a JSON value."""
    array = _unwrap_array(array)
    data_type = array.type
    if array.null_count:
        is_valid = _get_validity(array)
        values = np.empty(len(array), object)
        values[is_valid] = to_object_array(_convert_values(filter_array(array, is_valid)))
        return list(values)
    if types.is_struct(data_type):
        rows = zip(*map(_convert_values, array.flatten()), strict=True)
        return [dict(zip(data_type.names, row, strict=True)) for row in rows]
    if types.is_map(data_type):
        entries = array.view(pyarrow.list_(pyarrow.struct([data_type.key_field, data_type.item_field])))
        pairs = ([tuple(entry.values()) for entry in row] for row in _convert_values(entries))
        return [{_format_key(key): value for key, value in row} for row in pairs]
    if _is_list(data_type):
        items = _convert_values(array.flatten())
        ends = np.cumsum(compute.list_value_length(array).to_pylist(), dtype=np.int64).tolist()
        return [items[start:end] for start, end in pairwise([0, *ends])]
    if types.is_floating(data_type):
        floats = to_numpy(array.cast(pyarrow.float64()), np.float64)
        return list(np.where(np.isfinite(floats), floats, np.array(None)).tolist())
    if types.is_decimal(data_type):
        return list(map(float if data_type.scale else int, array.to_pylist()))
    if types.is_duration(data_type):
        ticks_per_second = TICKS_PER_SECOND[data_type.unit]
        return [ticks / ticks_per_second for ticks in array.view(pyarrow.int64()).to_pylist()]
    if types.is_temporal(data_type):
        return _convert_times(array)
    if _is_binary(data_type):
        return list(map(convert_bytes, array.to_pylist()))
    return list(msgspec.to_builtins(array.to_pylist(), enc_hook=str))


def _convert_times(array: Any) -> list[str | None]:
    """Format dates and times as ISO 8601, to the microsecond. One outside the years 1 to 9999 is None."""
    if types.is_time64(array.type):
        array = array.cast(pyarrow.time64("us"), safe=False)
    elif types.is_timestamp(array.type) and array.type.unit == "ns":
        array = array.cast(pyarrow.timestamp("us", array.type.tz), safe=False)
    try:
        times = array.to_pylist()
    except OverflowError, ValueError:
        times = list(map(_convert_time, array))
    return list(msgspec.to_builtins(times))


def _convert_time(scalar: Any) -> date | datetime | None:
    with suppress(OverflowError, ValueError):
        time: date = scalar.as_py()
        return time
    return None


def _format_key(key: Any) -> str:
    return key if isinstance(key, str) else msgspec.json.encode(key).decode()
