"""Hours, angles and longitudes, whose ends meet. The cycle is cut where it is emptiest, not at its ends."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import FloatArray

_PERIODS_BY_WORD = dict.fromkeys(("hour", "hod"), 24.0) | dict.fromkeys(
    (
        "angle",
        "azimuth",
        "bearing",
        "course",
        "direction",
        "heading",
        "hue",
        "yaw",
        "lon",
        "lng",
        "longitude",
    ),
    360.0,
)
_RATE_WORDS = frozenset({"per", "last", "rate", "count"})
BIN_COUNT = 24
MAX_CUT_DENSITY_RATIO = 0.25  # The cut moves only to where the density is this fraction of that at the ends.
MIN_END_VALUES = 3


class Cycle(NamedTuple):
    origin: float  # The field's own values are from `origin` to `origin + period`.
    period: float
    cut: float  # The model's are from `cut` to `cut + period`.

    def unwrap_values(self, values: FloatArray) -> FloatArray:
        return np.where((self.origin <= values) & (values < self.cut), values + self.period, values)

    def wrap_value(self, value: float) -> float:
        return round(value - self.period, 10) if value >= self.origin + self.period else value


def find_cycle(words: Sequence[str], values: FloatArray) -> Cycle | None:
    """Return the cycle of a field with these name `words`, if a group of `values` lies across its ends."""
    period = next((_PERIODS_BY_WORD[word] for word in words if word in _PERIODS_BY_WORD), None)
    if period is None or not _RATE_WORDS.isdisjoint(words):
        return None
    if period == 360 and abs(values).max() <= 2 * np.pi:
        period = 2 * np.pi
    origin = -period / 2 if values.min() < 0 else 0.0
    if values.min() < origin or values.max() > origin + period:
        return None
    counts = np.histogram(values, BIN_COUNT, (origin, origin + period))[0]
    densities = sum(np.roll(counts, shift) for shift in (-1, 0, 1, 2))  # Around each bin's lower edge.
    edge = int(np.argmin(densities + 1e-3 * sum(np.roll(densities, shift) for shift in range(-3, 4))))
    is_split = min(counts[0], counts[-1]) >= MIN_END_VALUES
    if not is_split or np.take(densities, edge) > MAX_CUT_DENSITY_RATIO * np.take(densities, 0):
        return None
    return Cycle(origin, period, origin + period * edge / BIN_COUNT)
