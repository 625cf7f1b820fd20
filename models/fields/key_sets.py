"""The set of keys that each event has a value for, from which event types are learned."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..arrays import BoolArray, FloatArray, IntArray
from ..jit import kernel
from .field import Field, Role
from .flattening import Path
from .layout import FieldLayout
from .options import FieldOptions, includes_field
from .pending_fields import is_blank
from .raw_columns import RawBatch, ScannedCells
from .text_converters import TemplateConverter, decode_template_ids

KeySet = frozenset[str]

# A key with this prefix is a token: a value that defines the type, so that no type has two values of it.
TOKEN_PREFIX = "\0"
MAX_NAME_LENGTH = 1000  # Characters in a dotted name.
MAX_UNKNOWN_KEYS = 64  # For each event, which bounds the size of a stored key set.
MAX_CACHED_KEY_SETS = 512


class KeySets(NamedTuple):
    """A dictionary-encoded column. `distinct` may have duplicates and unused entries."""

    distinct: list[KeySet]
    indices: IntArray
    # By index in `distinct`: the key sets that the only event with that index has merged into its own.
    merges: Mapping[int, list[KeySet]] = frozendict()

    def take(self, rows: slice | IntArray) -> KeySets:
        return KeySets(self.distinct, self.indices[rows], self.merges)


class KeySetReader:
    """Reads the key sets of batches, for one `layout`."""

    def __init__(self, layout: FieldLayout, options: FieldOptions) -> None:
        converted = layout.converted_fields
        self._options = options
        self._template_field = next((item for item in converted if item.assigned_role is Role.TEMPLATE), None)
        self._slots = np.array([field.slot for field in converted], np.int64)
        self._unconverted_columns = slice(len(converted), len(converted) + len(layout.unconverted_fields))
        names = [field.name for field in converted + layout.unconverted_fields]
        self._names, self._complete_keys = np.array(names, object), frozenset(names)
        # By the packed bits of presence. Reusing the objects also reuses their hashes.
        self._key_sets_by_pattern: dict[bytes, KeySet] = {}

    def read_key_sets(self, batch: RawBatch, values: FloatArray, has_all_values: bool) -> KeySets:
        """`values` are the converted slots of the first rows of `batch`."""
        row_count = len(values)
        has_unconverted = _find_present_cells(batch, self._unconverted_columns, row_count)
        if has_all_values and has_unconverted.all():
            distinct, indices = [self._complete_keys], np.zeros(row_count, np.int64)
        else:
            packed = _pack_presence(values, self._slots, has_unconverted)
            patterns = (
                packed.view((np.void, packed.shape[1])).ravel() if packed.shape[1] > 1 else packed[:, 0]
            )
            _, first_rows, indices = np.unique(patterns, return_index=True, return_inverse=True)
            distinct = list(map(self._get_key_set, packed[first_rows]))
        indices_by_variant: dict[tuple[int, tuple[Path, ...]], int] = {}
        for row, paths in _group_unknown_paths(batch, row_count).items():
            variant = int(indices[row]), tuple(paths)
            if variant not in indices_by_variant:
                indices_by_variant[variant] = len(distinct)
                names = sorted(filter(self._is_used, map(".".join, paths)))
                distinct.append(distinct[variant[0]].union(names[:MAX_UNKNOWN_KEYS]))
            indices[row] = indices_by_variant[variant]
        key_sets = KeySets(distinct, indices)
        return (
            _replace_with_tokens(key_sets, self._template_field, values) if self._template_field else key_sets
        )

    def _get_key_set(self, packed: NDArray[np.uint8]) -> KeySet:
        if (keys := self._key_sets_by_pattern.get(pattern := packed.tobytes())) is None:
            if len(self._key_sets_by_pattern) == MAX_CACHED_KEY_SETS:
                self._key_sets_by_pattern.clear()
            is_present = np.unpackbits(packed, count=len(self._names)).view(np.bool_)
            keys = self._key_sets_by_pattern[pattern] = frozenset(self._names[is_present].tolist())
        return keys

    def _is_used(self, name: str) -> bool:
        options = self._options
        return (
            len(name) <= MAX_NAME_LENGTH
            and not name.startswith(TOKEN_PREFIX)
            and not includes_field(options.ignored_names, name)
            and (not options.features or includes_field(options.features, name))
        )


def _replace_with_tokens(key_sets: KeySets, field: Field, values: FloatArray) -> KeySets:
    """The key set of an event with a log message is the token of its template, which is thus its type."""

    def create_key_set(template_id: int) -> KeySet:
        return frozenset([f"{TOKEN_PREFIX}{field.name}={template_id}"])

    assert isinstance(field.converter, TemplateConverter)
    (distinct, indices, _), merges = key_sets, {}
    rows = np.flatnonzero(~np.isnan(values[:, field.slot]))
    ids, positions = np.unique(decode_template_ids(values[rows, field.slot]), return_inverse=True)
    indices[rows] = len(distinct) + positions
    distinct += map(create_key_set, ids.tolist())
    for row, retired_ids in field.converter.merges.items():
        merges[len(distinct)] = list(map(create_key_set, retired_ids))
        distinct.append(distinct[indices[row]])
        indices[row] = len(distinct) - 1
    return KeySets(distinct, indices, merges)


def _find_present_cells(batch: RawBatch, columns: slice, row_count: int) -> BoolArray:
    """Return a mask of `columns` x rows."""
    if isinstance(batch.columns, ScannedCells):
        return np.asarray(batch.columns.codes[columns, :row_count] != 0)
    masks = [[value is not None for value in column[:row_count]] for column in batch.columns[columns]]
    return np.array(masks, np.bool_).reshape(len(masks), row_count)


@kernel
def _pack_presence(values: FloatArray, slots: IntArray, has_unconverted: BoolArray) -> NDArray[np.uint8]:
    """Return each row's bits in the order of `np.packbits`: one for each of `slots`, then the other keys."""
    packed = np.zeros((len(values), (len(slots) + len(has_unconverted) + 7) // 8), np.uint8)
    for row in range(len(values)):
        for key in range(len(slots) + len(has_unconverted)):
            if key < len(slots):
                is_present = not np.isnan(values[row, slots[key]])
            else:
                is_present = has_unconverted[key - len(slots), row]
            packed[row, key >> 3] |= is_present << 7 - (key & 7)
    return packed


def _group_unknown_paths(batch: RawBatch, row_count: int) -> dict[int, list[Path]]:
    paths_by_row: dict[int, list[Path]] = defaultdict(list)
    for row, path, value in batch.unknown_fields:
        if row < row_count and not is_blank(value):
            paths_by_row[row].append(path)
    return paths_by_row
