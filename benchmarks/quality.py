"""Score PeakClusterer, and optionally its peers, on labelled files or on generated data.

    python -m benchmarks.quality DIRECTORY ... [--stream] [--peers] [--seeds 3]

Each file is a CSV, gzipped or not, with numeric features and a `label` column in which -1 is noise.
With no directory, the generated suites are scored.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from drumlin.models import PeakClusterer
from testkit import generated

BLOCK_ROWS = 50
WARM_UP_ROWS = 500


class Suite(NamedTuple):
    name: str
    datasets: dict[str, Callable]  # Each takes a random generator, and returns the rows and their labels.
    is_stream: bool


class RiverPeer:
    """A River clusterer behind the batch methods."""

    def __init__(self, model) -> None:
        self.model = model

    def learn_many(self, rows: np.ndarray) -> None:
        for row in rows.tolist():
            self.model.learn_one(dict(enumerate(row)))

    def predict_many(self, rows: np.ndarray) -> list[int]:
        return [self.model.predict_one(dict(enumerate(row))) for row in rows.tolist()]


def predict_labels(model, rows: np.ndarray, is_stream: bool) -> np.ndarray:
    """On a stream, each block is labelled, then learned. Otherwise rows are labelled after one pass."""
    if not is_stream:
        model.learn_many(rows)
        return np.asarray(model.predict_many(rows))
    labels = []
    for start in range(0, len(rows), BLOCK_ROWS):
        labels.append(model.predict_many(rows[start : start + BLOCK_ROWS]))
        model.learn_many(rows[start : start + BLOCK_ROWS])
    return np.concatenate(labels)


def predict_peer_labels(rows: np.ndarray, count: int, is_stream: bool, seed: int) -> dict[str, np.ndarray]:
    """The peers get help that the product does not: standardised features, and for k-means the true count."""
    from river import cluster
    from SDOstreamclust.clustering import SDOstreamclust

    rows = (rows - rows.mean(axis=0)) / np.where(rows.std(axis=0) > 0, rows.std(axis=0), 1)
    radius = 0.3 * (rows.shape[1] / 2) ** 0.5
    models = {
        "DBSTREAM": cluster.DBSTREAM(
            radius, 0.002, cleanup_interval=100, intersection_factor=0.15, minimum_weight=2
        ),
        "KMeans": cluster.KMeans(count, halflife=0.05, seed=seed),
    }
    labels = {name: predict_labels(RiverPeer(model), rows, is_stream) for name, model in models.items()}
    # It has no separate prediction, so it sees the rows that it labels.
    sdo = SDOstreamclust(k=500, T=2000)
    blocks = [
        sdo.fit_predict(rows[start : start + BLOCK_ROWS])[0] for start in range(0, len(rows), BLOCK_ROWS)
    ]
    return labels | {"SDOstreamclust": np.concatenate(blocks)}


def compute_ari(expected: np.ndarray, labels: np.ndarray, is_stream: bool) -> float:
    """Return the adjusted Rand index, excluding noise rows and a stream's first `WARM_UP_ROWS`."""
    is_scored = (expected >= 0) & (np.arange(len(expected)) >= WARM_UP_ROWS * is_stream)
    return adjusted_rand_score(expected[is_scored], labels[is_scored])


def print_scores(suite: Suite, include_peers: bool, seed_count: int) -> None:
    scores = []
    for dataset, generate in suite.datasets.items():
        for seed in range(seed_count):
            rows, expected = generate(np.random.default_rng(seed))
            labels = {"Drumlin": predict_labels(PeakClusterer(seed=seed), rows, suite.is_stream)}
            if include_peers:
                labels |= predict_peer_labels(rows, len(set(expected) - {-1}), suite.is_stream, seed)
            aris = {model: compute_ari(expected, actual, suite.is_stream) for model, actual in labels.items()}
            scores.append({suite.name: dataset, **aris})
    table = pd.DataFrame(scores).groupby(suite.name).mean()
    table.loc["mean"] = table.mean()
    print(table.round(2).to_string(), end="\n\n", flush=True)


def read_dataset(path: Path) -> Callable:
    table = pd.read_csv(path)
    labels = table.pop("label").to_numpy()
    return lambda _: (table.to_numpy(float), labels)


def create_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", nargs="*", type=Path)
    parser.add_argument("--stream", action="store_true", help="the files are streams: label, then learn")
    parser.add_argument("--seeds", type=int, default=3)
    return parser


def load_suites(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> list[Suite]:
    """Return one suite for each of `arguments.directories`, or the generated suites if there is none."""
    suites = []
    for directory in arguments.directories:
        datasets = {path.name.split(".")[0]: read_dataset(path) for path in sorted(directory.glob("*.csv*"))}
        if not datasets:
            parser.error(f"no CSV files in {directory}")
        suites.append(Suite(directory.name, datasets, arguments.stream))
    return suites or [
        Suite("blobs", generated.BLOBS, is_stream=False),
        Suite("shapes", generated.SHAPES, is_stream=False),
        Suite("drift", generated.DRIFT, is_stream=True),
    ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--peers", action="store_true", help="score River and SDOstreamclust too")
    arguments = parser.parse_args()
    for suite in load_suites(parser, arguments):
        print_scores(suite, arguments.peers, arguments.seeds)


if __name__ == "__main__":
    main()
