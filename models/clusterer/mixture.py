"""Quadratic neurons as a Student mixture over a uniform background, fitted by EM."""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Float32Array, FloatArray, IntArray
from ..jit import inner_kernel, kernel, leaf_kernel
from ..quadratic.ellipsoids import compute_whitening, pack_neuron
from ..simd import LANE_COUNT
from ..sofm.growing import group_rows
from ..sofm.kernels import compute_distances
from ..sofm.neighbors import find_next_key, index_distances
from ..statistics.valley import compute_moments
from .expectation import DEGREES_OF_FREEDOM, UNSUPPORTED_FACTOR, allocate_rival_block, share_rows

MIN_NEURON_SIZE = 8
MIN_VARIANCE = 1e-6  # In scaled units. The width of a cluster of identical events.
EM_TOLERANCE = 0.02  # The change of a size, in standard errors, below which one more step ends the fit.


class Mixture(NamedTuple):
    sizes: FloatArray
    centers: FloatArray
    covariances: FloatArray
    whitenings: FloatArray
    log_peaks: FloatArray  # The log of size x density at the centre.
    entropies: FloatArray  # Of its responsibilities: what the likelihood gains from overlap with others.


@leaf_kernel
def shrink_covariance(covariance: FloatArray, size: float) -> None:
    """Shrink the correlations and raise the smallest variances, which `size` rows estimate poorly."""
    dimension_count, log_variance = len(covariance), 0.0
    for axis in range(dimension_count):
        log_variance += math.log(max(covariance[axis, axis], 0.0) + MIN_VARIANCE) / dimension_count
    prior_size = (dimension_count - 1) * max(min(dimension_count - 1, 3) / 2, dimension_count / 8)
    floor = 0.25 * math.exp(log_variance) * (dimension_count - 1) / (size + dimension_count) + MIN_VARIANCE
    correlation_factor = size / (size + prior_size)
    for axis in range(dimension_count):
        for other in range(axis):
            covariance[axis, other] *= correlation_factor
            covariance[other, axis] = covariance[axis, other]
        covariance[axis, axis] = max(covariance[axis, axis], 0.0) + floor


@inner_kernel
def whiten_neuron(mixture: Mixture, neuron: int) -> None:
    log_determinant = compute_whitening(mixture.covariances[neuron], mixture.whitenings[neuron])
    log_volume = mixture.centers.shape[1] / 2 * math.log(2 * math.pi) - log_determinant
    mixture.log_peaks[neuron] = math.log(mixture.sizes[neuron]) - log_volume


@inner_kernel
def _find_rivals(mixture: Mixture) -> IntArray:
    """Return each neuron's nearest `LANE_COUNT` neurons, by centre. Only they compete for its rows."""
    centers = mixture.centers.astype(np.float32)
    weights, distances = centers.T.copy(), np.empty(len(centers), np.float32)
    bits = distances.view(np.int32)
    rivals = np.empty((len(centers), min(len(centers), LANE_COUNT)), np.int64)
    for neuron in range(len(centers)):
        compute_distances(weights, len(centers), centers, neuron, distances)
        mask, key = index_distances(bits, len(centers)), -1
        for rank in range(rivals.shape[1]):
            key = find_next_key(bits, len(centers), key)
            rivals[neuron, rank] = key & mask
    return rivals


@inner_kernel
def _run_em_step(
    points: Float32Array,
    labels: IntArray,
    mixture: Mixture,
    rivals: IntArray,
    log_background: float,
    is_last: bool,
) -> None:
    neuron_count, dimension_count = mixture.centers.shape
    exponent = (DEGREES_OF_FREEDOM + dimension_count) / 2
    rows, offsets = group_rows(labels, neuron_count)
    rival_block = allocate_rival_block(dimension_count)
    sums, totals = rival_block.sums, np.zeros((neuron_count, len(rival_block.sums)))
    entropies = mixture.entropies[: neuron_count * is_last]
    for owner in range(neuron_count):
        for lane in range(rivals.shape[1]):
            rival = rivals[owner, lane]
            pack_neuron(mixture.centers[rival], mixture.whitenings[rival], rival_block.neurons, lane)
            is_supported = mixture.sizes[rival] >= MIN_NEURON_SIZE / 2
            rival_block.factors[lane] = (
                math.exp(-mixture.log_peaks[rival] / exponent) if is_supported else UNSUPPORTED_FACTOR
            )
        own_rows = rows[offsets[owner] : offsets[owner + 1]]
        share_rows(points, own_rows, labels, rivals[owner], rival_block, entropies, log_background)
        for lane in range(rivals.shape[1]):
            rival = np.uint64(rivals[owner, lane])
            for entry in range(len(sums) if sums[-1, lane] else 0):
                totals[rival, entry] += sums[entry, lane]
                sums[entry, lane] = 0
    for neuron in range(neuron_count):
        size, entry = totals[neuron, -1] + 1e-9, dimension_count
        for axis in range(dimension_count):
            shift = totals[neuron, axis] / (totals[neuron, -2] + 1e-9)
            mixture.centers[neuron, axis] = np.float32(mixture.centers[neuron, axis]) + shift
            for other in range(axis + 1):
                scatter = totals[neuron, entry + other] - shift * totals[neuron, other]
                mixture.covariances[neuron, axis, other] = scatter * (1 / size)
            entry += axis + 1
        mixture.sizes[neuron] = size
        shrink_covariance(mixture.covariances[neuron], size)
        whiten_neuron(mixture, neuron)


@kernel
def fit_mixture(
    points: Float32Array,
    dimension_count: int,
    labels: IntArray,
    iteration_count: int,
    log_background: float,
) -> Mixture:
    """Fit one neuron to each label's rows, then run EM. `labels` is updated, except where it is -1."""
    neuron_count = int(labels.max()) + 1
    shape = neuron_count, dimension_count, dimension_count
    mixture = Mixture(
        np.empty(neuron_count),
        np.empty(shape[:2]),
        np.empty(shape),
        np.empty(shape),
        np.empty(neuron_count),
        np.zeros(neuron_count),
    )
    rows, offsets = group_rows(labels, neuron_count)
    for neuron in range(neuron_count):
        mean, covariance = compute_moments(
            points, rows[offsets[neuron] : offsets[neuron + 1]], dimension_count
        )
        mixture.sizes[neuron] = offsets[neuron + 1] - offsets[neuron]
        for axis in range(dimension_count):
            mixture.centers[neuron, axis] = mean[axis]
            for other in range(axis + 1):
                mixture.covariances[neuron, axis, other] = covariance[axis, other]
        shrink_covariance(mixture.covariances[neuron], mixture.sizes[neuron])
        whiten_neuron(mixture, neuron)
    rivals = _find_rivals(mixture)
    is_converged = False
    for remaining_count in range(iteration_count, 0, -1):
        is_last, previous_sizes = is_converged or remaining_count == 1, mixture.sizes.copy()
        _run_em_step(points, labels, mixture, rivals, log_background, is_last)
        if is_last:
            break
        is_converged = True
        for neuron in range(neuron_count):
            is_converged &= abs(mixture.sizes[neuron] - previous_sizes[neuron]) < EM_TOLERANCE * math.sqrt(
                previous_sizes[neuron]
            )
    return mixture


@inner_kernel
def copy_mixture(mixture: Mixture) -> Mixture:
    sizes, centers, covariances, whitenings, log_peaks, entropies = mixture
    return Mixture(
        sizes.copy(),
        centers.copy(),
        covariances.copy(),
        whitenings.copy(),
        log_peaks.copy(),
        entropies.copy(),
    )


@leaf_kernel
def add_neuron(pooled: Mixture, group: int, mixture: Mixture, neuron: int) -> None:
    """Add a neuron's size, mean and covariance to those of `group`."""
    pooled.sizes[group] += mixture.sizes[neuron]
    weight, dimension_count = mixture.sizes[neuron] / pooled.sizes[group], mixture.centers.shape[1]
    center, covariance = pooled.centers[group], pooled.covariances[group]
    for axis in range(dimension_count):
        shift = (1 - weight) * (mixture.centers[neuron, axis] - center[axis])
        for other in range(dimension_count):
            spread = shift * (mixture.centers[neuron, other] - center[other])
            covariance[axis, other] += weight * (
                mixture.covariances[neuron, axis, other] + spread - covariance[axis, other]
            )
    for axis in range(dimension_count):
        center[axis] += weight * (mixture.centers[neuron, axis] - center[axis])


@kernel
def find_principal_axis(covariance: FloatArray) -> FloatArray:
    """Return the leading eigenvector, by power iteration."""
    direction, product = np.empty(len(covariance)), np.empty(len(covariance))
    for axis in range(len(covariance)):
        direction[axis] = math.sqrt(axis + 1)
    for _ in range(16):
        norm = 1e-300
        for axis in range(len(covariance)):
            product[axis] = 0.0
            for other in range(len(covariance)):
                product[axis] += covariance[axis, other] * direction[other]
            norm += abs(product[axis])
        for axis in range(len(covariance)):
            direction[axis] = product[axis] / norm
    return direction
