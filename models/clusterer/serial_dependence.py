"""Serial dependence: how far an event is predicted by those just before it.

Dependent events linger wherever they happen to be, so their fine structure says nothing about clusters. Each
statistic is a mean of votes from -1 to 1, and is 0 for independent events.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import FloatArray, IntArray, RecordArray
from ..jit import inline_kernel, kernel, leaf_kernel
from .transform import compute_label_moments

TICK_EVENTS = 16
REFERENCE_ROWS = 24  # One event from each of the latest ticks. They follow the tick's events in `recent`.
LAG = 6
MAX_VOTES = 2048
CREEP_PER_STRIDE, MAX_STRIDE = 0.04, 4

# The blur rises over these ranges, from above the statistic's noise, up to so many standard deviations.
MIN_CREEP, FULL_CREEP, CREEP_BLUR = 0.15, 0.35, 0.7
MIN_BURSTINESS, FULL_BURSTINESS, SESSION_BLUR = 0.2, 0.35, 0.2


class Blur(NamedTuple):
    """The noise that a fit adds to each feature, as a fraction of its standard deviation."""

    session: float
    creep: float
    max_creep: FloatArray  # In each column's units: its deviation within neurons, so that regimes stay apart.


def get_dependence(streams: RecordArray) -> float:
    """Return 0 for independent events, rising to 1 for a sensor's readings."""
    return min(max((float(streams["creep"][0]) - MIN_CREEP) / (FULL_CREEP - MIN_CREEP), 0.0), 1.0)


@kernel
def get_stride(streams: RecordArray) -> int:
    """Return how many consecutive events count as one, in the memory and in the schedule of refits."""
    return int(min(max(1, math.ceil((streams[0].creep - MIN_CREEP) / CREEP_PER_STRIDE) + 1), MAX_STRIDE))


def choose_blur(streams: RecordArray, is_drifting: bool, values: FloatArray, row_neurons: IntArray) -> Blur:
    session = float(np.interp(streams["burstiness"][0], (MIN_BURSTINESS, FULL_BURSTINESS), (0, SESSION_BLUR)))
    session *= not is_drifting  # A fast cluster also stays near its latest events.
    creep = CREEP_BLUR * get_dependence(streams)
    if not creep:
        return Blur(session, creep, np.zeros(values.shape[1]))
    # With the deviation within modes, regimes that once shared a mode would be blurred together for ever.
    counts, _, variances = compute_label_moments(values, row_neurons, int(row_neurons.max()) + 1)
    return Blur(session, creep, np.sqrt((counts * variances).sum(axis=0) / counts.sum(axis=0).clip(1)))


@inline_kernel
def _measure_distance(recent: FloatArray, first: int, second: int, axes: RecordArray) -> float:
    """Return the squared distance between two rows of `recent`, over the features that both have."""
    total = 0.0
    for axis in range(len(axes)):
        column = np.uint64(axes[axis].column)
        difference = (recent[np.uint64(first), column] - recent[np.uint64(second), column]) * axes[axis].gain
        total += 0.0 if math.isnan(difference) else difference * difference
    return total


@leaf_kernel
def update_dependence(recent: FloatArray, axes: RecordArray, streams: RecordArray) -> None:
    """Vote on the tick's events, which are the first rows of `recent`."""
    stream, last = streams[0], TICK_EVENTS - 1
    tick = stream.event_count // TICK_EVENTS
    for column in range(recent.shape[1]):
        recent[TICK_EVENTS + tick % REFERENCE_ROWS, column] = recent[last, column]
    if tick > MAX_VOTES // 4 and tick % 4:
        return
    rate = 1 / min(8 + tick, MAX_VOTES)

    # A sensor's reading creeps: it is nearer to the previous one than to one a few events before.
    votes = 0
    for row in range(LAG + 1, TICK_EVENTS, 2):
        near, far = (
            _measure_distance(recent, row, row - 1, axes),
            _measure_distance(recent, row, row - LAG, axes),
        )
        votes += int(near < far) - int(far < near)
    stream.creep += (votes / ((TICK_EVENTS - LAG) // 2) - stream.creep) * rate

    # A session's event is much nearer to one of the latest events than to any of as many earlier ones.
    if tick > REFERENCE_ROWS:
        near = far = np.inf
        for index in range(last):
            near = min(near, _measure_distance(recent, last, index, axes))
            far = min(
                far, _measure_distance(recent, last, TICK_EVENTS + (tick + 1 + index) % REFERENCE_ROWS, axes)
            )
        stream.burstiness += (int(16 * near < far) - int(16 * far < near) - stream.burstiness) * rate
