"""Converts JSON messages to a columnar batch of raw values.

A kernel scans the messages whose paths have all occurred before (the fast path). The others are parsed one by
one into the same batch. The path that a message takes does not affect the result.
"""

import json
from bisect import bisect
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, repeat
from operator import is_not, itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ....models.arrays import BoolArray, IntArray
from ....models.fields import Field, Schema
from ....models.fields.converters import NumberConverter, VectorConverter
from ....models.fields.flattening import MAX_DEPTH, FlatEvent, Path, UnusableEventError
from ....models.fields.layout import FieldLayout
from ....models.fields.pending_fields import is_blank
from ....models.fields.raw_columns import CodeArray, ObjectArray, RawBatch, ScannedCells, to_object_array
from . import _json_scanner_kernels as kernels
from .json_parser import MAX_EVENT_BYTES, parse_event, parse_value
from .message_buffer import MessageBuffer
from .table_rows import TableRows

MAX_UNKNOWN_PATHS, MAX_UNKNOWN_PATH_LENGTH = 512, 1000
MIN_MEMBER_BYTES = len('"":1,')
BYTES_PER_BUCKET = 64  # Hash chains stay short unless nearly every value is a new token.


class _FieldSpec(NamedTuple):
    kind: int
    slot: int = 0
    width: int = 0
    is_opaque: bool = False


class _ScanResult(NamedTuple):
    cells: ScannedCells
    is_scanned: BoolArray  # The rows that the other two cover.
    unknown_fields: list[tuple[int, Path, Any]]


_UNKNOWN_SPEC = _FieldSpec(kernels.UNKNOWN)


class _PathTrie:
    """The known paths, as the kernel's arrays of nodes and key entries."""

    def __init__(self, specs: tuple[tuple[Path, _FieldSpec], ...], column_paths: tuple[Path, ...]) -> None:
        """`column_paths` are those whose cells a scan returns."""
        specs_by_path = dict(specs)
        prefixes = (path[:depth] for path in [(), *specs_by_path] for depth in range(len(path) + 1))
        self._nodes_by_path = nodes_by_path = {
            path: node for node, path in enumerate(dict.fromkeys(prefixes))
        }
        self._paths = list(nodes_by_path)
        columns = {path: index for index, path in enumerate(dict.fromkeys([*column_paths, *nodes_by_path]))}
        self._column_count, self._returned_column_count = len(columns), len(column_paths)
        nodes, entries, self._key_bytes = [], [(-len(nodes_by_path), 0, 0, 0, 0, 0)], bytearray()
        for path, node in nodes_by_path.items():
            kind, slot, width, is_opaque = specs_by_path.get(path, _UNKNOWN_SPEC)
            parent = nodes_by_path[path[:-1]] if path else -1
            max_depth = MAX_DEPTH - len(path)
            nodes.append(
                (parent, kind, slot, width, columns[path], max_depth, max_depth > 0 and not is_opaque, -1, 0)
            )
            for key in _list_key_encodings(path[-1]) if path else ():
                entries.append((parent, len(self._key_bytes), len(self._key_bytes) + len(key), node, 0, 0))
                self._key_bytes += key
        self._nodes, self._key_entries = np.array(nodes, np.int64), np.array(entries, np.int64)

    def scan_buffer(self, buffer: MessageBuffer, width: int, raw_paths: list[Path]) -> _ScanResult:
        """`raw_paths` are scanned as tokens."""
        byte_count, key_count, key_size = buffer.byte_count, len(self._key_entries), len(self._key_bytes)
        nodes, pool = self._nodes.copy(), np.empty(key_size + byte_count, np.uint8)
        for path in raw_paths:
            nodes[self._nodes_by_path[path], kernels.KIND] = kernels.TOKENS
        entries = np.empty((key_count + byte_count // MIN_MEMBER_BYTES, self._key_entries.shape[1]), np.int64)
        entries[:key_count], pool[:key_size] = self._key_entries, np.frombuffer(self._key_bytes, np.uint8)
        buckets = np.zeros(2 << (key_count + byte_count // BYTES_PER_BUCKET).bit_length(), np.int32)
        sizes = np.array([key_count, key_size], np.int64)
        numbers = np.full((len(buffer), width), np.nan)
        codes = np.zeros((self._column_count, len(buffer)), np.int32)
        is_scanned = np.zeros(len(buffer), np.bool_)
        data = np.frombuffer(buffer.data, np.uint8)
        kernels.scan_messages(
            data, buffer.starts, buffer.ends, nodes, pool, entries, buckets, sizes, numbers, codes, is_scanned
        )
        if byte_count > MAX_EVENT_BYTES:
            is_scanned &= buffer.ends - buffer.starts <= MAX_EVENT_BYTES
        tokens = entries[key_count : sizes[kernels.ENTRY_COUNT]]
        values, is_invalid = _decode_tokens(pool[: sizes[kernels.POOL_SIZE]].tobytes(), tokens)
        if is_invalid.any():
            is_scanned &= ~_find_cells(codes, is_invalid).any(axis=0)
        if None in values:  # From a literal such as NaN.
            codes[_find_cells(codes, np.array([value is None for value in values]))] = 0
        cells = ScannedCells(numbers, codes[: self._returned_column_count], to_object_array([None, *values]))
        owners = -tokens[:, kernels.OWNER]
        unknown_nodes = set(owners[nodes[owners, kernels.KIND] == kernels.UNKNOWN].tolist())
        unknown_fields = self._list_cells(unknown_nodes, codes, cells.dictionary, is_scanned)
        return _ScanResult(cells, is_scanned, unknown_fields)

    def _list_cells(
        self, nodes: set[int], codes: CodeArray, dictionary: ObjectArray, is_scanned: BoolArray
    ) -> list[tuple[int, Path, Any]]:
        """Return the (row, path, value) of each scanned cell of `nodes`, ordered by row and by path."""
        ordered = sorted(nodes, key=self._paths.__getitem__)
        paths, own_codes = (
            [self._paths[node] for node in ordered],
            codes[self._nodes[ordered, kernels.COLUMN]],
        )
        rows, indices = ((own_codes != 0) & is_scanned).T.nonzero()
        values = dictionary[own_codes[indices, rows]].tolist()
        return list(zip(rows.tolist(), map(paths.__getitem__, indices.tolist()), values, strict=True))


_get_trie = lru_cache(maxsize=64)(_PathTrie)  # The models of many keys mostly share their fields.


@lru_cache(maxsize=4096)
def _list_key_encodings(key: str) -> list[bytes]:
    """Return `key` as UTF-8 JSON, and with non-ASCII characters escaped as Python's `json` writes them."""
    return list(dict.fromkeys([msgspec.json.encode(key), json.dumps(key).encode()]))


def _decode_tokens(pool: bytes, tokens: IntArray) -> tuple[list[Any], BoolArray]:
    """Return the values of `tokens`, and a mask of the malformed ones."""
    is_malformed = np.zeros(len(tokens), np.bool_)
    with suppress(UnusableEventError):
        text = pool[tokens[0, kernels.START] :] if len(tokens) else b""
        return parse_value(b"[%b]" % text), is_malformed
    values = []
    for token, (start, end) in enumerate(tokens[:, [kernels.START, kernels.END]].tolist()):
        try:
            values += parse_value(b"[%b]" % pool[start:end])
        except UnusableEventError:
            values.append("")
            is_malformed[token] = True
    return values, is_malformed


def _find_cells(codes: CodeArray, is_selected_token: BoolArray) -> BoolArray:
    return np.concatenate([[False], is_selected_token, [False]]).take(codes)  # The last is for PRESENT.


class Scanner:
    """Its own state only affects speed, so it is not stored."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._unknown_paths: set[Path] = set()  # They have occurred, but had no role.
        self._trie_version: tuple[FieldLayout, int] | None = None

    def scan_messages(self, messages: Sequence[bytes]) -> tuple[RawBatch, dict[int, str]]:
        """Return a row for each usable message, and for each other message the reason by its index."""
        schema = self._schema
        if isinstance(messages, TableRows):
            cells, is_scanned, unknown_fields = _ScanResult(*messages.scan_fields(schema), [])
        else:
            self._update_trie()
            buffer = MessageBuffer.from_messages(messages)
            cells, is_scanned, unknown_fields = self._trie.scan_buffer(
                buffer, schema.width, schema.probed_paths
            )
        events_by_row = {}
        reasons: dict[int, str] = {}
        for index in np.flatnonzero(~is_scanned).tolist():
            try:
                events_by_row[index - len(reasons)] = schema.flatten_event(parse_event(messages[index]))
            except UnusableEventError as error:
                reasons[index] = str(error)
        if reasons:
            usable, unusable = np.delete(np.arange(len(messages)), list(reasons)), list(reasons)
            cells = ScannedCells(cells.numbers[usable], cells.codes.take(usable, axis=1), cells.dictionary)
            unknown_fields = [
                (row - bisect(unusable, row), path, value) for row, path, value in unknown_fields
            ]
        if events_by_row:
            cells = _replace_rows(cells, events_by_row, schema.layout)
            parsed_fields = schema.list_unknown_fields(events_by_row.items())
            self._add_unknown_paths(map(itemgetter(1), parsed_fields))
            unknown_fields = sorted(unknown_fields + parsed_fields, key=itemgetter(0))
        unknown_fields = [item for item in unknown_fields if not is_blank(item[2])]
        return RawBatch(len(cells.numbers), cells, unknown_fields), reasons

    def _add_unknown_paths(self, paths: Iterable[Path]) -> None:
        for path in dict.fromkeys(paths):
            if len(self._unknown_paths) < MAX_UNKNOWN_PATHS and sum(map(len, path)) < MAX_UNKNOWN_PATH_LENGTH:
                self._unknown_paths.add(path)

    def _update_trie(self) -> None:
        schema, layout = self._schema, self._schema.layout
        if self._trie_version == (version := (layout, len(self._unknown_paths))):
            return
        specs = dict.fromkeys(sorted(self._unknown_paths), _UNKNOWN_SPEC)
        for path, field in schema.fields_by_path.items():
            kind = kernels.TOKENS if path in (schema.id_path, layout.text_path) else _get_scan_kind(field)
            specs[path] = _FieldSpec(kind, field.slot, len(field.slots), path in layout.opaque_paths)
        if schema.id_path and schema.id_path not in schema.fields_by_path:
            specs.pop(schema.id_path, None)  # Even a blank id goes into the assignment.
        self._trie = _get_trie(tuple(specs.items()), tuple(layout.column_indices))
        self._trie_version = version


def _replace_rows(
    cells: ScannedCells, events_by_row: dict[int, FlatEvent], layout: FieldLayout
) -> ScannedCells:
    """Overwrite rows of `cells`, in place. Each value of the events gets an entry in the dictionary."""
    events, rows = events_by_row.values(), np.array(list(events_by_row), np.int64)
    values = to_object_array(list(chain.from_iterable(map(dict.values, events))))
    columns = np.fromiter(map(layout.column_indices.get, chain.from_iterable(events), repeat(-1)), np.int64)
    is_stored = (columns >= 0) & np.fromiter(map(is_not, values, repeat(None)), np.bool_)
    cells.numbers[rows], cells.codes[:, rows] = np.nan, 0
    cell_rows = rows.repeat(list(map(len, events)))
    cells.codes[columns[is_stored], cell_rows[is_stored]] = len(cells.dictionary) + np.flatnonzero(is_stored)
    return cells._replace(dictionary=np.concatenate([cells.dictionary, values]))


def _get_scan_kind(field: Field) -> int:
    if isinstance(field.converter, NumberConverter):
        return kernels.QUOTED_NUMBERS if field.converter.decimal_mark == "." else kernels.NUMBERS
    if isinstance(field.converter, VectorConverter):
        return kernels.VECTORS
    return kernels.TOKENS if field.converter else kernels.SKIPPED
