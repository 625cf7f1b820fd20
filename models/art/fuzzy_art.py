"""Fuzzy ART: adaptive resonance for continuous events."""

from typing import Any

import numpy as np

from ..arrays import FloatArray, IntArray
from ..persistence.schema import State, StateReader
from .base import ResonanceNetwork
from .kernels import run_fuzzy_art


class FuzzyART(ResonanceNetwork):
    """Adaptive resonance for continuous events, with complement coding and fast learning.

    A category is a box. An event may join those whose sides, once expanded to contain it, average at most
    1 - `vigilance`. Of these, the one that it changes least wins. If there is none, it starts a category.

    A feature that has stayed between 0 and 1 is taken as it is. Any other is measured against the
    range seen so far, so no scaler is needed. A missing value neither matches nor mismatches.

    Parameters
    ----------
    vigilance
        From 0 to 1. Higher values make more and smaller boxes.
    max_categories
        At this limit, a new box evicts the one that won least recently.

    Attributes
    ----------
    n_clusters
        The number of boxes.
    boxes
        Each category's lowest and highest value of each feature.

    Examples
    --------
    >>> model = FuzzyART(vigilance=0.8)
    >>> for x, y in [(0.1, 0.1), (0.9, 0.8), (0.2, 0.15), (0.8, 0.9)]:
    ...     model.learn_one({"x": x, "y": y})
    >>> model.boxes[0]
    {'x': (0.1, 0.2), 'y': (0.1, 0.15)}
    >>> model.predict_one({"x": 0.85, "y": 0.85}), model.predict_one({"x": 0.1, "y": 0.9})
    (1, -1)

    References
    ----------
    G. A. Carpenter, S. Grossberg and D. B. Rosen, "Fuzzy ART", Neural Networks 4, 1991.
    """

    _state_kind = "fuzzy_art"

    def __init__(self, vigilance: float = 0.75, max_categories: int = 1024) -> None:
        super().__init__(vigilance, max_categories)
        self._boxes = _create_empty_boxes(0, max_categories)
        self._feature_ranges = _create_empty_boxes(0, 1)

    @property
    def boxes(self) -> dict[int, dict[Any, tuple[float, float]]]:
        boxes = {}
        for slot in range(self.n_clusters):
            sides = zip(self._features.names, *self._boxes[:, :, slot].tolist(), strict=True)
            boxes[int(self._ids[slot])] = {name: (low, high) for name, low, high in sides if low <= high}
        return boxes

    def _get_weights(self) -> State:
        return {"boxes": self._boxes, "seen": self._feature_ranges}

    def _restore_weights(self, arrays: StateReader) -> None:
        self._boxes, self._feature_ranges = np.array(arrays["boxes"]), np.array(arrays["seen"])

    def _categorize_rows(self, rows: FloatArray, learning: bool) -> IntArray:
        if (n_new_features := rows.shape[1] - self._feature_ranges.shape[1]) > 0:
            self._boxes = np.concatenate(
                [self._boxes, _create_empty_boxes(n_new_features, self.max_categories)], axis=1
            )
            self._feature_ranges = np.concatenate(
                [self._feature_ranges, _create_empty_boxes(n_new_features, 1)], axis=1
            )
        table = self._ids, self._last_win_times, self._counters
        return run_fuzzy_art(rows, float(self.vigilance), learning, self._boxes, self._feature_ranges, *table)


def _create_empty_boxes(n_features: int, n_boxes: int) -> FloatArray:
    """Return inverted boxes, which become a point when first expanded."""
    boxes = np.full((2, n_features, n_boxes), np.inf)
    boxes[1] = -np.inf
    return boxes
