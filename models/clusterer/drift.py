"""Per-mode change detection: a CUSUM on the spread, and an alpha-beta filter that follows the mean."""

import math

import numpy as np

from ..arrays import BoolArray, Float32Array, FloatArray, RecordArray
from ..jit import inline_kernel, kernel, leaf_kernel
from ..simd import LANE_COUNT
from .dtypes import BIAS, MEAN_RESIDUAL, OFFSET, RESIDUAL_SUM, VELOCITY
from .formation import Formation
from .labeling import compute_chi_square_quantile

CUSUM_SLACK, CUSUM_THRESHOLD = 0.5, 18.0  # In standard deviations. A false alarm costs a mode its rows.
BLOCK_SIZE = 8  # A mode's events in one update of the filter.
SMOOTHING_BLOCKS = 16
MOTION_START_Z, MOTION_Z = 4.2, 2.5
MIN_WINDOW, MAX_WINDOW = 32.0, 8192.0  # In the mode's events. Past the longest, the mode is at rest.
FAST_WINDOW = 256.0  # A mode with a shorter window may also turn or change its shape.
MEMBER_WINDOW = 2048.0  # The longest in a moving formation.


@inline_kernel
def update_spread(modes: RecordArray, mode: int, radius: float, event: int) -> bool:
    """Return whether the mode's events have moved outwards, as they do when it widens or begins to split."""
    record = modes[mode]
    total = (
        record.radius_cusum + min((radius - record.radius_mean) / record.radius_deviation, 4.0) - CUSUM_SLACK
    )
    record.radius_cusum, record.cusum_start = max(total, 0.0), max(record.cusum_start, event * (total <= 0))
    if record.radius_cusum > CUSUM_THRESHOLD:
        record.radius_cusum, record.change_point, record.cusum_start = 0.0, record.cusum_start, event
        return True
    return False


@inline_kernel
def is_fast(modes: RecordArray, mode: int) -> bool:
    return bool(modes[mode].has_trend and 0 < modes[mode].window < FAST_WINDOW)


@kernel
def find_fast_modes(modes: RecordArray) -> BoolArray:
    mask = np.empty(len(modes), np.bool_)
    for mode in range(len(modes)):
        mask[mode] = is_fast(modes, mode)
    return mask


@inline_kernel
def _compute_squared_length(whitenings: FloatArray, vectors: FloatArray, mode: int, vector: int) -> float:
    total = 0.0
    for axis in range(vectors.shape[2]):
        whitened = 0.0
        for other in range(axis + 1):
            whitened += whitenings[mode, axis, other] * vectors[mode, vector, other]
        total += whitened * whitened
    return total


@leaf_kernel
def _update_filter(
    modes: RecordArray,
    vectors: FloatArray,
    whitenings: FloatArray,
    mode: int,
    event: int,
    min_window: float,
    is_led: bool,
) -> tuple[float, float]:
    """Turn `RESIDUAL_SUM` into the block's mean, and return the gains for position and velocity.

    The filter's window shrinks when the residuals' mean is significant, and otherwise grows. A mode that
    `is_led` by a moving formation counts as at rest within it.
    """
    record, count, dimension_count = modes[mode], modes[mode].block_count, vectors.shape[2]
    rate = min(count / (BLOCK_SIZE * SMOOTHING_BLOCKS), 0.25)
    for axis in range(dimension_count):
        residual = vectors[mode, RESIDUAL_SUM, axis] / count - vectors[mode, BIAS, axis]
        vectors[mode, RESIDUAL_SUM, axis] = residual
        vectors[mode, MEAN_RESIDUAL, axis] += rate * (residual - vectors[mode, MEAN_RESIDUAL, axis])
    window = record.window + count if record.window else math.inf
    # The fitted centre and covariance are uncertain too.
    fit_variance = 1 / record.fitted_count
    threshold = compute_chi_square_quantile(
        MOTION_Z if record.window and not is_led else MOTION_START_Z, dimension_count
    )
    threshold *= 1 + 4 * dimension_count * fit_variance
    if _compute_squared_length(whitenings, vectors, mode, RESIDUAL_SUM) > 2 * threshold * (
        1 / count + fit_variance
    ):
        window = min(window / 2, 2 * min_window)
    elif _compute_squared_length(whitenings, vectors, mode, MEAN_RESIDUAL) > threshold * (
        rate / (2 * count) + fit_variance
    ):
        window = min(window * (1 - 2 * rate), 4 * BLOCK_SIZE * SMOOTHING_BLOCKS)
    window = max(window, min_window)
    record.window = window if window < MAX_WINDOW else 0.0
    record.block_count, record.update_interval, record.updated_at = 0, event - record.updated_at, event
    if not record.window:
        return 0.0, 0.0
    record.moved_at, alpha = event, min(3 * count / record.window, 0.8)
    if is_led and record.window >= MEMBER_WINDOW:
        return 0.0, 0.0
    return alpha, alpha * alpha / 3 / record.update_interval


@leaf_kernel
def _follow_formation(event: int, formation: Formation, modes: RecordArray, vectors: FloatArray) -> None:
    min_window = 0.0  # Each member reports a block at a time, and a shorter window would oscillate.
    for mode in range(len(modes)):
        min_window += MIN_WINDOW * modes[mode].is_in_formation
    alpha, beta = _update_filter(
        formation.modes,
        formation.vectors,
        formation.whitenings,
        0,
        event,
        min_window,
        False,
    )
    for mode in range(len(modes) if alpha else 0):
        record = modes[mode]
        if record.is_in_formation:
            record.window = min(record.window or MEMBER_WINDOW, MEMBER_WINDOW)
            for axis in range(vectors.shape[2]):
                vectors[mode, OFFSET, axis] += alpha * formation.vectors[0, RESIDUAL_SUM, axis]
                vectors[mode, VELOCITY, axis] += beta * formation.vectors[0, RESIDUAL_SUM, axis]
    for axis in range(vectors.shape[2]):
        formation.vectors[0, RESIDUAL_SUM, axis] = 0.0


@leaf_kernel
def follow_modes(
    event: int,
    elapsed: int,
    modes: RecordArray,
    vectors: FloatArray,
    whitenings: FloatArray,
    formation: Formation,
    neurons: RecordArray,
    centers: FloatArray,
    blocks: Float32Array,
) -> bool:
    """Move each drifting mode's neurons over `elapsed` events. Return whether a mode needs a refit."""
    dimension_count, has_moved, needs_refit = vectors.shape[2], False, False
    for mode in range(len(modes)):
        record, count = modes[mode], modes[mode].block_count
        if count >= BLOCK_SIZE:
            is_member = record.is_in_formation > 0 and len(formation.modes) > 0
            is_led = is_member and formation.modes[0].window > 0
            alpha, beta = _update_filter(modes, vectors, whitenings, mode, event, MIN_WINDOW, is_led)
            if is_member:
                formation.modes[0].block_count += count
                for axis in range(dimension_count):
                    formation.vectors[0, RESIDUAL_SUM, axis] += count * vectors[mode, RESIDUAL_SUM, axis]
            for axis in range(dimension_count):
                vectors[mode, VELOCITY, axis] += beta * vectors[mode, RESIDUAL_SUM, axis]
                vectors[mode, OFFSET, axis] += alpha * vectors[mode, RESIDUAL_SUM, axis]
                vectors[mode, RESIDUAL_SUM, axis] = 0.0
        if record.moved_at:
            # A mode that has fallen silent stops.
            is_moving = record.window > 0 and event - record.updated_at <= 3 * record.update_interval
            for axis in range(dimension_count):
                vectors[mode, VELOCITY, axis] *= is_moving
                vectors[mode, OFFSET, axis] += elapsed * vectors[mode, VELOCITY, axis]
            # It may have met another.
            needs_refit |= is_moving and _compute_squared_length(whitenings, vectors, mode, OFFSET) > 0.5
            has_moved |= record.window > 0
    if len(formation.modes) and formation.modes[0].block_count >= 2 * BLOCK_SIZE:
        _follow_formation(event, formation, modes, vectors)
        has_moved |= formation.modes[0].window > 0
    for neuron in range(len(neurons) if has_moved else 0):
        for axis in range(dimension_count):
            center = centers[neuron, axis] + vectors[neurons[neuron].mode, OFFSET, axis]
            blocks[neuron // LANE_COUNT, axis, neuron % LANE_COUNT] = center
    return needs_refit
