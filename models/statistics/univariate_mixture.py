"""An equal-variance Gaussian mixture of sorted values, fitted by greedy binary splitting."""

import math

import numpy as np

from ..arrays import FloatArray
from ..jit import inner_kernel, kernel

MAX_COMPONENTS = 12
START, END, SCATTER, SPLIT, GAIN = range(5)  # The columns of a component's row.


def score_mixture(
    sorted_values: FloatArray, rounding_variance: float, max_components: int = MAX_COMPONENTS
) -> float:
    """Return the best penalised mean log-likelihood over 1 to `max_components` components."""
    return _fit_mixture(sorted_values, float(rounding_variance), min(max_components, len(sorted_values) // 5))


@kernel
def _fit_mixture(sorted_values: FloatArray, rounding_variance: float, max_components: int) -> float:

    n, best_score = len(sorted_values), -np.inf
    components = np.zeros((max_components + 1, GAIN + 1))
    _summarize_segment(sorted_values, 0, n, components[0])
    for n_components in range(1, max_components + 1):
        variance, next_to_split = rounding_variance + 1e-300, 0
        for component in range(n_components):
            variance += components[component, SCATTER] / n
            if components[component, GAIN] > components[next_to_split, GAIN]:
                next_to_split = component
        log_likelihood = -math.log(variance) / 2
        for component in range(n_components):
            size = components[component, END] - components[component, START]
            # The penalty covers the weight, and the mean at the precision with which it is estimated.
            penalty = math.log(n * (1 + size * (sorted_values[n - 1] - sorted_values[0]) ** 2 / variance)) / 2
            log_likelihood += (size * math.log(size / n) - penalty) / n
        best_score = max(best_score, log_likelihood)
        if components[next_to_split, GAIN] <= 0:
            break
        parent = components[next_to_split]
        start, split, end = int(parent[START]), int(parent[SPLIT]), int(parent[END])
        _summarize_segment(sorted_values, start, split, parent)
        _summarize_segment(sorted_values, split, end, components[n_components])
    return best_score


@inner_kernel
def _summarize_segment(sorted_values: FloatArray, start: int, end: int, component: FloatArray) -> None:
    """Fill `component` for `sorted_values[start:end]`, with the split that reduces its scatter most."""
    mean = prefix_sum = 0.0
    for index in range(start, end):
        mean += (sorted_values[index] - sorted_values[start]) / (end - start)
    component[START], component[END], component[SCATTER], component[GAIN] = start, end, 0.0, 0.0
    for index in range(start, end):
        gain = prefix_sum**2 * (end - start) / max((index - start) * (end - index), 1)
        if gain > component[GAIN]:
            component[SPLIT], component[GAIN] = index, gain
        residual = sorted_values[index] - sorted_values[start] - mean
        prefix_sum += residual
        component[SCATTER] += residual * residual
