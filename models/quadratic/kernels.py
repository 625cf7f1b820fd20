"""The per-event loops of the repaired rule."""

import math

import numpy as np

from ..arrays import Float32Array, FloatArray, IntArray
from ..jit import kernel
from ..simd import LANE_COUNT, TILE_SIZE
from .ellipsoids import compute_whitening, pack_neurons, write_nets

MAX_RESIDUAL = 5.0  # In standard deviations. A larger residual is clipped before it updates a neuron.
ROUNDING_TOLERANCE = 1e-13  # A smaller relative difference is rounding error, as in a mean of equal numbers.
MAX_COORDINATE = 1e12  # Standardized values are clipped here, so that nets fit in single precision.


@kernel
def factorize_neurons(
    means: FloatArray, covariances: FloatArray, origin: FloatArray, gains: FloatArray
) -> tuple[Float32Array, FloatArray]:
    """Return the packed neurons in the coordinates `(x - origin) * gains`, and each one's log det(sW).

    A feature whose gain is 0 is marginalized out.
    """
    neuron_count, feature_count = means.shape
    centers, whitenings = np.empty_like(means), np.empty_like(covariances)
    covariance, log_determinants = np.empty((feature_count, feature_count)), np.empty(neuron_count)
    for neuron in range(neuron_count):
        for axis in range(feature_count):
            centers[neuron, axis] = (means[neuron, axis] - origin[axis]) * gains[axis]
            for other in range(axis + 1):
                covariance[axis, other] = covariances[neuron, axis, other] * gains[axis] * gains[other]
            if gains[axis] == 0:
                covariance[axis, axis] = 1.0
        log_determinants[neuron] = compute_whitening(covariance, whitenings[neuron])
    return pack_neurons(centers, whitenings), log_determinants


@kernel
def find_winners(
    means: FloatArray,
    covariances: FloatArray,
    origin: FloatArray,
    gains: FloatArray,
    blocks: Float32Array,
    log_determinants: FloatArray,
    rows: FloatArray,
) -> IntArray:
    """Return for each row the neuron with the largest log Out + log det(sW) over its features, or -1.

    `blocks` and `log_determinants` are the result of `factorize_neurons` on the first four arguments.
    """
    neuron_count, feature_count = means.shape
    labels, point = np.full(len(rows), -1), np.empty((1, feature_count), np.float32)
    residuals = np.empty((feature_count, TILE_SIZE), np.float32)
    nets = np.empty((1, len(blocks) * LANE_COUNT), np.float32)
    row_gains, row_blocks, row_determinants = gains.copy(), blocks, log_determinants
    for index in range(len(rows)):
        has_value, is_complete, is_new_pattern = False, True, False
        for feature in range(feature_count):
            value = rows[index, feature]
            has_value |= math.isfinite(value)
            gain = gains[feature] if math.isfinite(value) else 0.0
            is_complete &= gain == gains[feature]
            is_new_pattern |= gain != row_gains[feature]
            row_gains[feature] = gain
            coordinate = (value - origin[feature]) * gain if gain else 0.0
            point[0, feature] = max(-MAX_COORDINATE, min(MAX_COORDINATE, coordinate))
        if is_new_pattern and is_complete:
            row_blocks, row_determinants = blocks, log_determinants
        elif is_new_pattern:
            row_blocks, row_determinants = factorize_neurons(means, covariances, origin, row_gains)
        if not has_value:
            continue
        write_nets(row_blocks, point, residuals, nets)
        min_cost = math.inf
        for neuron in range(neuron_count):
            cost = nets[0, neuron] / 2 - row_determinants[neuron]
            if cost < min_cost:
                labels[index], min_cost = neuron, cost
    return labels


@kernel
def update_moments(
    means: FloatArray,
    counts: FloatArray,
    scatters: FloatArray,
    covariances: FloatArray,
    rows: FloatArray,
    labels: IntArray,
) -> None:
    """Add each row to its winner's counts, mean and scatter (Welford), over the features that it has."""
    feature_count = means.shape[1]
    residuals = np.empty(feature_count)
    for index in range(len(rows)):
        winner = labels[index]
        if winner < 0:
            continue
        for axis in range(feature_count):
            residuals[axis] = 0.0
            if math.isfinite(rows[index, axis]):
                residual = rows[index, axis] - means[winner, axis]
                limit = MAX_RESIDUAL * math.sqrt(covariances[winner, axis, axis])
                if limit > 0:
                    residual = max(-limit, min(limit, residual))
                elif abs(residual) <= ROUNDING_TOLERANCE * abs(means[winner, axis]) or abs(residual) > 1e150:
                    residual = 0.0
                counts[winner, axis] += 1
                means[winner, axis] += residual / counts[winner, axis]
                residuals[axis] = residual * math.sqrt(1 - 1 / counts[winner, axis])
        for axis in range(feature_count):
            for other in range(feature_count):
                scatters[winner, axis, other] += residuals[axis] * residuals[other]
