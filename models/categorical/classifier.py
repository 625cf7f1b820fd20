"""Classifies events with a fitted latent class model."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import FloatArray, IntArray
from ..jit import kernel
from .one_hot import OneHotLayout, TernaryArray

OUTLIER_Z_SCORE = 5.0  # Of the log-likelihood, below the mean of the class's members.
MIN_RATE = 1e-4  # The rate given to a level that a category has never shown.
MIN_VARIANCE = 0.25  # Of a log-likelihood, so that a noise-free class has a scale too.


@dataclass(frozen=True)
class LatentClassifier:
    """`rates` is every column seen x categories. `background` is the rates of all events together."""

    layout: OneHotLayout
    rates: FloatArray
    shares: FloatArray
    background: FloatArray

    def compute_level_rates(self, layout: OneHotLayout, rates: FloatArray | None = None) -> FloatArray:
        """Levels x categories. Columns that came after the templates were made have never been set."""
        rates = self.rates if rates is None else rates
        is_known = layout.columns < len(rates)
        table = np.zeros((len(layout.level_fields), rates.shape[1]))
        table[layout.column_levels[is_known]] = rates[layout.columns[is_known]]
        table[layout.first_levels] = 1 - np.add.reduceat(table, layout.first_levels)
        table = np.maximum(table, MIN_RATE)
        return table / layout.sum_by_field(table)

    def classify_rows(self, indicators: TernaryArray) -> tuple[IntArray, FloatArray]:
        """Return each row's class index, or -1, and its anomaly score from 0 to 1."""
        if not len(self.shares):
            return np.full(len(indicators), -1), np.ones(len(indicators))
        return _classify_rows(self.layout.encode_levels(indicators), *self._tables)

    @cached_property
    def _tables(self) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        rates = self.compute_level_rates(self.layout, np.column_stack([self.rates, self.background]))
        log_rates = np.log(rates)
        means = np.add.reduceat(rates * log_rates, self.layout.first_levels)
        variances = np.add.reduceat(rates * log_rates**2, self.layout.first_levels) - means**2
        return log_rates, means, variances, np.log(np.maximum(self.shares, MIN_RATE))


@kernel
def _classify_rows(
    codes: IntArray, log_rates: FloatArray, means: FloatArray, variances: FloatArray, priors: FloatArray
) -> tuple[IntArray, FloatArray]:
    """Choose the most probable class. An outlier fits it badly, and no better than the background."""
    class_indices, scores = np.empty(len(codes), np.int64), np.empty(len(codes))
    log_likelihoods = np.empty(len(priors) + 1)
    for row in range(len(codes)):
        for index in range(len(log_likelihoods)):
            log_likelihoods[index] = 0.0
        has_value = False
        for code in codes[row]:
            if code >= 0:
                has_value = True
                for index in range(len(log_likelihoods)):
                    log_likelihoods[index] += log_rates[code, index]
        winner = 0
        for index in range(len(priors)):
            if log_likelihoods[index] + priors[index] > log_likelihoods[winner] + priors[winner]:
                winner = index
        expected, variance = 0.0, MIN_VARIANCE
        for field in range(codes.shape[1]):
            if codes[row, field] >= 0:
                expected += means[field, winner]
                variance += variances[field, winner]
        z_score = max(0.0, expected - log_likelihoods[winner]) / math.sqrt(variance)
        is_outlier = z_score > OUTLIER_Z_SCORE and log_likelihoods[winner] <= log_likelihoods[-1] + 1
        class_indices[row] = winner if has_value and not is_outlier else -1
        scores[row] = z_score / (z_score + OUTLIER_Z_SCORE) if has_value else 1.0
    return class_indices, scores
