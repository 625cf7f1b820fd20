"""Detection of numbers that are counters, identifiers or Unix times, and not measurements."""

import numpy as np

from ..arrays import FloatArray

MIN_STEPS = 8  # Shuffled values increase this many times in a row with probability 1/362,880.
MIN_INCREASING_FRACTION = 0.9  # Allows for restarts, late events and a change of partition.
EPOCH_SECONDS = (3e8, 4.2e9)  # The years 1979 to 2103.


def compute_increasing_fraction(values: FloatArray) -> float:
    """Return the fraction of changes that are increases, or 0 with fewer than MIN_STEPS changes."""
    steps = np.diff(values)
    change_count = np.count_nonzero(steps)
    return np.count_nonzero(steps > 0) / change_count if change_count >= MIN_STEPS else 0.0


def is_counter(values: FloatArray) -> bool:
    """Whether `values` are monotonic at an even rate. A sorted measurement slows where it is dense."""
    steps = np.diff(values)
    if np.count_nonzero(steps) < max(MIN_STEPS, len(steps) / 10):
        return False
    if compute_increasing_fraction(-values) >= MIN_INCREASING_FRACTION:
        steps = -steps
    elif compute_increasing_fraction(values) < MIN_INCREASING_FRACTION:
        return False
    if np.mean(np.isclose(steps, np.median(steps[steps > 0]), atol=0)) > 0.5:
        return True
    mean_steps = [chunk.mean() for chunk in np.array_split(np.maximum(steps, 0), min(8, len(steps) // 4))]
    return bool(max(mean_steps) < 3 * min(mean_steps))


def is_counter_per_group(values: FloatArray, group_codes: FloatArray) -> bool:
    """Whether `values` increase within each group, like a sequence number for each device."""
    is_valid = np.isfinite(values) & (group_codes >= 0)
    order = np.argsort(group_codes[is_valid], kind="stable")
    steps = np.diff(values[is_valid][order])[np.diff(group_codes[is_valid][order]) == 0]
    has_enough_steps = len(steps) >= max(2 * MIN_STEPS, is_valid.sum() / 4)
    return bool(has_enough_steps and np.mean(steps > 0) >= MIN_INCREASING_FRACTION)


def has_too_few_collisions(values: FloatArray) -> bool:
    """Whether integer `values` repeat far less often than random draws from their range would."""
    value_count = len(values)
    value_range = np.ptp(values) + 1
    expected_collisions = value_count + value_range * np.expm1(-value_count / value_range)
    return bool(
        expected_collisions >= 10 and value_count - len(np.unique(values)) <= expected_collisions / 10
    )


def find_epoch_resolution(values: FloatArray) -> float | None:
    """Return the ticks per second if `values` could be Unix times in s, ms, us or ns, else None."""
    for ticks in (1.0, 1e3, 1e6, 1e9):
        is_after_start = values > EPOCH_SECONDS[0] * ticks
        if not is_after_start.any():
            break
        if np.mean(is_after_start & (values < EPOCH_SECONDS[1] * ticks)) >= 0.9:
            return ticks
    return None
