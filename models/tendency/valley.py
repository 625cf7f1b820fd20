"""The held-out valley test for multimodality in numeric columns.

In a unimodal projection, the middle one of three equally wide intervals cannot have a lower probability than
both outer ones. Each half of the rows selects a projection and intervals, and a binomial test counts the
other half in them.
"""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..arrays import BoolArray, Float32Array, FloatArray, IntArray
from ..jit import kernel
from ..statistics.descriptive import compute_means, compute_quantiles, select_strongest_columns
from ..statistics.distributions import compute_binomial_mid_p
from .preprocessing import impute_numbers
from .projections import find_projections
from .report import CONCLUSIVE_P_VALUE, TestResult

N_BINS = 128  # Over the range of each projection.
# In bins. Each is about 1.5 times the last, until three cover the range.
INTERVAL_WIDTHS = np.array([2, 3, 5, 8, 12, 18, 27, 38])
# Each projection is searched twice: in full for small clusters, and finely in its bulk.
TRIM_FRACTIONS = (0.002, 0.05)
PADDING = 0.1  # Of the range, on each side, so that a mode at the boundary fits in an interval.
MIN_P_VALUE = 1e-300  # Keeps the logarithm finite.
SPLIT_WIDTH = 0.42  # Of the distance between two overlapping clusters. Optimal for Gaussians 3 sd apart.
# The result for a small window varies with the random split, so several splits are averaged.
SINGLE_SPLIT_EVENTS, MAX_SPLITS = 1000, 5
# Recording artefacts cause dips up to this relative depth. The allowance shrinks for counts below
# MIN_DEPTH_FULL_COUNT, whose noise already covers it.
MIN_VALLEY_DEPTH, MIN_DEPTH_FULL_COUNT = 0.05, 2000


@dataclass(frozen=True)
class _Intervals:
    """Three equally wide intervals in one projection, and their valley score on the training rows."""

    score: float
    projection: int
    starts: FloatArray
    width: float


@dataclass(frozen=True)
class _HeldOutResult:
    """The test, on the held-out half, of the intervals that the training half selected."""

    p_value: float
    depth: float
    sides: tuple[IntArray, IntArray]


def run_valley_test(values: FloatArray, rng: np.random.Generator, *, is_decided: bool) -> TestResult:
    """Test preprocessed `values`. The result's column indices refer to `values`.

    If the verdict `is_decided` by another test, one split is enough.
    """
    split_count = 1 if is_decided else min(max(SINGLE_SPLIT_EVENTS // len(values), 1), MAX_SPLITS)
    results_by_family: list[list[_HeldOutResult]] = [[], []]
    for pair in _generate_held_out_results(values, split_count, rng):
        best = min(pair, key=lambda result: result.p_value)
        # Bonferroni's bound, over both families in both halves of each split.
        if (p_value := 4 * split_count * best.p_value) <= CONCLUSIVE_P_VALUE:
            break
        for results, result in zip(results_by_family, pair, strict=True):
            results.append(result)
    else:
        best = min(min(results_by_family, key=_combine_p_values), key=lambda result: result.p_value)
        # Wilson's harmonic mean p-value: twice the smaller one if only one family finds a valley, less if
        # both do.
        p_value = statistics.harmonic_mean([_combine_p_values(results) for results in results_by_family])
    contributing_columns = _find_contributing_columns(*(values[side] for side in best.sides))
    return TestResult("valley", p_value, best.depth, contributing_columns)


def _generate_held_out_results(
    values: FloatArray, split_count: int, rng: np.random.Generator
) -> Iterator[list[_HeldOutResult]]:
    """Yield a result for each family of projections, for each half of each split."""
    imputed, half = impute_numbers(values, rng).astype(np.float32), len(values) // 2
    for _ in range(split_count):
        order = rng.permutation(len(values))
        for rows in (order, order[::-1]):
            high_variance, whitened = find_projections(imputed[rows], half, rng)
            # The original columns are tested without their imputed values.
            high_variance = np.vstack([values[rows].T, high_variance], dtype=np.float32)
            yield [
                _test_intervals(family, _select_intervals(np.ascontiguousarray(family[:, :half])), rows, half)
                for family in (high_variance, whitened)
            ]


def _combine_p_values(results: list[_HeldOutResult]) -> float:
    """Fisher's combination of the two halves, with its statistic averaged over the splits."""
    statistic = -2 * sum(math.log(result.p_value) for result in results) / len(results)
    return max(math.exp(-statistic) * (1 + statistic), MIN_P_VALUE)


def _test_intervals(
    projections: Float32Array, intervals: _Intervals, rows: IntArray, n_training: int
) -> _HeldOutResult:
    masks = _compute_interval_masks(projections[intervals.projection], intervals.starts, intervals.width)
    left, middle_count, right = masks[:, n_training:].sum(axis=1).tolist()
    outer_count, sides = min(left, right), (rows[masks[0]], rows[masks[2]])
    if not outer_count:
        return _HeldOutResult(1.0, 0.0, sides)
    ratio = 1 - MIN_VALLEY_DEPTH * min(1, math.sqrt(outer_count / MIN_DEPTH_FULL_COUNT))
    chance = compute_binomial_mid_p(middle_count, middle_count + outer_count, ratio)
    return _HeldOutResult(max(chance, MIN_P_VALUE), max(0.0, 1 - middle_count / outer_count), sides)


def _compute_interval_masks(projection: Float32Array, starts: FloatArray, width: float) -> BoolArray:
    """Return an intervals x rows mask."""
    return (projection >= starts[:, None]) & (projection < starts[:, None] + width)


def _select_intervals(projections: Float32Array) -> _Intervals:
    """Select the highest-scoring valley, or Otsu's intervals if the valley is too shallow to search for."""
    bounds = compute_quantiles(
        projections.T, [*TRIM_FRACTIONS, *(1 - fraction for fraction in TRIM_FRACTIONS)]
    ).astype(np.float64)
    lows, highs = bounds[: len(TRIM_FRACTIONS)], bounds[len(TRIM_FRACTIONS) :]
    padding = PADDING * (highs - lows)
    lows, bin_widths = lows - padding, (highs - lows + 2 * padding) / N_BINS
    cumulative_counts = np.zeros((*lows.shape, N_BINS + 1), np.int64)
    score, scale, projection, width, middle = _search_valleys(
        projections, lows, bin_widths, INTERVAL_WIDTHS, cumulative_counts
    )
    counts = cumulative_counts[scale, projection, width:] - cumulative_counts[scale, projection, :-width]
    first = counts[: middle - width + 1].argmax()
    last = N_BINS - width - counts[: middle + width - 1 : -1].argmax()
    low, bin_width = lows[scale, projection], bin_widths[scale, projection]
    deepest = _Intervals(
        score, projection, low + bin_width * np.array([first, middle, last]), bin_width * width
    )
    return max(
        deepest,
        _select_otsu_intervals(projections, cumulative_counts[0], lows[0], bin_widths[0]),
        key=lambda intervals: intervals.score,
    )


def _select_otsu_intervals(
    projections: Float32Array, cumulative_counts: IntArray, lows: FloatArray, bin_widths: FloatArray
) -> _Intervals:
    """Place intervals at and between the two class means of the best Otsu threshold in any projection.

    Means use every row, so they locate a shallow valley with far less variance than bin counts do.
    """
    bin_centers = np.arange(N_BINS) + 0.5
    frequencies = np.diff(cumulative_counts) / np.maximum(cumulative_counts[:, -1:], 1)
    means = frequencies @ bin_centers
    weights, moments = (
        frequencies.cumsum(axis=1),
        (frequencies * (bin_centers - means[:, None])).cumsum(axis=1),
    )
    variances = frequencies @ bin_centers**2 - means**2
    explained = moments**2 / (weights * (1 - weights) + 1e-6) / (variances[:, None] + 1)
    projection, threshold_bin = divmod(int(explained.argmax()), N_BINS)
    weight = min(max(weights[projection, threshold_bin], 1e-6), 1 - 1e-6)
    first, last = means[projection] + moments[projection, threshold_bin] / np.array([weight, weight - 1])
    width = SPLIT_WIDTH * (last - first)
    starts = lows[projection] + bin_widths[projection] * (np.linspace(first, last, 3) - width / 2)
    width *= bin_widths[projection]
    left, middle_count, right = (
        _compute_interval_masks(projections[projection], starts, width).sum(axis=1).tolist()
    )
    outer_count = min(left, right)
    return _Intervals(
        (outer_count - middle_count) / math.sqrt(outer_count + middle_count + 1), projection, starts, width
    )


@kernel
def _search_valleys(
    projections: Float32Array,
    lows: FloatArray,
    bin_widths: FloatArray,
    widths: IntArray,
    cumulative_counts: IntArray,
) -> tuple[float, int, int, int, int]:
    """Return the score, scale, projection, width and start bin of the highest-scoring valley.

    An interval is compared with the fullest interval on each side. Fills `cumulative_counts` for each bin
    edge. Unsigned indices avoid numba's check for negative ones.
    """
    best = (-np.inf, 0, 0, 1, 1)
    counts, max_right_counts = np.empty(N_BINS, np.int64), np.empty(N_BINS, np.int64)
    for scale in range(len(lows)):
        for projection in range(len(projections)):
            low, bin_width, edges = (
                lows[scale, projection],
                bin_widths[scale, projection],
                cumulative_counts[scale, projection],
            )
            if not bin_width > 0:
                continue
            for row in range(projections.shape[1]):
                position = (projections[projection, row] - low) / bin_width
                if 0 <= position < N_BINS:
                    edges[np.uint32(position) + np.uint32(1)] += 1
            for edge in range(N_BINS):
                edges[edge + 1] += edges[edge]
            for width in widths:
                # The multiscale penalty of Dumbgen and Spokoiny: narrow intervals have more positions.
                penalty = math.sqrt(2 * math.log(N_BINS / width))
                threshold = max(best[0] + penalty, 0.0) ** 2
                left = right = 0
                for offset in range(N_BINS - width + 1):
                    start = N_BINS - width - offset
                    count = edges[np.uint32(start + width)] - edges[np.uint32(start)]
                    counts[np.uint32(start)] = count
                    right = max_right_counts[np.uint32(start)] = max(right, count)
                for start in range(width, N_BINS - 2 * width + 1):
                    left = max(left, counts[np.uint32(start - width)])
                    outer_count = min(left, max_right_counts[np.uint32(start + width)])
                    middle_count = counts[np.uint32(start)]
                    if (outer_count - middle_count) * abs(outer_count - middle_count) > threshold * (
                        outer_count + middle_count + 1
                    ):
                        score = (outer_count - middle_count) / math.sqrt(
                            outer_count + middle_count + 1
                        ) - penalty
                        if score > best[0]:
                            best = (score, scale, projection, width, start)
    return best


def _find_contributing_columns(left: FloatArray, right: FloatArray) -> list[int]:
    """Return the columns that explain most of the difference between the two sides of the valley."""
    between = (compute_means(left) - compute_means(right)) ** 2
    within = sum(compute_means((side - compute_means(side)) ** 2) for side in (left, right))
    return select_strongest_columns(between / (between + 2 * within + 1e-12))
