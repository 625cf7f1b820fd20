"""ART1: adaptive resonance for binary events."""

from typing import Any

import numpy as np

from ..arrays import FloatArray, IntArray
from ..bitsets import pack_bits, unpack_bits
from ..persistence.schema import State, StateReader
from .base import ResonanceNetwork
from .kernels import run_art1


class ART1(ResonanceNetwork):
    """Adaptive resonance for binary events, with fast learning.

    A category is a template of bits. An event may join those that hold at least `vigilance` of its
    set bits. Of these, the one with the largest overlap / (1 + template size) wins, and keeps only
    the bits that they share. If there is none, the event starts a category.

    A feature is set when its value is above zero, so word counts work as they are. An event with no
    set bit is ignored.

    Parameters
    ----------
    vigilance
        From 0 to 1. Higher values make more and narrower categories.
    max_categories
        At this limit, a new category evicts the one that won least recently. Ids are never reused.

    Attributes
    ----------
    n_clusters
        The number of categories.
    templates
        Each category's set features.

    Examples
    --------
    >>> model = ART1(vigilance=0.6)
    >>> for tags in ["red round sweet", "red round sour", "long yellow sweet"]:
    ...     model.learn_one(dict.fromkeys(tags.split(), 1))
    >>> model.templates
    {0: ['red', 'round'], 1: ['sweet', 'long', 'yellow']}
    >>> model.predict_one({"long": 1, "yellow": 1}), model.predict_one({"sour": 1})
    (1, -1)

    References
    ----------
    L. Massey, "Using ART1 Neural Networks to Determine Clustering Tendency".
    """

    _state_kind = "art1"

    def __init__(self, vigilance: float = 0.5, max_categories: int = 1024) -> None:
        super().__init__(vigilance, max_categories)
        self._templates = np.zeros((1, max_categories), np.uint64)
        self._sizes = np.zeros(max_categories, np.int64)

    @property
    def templates(self) -> dict[int, list[Any]]:
        names = self._features.names
        bits = unpack_bits(self._templates.T[: self.n_clusters], len(names))
        return {
            int(category_id): [names[index] for index in np.flatnonzero(row)]
            for category_id, row in zip(self._ids, bits, strict=False)
        }

    def _get_weights(self) -> State:
        return {"templates": self._templates, "sizes": self._sizes}

    def _restore_weights(self, arrays: StateReader) -> None:
        self._templates, self._sizes = np.array(arrays["templates"]), np.array(arrays["sizes"])

    def _categorize_rows(self, rows: FloatArray, learning: bool) -> IntArray:
        patterns = pack_bits((rows > 0) & (rows < np.inf))
        if (n_new_words := patterns.shape[1] - len(self._templates)) > 0:
            self._templates = np.pad(self._templates, ((0, n_new_words), (0, 0)))
        table = self._ids, self._last_win_times, self._counters
        return run_art1(patterns, float(self.vigilance), learning, self._templates, self._sizes, *table)
