"""Which neurons form one mode: adjacent groups are merged, least likely boundary first."""

import heapq
import math
from typing import NamedTuple

import numpy as np

from ..arrays import Float32Array, FloatArray, IntArray
from ..jit import inner_kernel, kernel, leaf_kernel
from ..sofm.growing import group_rows
from .boundary import FEATURE_COUNT, Border, Classifier, Level, classify_boundary, describe_boundary
from .contacts import CROSS_SECTION, EXTERNAL, LIKELIHOOD, MAX_GAP, MIN_SPACING, SIZE, Contacts
from .mixture import Mixture, add_neuron, copy_mixture, whiten_neuron

# The halves of a uniform band are 3.5 apart. Beyond this, the gap is as long as either group.
CERTAIN_SEPARATION = 7.0


class Agglomeration(NamedTuple):
    """Each boundary that was judged, in order."""

    pairs: IntArray  # The two groups. In a merge, the first takes in the second.
    features: Float32Array
    is_merged: IntArray
    likelihoods: FloatArray  # After a merge, the log-likelihood of the group as one neuron.


class Margins(NamedTuple):
    """Hysteresis: the log odds above which two groups stay apart, by their clusters so far."""

    within: FloatArray  # Both were in this cluster. The last entry is for rows that were in none.
    between: float
    min_group_count: int = 1  # Merging stops here, which leaves the likeliest boundaries.


@leaf_kernel
def _find_border(
    contacts: Contacts, incidence: tuple[IntArray, IntArray], members: IntArray, owners: IntArray, other: int
) -> Border:
    """Return the border between the neurons `members` and the group `other`."""
    graph, (half_edges, offsets) = contacts.graph, incidence
    best, weight, min_spacing, saddle_spacing, count, gap = -1, 0.0, np.inf, np.inf, 0, np.inf
    for neuron in members:
        for half_edge in half_edges[offsets[neuron] : offsets[neuron + 1]]:
            edge, neighbor = half_edge // 2, graph.ends[half_edge // 2, 1 - half_edge % 2]
            if owners[neighbor] != other:
                continue
            if best < 0 or (graph.weights[edge], -graph.contact_distances[edge], edge) > (
                graph.weights[best],
                -graph.contact_distances[best],
                best,
            ):
                best = edge
            weight, count = weight + graph.weights[edge], count + (graph.weights[edge] > 0)
            min_spacing, gap = min(min_spacing, graph.contact_distances[edge]), min(gap, contacts.gaps[edge])
            saddle_spacing = min(
                saddle_spacing,
                max(
                    contacts.sums[neuron, MIN_SPACING],
                    contacts.sums[neighbor, MIN_SPACING],
                    graph.contact_distances[edge],
                ),
            )
    return Border(best, weight, min_spacing, saddle_spacing, count + 1, gap)


@leaf_kernel
def _measure_separation(mixture: Mixture, first: int, second: int) -> float:
    """Return the distance between two centres, in standard deviations along the line through them."""
    centers, covariances = mixture.centers, mixture.covariances
    squared_distance, first_variance, second_variance = 0.0, 1e-300, 1e-300
    for axis in range(centers.shape[1]):
        difference = centers[first, axis] - centers[second, axis]
        squared_distance += difference**2
        for other in range(centers.shape[1]):
            product = difference * (centers[first, other] - centers[second, other])
            first_variance += product * covariances[first, axis, other]
            second_variance += product * covariances[second, axis, other]
    return 2 * squared_distance / (math.sqrt(first_variance) + math.sqrt(second_variance))


@inner_kernel
def _merge_groups(groups: Level, kept: int, removed: int, border: Border) -> None:
    sums, other, weight = groups.sums[kept], groups.sums[removed], border.weight
    fraction = other[SIZE] / (sums[SIZE] + other[SIZE])
    sums[CROSS_SECTION] = max(weight, (1 - fraction) * sums[CROSS_SECTION] + fraction * other[CROSS_SECTION])
    sums[MIN_SPACING] = min(sums[MIN_SPACING], other[MIN_SPACING])
    sums[MAX_GAP] = max(sums[MAX_GAP], other[MAX_GAP], border.gap)
    for column in range(CROSS_SECTION):
        sums[column] += other[column]
    sums[EXTERNAL] = max(sums[EXTERNAL] - 2 * weight, 0.0)
    groups.rows[kept] = np.concatenate((groups.rows[kept], groups.rows[removed]))
    add_neuron(groups.mixture, kept, groups.mixture, removed)
    whiten_neuron(groups.mixture, kept)


@kernel
def merge_modes(
    points: Float32Array,
    labels: IntArray,
    mixture: Mixture,
    contacts: Contacts,
    classifier: Classifier,
    context: tuple[float, float],
    neuron_priors: IntArray,
    margins: Margins,
) -> Agglomeration:
    """Merge groups while a boundary's log odds are below its margin. `labels` holds each row's neuron."""
    neuron_count, graph, priors = len(mixture.sizes), contacts.graph, neuron_priors.copy()
    rows, offsets = group_rows(labels, neuron_count)
    neurons = Level(mixture, contacts.sums, [rows[offsets[n] : offsets[n + 1]] for n in range(neuron_count)])
    groups = Level(copy_mixture(mixture), contacts.sums.copy(), neurons.rows.copy())
    owners, members = np.arange(neuron_count), [np.full(1, neuron) for neuron in range(neuron_count)]
    incidence, ends = group_rows(graph.ends.ravel(), neuron_count), np.empty((2, 2), np.int64)
    # An entry is (log odds over the margin, edge, rows of both groups). It is stale once they grow.
    heap = [(-np.inf, edge, 0.0) for edge in range(len(graph.weights))]
    refused, judged, has_merged = heap[:0], [(0, 0, 0, 0.0, np.empty(0, np.float32))][:0], False
    is_first_pass, group_count = True, neuron_count
    while group_count > margins.min_group_count and (len(heap) or has_merged or is_first_pass):
        if not len(heap):
            heap, refused, has_merged, is_first_pass = refused, heap, False, False
            heapq.heapify(heap)
            continue
        excess, edge, judged_size = heapq.heappop(heap)
        first, second = owners[graph.ends[edge, 0]], owners[graph.ends[edge, 1]]
        size = groups.sums[first, SIZE] + groups.sums[second, SIZE]
        if first == second:
            continue
        if size == judged_size and excess >= 0:
            refused.append((excess, edge, size))
            continue
        side = int(groups.sums[first, SIZE] < groups.sums[second, SIZE])
        first, second = (second, first) if side else (first, second)
        border = _find_border(contacts, incidence, members[second], owners, first)
        if size == judged_size:
            _merge_groups(groups, first, second, border)
            group_count -= 1
            for neuron in members[second]:
                owners[neuron] = first
            members[first], has_merged = np.concatenate((members[first], members[second])), True
            likelihood = groups.mixture.sizes[first] * groups.mixture.log_peaks[first]
            judged.append((first, second, 1, likelihood, np.zeros(FEATURE_COUNT, np.float32)))
        elif border.edge == edge:
            ends[0, 0], ends[0, 1] = first, second
            ends[1, 0], ends[1, 1] = graph.ends[edge, side], graph.ends[edge, 1 - side]
            prior = min(priors[first], priors[second])
            is_between = prior >= 0 and priors[first] != priors[second]
            margin = margins.between if is_between else margins.within[prior]
            if is_between and is_first_pass:  # Previous clusters are judged whole, not piece by piece.
                refused.append((-np.inf, edge, 0.0))
            if margin == -np.inf or (is_between and is_first_pass):
                continue
            if _measure_separation(groups.mixture, first, second) > CERTAIN_SEPARATION:
                heapq.heappush(heap, (np.inf, edge, size))
                continue
            features = describe_boundary(points, neurons, groups, border, ends, context)
            heapq.heappush(heap, (classify_boundary(classifier, features) - margin, edge, size))
            judged.append((first, second, 0, 0.0, features))
    result = Agglomeration(
        np.empty((len(judged), 2), np.int64),
        np.empty((len(judged), FEATURE_COUNT), np.float32),
        np.empty(len(judged), np.int64),
        np.empty(len(judged)),
    )
    for index, (first, second, is_merged, likelihood, features) in enumerate(judged):
        result.pairs[index, 0], result.pairs[index, 1] = first, second
        result.is_merged[index], result.likelihoods[index] = is_merged, likelihood
        for column in range(FEATURE_COUNT):
            result.features[index, column] = features[column]
    return result


@kernel
def find_groups(
    result: Agglomeration, sums: FloatArray, neuron_penalty: float, overlap_bonus: float
) -> tuple[IntArray, IntArray]:
    """Return each neuron's group, and the largest subtree around it that one neuron describes as well.

    Both are representative neurons. Two subtrees stay apart if their penalised log-likelihood, plus
    `overlap_bonus` for each row of the smaller, exceeds that of their union.
    """
    groups, parts = np.arange(len(sums)), np.arange(len(sums))
    scores, sizes = sums[:, LIKELIHOOD].copy(), sums[:, SIZE].copy()
    for index in range(len(result.pairs)):
        if result.is_merged[index]:
            first, second = result.pairs[index, 0], result.pairs[index, 1]
            score = scores[first] + scores[second] - neuron_penalty
            is_collapsed = result.likelihoods[index] >= score + overlap_bonus * sizes[second]
            scores[first], sizes[first] = max(score, result.likelihoods[index]), sizes[first] + sizes[second]
            for neuron in range(len(groups)):
                if groups[neuron] == first or groups[neuron] == second:
                    groups[neuron], parts[neuron] = first, first if is_collapsed else parts[neuron]
    return groups, parts
