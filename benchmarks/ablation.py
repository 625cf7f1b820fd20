"""Measure what the map's proposals and the quadratic neurons each contribute to PeakClusterer's accuracy.

    python -m benchmarks.ablation [DIRECTORY ...] [--stream] [--seeds 3]

The input is as for benchmarks.quality. Each cell is a suite's mean ARI, then the range of that mean over the
seeds. A seed sets the model's seed and, unless the data is a stream, the order of the rows.
"""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.quality import Suite, compute_ari, create_parser, load_suites, predict_labels
from drumlin.models import PeakClusterer
from drumlin.models.clusterer import partition
from drumlin.models.clusterer.mixture import fit_mixture


def propose_previous_modes(sample, units, connections) -> np.ndarray:
    """Propose one neuron for each previous mode and one for the outliers. The map's units are unused."""
    return np.unique(sample.priors, return_inverse=True)[1]


def partition_by_nearest_center(sample, units, connections, margins) -> partition.Partition:
    """Make each of the map's proposals a cluster, with no EM and no valley tests between them."""
    labels = partition.propose_labels(sample, units, connections)
    mixture = fit_mixture(sample.points, sample.dimension_count, labels, 0, 0.0)
    # Equal spheres label by nearest centre. They take the widest variance, so that few rows are outliers.
    variance = mixture.covariances.diagonal(axis1=1, axis2=2).max()
    mixture.covariances[:] = np.eye(sample.dimension_count) * variance
    mixture.whitenings[:] = np.eye(sample.dimension_count) / np.sqrt(variance)
    mixture.log_peaks[:] = 0.0
    labels = partition.assign_points(sample.points, mixture)[0]
    count = len(mixture.sizes)
    is_used = np.bincount(labels, minlength=count) > 0
    return partition.Partition(mixture, labels, np.arange(count)).keep_modes(is_used)


VARIANTS = {
    "full model": nullcontext(),
    "no map proposals": patch.object(partition, "propose_labels", propose_previous_modes),
    "no neurons": patch.object(partition, "find_modes", partition_by_nearest_center),
}


def compute_mean_ari(suite: Suite, seed: int) -> float:
    scores = []
    for generate in suite.datasets.values():
        rng = np.random.default_rng(seed)
        rows, expected = generate(rng)
        order = np.arange(len(rows)) if suite.is_stream else rng.permutation(len(rows))
        labels = predict_labels(PeakClusterer(seed=seed), rows[order], suite.is_stream)
        scores.append(compute_ari(expected[order], labels, suite.is_stream))
    return float(np.mean(scores))


def main() -> None:
    parser = create_parser(__doc__)
    arguments = parser.parse_args()
    table = {}
    for suite in load_suites(parser, arguments):
        table[suite.name] = {}
        for name, context in VARIANTS.items():
            with context:
                means = [compute_mean_ari(suite, seed) for seed in range(arguments.seeds)]
            table[suite.name][name] = f"{np.mean(means):.3f} ({min(means):.3f}-{max(means):.3f})"
    print(pd.DataFrame(table).to_string())


if __name__ == "__main__":
    main()
