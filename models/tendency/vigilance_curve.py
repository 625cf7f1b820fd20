"""Massey's procedure: the number of ART categories M at each vigilance rho, against a random baseline."""

from typing import Literal

import numpy as np

from ..arrays import FloatArray, IntArray
from ..art.kernels import categorize_patterns, create_category_table, run_fuzzy_art
from ..bitsets import BitsetArray
from .report import VigilanceCurve

# The first is below 1/N, the minimal useful vigilance, for every N that the models accept.
VIGILANCES = (0.0001, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)

# Fuzzy ART's curve does not affect the verdict, so it uses only enough data for a plot.
FUZZY_MAX_EVENTS = 100
FUZZY_NULL_SAMPLES = 5
FUZZY_MAX_FEATURES = 32


def sweep_art1(patterns: BitsetArray) -> IntArray:
    """Return M at each of VIGILANCES."""
    return np.array(
        [categorize_patterns(patterns, vigilance).max(initial=-1) + 1 for vigilance in VIGILANCES]
    )


def compute_fuzzy_art_curve(numbers: FloatArray, rng: np.random.Generator) -> VigilanceCurve:
    """Compute the curve of shuffled `numbers`. The null model permutes each column independently."""
    rows = numbers[:FUZZY_MAX_EVENTS, :FUZZY_MAX_FEATURES]
    ranges = np.ptp(rows, axis=0)
    rows = (rows - rows.min(axis=0)) / np.where(ranges > 0, ranges, 1)
    windows = [rows, *(rng.permuted(rows, axis=0) for _ in range(FUZZY_NULL_SAMPLES))]
    sweeps = [_sweep_fuzzy_art(np.ascontiguousarray(window)) for window in windows]
    return build_curve("FuzzyART", len(rows), np.array(sweeps))


def build_curve(model: Literal["ART1", "FuzzyART"], n_patterns: int, sweeps: IntArray) -> VigilanceCurve:
    """Compute the paper's quantities. `sweeps[0]` is observed, and the other rows are null samples."""
    observed, nulls = sweeps[0], sweeps[1:]
    # The paper gives no formula for rho_max: here it is the first vigilance at which M reaches M(1).
    rho_max = np.take(VIGILANCES, np.argmax(sweeps >= sweeps[:, -1:], axis=1))
    null_rho_max = round(float(rho_max[1:].mean()), 6)
    # Section 6: some level of generality has more than 1 and fewer than R categories, and eq. 5 holds.
    is_non_trivial = ((observed > 1) & (observed < n_patterns)).any()
    return VigilanceCurve(
        model=model,
        n_patterns=n_patterns,
        vigilance=list(VIGILANCES),
        categories=observed.tolist(),
        null_mean=nulls.mean(axis=0).tolist(),
        null_low=nulls.min(axis=0).astype(float).tolist(),
        null_high=nulls.max(axis=0).astype(float).tolist(),
        m_below_minimal=int(observed[0]),
        rho_max=float(rho_max[0]),
        null_rho_max=null_rho_max,
        paper_verdict="clustered" if is_non_trivial and null_rho_max < rho_max[0] else "unclustered",
    )


def _sweep_fuzzy_art(rows: FloatArray) -> list[int]:
    """Return M at each of VIGILANCES, for `rows` in [0, 1]."""
    n_rows, width = rows.shape
    boxes, feature_ranges = np.empty((2, width, n_rows)), np.zeros((2, width, 1))
    counts = []
    for vigilance in VIGILANCES:
        ids, last_win_times, counters = create_category_table(n_rows)
        run_fuzzy_art(rows, vigilance, True, boxes, feature_ranges, ids, last_win_times, counters)
        counts.append(int(counters[1]))
    return counts
