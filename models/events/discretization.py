"""Bins for numeric columns, from k-means in one dimension, so that a bin boundary follows a gap."""

from bisect import bisect_left
from itertools import pairwise

import numpy as np

from ..arrays import FloatArray

MAX_BINS = 4
MAX_UNEXPLAINED_VARIANCE = 0.1  # Fewer bins are used if they leave no more of the variance than this.
LLOYD_ITERATIONS = 8
MIN_VALUES = 32
MIN_MODE_SHARE = 0.05
# k bins leave 1 / k**2 of a uniform distribution's variance, and more of any unimodal one's. Two Gaussians
# that are 5.3 standard deviations apart leave this fraction of that.
MAX_SEPARATED_RATIO = 0.5
MAX_TIED_SHARE = 0.2  # A column with a commoner value is discrete.
MAX_DISCRETE_VALUES = 12


def find_bin_edges(values: FloatArray) -> FloatArray:
    values = _sort_values(values)
    edges = np.zeros(0)
    for edges, unexplained in _fit_bins(values):
        if unexplained <= MAX_UNEXPLAINED_VARIANCE:
            return edges
    return edges


def is_continuous(values: FloatArray) -> bool:
    counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    return len(counts) > MAX_DISCRETE_VALUES and bool(counts.max() <= MAX_TIED_SHARE * counts.sum())


def has_separated_modes(values: FloatArray) -> bool:
    """Whether a continuous column has groups with almost nothing between them."""
    values = _sort_values(values)
    if len(values) < MIN_VALUES or not is_continuous(values):
        return False
    for edges, unexplained in _fit_bins(values):
        if unexplained * (len(edges) + 1) ** 2 <= MAX_SEPARATED_RATIO:
            sizes = np.diff(values.searchsorted(edges), prepend=0, append=len(values))
            if sizes.min() >= MIN_MODE_SHARE * len(values):
                return True
    return False


def _sort_values(values: FloatArray) -> FloatArray:
    """Also drop missing values, and winsorize at 1%, so that no bin is spent on a few outliers."""
    values = np.sort(values[~np.isnan(values)])
    tail = len(values) // 100
    return values.clip(values[tail], values[-1 - tail]) if tail else values


def _fit_bins(values: FloatArray) -> list[tuple[FloatArray, float]]:
    """Return the edges and the unexplained variance ratio for 2 to MAX_BINS bins of sorted `values`."""
    if not len(values) or values[0] == values[-1]:
        return []
    scaled = (values - values[0]) / (values[-1] - values[0])
    mean, fits, bounds = float(scaled.mean()), [], [0, len(values)]
    sums, total_scatter = np.cumulative_sum(scaled - mean, include_initial=True), scaled.var() * len(values)
    is_candidate = np.diff(scaled, prepend=0) > 0
    scaled_list, sum_list = scaled.tolist(), sums.tolist()  # With so few bins, NumPy is slower.
    for _ in range(MAX_BINS - 1):
        is_free = is_candidate.copy()
        is_free[bounds[:-1]] = False
        if not len(candidates := is_free.nonzero()[0]):
            break
        bins = np.searchsorted(bounds, candidates)
        start, end = np.take(bounds, bins - 1), np.take(bounds, bins)
        left, right = sums[candidates] - sums[start], sums[end] - sums[candidates]
        gains = (
            left**2 / (candidates - start)
            + right**2 / (end - candidates)
            - (left + right) ** 2 / (end - start)
        )
        bounds = sorted([*bounds, int(candidates[gains.argmax()])])
        for _ in range(LLOYD_ITERATIONS):
            centers = [
                mean + (sum_list[high] - sum_list[low]) / (high - low) for low, high in pairwise(bounds)
            ]
            moved = [0, *(bisect_left(scaled_list, sum(pair) / 2) for pair in pairwise(centers)), len(values)]
            if moved == bounds or len(set(moved)) < len(moved):
                break
            bounds = moved
        explained = sum(
            (sum_list[high] - sum_list[low]) ** 2 / (high - low) for low, high in pairwise(bounds)
        )
        inner = np.array(bounds[1:-1])
        fits.append(((values[inner - 1] + values[inner]) / 2, float(1 - explained / total_scatter)))
    return fits
