"""A fast test for multimodality in one column.

The held-out valley test in `tendency` gives a p-value, but takes about 30 times as long on one column.
"""

import numpy as np

from ..arrays import FloatArray
from .jitter import jitter_uniformly
from .univariate_mixture import MAX_COMPONENTS, score_mixture

MIN_VALUES = 15
MIN_MIXTURE_GAIN = 0.15  # Two Gaussians five standard deviations apart gain 0.3.
VALLEY_BINS = (3, 5, 8, 13, 21, 34)  # For two to twelve modes.
MIN_VALLEY_Z_SCORE = 4.5  # Reached by eleven values beyond an empty bin.


def is_multimodal(values: FloatArray) -> bool:
    """Whether a mixture fits clearly better than one Gaussian, and the histogram has a valley.

    The mixture alone would also fit a skewed unimodal distribution. A spike, such as a default value, is not
    a mode.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) > MAX_COMPONENTS:
        counts = counts.clip(max=np.sort(counts)[-2])
    values = np.repeat(distinct, counts)
    if len(values) < MIN_VALUES or len(distinct) < 2:
        return False
    rounding_variance = np.diff(distinct).min() ** 2 / 4
    unimodal_score = score_mixture(values, rounding_variance, max_components=1)
    gain = score_mixture(values, rounding_variance) - unimodal_score
    return gain > MIN_MIXTURE_GAIN and _has_valley(jitter_uniformly(values))


def _has_valley(values: FloatArray) -> bool:
    low, high = np.quantile(values, [0.01, 0.99])
    for n_bins in VALLEY_BINS:
        counts = np.histogram(values, n_bins, (low, high))[0]
        peak_counts = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
        # The difference of the square roots of two Poisson counts has a variance of 1/2.
        if (np.sqrt(2 * peak_counts) - np.sqrt(2 * counts) > MIN_VALLEY_Z_SCORE).any():
            return True
    return False
