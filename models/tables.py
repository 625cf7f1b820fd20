"""Finite tables: labels in a dataframe's own form, and scikit-learn's estimator interface."""

import abc
import os
import zlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from river import base
lazy import narwhals
lazy from sklearn import utils as sklearn_utils

from .arrays import IntArray

LABEL_NAME = "cluster"


def wrap_labels(labels: IntArray, X: Any) -> Any:
    """Return `labels` as a Series, with the index of `X`, if `X` is a dataframe or a Series."""
    if isinstance(X, np.ndarray | list):
        return labels
    checks = narwhals.dependencies
    if checks.is_pandas_dataframe(X) or checks.is_pandas_series(X):
        return checks.get_pandas().Series(labels, index=X.index, name=LABEL_NAME, copy=False)
    if checks.is_polars_dataframe(X) or checks.is_polars_series(X):
        return checks.get_polars().Series(LABEL_NAME, labels)
    return labels


def shuffle_rows(rows: Sequence[bytes], seed: int) -> IntArray:
    """Return a random order of `rows` that depends on their contents and `seed`, not on their order."""
    order = sorted(range(len(rows)), key=lambda row: (zlib.crc32(rows[row]), rows[row]))
    return np.random.default_rng(seed).permutation(np.array(order, np.int64))


class TableClusterer(base.Clusterer):
    """A stream clusterer that also fits a finite table, alone or as the last step of a pipeline."""

    @abc.abstractmethod
    def _learn_table(self, X: Any) -> None:
        """Learn all of `X`, starting from a new model, with a result that does not depend on row order."""

    @abc.abstractmethod
    def predict_many(self, X: Any) -> Any: ...

    def fit(self, X: Any, y: Any = None) -> Self:
        """Forget what was learned, and cluster the table `X`. Row order has no effect."""
        if isinstance(X, str | os.PathLike):
            raise TypeError(
                f"X must be a table, not a {type(X).__name__}: read the file into a dataframe first"
            )
        if narwhals.dependencies.is_polars_lazyframe(X):
            raise TypeError("X must be a table, not a LazyFrame: call its collect() first")
        self.set_params()._learn_table(X)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Any:
        """`fit` the table `X`, and return its labels as `predict_many` does."""
        return self.fit(X).predict_many(X)

    def predict(self, X: Any) -> IntArray:
        """Return the cluster of each row of `X`, or -1, as an array."""
        return np.asarray(self.predict_many(X))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return self._get_params()

    def set_params(self, **parameters: Any) -> Self:
        """Change `parameters` of the constructor, and forget what was learned."""
        vars(self).update(vars(type(self)(**self.get_params() | parameters)))
        return self

    def __sklearn_clone__(self) -> Self:
        return type(self)(**self.get_params())

    def __sklearn_is_fitted__(self) -> bool:
        return True  # A stream model can always predict. With no clusters it gives -1.

    def __sklearn_tags__(self) -> Any:
        return sklearn_utils.Tags("clusterer", sklearn_utils.TargetTags(required=False))
