"""The base class that implements River's clusterer interface for models that work on matrices."""

import abc
from collections.abc import Hashable, Sequence
from typing import Any

from river import base

from ._features import Event, Features
from .arrays import FloatArray, IntArray
from .persistence import State as State

MAX_FEATURES = 4096  # Bounds memory when every event brings a new key.

Columns = Sequence[Hashable] | None


class MatrixClusterer(base.Clusterer):
    """A clusterer that implements `_learn` and `_predict` once, over rows of floats.

    Rows have one column for each of `self._features`, so a new feature adds a column.
    """

    def __init__(self) -> None:
        self._features = Features(MAX_FEATURES)

    @abc.abstractmethod
    def _learn(self, rows: FloatArray) -> None: ...

    @abc.abstractmethod
    def _predict(self, rows: FloatArray) -> IntArray: ...

    def learn_one(self, x: Event) -> None:
        """Learn from one event."""
        self._learn(self._features.read_event(x, learning=True))

    def predict_one(self, x: Event) -> int:
        """Return the cluster of `x`, or -1. Does not modify the model."""
        return self._predict(self._features.read_event(x, learning=False)).item()

    def learn_many(self, X: Any, *, columns: Columns = None) -> None:
        """Learn from the rows of a 2-D array or a dataframe, with the same result as `learn_one` on each."""
        self._learn(self._features.read_matrix(X, columns, learning=True))

    def predict_many(self, X: Any, *, columns: Columns = None) -> IntArray:
        """Return the cluster of each row of `X`, or -1. Does not modify the model."""
        return self._predict(self._features.read_matrix(X, columns, learning=False))
