"""One-vs-rest feature importance: how much a field's distribution in a cluster differs from the rest."""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import BoolArray, FloatArray, IntArray
from ..jit import kernel

QUANTILE_LEVELS = np.array([0.05, 0.5, 0.95])


class NumericStatistics(NamedTuple):
    """Indexed by cluster. `quantiles` are NaN where the field is always missing."""

    distances: FloatArray
    quantiles: FloatArray


class CategoryStatistics(NamedTuple):
    """Frequencies among the events that have a field.

    There is an entry for each value that a group has, and for the commonest value of its rest. No other can
    be the most distinctive one. Entries are ordered by field, by group and by descending `inside`.
    """

    distances: FloatArray  # Fields x groups.
    entries: IntArray  # Entries x (field, group, code).
    shares: FloatArray  # Entries x (inside, outside).


class OneVsRest:
    """Sampled rows, in ascending `groups`. A group's rest is the others, weighted by their `shares`."""

    def __init__(self, groups: IntArray, shares: FloatArray) -> None:
        self.groups = groups
        self.sizes = np.bincount(groups, minlength=len(shares))
        self._row_shares = shares / self.sizes
        squares = self._row_shares * shares
        rest_shares = shares.sum() - shares
        self._rest_shares = np.maximum(rest_shares, 1e-300)
        self._rest_variances = (squares.sum() - squares).clip(0) / np.maximum(rest_shares, 1e-12) ** 2
        # About the distance between two samples of the same distribution.
        null_distances = np.minimum(np.sqrt(1 / self.sizes + self._rest_variances), 0.5)
        self._null_distances = np.where(rest_shares > 1e-12, null_distances, 1.0)

    def count_rows(self, is_counted: BoolArray) -> IntArray:
        """Convert a mask of rows x fields to counts of fields x groups."""
        return _count_rows(np.ascontiguousarray(is_counted), self.groups, len(self.sizes)).T

    def compute_rates(self, counts: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the share of each group, and of its rest, that is in `counts`, which is fields x groups."""
        weights = counts * self._row_shares
        rest_weights = weights.sum(axis=1, keepdims=True) - weights
        return counts / self.sizes, (rest_weights / self._rest_shares).clip(0, 1)

    def compute_importances(
        self, distances: FloatArray, rate: FloatArray, rest_rate: FloatArray
    ) -> FloatArray:
        """Combine the `distances` between present values with the difference in the rates of presence."""
        total = abs(rate - rest_rate) + distances * np.minimum(rate, rest_rate)
        excess: FloatArray = (total - self._null_distances) / np.maximum(1 - self._null_distances, 0.5)
        return excess.clip(0, 1).round(3)

    def compare_numbers(self, rows: IntArray, values: FloatArray) -> NumericStatistics:
        """`values` are those of `rows`, with none missing."""
        order = values.argsort()
        statistics = NumericStatistics(np.zeros(len(self.sizes)), np.full((len(self.sizes), 3), np.nan))
        _compare_distributions(values[order], self.groups[rows[order]], self._row_shares, *statistics)
        return statistics

    def compare_categories(
        self,
        values: FloatArray,
        slots: IntArray,
        code_counts: IntArray,
        are_tags: BoolArray,
        counts: IntArray,
    ) -> CategoryStatistics:
        """Compare the fields at `slots`. `counts`, from `count_rows`, must cover every value.

        A category's codes are shifted by one, so that an unstored value has code 0. A tag's code is its bit.
        """
        limits = np.where(
            are_tags[:, None], code_counts[:, None], np.minimum(code_counts[:, None], counts + 1)
        )
        capacity = int(limits.sum(where=counts > 0))
        distances, entries, shares = (
            np.zeros(counts.shape),
            np.empty((capacity, 3), np.int64),
            np.empty((capacity, 2)),
        )
        weights = self.groups, self._row_shares, self._rest_variances
        size = _compare_categories(values, slots, code_counts, are_tags, *weights, distances, entries, shares)
        order = np.lexsort((-shares[:size, 0], entries[:size, 1], entries[:size, 0]))
        return CategoryStatistics(distances, entries[order], shares[order])


@kernel
def _count_rows(is_counted: BoolArray, groups: IntArray, group_count: int) -> IntArray:
    counts = np.zeros((group_count, is_counted.shape[1]), np.int64)
    for row in range(len(groups)):
        for field in range(is_counted.shape[1]):
            counts[groups[row], field] += is_counted[row, field]
    return counts


@kernel
def _compare_categories(
    values: FloatArray,
    slots: IntArray,
    code_counts: IntArray,
    are_tags: BoolArray,
    groups: IntArray,
    row_shares: FloatArray,
    rest_variances: FloatArray,
    distances: FloatArray,
    entries: IntArray,
    shares: FloatArray,
) -> int:
    """Fill the last three arrays, and return the number of entries."""
    size = 0
    for field in range(len(slots)):
        counts, sizes = np.zeros((len(row_shares), code_counts[field])), np.zeros(len(row_shares))
        weights, rests, total_weight = np.zeros(code_counts[field]), np.empty(code_counts[field]), 0.0
        for row in range(len(values)):
            if not math.isnan(values[row, slots[field]]):
                value, group = int(values[row, slots[field]]), groups[row]
                sizes[group] += 1
                total_weight += row_shares[group]
                first, end = (0, len(weights)) if are_tags[field] else (value + 1, value + 2)
                for code in range(first, end):
                    if not are_tags[field] or value >> code & 1:
                        counts[group, code] += 1
                        weights[code] += row_shares[group]
        for group in range(len(sizes)):
            if not sizes[group]:
                continue
            rest_weight = max(total_weight - sizes[group] * row_shares[group], 1e-12)
            commonest = 0
            for code in range(len(weights)):
                rests[code] = (weights[code] - counts[group, code] * row_shares[group]) / rest_weight
                commonest = code if rests[code] > rests[commonest] else commonest
            for code in range(len(weights)):
                inside, outside = counts[group, code] / sizes[group], min(max(rests[code], 0.0), 1.0)
                if inside or code == commonest:
                    entries[size, 0], entries[size, 1], entries[size, 2] = field, group, code
                    shares[size, 0], shares[size, 1] = inside, outside
                    size += 1
                # With many rare values any two samples differ, so only two standard errors count.
                variance = (
                    inside * (1 - inside) / sizes[group] + outside * (1 - outside) * rest_variances[group]
                )
                if are_tags[field]:
                    distances[field, group] = max(distances[field, group], abs(inside - outside))
                elif (inside - outside) ** 2 > 4 * variance:
                    distances[field, group] += abs(inside - outside) / 2
    return size


@kernel
def _compare_distributions(
    values: FloatArray, groups: IntArray, weights: FloatArray, distances: FloatArray, quantiles: FloatArray
) -> None:
    """Fill `quantiles` and Kuiper `distances`, which also detect a cluster that lies between the others."""
    sizes, total = np.zeros(len(weights)), 0.0
    for group in groups:
        sizes[group] += 1
        total += weights[group]
    for group in range(len(weights)):
        rest_total = max(total - sizes[group] * weights[group], 1e-12)
        count = rest_weight = max_above = max_below = 0.0
        level = 0
        for rank in range(len(values) if sizes[group] else 0):
            if groups[rank] == group:
                count += 1
            else:
                rest_weight += weights[groups[rank]]
            while level < len(QUANTILE_LEVELS) and count >= QUANTILE_LEVELS[level] * sizes[group]:
                quantiles[group, level] = values[rank]
                level += 1
            if rank + 1 == len(values) or values[rank + 1] > values[rank]:
                difference = count / sizes[group] - rest_weight / rest_total
                max_above, max_below = max(max_above, difference), max(max_below, -difference)
        distances[group] = max_above + max_below
