"""The templates of the event types, which match a key set that the last review did not see."""

from array import array
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache, partial
from itertools import repeat
from typing import Self

import numpy as np

from ..arrays import FloatArray, IntArray
from ..fields.key_sets import TOKEN_PREFIX, KeySet
from ..persistence import State, read_state
from .resonance import STRICT_VIGILANCE
from .signatures import SignatureTable
from .type_evidence import MAX_WEIGHT

NO_TEMPLATE = -1


@lru_cache(maxsize=1024)
def select_tokens(keys: KeySet) -> KeySet:
    return frozenset(key for key in keys if key.startswith(TOKEN_PREFIX))


class TypeTemplates:
    """Each template is a signature. Only `add_template` changes them between two reviews."""

    def __init__(self, weights: Mapping[str, int], discriminators: IntArray) -> None:
        self.discriminators = discriminators
        self.rows: list[int] = []  # In the signature table.
        self.weights = dict(weights)  # A key that is not here has MAX_WEIGHT.
        self._unweighted_keys = frozenset(key for key, weight in weights.items() if not weight)
        self._vigilances: list[float] = []
        self._constants: list[FloatArray] = []
        self._key_sets: list[KeySet] = []
        self._weighted_key_sets: list[KeySet] = []  # Without the keys of weight 0.
        self._total_weights: list[int] = []
        self._templates_by_key: defaultdict[str, array[int]] = defaultdict(partial(array, "q"))
        self._templates_by_tokens: dict[KeySet, list[int]] = {}

    @classmethod
    def create_empty(cls) -> Self:
        return cls({}, np.zeros(0, np.int64))

    def add_template(
        self, row: int, keys: KeySet, constants: FloatArray, vigilance: float = STRICT_VIGILANCE
    ) -> None:
        """`constants` has a value for each of `discriminators`."""
        self._templates_by_tokens.setdefault(select_tokens(keys), []).append(len(self.rows))
        self.rows.append(row)
        self._constants.append(constants)
        self._vigilances.append(vigilance)
        self._key_sets.append(keys)

    def find_template(self, keys: KeySet, values: FloatArray, *, is_forced: bool = False) -> int:
        """Return the row of the template that resonates with an event, or NO_TEMPLATE.

        If `is_forced`, the best match wins however poor it is.
        """
        candidates = self._templates_by_tokens.get(select_tokens(keys), [])
        if not (candidates or is_forced):
            return NO_TEMPLATE
        self._update_index()
        weights = self._get_weights(keys)
        known_keys = weights.keys() & self._templates_by_key.keys()
        postings = [self._templates_by_key[key] for key in known_keys]
        posting_weights = np.repeat(
            [weights[key] for key in known_keys], np.fromiter(map(len, postings), int)
        )
        overlaps = np.bincount(np.frombuffer(b"".join(postings), np.int64), posting_weights, len(self.rows))
        weight, totals = sum(weights.values()), np.array(self._total_weights)
        matches = (overlaps + 0.5) / (weight + totals - overlaps + 0.5)
        if is_forced and self.rows:
            return self.rows[int(matches.argmax())]
        is_candidate = np.zeros(len(self.rows), np.bool_)
        is_candidate[candidates] = True
        is_candidate &= (matches >= self._vigilances) | (overlaps == weight) | (overlaps == totals)
        own_constants = values[self.discriminators]
        for index in sorted(np.flatnonzero(is_candidate).tolist(), key=lambda index: -matches[index]):
            constants = self._constants[index]
            if not (np.isfinite(constants + own_constants) & (constants != own_constants)).any() and (
                matches[index] >= self._vigilances[index]
                or self._is_variant(index, keys, overlaps[index] == weight)
            ):
                return self.rows[index]
        return NO_TEMPLATE

    def _update_index(self) -> None:
        """Index the templates that were added since the last search."""
        for index in range(len(self._total_weights), len(self._key_sets)):
            keys = self._key_sets[index] - self._unweighted_keys
            for key in keys:
                self._templates_by_key[key].append(index)
            self._weighted_key_sets.append(keys)
            self._total_weights.append(sum(map(self.weights.get, keys, repeat(MAX_WEIGHT))))

    def _is_variant(self, index: int, keys: KeySet, is_subset: bool) -> bool:
        """Whether `keys` are the template with some missing values, or with new fields."""
        if 2 * len(keys & self._key_sets[index]) < max(len(keys), len(self._key_sets[index])):
            return False
        template = self._weighted_key_sets[index]
        if len(self.rows) > 1 and len(template ^ (keys - self._unweighted_keys)) > 1:
            return False
        # A template that other types extend already is their common envelope.
        return is_subset or not any(template < other for other in self._weighted_key_sets)

    def _get_weights(self, keys: KeySet) -> dict[str, int]:
        return {key: weight for key in keys if (weight := self.weights.get(key, MAX_WEIGHT))}

    def clear_slot(self, slot: int) -> None:
        for constants in self._constants:
            constants[self.discriminators == slot] = np.nan

    def to_state(self) -> State:
        return {
            "weights": dict(self.weights),
            "discriminators": self.discriminators.copy(),
            "vigilances": list(self._vigilances),
            "rows": list(self.rows),
            "constants": np.array(self._constants).reshape(len(self.rows), len(self.discriminators)),
        }

    @classmethod
    def from_state(cls, state: State, table: SignatureTable) -> Self:
        with read_state(state, "type templates") as stored:
            templates = cls(stored["weights"], np.array(stored["discriminators"]))
            for row, *details in zip(
                stored["rows"], np.array(stored["constants"]), stored["vigilances"], strict=True
            ):
                templates.add_template(row, table.key_sets[row], *details)
        return templates
