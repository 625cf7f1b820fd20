"""The published rule: gradient ascent on the winner's output (eqs. 7-12)."""

import math

import numpy as np

from ..arrays import FloatArray, IntArray
from ..jit import kernel
from ..persistence import State
from ..persistence.schema import StateReader

OFFSET_RATE, SHARPNESS_RATE, TRANSFORM_RATE = 0.01, 0.001, 0.04  # The paper's, for b, s and W on Iris.


class PublishedNeurons:
    """The paper's W, b and s, initialized as unit spheres."""

    def __init__(self, initial_centers: FloatArray) -> None:
        neuron_count, feature_count = initial_centers.shape
        self._transforms = np.tile(np.eye(feature_count), (neuron_count, 1, 1))
        self._offsets = initial_centers.copy()
        self._sharpness = np.ones(neuron_count)
        self._fill_values = initial_centers.mean(axis=0)  # Replace missing values in a prediction.

    @property
    def centers(self) -> FloatArray:
        return (np.linalg.pinv(self._transforms) @ self._offsets[..., None])[..., 0]

    def learn_rows(self, rows: FloatArray) -> None:
        run_competition(self._transforms, self._offsets, self._sharpness, rows, True)

    def predict_rows(self, rows: FloatArray) -> IntArray:
        is_present = np.isfinite(rows)
        rows = np.where(is_present | ~is_present.any(axis=1, keepdims=True), rows, self._fill_values)
        return run_competition(self._transforms, self._offsets, self._sharpness, rows, False)

    def to_state(self) -> State:
        return {
            "transforms": self._transforms.copy(),
            "offsets": self._offsets.copy(),
            "sharpness": self._sharpness.copy(),
        }

    def restore_state(self, stored: StateReader) -> None:
        self._transforms = np.array(stored["transforms"])
        self._offsets = np.array(stored["offsets"])
        self._sharpness = np.array(stored["sharpness"])


@kernel
def run_competition(
    transforms: FloatArray, offsets: FloatArray, sharpness: FloatArray, rows: FloatArray, learning: bool
) -> IntArray:
    """Return each row's winner (eqs. 7-9), and update it (eqs. 10-12) if `learning`."""
    neuron_count, feature_count = offsets.shape
    residuals, labels = np.empty((neuron_count, feature_count)), np.full(len(rows), -1)
    for index in range(len(rows)):
        row, winner, min_exponent, winner_net = rows[index], -1, math.inf, 0.0
        for neuron in range(neuron_count):
            net = 0.0
            for axis in range(feature_count):
                residual = -offsets[neuron, axis]
                for feature in range(feature_count):
                    residual += transforms[neuron, axis, feature] * row[feature]
                residuals[neuron, axis] = residual
                net += residual * residual
            # Exponents are compared, because all outputs underflow to 0 far from every neuron.
            if sharpness[neuron] ** 2 * net < min_exponent:
                winner, min_exponent, winner_net = neuron, sharpness[neuron] ** 2 * net, net
        labels[index] = winner
        if learning and winner >= 0:
            slope = 2 * sharpness[winner] * math.exp(-min_exponent)
            for axis in range(feature_count):
                gradient = slope * sharpness[winner] * residuals[winner, axis]
                offsets[winner, axis] += OFFSET_RATE * gradient
                for feature in range(feature_count):
                    transforms[winner, axis, feature] -= TRANSFORM_RATE * gradient * row[feature]
            sharpness[winner] -= SHARPNESS_RATE * slope * winner_net
    return labels
