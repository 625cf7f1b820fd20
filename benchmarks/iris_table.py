"""Table I of Su, DeClaris and Liu: how many of the 150 Iris samples each method misassigns.

python -m benchmarks.iris_table
"""

from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris

from drumlin import models

IRIS_ROWS, IRIS_LABELS = load_iris(return_X_y=True)
CLASS_MEANS = [dict(enumerate(IRIS_ROWS[label == IRIS_LABELS].mean(axis=0))) for label in range(3)]
SHUFFLE_COUNT = 20
PAPER_SHAPE = (5, 5)


def count_errors(labels):
    """Count the rows outside the best one-to-one match of clusters and species. A label of -1 is an error."""
    counts = np.zeros((max(labels) + 2, 3))
    np.add.at(counts, (labels + 1, IRIS_LABELS), 1)
    return int(len(labels) - counts[1:][linear_sum_assignment(counts[1:], maximize=True)].sum())


def shuffle_iris(seed):
    return np.random.default_rng(seed).permutation(IRIS_ROWS)


def train_model(model, rows, pass_count):
    model.learn_many(np.tile(rows, (pass_count, 1)))
    return model


def run_k_means(seed):
    return KMeans(3, n_init=1, random_state=seed).fit(shuffle_iris(seed)).predict(IRIS_ROWS)


def run_from_class_means(rule, pass_count, seed):
    neurons = models.QuadraticNeurons(CLASS_MEANS, rule)
    return train_model(neurons, shuffle_iris(seed), pass_count).predict_many(IRIS_ROWS)


def run_from_peaks(rule, pass_count, seed, **sofm_options):
    rows = shuffle_iris(seed)
    sofm = models.SOFM(PAPER_SHAPE, seed, rule, steps=pass_count * len(rows), **sofm_options)
    centers = [peak.center for peak in train_model(sofm, rows, pass_count).peaks]
    return train_model(models.QuadraticNeurons(centers, rule), rows, pass_count).predict_many(IRIS_ROWS)


def run_peak_clusterer(seed):
    return train_model(models.PeakClusterer(seed=seed), shuffle_iris(seed), 1).predict_many(IRIS_ROWS)


def list_methods():
    """Yield each method's name, initialization, passes, figure in the paper, and function of the seed."""
    yield "k-means", "told k = 3", "to convergence", 16, run_k_means
    for rule, pass_counts, paper_errors in (("published", [60], 4), ("repaired", [1, 60], "")):
        name = f"{rule.capitalize()} rule"
        for count in pass_counts:
            run_trial = partial(run_from_peaks, rule, count, memory=len(IRIS_ROWS))
            yield f"{name}s", "the map's peaks", count, paper_errors, run_trial
        for count in (1, 10, 60, 600):
            yield name, "class means", count, "", partial(run_from_class_means, rule, count)
    yield "`PeakClusterer`", "nothing", 1, "", run_peak_clusterer


def main():
    print("| Method | Starts from | Passes | Paper | Best | Median | Worst | Clusters |")
    print("|---" * 8 + "|")
    for *cells, run_trial in list_methods():
        trials = [run_trial(seed) for seed in range(SHUFFLE_COUNT)]
        errors = np.quantile([count_errors(labels) for labels in trials], [0, 0.5, 1])
        cluster_count = np.median([len(set(labels) - {-1}) for labels in trials])
        cells += [f"{number:g}" for number in (*errors, cluster_count)]
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
