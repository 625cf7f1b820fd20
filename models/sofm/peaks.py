"""The first paper's 3x3 peak search over a map's accumulated responses."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import FloatArray, IntArray


@dataclass(frozen=True, slots=True)
class Peak:
    """The unit of the map that represents a cluster, usually a local maximum of the responses."""

    row: int
    column: int
    response: float
    center: dict[Any, float]
    cluster: int = -1


def find_peaks(image: FloatArray) -> IntArray:
    """Return the flat indices of the strict local maxima of `image` (eq. 6), in descending order of value."""
    rows, columns = image.shape
    padded = np.zeros((rows + 2, columns + 2))
    padded[1:-1, 1:-1] = image
    side_maxima = np.maximum(padded[:, :-2], padded[:, 2:])
    row_maxima = np.maximum(side_maxima, padded[:, 1:-1])
    neighbor_maxima = np.maximum(side_maxima[1:-1], np.maximum(row_maxima[:-2], row_maxima[2:]))
    units = np.flatnonzero(image > neighbor_maxima)
    return units[np.argsort(-image.ravel()[units], kind="stable")]
