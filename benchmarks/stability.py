"""Stability of the cluster count and ids: unimodal data, scripted changes and a long stationary stream."""

import pickle
from collections import Counter

import numpy as np

from drumlin.models import PeakClusterer
from testkit.generated import HUMPS, scripted

EXPECTED_CHANGES = ["appeared", "vanished", "split", "merged"]


def measure_unimodal_counts(seed_count: int = 10) -> None:
    for name, draw in HUMPS.items():
        counts = []
        for width in (2, 4, 8, 16, 32):
            for size in (300, 1000, 5000):
                for seed in range(seed_count):
                    model = PeakClusterer(seed=seed)
                    model.learn_many(draw(np.random.default_rng([seed, width, size]), size, width))
                    counts.append(model.n_clusters)
        print(f"{name}: one cluster in {counts.count(1)} of {len(counts)} runs", flush=True)


def measure_scripted_changes(seed_count: int = 20) -> None:
    for width in (2, 8):
        for phase in (1000, 3000, 10_000):
            sequences: Counter[str] = Counter()
            for seed in range(seed_count):
                model = PeakClusterer(seed=seed)
                model.learn_many(scripted(np.random.default_rng(seed), phase, width))
                sequences[" ".join(change.kind for change in model.changes)] += 1
            exact_count = sequences.pop(" ".join(EXPECTED_CHANGES), 0)
            print(
                f"{width} features, {phase} events a phase: exact in {exact_count} of {seed_count}",
                *sequences,
                sep="; ",
                flush=True,
            )


def measure_stationary_stream(events: int = 5_000_000, step: int = 500_000) -> None:
    for name in ("normal", "uniform", "gamma", "student"):
        rng, model, sizes = np.random.default_rng(0), PeakClusterer(seed=0), []
        centers = rng.uniform(-15, 15, (8, 8))
        for _ in range(events // step):
            model.learn_many(centers[rng.integers(8, size=step)] + HUMPS[name](rng, step, 8))
            sizes.append(len(pickle.dumps(model)) // 1000)
        late_change_count = sum(change.event > 5000 for change in model.changes)
        print(
            f"{name}: {model.n_clusters} clusters, {late_change_count} changes after event 5,000,",
            f"state {min(sizes)}-{max(sizes)} kB",
        )


if __name__ == "__main__":
    measure_unimodal_counts()
    measure_scripted_changes()
    measure_stationary_stream()
