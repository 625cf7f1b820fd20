"""Train the boundary classifier, starting from its current weights, and overwrite them.

    python -m benchmarks.boundary [--tables FILE ...] [--streams FILE ...]

A file is a CSV table of numbers with a `label` column, in which -1 is noise.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd

from drumlin.models.clusterer import boundary

from .corpus import MAX_ROWS, draw_dataset, resample_dataset
from .training import collect_examples, fit_classifier, record_cases

WEIGHTS_PATH = Path(boundary.__file__).with_name("boundary_weights.json")
REAL_WEIGHT, RESAMPLE_COUNT, WINDOW_COUNT = 1.5, 14, 4
STREAM_CASE_COUNT, FIRST_REVIEW = 16, 32


def read_table(path):
    table = pd.read_csv(path)
    labels = table.pop("label").to_numpy(int)
    return table.to_numpy(float), labels


def record_table(points, labels, weight, rng):
    """Fit one to three times, so that earlier clusters shape the proposals as they do in a stream."""
    points, labels = points[:MAX_ROWS], labels[:MAX_ROWS]
    first_review = max(16, len(points) // rng.choice([16, 16, 32, 48]) * 16)
    return record_cases(points, labels, weight, first_review, 4, rng)


def record_corpus(datasets, tables, streams, rng):
    cases = []
    for family, points, labels in datasets:
        if family == "stream":
            cases += record_cases(points, labels, 0.5, FIRST_REVIEW, STREAM_CASE_COUNT, rng)
        else:
            cases += record_table(points, labels, 1.0, rng)
    for points, labels in tables:  # A small table gives few examples, so it is resampled more often.
        for seed in rng.integers(2**31, size=int(RESAMPLE_COUNT * max(1, 1000 / len(points)))):
            cases += record_table(*resample_dataset(points, labels, seed), REAL_WEIGHT, rng)
    for points, labels in streams:
        for start in rng.integers(len(points) // 2, size=WINDOW_COUNT):
            cases += record_cases(points[start:], labels[start:], 1.0, FIRST_REVIEW, STREAM_CASE_COUNT, rng)
    return cases


def save_classifier(classifier):
    """Write one row of weights to a line."""
    layers = [
        f'"{name}": [\n'
        + ",\n".join(json.dumps([float(f"{value:.5g}") for value in row]) for row in array)
        + "\n]"
        for name, array in classifier._asdict().items()
    ]
    WEIGHTS_PATH.write_text("{\n" + ",\n".join(layers) + "\n}\n")
    boundary.load_classifier.cache_clear()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tables", type=Path, nargs="*", default=[])
    parser.add_argument("--streams", type=Path, nargs="*", default=[])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--generated", type=int, default=2200, help="data sets in each round")
    options = parser.parse_args()
    tables, streams = list(map(read_table, options.tables)), list(map(read_table, options.streams))
    rng, examples = np.random.default_rng(0), []
    for index in range(options.rounds):
        seeds = range(index * options.generated, (index + 1) * options.generated)
        examples.append(collect_examples(record_corpus(map(draw_dataset, seeds), tables, streams, rng), rng))
        features, targets, weights = (np.concatenate(column) for column in zip(*examples, strict=True))
        save_classifier(fit_classifier(features, targets, weights))
        print(f"round {index + 1}: {len(targets):,} examples", flush=True)


if __name__ == "__main__":
    main()
