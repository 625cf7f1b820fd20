"""The base class of the ART networks: vigilance, and a bounded table of categories with stable ids."""

import abc
from typing import ClassVar, Self

import numpy as np

from .._features import Features
from ..arrays import FloatArray, IntArray
from ..base import MAX_FEATURES, MatrixClusterer
from ..persistence import FORMAT_VERSION, State, migrate_model_state, read_state
from ..persistence.migrations import ModelKind
from ..persistence.schema import StateReader
from ..validation import is_number, require_positive_integer
from .kernels import create_category_table


class ResonanceNetwork(MatrixClusterer):
    """When the table is full, a new category evicts the one that won least recently."""

    _state_kind: ClassVar[ModelKind]

    def __init__(self, vigilance: float, max_categories: int) -> None:
        super().__init__()
        if not (is_number(vigilance) and 0 <= vigilance <= 1):
            raise ValueError(f"vigilance must be a number between 0 and 1, not {vigilance!r}")
        self.vigilance = vigilance
        self.max_categories = require_positive_integer("max_categories", max_categories)
        self._ids, self._last_win_times, self._counters = create_category_table(max_categories)

    @abc.abstractmethod
    def _categorize_rows(self, rows: FloatArray, learning: bool) -> IntArray:
        """Return each row's category id, or -1."""

    def _learn(self, rows: FloatArray) -> None:
        self._categorize_rows(rows, learning=True)

    def _predict(self, rows: FloatArray) -> IntArray:
        return self._categorize_rows(rows, learning=False)

    @property
    def n_clusters(self) -> int:
        """The number of categories: the paper's M."""
        return min(int(self._counters[1]), self.max_categories)

    @abc.abstractmethod
    def _get_weights(self) -> State:
        """Return the subclass's arrays by stored key."""

    @abc.abstractmethod
    def _restore_weights(self, arrays: StateReader) -> None:
        """Copy the arrays that `_get_weights` returned."""

    def to_state(self) -> State:
        """Serialize the network as arrays and scalars."""
        arrays = {"ids": self._ids, "last_won": self._last_win_times, "totals": self._counters}
        return {
            "format": FORMAT_VERSION,
            "vigilance": float(self.vigilance),
            "max_categories": self.max_categories,
            "features": list(self._features.names),
            "arrays": {key: array.copy() for key, array in (arrays | self._get_weights()).items()},
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Restore a network from `to_state`. Raises `ValueError` for an unknown or missing key."""
        with (
            read_state(migrate_model_state(cls._state_kind, state), cls.__name__) as stored,
            read_state(stored["arrays"], f"{cls.__name__} array") as arrays,
        ):
            model = cls(stored["vigilance"], stored["max_categories"])
            model._features = Features(MAX_FEATURES, stored["features"])
            model._ids = np.array(arrays["ids"])
            model._last_win_times = np.array(arrays["last_won"])
            model._counters = np.array(arrays["totals"])
            model._restore_weights(arrays)
        return model
