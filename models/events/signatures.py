"""The table of the distinct key sets that a stream has shown, each with its statistics and its type."""

from itertools import chain
from typing import Self

import numpy as np

from ..arrays import BoolArray, FloatArray, IntArray
from ..fields.key_sets import KeySet
from ..jit import kernel
from ..persistence import State, read_state
from ..statistics.ranges import HIGH, LOW, create_ranges, update_ranges, widen_ranges

MAX_TRACKED_SLOTS = 256  # The first slots, whose constants can tell two types apart.
# The field names are stored keys. `id` increases with the row, and is never reused.
SIGNATURE_DTYPE = np.dtype(
    [("id", "i8"), ("type", "i8"), ("count", "i8"), ("first_event", "i8"), ("last_event", "i8")]
)


class SignatureTable:
    """A signature is a key set. Row i of `records` and of `ranges` belongs to `key_sets[i]`."""

    def __init__(self) -> None:
        self.key_sets: list[KeySet] = []
        self.rows_by_key_set: dict[KeySet, int] = {}
        self.records = np.zeros(0, SIGNATURE_DTYPE)
        self.ranges = create_ranges(0, 0)
        self.next_id = 0

    def __len__(self) -> int:
        return len(self.key_sets)

    def add_signature(self, keys: KeySet, type_number: int, event: int) -> int:
        """Return the new row."""
        self.rows_by_key_set[keys] = len(self)
        self.key_sets.append(keys)
        records = np.empty(len(self), SIGNATURE_DTYPE)  # Concatenating structured arrays is much slower.
        records[:-1], records[-1] = self.records, (self.next_id, type_number, 0, event, event)
        self.records = records
        self.next_id += 1
        return len(self) - 1

    def count_events(self, rows: IntArray, values: FloatArray, first_event: int) -> None:
        """Record consecutive events. `rows` has each one's signature, or -1."""
        if len(self.ranges) < len(self):
            added = create_ranges(len(self) - len(self.ranges), self.ranges.shape[2])
            self.ranges = np.concatenate([self.ranges, added])
        width = min(values.shape[1], MAX_TRACKED_SLOTS)
        self.ranges = widen_ranges(self.ranges, width)
        update_ranges(self.ranges, values, rows)
        _count_events(rows, first_event, self.records)

    def retain_rows(self, is_kept: BoolArray) -> None:
        self.key_sets = [keys for keys, kept in zip(self.key_sets, is_kept, strict=True) if kept]
        self.rows_by_key_set = {keys: row for row, keys in enumerate(self.key_sets)}
        self.records, self.ranges = self.records[is_kept], self.ranges[is_kept]

    def find_rows(self, signature_ids: IntArray) -> IntArray:
        """Return the row of each of `signature_ids`, or -1 if it has been evicted."""
        rows = np.searchsorted(self.records["id"], signature_ids)
        return np.where(np.append(self.records["id"], -2)[rows] == signature_ids, rows, -1)

    def find_keys(self, signature_ids: IntArray, names: list[str]) -> BoolArray:
        """Return whether each of `signature_ids` has each of `names`. An evicted one has none."""
        all_names, has_key = self.build_key_matrix()
        columns = {name: column for column, name in enumerate(all_names)}
        selected = np.pad(has_key, (0, 1)).take([columns.get(name, -1) for name in names], axis=1)
        return selected.take(self.find_rows(signature_ids), axis=0)

    def get_constants(self) -> FloatArray:
        """Return each signature's only value of each slot: NaN if it has none, and infinity if several."""
        low, high = self.ranges[:, LOW], self.ranges[:, HIGH]
        return np.where(low == high, low, np.where(low < high, np.inf, np.nan))

    def build_key_matrix(self) -> tuple[list[str], BoolArray]:
        """Return the sorted names of all keys, and a signatures x keys matrix."""
        names = sorted(frozenset[str]().union(*self.key_sets))
        columns = {name: column for column, name in enumerate(names)}
        matrix = np.zeros((len(self), len(names)), np.bool_)
        rows = np.repeat(np.arange(len(self)), np.fromiter(map(len, self.key_sets), int))
        matrix[rows, np.fromiter(map(columns.__getitem__, chain.from_iterable(self.key_sets)), int)] = True
        return names, matrix

    def to_state(self) -> State:
        names = sorted(frozenset[str]().union(*self.key_sets))
        indices = {name: index for index, name in enumerate(names)}
        constants = self.get_constants()
        return {
            "keys": names,
            "key_sets": [sorted(map(indices.__getitem__, keys)) for keys in self.key_sets],
            "records": {name: self.records[name].copy() for name in SIGNATURE_DTYPE.names or ()},
            "width": constants.shape[1],
            "constant_indices": np.flatnonzero(~np.isnan(constants)),
            "constants": constants[~np.isnan(constants)],
            "next_id": self.next_id,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        table = cls()
        with (
            read_state(state, "signature table") as stored,
            read_state(stored["records"], "signature") as row,
        ):
            names = stored["keys"]
            table.key_sets = [frozenset(map(names.__getitem__, keys)) for keys in stored["key_sets"]]
            table.records = np.zeros(len(table), SIGNATURE_DTYPE)
            for name in SIGNATURE_DTYPE.names or ():
                table.records[name] = row[name]
            constants = np.full((len(table), stored["width"]), np.nan)
            constants.flat[stored["constant_indices"]] = stored["constants"]
            table.next_id = stored["next_id"]
        table.ranges = create_ranges(*constants.shape)
        table.ranges[:, LOW] = np.select(
            [np.isnan(constants), np.isinf(constants)], [np.inf, -np.inf], constants
        )
        table.ranges[:, HIGH] = np.where(np.isnan(constants), -np.inf, constants)
        table.rows_by_key_set = {keys: row for row, keys in enumerate(table.key_sets)}
        return table


@kernel
def _count_events(rows: IntArray, first_event: int, records: np.ndarray) -> None:
    for position, row in enumerate(rows):
        if row >= 0:
            records[row]["count"] += 1
            records[row]["last_event"] = first_event + position
