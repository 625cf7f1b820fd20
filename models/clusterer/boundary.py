"""The boundary classifier: the log odds that two adjacent groups of neurons are different clusters.

No single statistic tells a boundary from a chance dip in blobs, curves and wide tables alike. A small
perceptron weighs valley tests, connectivity, density and shape, as in GALA (Nunez-Iglesias et al.).
`python -m benchmarks.boundary` trains it.
"""

import json
import math
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from ..arrays import Float32Array, FloatArray, IntArray
from ..jit import inner_kernel, leaf_kernel
from ..statistics.valley import Group, Valley, compare_groups
from .contacts import (
    CROSS_SECTION,
    EXTERNAL,
    INNER_GROWTH,
    LIKELIHOOD,
    MAX_GAP,
    MIN_SPACING,
    NEURON_COUNT,
    OUTER_GROWTH,
    SIZE,
    SPACING,
    SQUARED_SPACING,
    VOLUME,
)
from .mixture import Mixture
from .proposals import MAX_COUPLING

SIDE_FEATURE_COUNT, PAIR_FEATURE_COUNT = 23, 15
FEATURE_COUNT = PAIR_FEATURE_COUNT + 2 * SIDE_FEATURE_COUNT
COUPLING, SEPARATION = 4, 9  # Indices of features.

# Well-connected groups this close overlap, so they are never newly split. A Gaussian's halves are 2.65 apart.
MIN_SEPARATION, SEPARATION_PER_COUPLING, UNDECIDED_ODDS = 2.7, 7.0, -0.5


class Classifier(NamedTuple):
    """Each layer is inputs x outputs, with a last row of biases."""

    bounds: Float32Array  # Each feature is clipped to the range that it had in training.
    first_layer: Float32Array
    second_layer: Float32Array
    output_layer: Float32Array


class Level(NamedTuple):
    """The neurons, or the groups that they form. A group has the index of one of its neurons."""

    mixture: Mixture
    sums: FloatArray
    rows: list[IntArray]


class Border(NamedTuple):
    """All that joins two groups."""

    edge: int  # The strongest edge between their neurons.
    weight: float
    min_spacing: float  # Between two rows.
    saddle_spacing: float  # The least, over the edges, of the sparser neuron's spacing.
    edge_count: int
    gap: float  # The log distance between the two nearest rows.


@cache
def load_classifier() -> Classifier:
    arrays = json.loads(files(__name__).joinpath("boundary_weights.json").read_text())
    return Classifier(*(np.array(arrays[name], np.float32) for name in Classifier._fields))


@inner_kernel
def _apply_layer(layer: Float32Array, inputs: Float32Array, floor: float) -> Float32Array:
    outputs: Float32Array = layer[-1].copy()
    for source in range(len(inputs)):
        for target in range(len(outputs)):
            outputs[target] += inputs[source] * layer[source, target]
    for target in range(len(outputs)):
        outputs[target] = max(outputs[target], floor)
    return outputs


@inner_kernel
def classify_boundary(classifier: Classifier, features: Float32Array) -> float:
    inputs = np.empty_like(features)
    for index in range(len(features)):
        inputs[index] = min(max(features[index], classifier.bounds[0, index]), classifier.bounds[1, index])
    hidden = _apply_layer(classifier.second_layer, _apply_layer(classifier.first_layer, inputs, 0.0), 0.0)
    log_odds = float(_apply_layer(classifier.output_layer, hidden, -np.inf)[0])
    coupling, separation = math.exp(features[COUPLING]), math.sinh(features[SEPARATION]) + 3
    if coupling > MAX_COUPLING and separation < MIN_SEPARATION + SEPARATION_PER_COUPLING * coupling:
        return min(log_odds, UNDECIDED_ODDS)
    return log_odds


@inner_kernel
def _compare_members(points: Float32Array, level: Level, first: int, second: int) -> Valley:
    centers, covariances = level.mixture.centers, level.mixture.covariances
    return compare_groups(
        points,
        Group(level.rows[first], centers[first], covariances[first]),
        Group(level.rows[second], centers[second], covariances[second]),
    )


@leaf_kernel
def _measure_extent(mixture: Mixture, own: int, other: int) -> tuple[float, float]:
    """Return the log deviation of an ellipsoid towards `other`, and its ratio to the geometric mean one."""
    dimension_count, distance, net = mixture.centers.shape[1], 1e-30, 1e-30
    for axis in range(dimension_count):
        whitened = 0.0
        for index in range(axis + 1):
            difference = mixture.centers[other, index] - mixture.centers[own, index]
            whitened += mixture.whitenings[own, axis, index] * difference
        distance += (mixture.centers[other, axis] - mixture.centers[own, axis]) ** 2
        net += whitened**2
    log_determinant = mixture.log_peaks[own] - math.log(mixture.sizes[own])
    extent = math.log(distance / net) / 2
    return extent, extent + log_determinant / dimension_count + math.log(2 * math.pi) / 2


@inner_kernel
def _describe_side(
    neurons: Level, groups: Level, border: Border, ends: IntArray, side: int, features: Float32Array
) -> None:
    """Write the features of one side. `ends` is (groups, touching neurons) x sides."""
    group, neuron, mixture = ends[0, side], ends[1, side], groups.mixture
    sums, dimension_count = groups.sums[group], mixture.centers.shape[1]
    size, spacing, variance = sums[SIZE], sums[SPACING] / sums[SIZE], 0.0
    for axis in range(dimension_count):
        variance += mixture.covariances[group, axis, axis]
    neuron_extent, neuron_elongation = _measure_extent(neurons.mixture, neuron, ends[1, 1 - side])
    local_dimension = math.log(2) / (sums[OUTER_GROWTH] / size + 0.02)
    own = neurons.sums[neuron]
    nearest = (own[SPACING] - own[OUTER_GROWTH] / 2 - own[INNER_GROWTH]) / own[SIZE]
    values = (
        math.log(size),
        math.log(size / sums[NEURON_COUNT]),
        math.log(local_dimension),
        sums[INNER_GROWTH] / size * math.sqrt(local_dimension),
        math.sqrt(max(sums[SQUARED_SPACING] / size - spacing**2, 0.0) * local_dimension),
        math.asinh((sums[LIKELIHOOD] / mixture.sizes[group] - mixture.log_peaks[group]) * 4),
        math.log(sums[EXTERNAL] / sums[VOLUME] + 0.003),
        math.log((border.weight + 0.1) / (sums[EXTERNAL] + 0.1)),
        math.log(sums[CROSS_SECTION] + 1),
        math.asinh((border.min_spacing - spacing) * local_dimension),
        math.asinh((border.saddle_spacing - spacing) * local_dimension),
        math.asinh((border.saddle_spacing - sums[MIN_SPACING]) * local_dimension),
        math.log(variance) / 2 - border.min_spacing,
        neuron_extent - border.min_spacing,
        neuron_elongation,
        _measure_extent(mixture, group, ends[0, 1 - side])[1],
        math.log(own[SIZE]),
        math.asinh((border.gap - nearest) * local_dimension),
        math.asinh((border.gap - sums[MAX_GAP]) * local_dimension),
        math.asinh(2 * (neuron_extent - border.gap)),
        math.log(own[OUTER_GROWTH] / own[SIZE] + 0.02),
    )
    for index in range(len(values)):
        features[PAIR_FEATURE_COUNT + side * SIDE_FEATURE_COUNT + index] = values[index]


@inner_kernel
def describe_boundary(
    points: Float32Array,
    neurons: Level,
    groups: Level,
    border: Border,
    ends: IntArray,
    context: tuple[float, float],
) -> Float32Array:
    """Return the classifier's features. None depends on the units.

    `context` is the whole model's row count, and the stream's serial dependence.
    """
    features, first, second = (
        np.empty(FEATURE_COUNT, np.float32),
        groups.sums[ends[0, 0]],
        groups.sums[ends[0, 1]],
    )
    valley = contact = _compare_members(points, groups, ends[0, 0], ends[0, 1])
    if first[NEURON_COUNT] + second[NEURON_COUNT] > 2:
        contact = _compare_members(points, neurons, ends[1, 0], ends[1, 1])
    values = (
        math.log(groups.mixture.centers.shape[1]),
        math.log(max((first[SIZE] + second[SIZE]) / context[0], 0.02)),
        context[1],
        math.log(border.weight + 0.1),
        math.log(border.weight / math.sqrt(first[VOLUME] * second[VOLUME]) + 0.001),
        math.log(border.edge_count),
        math.asinh(4 * (first[SPACING] / first[SIZE] - second[SPACING] / second[SIZE])),
        math.log1p(valley.score),
        math.asinh(2 * valley.depth),
        math.asinh(valley.separation - 3),
        math.log(valley.deviation_ratio),
        math.log1p(contact.score),
        math.asinh(2 * contact.depth),
        math.asinh(contact.separation - 3),
        math.log(contact.deviation_ratio),
    )
    for index in range(len(values)):
        features[index] = values[index]
    for side in range(2):
        _describe_side(neurons, groups, border, ends, side, features)
        end = PAIR_FEATURE_COUNT + (side + 1) * SIDE_FEATURE_COUNT
        features[end - 2], features[end - 1] = (
            math.asinh(valley.skewnesses[side]),
            math.log(valley.kurtoses[side]),
        )
    return features
