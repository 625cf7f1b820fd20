"""The traffic of a frozen model's clusters, which the model itself does not record."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...models.arrays import IntArray
from ...models.events.trends import MIN_TREND_RATIO, MIN_TREND_Z_SCORE, Trend
from ...models.persistence import State, read_state

DECAY_EVENTS = 2000  # The time constant of the shares.
PRIOR_EVENTS = 100  # The weight of the learned shares at the start.


@dataclass
class FrozenShares:
    """Exponentially decayed counts by label, including -1."""

    weights: dict[int, float]

    @classmethod
    def from_learned_shares(cls, shares: Mapping[int, float]) -> Self:
        return cls({cluster: PRIOR_EVENTS * share for cluster, share in shares.items()})

    def add_labels(self, labels: IntArray) -> None:
        decay = math.exp(-len(labels) / DECAY_EVENTS)
        self.weights = {cluster: decay * weight for cluster, weight in self.weights.items()}
        sums = np.bincount(labels + 1, np.exp(np.arange(1 - len(labels), 1) / DECAY_EVENTS))
        for index in np.flatnonzero(sums).tolist():
            self.weights[index - 1] = self.weights.get(index - 1, 0.0) + float(sums[index])

    def compute_shares(self) -> dict[int, float]:
        """They are rounded, since batch boundaries affect the last digits."""
        total = sum(self.weights.values()) or 1.0
        return {
            cluster: round(weight / total, 6)
            for cluster, weight in sorted(self.weights.items())
            if cluster >= 0
        }

    def to_state(self) -> State:
        return {"weights": sorted(self.weights.items())}

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "frozen shares") as stored:
            return cls(dict(stored["weights"]))


def classify_trend(share: float, learned_share: float) -> Trend:
    """Compare a cluster's recent `share` with its share when the model was frozen."""
    low, high = sorted((share, learned_share))
    if high < MIN_TREND_RATIO * low or high - low <= MIN_TREND_Z_SCORE * math.sqrt(high / DECAY_EVENTS):
        return "steady"
    return "growing" if share > learned_share else "shrinking"
