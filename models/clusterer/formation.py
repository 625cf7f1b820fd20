"""Common-mode drift: overlapping modes share one more motion filter.

A mode that lags behind its cluster loses events to its neighbours, which hides the lag from its own filter.
Their pooled residuals show a common movement sooner.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import FloatArray, RecordArray
from ..persistence import State, read_state
from ..quadratic.ellipsoids import compute_whitening
from .dtypes import MODE, MODE_VECTOR_COUNT, records_from_state, records_to_state
from .network import Network

MIN_OVERLAP = 0.01  # The share of a mode's connections that lead to other modes.


class Formation(NamedTuple):
    """The pooled filter, in the layout of a network's modes. Each array has one row, or none."""

    modes: RecordArray
    vectors: FloatArray
    whitenings: FloatArray

    @classmethod
    def create_empty(cls) -> Formation:
        return cls(np.zeros(0, MODE), np.zeros((0, MODE_VECTOR_COUNT, 0)), np.zeros((0, 0, 0)))

    def to_state(self) -> State:
        return {
            "modes": records_to_state(self.modes),
            "vectors": self.vectors.copy(),
            "whitenings": self.whitenings.copy(),
        }

    @classmethod
    def from_state(cls, state: State) -> Formation:
        with read_state(state, "formation") as stored:
            modes = records_from_state(stored["modes"], MODE, "mode")
            return cls(modes, np.array(stored["vectors"]), np.array(stored["whitenings"]))


def build_formation(network: Network, previous: Formation, event: int) -> Formation:
    """Mark the modes that overlap, and return their filter. It keeps the window of `previous`."""
    neuron_modes, edges, modes = network.neurons["mode"], network.edges, network.modes
    first, second = neuron_modes[edges["first"]], neuron_modes[edges["second"]]
    weights = edges["weight"] * (first != second)
    external = np.bincount(first, weights, len(modes)) + np.bincount(second, weights, len(modes))
    is_member = external > MIN_OVERLAP * np.bincount(neuron_modes, network.neurons["volume"])
    modes["is_in_formation"] = is_member
    if np.count_nonzero(is_member) < 2:
        return Formation.create_empty()
    record, sizes = np.zeros(1, MODE), modes["fitted_count"][is_member]
    record["fitted_count"], record["updated_at"] = sizes.sum(), event
    record["window"] = previous.modes["window"].sum()
    factors = np.linalg.inv(network.mode_whitenings[is_member]) * np.sqrt(sizes / sizes.sum())[:, None, None]
    covariance = (factors @ factors.mT).sum(axis=0)
    whitenings = np.empty((1, *covariance.shape))
    compute_whitening(covariance, whitenings[0])
    return Formation(record, np.zeros((1, MODE_VECTOR_COUNT, len(covariance))), whitenings)
