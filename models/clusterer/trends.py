"""Finds movement that the motion filter has missed, by regressing each mode's rows on time."""

import numpy as np

from ..arrays import Float32Array, FloatArray, IntArray, RecordArray
from ..jit import inner_kernel, kernel
from ..sofm.growing import group_rows
from .drift import BLOCK_SIZE, MIN_WINDOW
from .dtypes import VELOCITY
from .serial_dependence import MIN_CREEP, TICK_EVENTS
from .state import ClustererState
from .transform import scale_rows

MIN_TREND_ROWS = 24
MIN_F_STATISTIC = 20.0  # A z-score of 4.5 if one direction holds all the variance, and higher otherwise.
MIN_FAST_SHARE = 0.6  # Of the variance, explained by time.
MIN_DURBIN_WATSON = 1.2  # It is 2 for independent residuals.
MAX_TRACK_DISTANCE = 4.0  # Root-mean-square residuals, for an outlier to lie on the track.


@inner_kernel
def _fit_line(points: Float32Array, times: FloatArray, rows: IntArray) -> tuple[FloatArray, float, float]:
    """Return the position at time 0 and the slope, the explained variance and the residual variance."""
    line, mean_time, time_variance = np.zeros((2, points.shape[1])), 0.0, 1e-9
    for row in rows:
        mean_time += times[row]
    mean_time /= len(rows)
    squares, explained, total, origin = np.zeros(points.shape[1]), 0.0, 0.0, np.uint64(rows[0])
    for row in rows:
        time = times[row] - mean_time
        time_variance += time**2
        for axis in range(points.shape[1]):
            value = np.float64(points[np.uint64(row), axis] - points[origin, axis])
            line[0, axis] += value
            line[1, axis] += value * time
            squares[axis] += value**2
    for axis in range(points.shape[1]):
        mean, line[1, axis] = line[0, axis] / len(rows), line[1, axis] / time_variance
        line[0, axis] = points[origin, axis] + mean - line[1, axis] * mean_time
        explained += line[1, axis] ** 2 * time_variance
        total += squares[axis] - mean**2 * len(rows)
    return line, explained / len(rows), (total - explained) / len(rows)


@inner_kernel
def _sum_squared_steps(points: Float32Array, times: FloatArray, rows: IntArray, slope: FloatArray) -> float:
    """Return the squared differences between consecutive residuals."""
    total = 0.0
    for index in range(1, len(rows)):
        row, previous = rows[index], rows[index - 1]
        for axis in range(len(slope)):
            total += (
                points[row, axis] - points[previous, axis] - slope[axis] * (times[row] - times[previous])
            ) ** 2
    return total


@inner_kernel
def _has_similar_slope(points: Float32Array, times: FloatArray, rows: IntArray, line: FloatArray) -> bool:
    slope, excess = _fit_line(points, times, rows)[0][1], 0.0
    for axis in range(len(slope)):
        excess += (slope[axis] - line[1, axis] / 2) * line[1, axis]
    return excess > 0


@inner_kernel
def _is_steady(
    points: Float32Array, times: FloatArray, rows: IntArray, line: FloatArray, residual: float
) -> bool:
    """Jumps, as between sessions, fit a line too, but not with independent residuals and in each half."""
    return (
        _sum_squared_steps(points, times, rows, line[1]) > MIN_DURBIN_WATSON * residual * len(rows)
        and _has_similar_slope(points, times, rows[: len(rows) // 2], line)
        and _has_similar_slope(points, times, rows[len(rows) // 2 :], line)
    )


@kernel
def _find_trends(
    points: Float32Array, times: FloatArray, modes: IntArray, min_shares: FloatArray
) -> tuple[FloatArray, FloatArray, IntArray]:
    """Fit a line to the longest run of each mode's latest rows in which time explains over its `min_shares`.

    Return the slopes, their shares of the variance, and each row's mode if it is on a line, or -1.
    """
    mode_count = len(min_shares)
    rows, offsets = group_rows(modes, mode_count)
    slopes, shares = np.zeros((mode_count, points.shape[1])), np.zeros(mode_count)
    tracks = np.full(len(modes), -1)
    for mode in range(mode_count):
        latest = rows[offsets[mode] : offsets[mode + 1]]
        while len(latest) >= MIN_TREND_ROWS and not shares[mode]:
            line, explained, residual = _fit_line(points, times, latest)
            share = explained / (explained + residual + 1e-300)
            if -times[latest[-1]] > (times[latest[-1]] - times[latest[0]]) / 2:
                break  # The mode has been silent for too long to extrapolate.
            is_significant = share > min_shares[mode] and explained * len(latest) > MIN_F_STATISTIC * residual
            if not (is_significant and _is_steady(points, times, latest, line, residual)):
                latest = latest[len(latest) // 2 :]
                continue
            shares[mode] = share
            for axis in range(points.shape[1]):
                slopes[mode, axis] = line[1, axis]
            for row in range(latest[0], len(modes)):
                distance = 0.0
                for axis in range(points.shape[1] if modes[row] < 0 else 0):
                    distance += (points[row, axis] - line[0, axis] - line[1, axis] * times[row]) ** 2
                if modes[row] == mode or (modes[row] < 0 and distance < MAX_TRACK_DISTANCE**2 * residual):
                    tracks[row] = mode
    return slopes, shares, tracks


def can_follow_drift(streams: RecordArray, axes: RecordArray) -> bool:
    """A sensor's creep is not drift, and a vector that is divided by its length cannot be moved."""
    stream = streams[0]
    return bool(not stream["half_life"] and stream["creep"] < MIN_CREEP and (axes["vector"] < 0).all())


def acquire_trends(state: ClustererState) -> None:
    """Start the filter of each mode whose latest rows lie along a line in time, and move them to its end."""
    memory, network, transform, now = (
        state.memory,
        state.network,
        state.transform,
        state.stream["event_count"],
    )
    row_modes, axes, modes = state.get_row_values("mode"), transform.axes, network.modes
    times = (memory.rows["event"] - now).astype(float)
    scaled = scale_rows(memory.values, axes)
    scaled[:, transform.shift_factors == 0] = 0.0
    min_shares = np.full(len(modes), 0.0 if state.stream["follows_drift"] else MIN_FAST_SHARE)
    if state.formation.modes["window"].any():  # A member's rows are cut off by its neighbours.
        min_shares[modes["is_in_formation"] > 0] = MIN_FAST_SHARE
    slopes, shares, tracks = _find_trends(scaled, times, row_modes, min_shares)
    if not (is_moving := shares > 0).any():
        return
    on_track = np.flatnonzero(tracks >= 0)
    memory.values[on_track[:, None], axes["column"]] -= (
        slopes[tracks[on_track]] * times[on_track, None] * transform.shift_factors
    )
    first_events = np.full(len(modes), now)
    np.minimum.at(first_events, tracks[on_track], memory.rows["event"][on_track])
    is_adopted = (tracks >= 0) & (row_modes < 0)
    memory.rows["neuron"][is_adopted] = np.unique(network.neurons["mode"], return_index=True)[1][
        tracks[is_adopted]
    ]
    memory.keep_rows((tracks >= 0) | ~np.append(is_moving, False).take(row_modes))

    row_counts, durations = np.bincount(tracks[on_track], minlength=len(modes)), np.zeros(len(modes))
    np.maximum.at(durations, tracks[on_track], -times[on_track])
    network.mode_vectors[:, VELOCITY] += transform.project(slopes.astype(np.float32))[
        :, : transform.dimension_count
    ]
    max_windows = np.where(modes["window"] > 0, modes["window"], np.inf)
    modes["window"][is_moving] = np.minimum(row_counts.clip(2 * MIN_WINDOW), max_windows)[is_moving]
    modes["update_interval"][is_moving] = (
        BLOCK_SIZE * durations[is_moving] / row_counts[is_moving] + TICK_EVENTS
    )
    modes["moved_at"][is_moving] = modes["updated_at"][is_moving] = now
    modes["needs_refit"][is_moving], modes["change_point"][is_moving] = 1, first_events[is_moving]
    modes["has_trend"] |= (shares > MIN_FAST_SHARE) & (row_counts >= 2 * MIN_TREND_ROWS)
