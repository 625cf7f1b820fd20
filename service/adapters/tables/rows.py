"""Converts assignment records to Arrow tables, and finds the rows that they replace."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import batched, chain
from typing import Any

import msgspec
import pyarrow
from pyarrow import compute, types

# In the order of the table. A field of the event with one of these names gets the prefix `event.`.
ASSIGNMENT_COLUMNS = (
    *("topic", "partition", "offset", "index", "cluster", "name", "score"),
    *("id", "key", "key_base64", "model", "revised", "event"),
)
REQUIRED_COLUMNS = frozenset({"partition", "offset", "cluster", "score"})
KEY_COLUMNS = ("topic", "partition", "offset", "index")
MAX_COLUMNS = 2000  # Further fields go to the column `event`, as one JSON object.
ROWS_PER_CHUNK = 8192

_RESERVED_NAME = re.compile(rf"(?:event\.)*(?:{'|'.join(ASSIGNMENT_COLUMNS)})")
_decode_record = msgspec.json.Decoder(float_hook=float).decode
_NULL = type(None)


def convert_records(lines: Iterator[bytes], known_columns: Sequence[str]) -> Any:
    """Return a table sorted by position, with the last record of each. `known_columns` count to the limit."""
    names = set(known_columns)
    chunks = [_convert_chunk(chunk, names) for chunk in batched(lines, ROWS_PER_CHUNK, strict=False)]
    schema = unify_schemas(
        [chunk.schema for chunk in chunks],
        lambda name: [chunk[name] for chunk in chunks if name in chunk.column_names],
    )
    table = pyarrow.concat_tables([cast_table(chunk, schema) for chunk in chunks])
    order = compute.sort_indices(table, [(name, "ascending") for name in KEY_COLUMNS if name in schema.names])
    keys = format_keys(table).take(order)  # The sort is stable, so the last of equal keys is the newest.
    is_last = pyarrow.chunked_array([*compute.not_equal(keys[:-1], keys[1:]).chunks, [True]])
    return table.take(order.filter(is_last.combine_chunks()))


def format_keys(table: Any) -> Any:
    parts = [table[name].cast(pyarrow.string()) if name in table.column_names else "" for name in KEY_COLUMNS]
    return compute.binary_join_element_wise(*parts, "/", null_handling="replace")


class ReplacedRowFinder:
    def __init__(self, new_rows: Any) -> None:
        self._new_rows = new_rows
        self._min_offset = compute.min(new_rows["offset"]).as_py()

    def find_replaced(self, old_rows: Any) -> Any:
        """Return a mask of the `old_rows` whose position also has a new row."""
        max_offset = compute.max(old_rows["offset"]).as_py()
        if max_offset is None or max_offset < self._min_offset:
            return pyarrow.repeat(False, len(old_rows))
        candidates = self._new_rows.filter(compute.less_equal(self._new_rows["offset"], max_offset))
        return compute.is_in(format_keys(old_rows), format_keys(candidates))


def unify_schemas(schemas: Sequence[Any], read_column_parts: Callable[[str], Iterable[Any]]) -> Any:
    """A column of several types becomes float if that holds all its values exactly, and otherwise text."""

    def unify_types(name: str) -> Any:
        data_types = types_by_name[name] - {pyarrow.null()}
        if len(data_types) <= 1:
            return next(iter(data_types), pyarrow.null())
        if all(types.is_integer(item) or types.is_floating(item) for item in data_types):
            with suppress(pyarrow.ArrowInvalid):  # For an integer above 2**53.
                for part in read_column_parts(name):
                    part.cast(pyarrow.float64())
                return pyarrow.float64()
        return pyarrow.string()

    types_by_name: dict[str, set[Any]] = {}
    for field in chain.from_iterable(schemas):
        types_by_name.setdefault(field.name, set()).add(field.type)
    names = [name for name in ASSIGNMENT_COLUMNS if name in types_by_name]
    names += [name for name in types_by_name if name not in ASSIGNMENT_COLUMNS]
    return pyarrow.schema([(name, unify_types(name)) for name in names])


def cast_table(table: Any, schema: Any) -> Any:
    names = set(table.column_names)
    columns = [
        table[field.name].cast(field.type, safe=False)
        if field.name in names
        else pyarrow.nulls(len(table), field.type)
        for field in schema
    ]
    return pyarrow.table(columns, schema=schema)


def _convert_chunk(lines: Sequence[bytes], names: set[str]) -> Any:
    """`names` gains the new columns."""
    rows = list(map(_decode_record, lines))
    for row in rows:
        if isinstance(event := row.get("event"), dict):
            del row["event"]
            _add_fields(row, event, "", names)
    columns = {name: _convert_column([row.get(name) for row in rows]) for name in dict.fromkeys(chain(*rows))}
    return pyarrow.table(columns | {"score": columns["score"].cast(pyarrow.float64())})


def _add_fields(row: dict[str, Any], members: dict[str, Any], prefix: str, names: set[str]) -> None:
    for key, value in members.items():
        name = prefix + key
        if value and isinstance(value, dict):
            _add_fields(row, value, f"{name}.", names)
            continue
        column = f"event.{name}" if _RESERVED_NAME.fullmatch(name) else name
        if column in names or len(names) < MAX_COLUMNS:
            names.add(column)
            row[column] = value
        else:
            row.setdefault("event", {})[name] = value


def _convert_column(values: list[Any]) -> Any:
    """Lists, values of mixed types and integers that the column's type cannot hold become JSON text."""
    value_types = set(map(type, values)) - {_NULL}
    if value_types <= {int, float} or value_types in ({bool}, {str}):
        try:
            return pyarrow.array(values)
        except OverflowError, pyarrow.ArrowInvalid:
            pass
    return pyarrow.array(
        [item if isinstance(item, str | _NULL) else msgspec.json.encode(item).decode() for item in values]
    )
