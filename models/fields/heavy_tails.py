"""Detection of heavy-tailed fields, and the scale of their asinh transform.

Skewness does not identify a heavy tail: a large cluster beside a small, distant one is skewed too, and a
logarithm would compress the distant one. The criterion is whether the variance grows with the mean. So an
equal-variance Gaussian mixture is fitted on both scales, and the higher likelihood decides.
"""

import numpy as np

from ..arrays import FloatArray
from ..statistics.univariate_mixture import score_mixture

MIN_VALUES = 15  # Fewer cannot show a tail.
# A logarithm changes little unless the 99th percentile is this multiple of the median (a log-normal with
# sigma 0.36 reaches it), or this multiple of the smallest magnitudes.
MIN_TAIL_RATIO, MIN_RANGE_RATIO = 2.3, 50.0
MAX_NEGATIVE_FRACTION = 0.2  # Allows for refunds among payments. With more, zero is no lower bound.
# In nats per value. A uniform or half-normal sample, which suits either scale, gains less.
MIN_LOG_SCALE_GAIN = 0.1
MIN_INTEGER_ASINH_SCALE = 4.0  # Keeps 0, 1, 2 and 3 distinct after the result is rounded.


def find_asinh_scale(values: FloatArray, is_integer: bool) -> float:
    """Return the magnitude at which the transform turns logarithmic: the 2nd percentile."""
    magnitudes = np.sort(np.abs(values[values != 0]))
    asinh_scale = _interpolate_quantile(magnitudes, 0.02) if len(magnitudes) else 1.0
    return max(asinh_scale, MIN_INTEGER_ASINH_SCALE) if is_integer else asinh_scale


def is_heavy_tailed(values: FloatArray, is_integer: bool) -> bool:
    values = np.sort(values[values != 0])  # A spike at zero would fit any scale perfectly.
    if len(values) < MIN_VALUES or values.searchsorted(0) / len(values) > MAX_NEGATIVE_FRACTION:
        return False
    asinh_scale = find_asinh_scale(values, is_integer)
    median, top = _interpolate_quantile(values, 0.5), _interpolate_quantile(values, 0.99)
    if top < min(MIN_TAIL_RATIO * median, MIN_RANGE_RATIO * asinh_scale):
        return False
    values = np.clip(values / asinh_scale, -1e100, 1e100)
    step = np.diff(np.unique(values)).min(initial=1.0)
    jacobians = 1 / np.hypot(1, values)
    linear = score_mixture(values, step**2 / 12)
    logarithmic = (
        score_mixture(np.arcsinh(values), np.mean((step * jacobians) ** 2) / 12) + np.log(jacobians).mean()
    )
    # Without a tail, the gain must also exceed its sampling error.
    sampling_error = 0.0 if top >= MIN_TAIL_RATIO * median else 2 / np.sqrt(len(values))
    return bool(logarithmic - linear > MIN_LOG_SCALE_GAIN + sampling_error)


def _interpolate_quantile(sorted_values: FloatArray, level: float) -> float:
    """Much faster than `np.quantile`, which matters with a schema for each of many keys."""
    index, fraction = divmod(level * (len(sorted_values) - 1), 1)
    neighbours = sorted_values[int(index) : int(index) + 2].tolist()
    return float(neighbours[0] + fraction * (neighbours[-1] - neighbours[0]))
