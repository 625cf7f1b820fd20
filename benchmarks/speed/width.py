"""How the array path's cost and state grow with features, clusters, drift, batch size and events."""

import time

import numpy as np

from benchmarks.speed import inputs
from benchmarks.speed.context import compute_ari, format_rounded, format_table
from drumlin.models import PeakClusterer

# What differs from 300,000 steady events with 8 features and 8 clusters, in batches of 1,000.
CASES = {
    "8 features, 8 clusters": {},
    **{f"{count} features": {"features": count} for count in (2, 32)},
    "128 features": {"features": 128, "events": 100_000},
    "768 features": {"features": 768, "events": 30_000},
    "Structureless (1 cluster)": {"clusters": 1},
    **{f"{count} clusters": {"clusters": count} for count in (2, 20, 50)},
    "Drifting 10 sd in 100,000 events": {"drift": 10},
    "Drifting 100 sd in 100,000 events": {"drift": 100},
    "Batches of 1": {"batch": 1, "events": 100_000},
    **{f"Batches of {count:,}": {"batch": count} for count in (10, 100, 100_000)},
    **{f"{count:,} events": {"events": count} for count in (30_000, 3_000_000)},
}


def _count_array_bytes(state):
    if isinstance(state, dict | list):
        return sum(map(_count_array_bytes, state.values() if isinstance(state, dict) else state))
    return getattr(state, "nbytes", 0)


def _measure_case(context, events=300_000, batch=1000, **shape):
    rows, groups = inputs.generate_blobs(context.seed, context.scale_count(events), **shape)
    model = PeakClusterer()
    start = time.process_time()
    labels = [
        model.label_and_learn_many(rows[first_row : first_row + batch])[0]
        for first_row in range(0, len(rows), batch)
    ]
    seconds = time.process_time() - start
    score = f"{compute_ari(groups, np.concatenate(labels)):.2f}" if groups.any() else "-"
    return [
        format_rounded(len(rows) / seconds),
        score,
        model.n_clusters,
        format_rounded(_count_array_bytes(model.to_state()) / 1000),
    ]


def measure_table(context):
    _measure_case(context, events=0)  # Loads the kernels.
    header = ["Label and learn", "Events per CPU-second", "ARI", "Clusters found", "State (kB)"]
    return format_table(header, [[name, *_measure_case(context, **case)] for name, case in CASES.items()])
