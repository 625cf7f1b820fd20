"""Card numbers in fields that are named like a record's id.

One such id in ten passes the card check by chance, so the `Redactor`, which sees one event, keeps them all.
Here a value that passes is redacted unless the values around it in its field mostly fail, as ordinary ids do.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ....models.arrays import BoolArray, IntArray
from ....models.redaction.redactor import Action, Redactor
from ....models.redaction.text import MAX_CARD_DIGITS, MIN_CARD_DIGITS, REDACTED_CARD, is_card_number
from ..decoding.message_buffer import MessageBuffer
from .long_numbers import find_long_numbers

# A value is judged by this many distinct values before it, and as many after it in its batch.
WINDOW_VALUES = 64
# Each of them scores 1 if it fails the Luhn check, and this if it passes. A positive sum means ordinary ids:
# a full window of those has a lower sum with a probability under 1e-6.
PASS_SCORE = -2
MAX_STORED_SCORE = 24  # Far below the usual sum, so that the stored score rarely changes.
MAX_TRACKED_FIELDS = 1024

_CARD_DIGITS = re.compile(rf"(?<![\w.])[0-9]{{{MIN_CARD_DIGITS},{MAX_CARD_DIGITS}}}(?![\w])")


class _History(NamedTuple):
    """A field's last distinct values. They may be cards, so only the sum of `scores` is ever stored."""

    values: IntArray
    scores: IntArray

    @property
    def stored_score(self) -> int:
        return min(max(int(self.scores.sum()), 0), MAX_STORED_SCORE)


_EMPTY_HISTORY = _History(np.zeros(0, np.int64), np.zeros(0, np.int64))


class CardIdDetector:
    def __init__(self) -> None:
        self._histories: dict[int, _History] = {}  # By field hash, least recently seen first.
        self._changed_scores: dict[int, int] = {}

    def load_scores(self, scores: Mapping[int, int]) -> None:
        """Start each field that has no history yet as if `score` values had failed the check."""
        for field_hash, score in scores.items():
            self._histories.setdefault(field_hash, _History(np.arange(score), np.ones(score, np.int64)))

    def find_cards(self, messages: MessageBuffer) -> dict[int, set[int]]:
        """Record the long numbers in `messages`. Return those that may be cards, by row."""
        rows, field_hashes, values, passes_luhn = find_long_numbers(messages)
        cards: defaultdict[int, set[int]] = defaultdict(set)
        if not len(rows):
            return cards
        is_card, order = passes_luhn.copy(), np.argsort(field_hashes, kind="stable")
        for indices in np.split(order, np.flatnonzero(np.diff(field_hashes[order])) + 1):
            field_hash = int(field_hashes[indices[0]])
            is_card[indices] &= ~self._judge_values(field_hash, values[indices], passes_luhn[indices])
        if is_card.any():
            # A number that its event also has as an ordinary id is kept in both fields.
            is_id = passes_luhn & ~is_card
            ids = set(zip(rows[is_id].tolist(), values[is_id].tolist(), strict=True))
            for row, value in zip(rows[is_card].tolist(), values[is_card].tolist(), strict=True):
                if (row, value) not in ids and is_card_number(str(value)):
                    cards[row].add(value)
        return cards

    def take_changed_scores(self) -> dict[int, int]:
        """Return the scores to store, by field hash. One that is 0 is to be deleted."""
        scores, self._changed_scores = self._changed_scores, {}
        return scores

    def _judge_values(self, field_hash: int, values: IntArray, passes_luhn: BoolArray) -> BoolArray:
        """Add `values` to the field's history. Return whether each is among ordinary ids."""
        history = self._histories.pop(field_hash, _EMPTY_HISTORY)
        all_values = np.concatenate([history.values, values])
        # `return_index` would need a stable sort, which is several times as slow.
        distinct_values, inverse = np.unique(all_values, return_inverse=True)
        first_indices = np.full(len(distinct_values), len(all_values))
        np.minimum.at(first_indices, inverse, np.arange(len(all_values)))
        is_first = np.zeros(len(all_values), np.bool_)
        is_first[first_indices] = True
        scores = np.concatenate([history.scores, np.where(passes_luhn, PASS_SCORE, 1)])[is_first]
        updated = _History(all_values[is_first][-WINDOW_VALUES:].copy(), scores[-WINDOW_VALUES:].copy())
        self._histories[field_hash] = updated
        if updated.stored_score != history.stored_score:
            self._changed_scores[field_hash] = updated.stored_score
        if len(self._histories) > MAX_TRACKED_FIELDS:
            least_recent_hash = next(iter(self._histories))
            if self._histories.pop(least_recent_hash).stored_score:
                self._changed_scores[least_recent_hash] = 0
        ranks = (np.cumsum(is_first) - 1)[first_indices[inverse[len(history.values) :]]]
        sums = np.concatenate([[0], np.cumsum(scores)])
        window_ends = np.minimum(ranks + WINDOW_VALUES + 1, len(scores))
        return np.asarray(sums[window_ends] > sums[np.maximum(ranks - WINDOW_VALUES, 0)])


def redact_cards(value: Any, cards: set[int], redactor: Redactor, path: tuple[str, ...] = ()) -> Any:
    """Return a copy of the JSON `value` at `path` without `cards`, except in revealed fields."""
    if redactor.get_rule(path).action is Action.KEEP:
        return value
    if isinstance(value, dict):
        return {key: redact_cards(item, cards, redactor, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_cards(item, cards, redactor, path) for item in value]
    if not isinstance(value, str):
        return REDACTED_CARD if value in cards else value
    return _CARD_DIGITS.sub(lambda match: REDACTED_CARD if int(match[0]) in cards else match[0], value)
