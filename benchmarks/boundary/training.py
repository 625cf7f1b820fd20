"""Imitation learning (DAgger, Ross et al.): the classifier learns from its own merges."""

from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from sklearn.neural_network import MLPClassifier

from drumlin.models import PeakClusterer
from drumlin.models.clusterer import partition, refit
from drumlin.models.clusterer.boundary import Classifier
from drumlin.models.clusterer.contacts import SIZE

HIDDEN_SIZES, EPOCH_COUNT, LEARNING_RATE, WEIGHT_DECAY = (64, 32), 20, 4e-3, 0.005
SAME_CLASS_COSINE = 0.6  # Of two groups' class histograms.
MIN_WEIGHT, SAMPLED_WEIGHT = 0.02, 0.15  # Lighter examples are sampled in proportion to their weight.
ONE_CLASS_WEIGHT = 3.0  # To split a single mode is the worst error.


class Case(NamedTuple):
    """The arguments of one `judge_boundaries`, and each neuron's class histogram."""

    arguments: tuple
    histograms: np.ndarray
    weight: float


def record_cases(points, labels, weight, first_review, max_count, rng):
    """Run a clusterer on the rows, and return at most `max_count` of its agglomerations."""
    cases, judge, complete = [], partition.judge_boundaries, refit.complete_rows
    current = {}

    def record_events(scaled, axes, events, *arguments):
        current["labels"] = labels[events]
        return complete(scaled, axes, events, *arguments)

    def record_case(sample, neurons, contacts, margins):
        histograms = np.zeros((len(neurons.modes) + 1, labels.max() + 2))
        np.add.at(histograms, (neurons.labels, current["labels"]), 1)
        cases.append(Case((sample, neurons, contacts, margins), histograms[:-1, :-1], weight))
        return judge(sample, neurons, contacts, margins)

    with (
        patch.object(partition, "judge_boundaries", record_case),
        patch.object(refit, "complete_rows", record_events),
    ):
        PeakClusterer(int(rng.integers(2**31)), first_review=first_review).learn_many(points)
    return [cases[index] for index in rng.permutation(len(cases))[:max_count]]


def label_examples(case, result):
    """Return whether each judged boundary is true, and its weight: about its effect on the Rand index."""
    histograms, sizes = case.histograms.copy(), case.arguments[2].sums[:, SIZE].copy()
    pairs = np.empty((len(result.pairs), 2, histograms.shape[1]))
    pair_sizes = np.empty((len(result.pairs), 2))
    start = 0
    for end in [*np.flatnonzero(result.is_merged), len(pairs)]:
        pairs[start : end + 1] = histograms[result.pairs[start : end + 1]]
        pair_sizes[start : end + 1], start = sizes[result.pairs[start : end + 1]], end + 1
        for first, second in result.pairs[end : end + 1]:
            histograms[first] += histograms[second]
            sizes[first] += sizes[second]
    counts, class_sizes = pairs.sum(axis=2), case.histograms.sum(axis=0)
    cosines = pairs.prod(axis=1).sum(axis=1) / (np.linalg.norm(pairs, axis=2).prod(axis=1) + 1e-9)
    effects = np.sqrt(2 * counts.prod(axis=1) / (np.square(class_sizes).sum() + 1)).clip(max=1)
    weights = (np.abs(cosines - SAME_CLASS_COSINE) / 0.3).clip(max=1) * (MIN_WEIGHT + effects)
    is_noise = (counts / pair_sizes).min(
        axis=1
    ) < 1 / 3  # Noise is no cluster, so it should join a neighbour.
    weights = np.where(is_noise, MIN_WEIGHT, weights) * (result.is_merged == 0)
    weights /= np.sqrt(max(1, weights.sum() / 10))
    weights *= case.weight * (ONE_CLASS_WEIGHT if np.count_nonzero(class_sizes) == 1 else 1)
    return (cosines < SAME_CLASS_COSINE) & ~is_noise, weights


def collect_examples(cases, rng):
    """Return features, targets and weights. The margins are perturbed, to explore other merges."""
    examples = []
    for case in cases:
        *arguments, margins = case.arguments
        offset = rng.normal()
        result = partition.judge_boundaries(
            *arguments, margins._replace(within=margins.within + offset, between=margins.between + offset)
        )
        targets, weights = label_examples(case, result)
        is_kept = rng.random(len(weights)) < weights / SAMPLED_WEIGHT
        examples.append((result.features[is_kept], targets[is_kept], weights[is_kept].clip(SAMPLED_WEIGHT)))
    return [np.concatenate(column) for column in zip(*examples, strict=True)]


def fit_classifier(features, targets, weights):
    bounds = np.quantile(features, [0.001, 0.999], axis=0).astype(np.float32)
    features = features.clip(*bounds)
    mean, deviation = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float) + 1e-3
    inputs = ((features - mean) / deviation).astype(np.float32)
    model = MLPClassifier(
        HIDDEN_SIZES,
        alpha=WEIGHT_DECAY,
        batch_size=512,
        learning_rate_init=LEARNING_RATE,
        random_state=np.random.RandomState(0),
    )
    for epoch in range(1, EPOCH_COUNT + 1):
        model.partial_fit(inputs, targets, classes=[False, True], sample_weight=weights.astype(np.float32))
        # scikit-learn has no public schedule for Adam's rate.
        model._optimizer.learning_rate_init = LEARNING_RATE * (1 - epoch / EPOCH_COUNT)
    layers = [np.vstack(pair).astype(float) for pair in zip(model.coefs_, model.intercepts_, strict=True)]
    layers[0][:-1] /= deviation[:, None]
    layers[0][-1] -= mean @ layers[0][:-1]
    return Classifier(bounds, *layers)
