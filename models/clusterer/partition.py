"""From points to neurons and modes: the map proposes, EM fits, and valley tests decide."""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import BoolArray, Float32Array, FloatArray, IntArray, RecordArray
from ..quadratic.ellipsoids import pack_neurons
from ..sofm.growing import train_units
from ..sofm.neighbors import find_neighbors, weigh_connections
from .boundary import load_classifier
from .contacts import MIN_DISTANCE, Connections, Contacts, measure_contacts
from .dtypes import NEURON
from .graph import build_label_graph, build_linkage
from .label_arrays import compact_labels, count_labels, find_majorities, map_labels, renumber_labels
from .labeling import compute_costs, compute_max_nets, label_points
from .mixture import MIN_NEURON_SIZE, Mixture, fit_mixture
from .mode_merging import Agglomeration, Margins, find_groups, merge_modes
from .proposals import decay_weights, measure_clumping, propose_neurons

CANDIDATE_COUNT = 96  # Rows searched for neighbours.
PROPOSAL_ITERATIONS, EM_ITERATIONS = 2, 4  # Before the neurons are grouped, and after.
FINAL_EM_ROWS, MAX_EM_ITERATIONS = 4096, 20  # A small sample's last fit can afford to converge.
DIMENSIONS_PER_ITERATION = (
    5  # In many dimensions, a neuron is slow to release the rows that it was fitted to.
)
MIN_NOISE_SHARE, MAX_NOISE_SHARE = 0.02, 0.15  # Of the rows, taken as spread evenly over their box.
# Nats per row of the smaller part. A hard cut loses 0.37 in one Gaussian, and 0.04 between two 3 sd apart.
OVERLAP_BONUS = 0.25


class Sample(NamedTuple):
    """The points of one fit."""

    points: Float32Array
    dimension_count: int
    priors: IntArray  # Each point's mode before this fit, or -1.
    log_density: float  # Of the whole memory, if it filled its box evenly.
    noise_share: float
    row_count: float  # Of the whole memory.
    dependence: float  # The stream's serial dependence, from 0 to 1.


class Partition(NamedTuple):
    mixture: Mixture
    labels: IntArray  # Each point's neuron, or -1.
    modes: IntArray  # Each neuron's mode, or another grouping.

    @property
    def mode_count(self) -> int:
        return int(self.modes.max(initial=-1)) + 1

    def keep_neurons(self, keep_mask: BoolArray) -> Partition:
        if keep_mask.all():
            return self
        mixture = Mixture(*(field[keep_mask] for field in self.mixture))
        return Partition(mixture, renumber_labels(self.labels, keep_mask), self.modes[keep_mask])

    def keep_modes(self, keep_mask: BoolArray) -> Partition:
        partition = self.keep_neurons(keep_mask[self.modes])
        return partition._replace(modes=renumber_labels(partition.modes, keep_mask))


def connect_points(sample: Sample, units: IntArray, unit_size: float) -> tuple[Connections, float]:
    """Train the map on the points whose entry of `units` is -1, and update `units`.

    Return the connections, and the share of points whose neighbours end, after a few, at a gap.
    """
    weights = train_units(sample.points, sample.dimension_count, units, unit_size)
    neighbors, distances = find_neighbors(sample.points, units, weights, CANDIDATE_COUNT)
    lengths = np.asarray(np.log(distances + MIN_DISTANCE) / 2, np.float32)
    clumped_share = measure_clumping(distances)
    return Connections(neighbors, weigh_connections(neighbors), distances, lengths), clumped_share


def propose_labels(sample: Sample, units: IntArray, connections: Connections) -> IntArray:
    """Return each point's proposed neuron, or -1, from the connections between the map's units."""
    unit_count = int(units.max()) + 1
    priors = find_majorities(units, sample.priors, unit_count)
    weights = decay_weights(connections.weights, connections.distances)
    merges, measures = build_linkage(
        build_label_graph(connections.neighbors, weights, units, unit_count), priors
    )
    labels = propose_neurons(units, merges, measures, sample.row_count).take(units)
    return labels if labels.max() >= 0 else np.zeros_like(labels)


def fit_neurons(sample: Sample, labels: IntArray, groups: IntArray, iteration_count: int) -> Partition:
    """Run EM from `labels`, and drop the neurons that are no denser than noise. Each label has a group."""
    log_background = sample.log_density + math.log(
        min(max(sample.noise_share, MIN_NOISE_SHARE), MAX_NOISE_SHARE)
    )
    mixture = fit_mixture(sample.points, sample.dimension_count, labels, iteration_count, log_background)
    is_kept = _compute_gains(sample, mixture) > 0
    if not is_kept.all():
        is_kept |= _find_established(sample, labels, len(groups))
    partition = Partition(mixture, labels, groups).keep_neurons(
        is_kept & (mixture.sizes >= MIN_NEURON_SIZE / 2)
    )
    if not len(partition.modes):
        return partition
    labels, ratios = assign_points(sample.points, partition.mixture)
    labels[ratios > 1] = -1
    return partition._replace(labels=labels).keep_neurons(count_labels(labels, len(partition.modes)) >= 2)


def create_neurons(mixture: Mixture) -> RecordArray:
    neurons = np.zeros(len(mixture.sizes), NEURON)
    neurons["size"], neurons["log_peak"] = mixture.sizes, mixture.log_peaks
    neurons["max_net"] = compute_max_nets(mixture.sizes, mixture.centers.shape[1])
    neurons["variance"] = mixture.covariances.trace(axis1=1, axis2=2)
    return neurons


def assign_points(points: Float32Array, mixture: Mixture) -> tuple[IntArray, FloatArray]:
    """Return each point's neuron and distance ratio."""
    dimension_count = mixture.centers.shape[1]
    costs = compute_costs(create_neurons(mixture), np.zeros(len(mixture.sizes), np.bool_), dimension_count)
    return label_points(points, dimension_count, pack_neurons(mixture.centers, mixture.whitenings), costs)


def _find_established(sample: Sample, labels: IntArray, label_count: int) -> BoolArray:
    """Return a mask of the labels that hold much of an earlier mode. One with few rows left is not noise."""
    priors = find_majorities(labels, sample.priors, label_count)
    return np.asarray(
        (priors >= 0) & (4 * count_labels(labels, label_count) > np.bincount(sample.priors + 1)[priors + 1])
    )


def _compute_gains(sample: Sample, mixture: Mixture) -> FloatArray:
    """Return each neuron's log-likelihood in excess of that of the densest plausible noise."""
    sizes, dimension_count = mixture.sizes, sample.dimension_count
    log_noise = sample.log_density + math.log(MAX_NOISE_SHARE)
    optimism = dimension_count * np.minimum(
        1 + dimension_count / 4, np.sqrt(sizes)
    )  # Of a fit to its own rows.
    return np.asarray(sizes * (mixture.log_peaks - dimension_count / 2 - log_noise) - optimism)


def concatenate_mixtures(mixtures: list[Mixture]) -> Mixture:
    return Mixture(*map(np.concatenate, zip(*mixtures, strict=True)))


def judge_boundaries(
    sample: Sample, partition: Partition, contacts: Contacts, margins: Margins
) -> Agglomeration:
    priors = find_majorities(partition.labels, sample.priors, len(partition.modes))
    return merge_modes(
        sample.points,
        partition.labels,
        partition.mixture,
        contacts,
        load_classifier(),
        (sample.row_count, sample.dependence),
        priors,
        margins,
    )


def group_neurons(
    sample: Sample,
    connections: Connections,
    partition: Partition,
    margins: Margins,
    *,
    is_strict: bool = False,
) -> tuple[IntArray, IntArray]:
    """Return each neuron's group, and the part of it that needs only one neuron, as representatives.

    A neuron costs Schwarz's penalty less a bonus for overlap, or Akaike's if `is_strict`.
    """
    if len(partition.modes) <= 1:
        return np.zeros_like(partition.modes), np.zeros_like(partition.modes)
    contacts = measure_contacts(sample.points, partition.labels, partition.mixture, connections)
    parameter_count = (sample.dimension_count + 1) * (sample.dimension_count + 2) / 2
    penalty = parameter_count * (1.0 if is_strict else math.log(len(sample.points)) / 2)
    agglomeration = judge_boundaries(sample, partition, contacts, margins)
    return find_groups(agglomeration, contacts.sums, penalty, 0.0 if is_strict else OVERLAP_BONUS)


def find_modes(sample: Sample, units: IntArray, connections: Connections, margins: Margins) -> Partition:
    """Fit a neuron to each of the map's proposals, group them, and fit each group with as few as it needs."""
    labels = propose_labels(sample, units, connections)
    partition = fit_neurons(sample, labels, np.zeros(labels.max() + 1, np.int64), PROPOSAL_ITERATIONS)
    modes, parts = group_neurons(sample, connections, partition, margins)
    is_representative = parts == np.arange(len(parts))
    if len(parts):
        labels = map_labels(renumber_labels(parts, is_representative), partition.labels)
        wide_count = 0 if sample.dependence else sample.dimension_count // DIMENSIONS_PER_ITERATION
        iteration_count = min(max(FINAL_EM_ROWS // len(labels), EM_ITERATIONS, wide_count), MAX_EM_ITERATIONS)
        partition = fit_neurons(sample, labels, compact_labels(modes[is_representative]), iteration_count)
        # Overlapping clusters may show their valley only now that each is one neuron.
        row_modes = map_labels(partition.modes, partition.labels)
        priors = find_majorities(row_modes, sample.priors, partition.mode_count)
        modes = partition.modes
        if partition.mode_count < len(modes):
            recheck = Margins(np.append(margins.within[priors], 0.0), -np.inf)
            modes = group_neurons(sample._replace(priors=row_modes), connections, partition, recheck)[0]
    return drop_weak_modes(sample, partition._replace(modes=compact_labels(modes)))


def drop_weak_modes(sample: Sample, partition: Partition) -> Partition:
    """Drop the new modes that chance could have made from noise."""
    row_modes, mode_count = map_labels(partition.modes, partition.labels), partition.mode_count
    penalty = (sample.dimension_count + 1) * math.log(len(row_modes))
    is_strong = np.bincount(partition.modes, _compute_gains(sample, partition.mixture)) > penalty
    is_strong |= _find_established(sample, row_modes, mode_count)
    return partition.keep_modes(is_strong & (count_labels(row_modes, mode_count) >= MIN_NEURON_SIZE))
