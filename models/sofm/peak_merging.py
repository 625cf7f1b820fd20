"""The modes of the data under a map: basins are merged unless a valley separates them.

On a map with many more units than clusters, noise and folds put several 3x3 peaks on each cluster.
"""

import numpy as np

from ..arrays import FloatArray, IntArray
from ..statistics.jitter import jitter_uniformly
from ..statistics.valley import measure_valley, pad_points
from .bisection import bisect_mode

MIN_VALLEY_SCORE = 3.0  # A z-score: rare by chance, and attainable with about ten events on each side.
MIN_EFFECTIVE_SIZE = 100  # Duplicates are removed down to this many rows, so that exact repeats form modes.
MAX_DIMENSIONS = 32  # The valley test takes cubic time in the dimension count.


def assign_basins(units: FloatArray, responses: FloatArray, peaks: IntArray) -> IntArray:
    """Return for each unit the index in `peaks` that it reaches by steps to the nearest higher unit."""
    basins = np.zeros(len(units), np.int64)
    basins[peaks] = np.arange(len(peaks))
    order = np.argsort(-responses, kind="stable")
    for rank in np.flatnonzero(~np.isin(order, peaks)):
        higher_units = order[:rank] if rank else peaks
        nearest = higher_units[np.square(units[higher_units] - units[order[rank]]).sum(axis=1).argmin()]
        basins[order[rank]] = basins[nearest]
    return basins


def find_modes(
    points: FloatArray, winners: IntArray, units: FloatArray, responses: FloatArray, peaks: IntArray
) -> dict[int, IntArray]:
    """Return each mode's row indices by the unit that represents it, in descending order of response.

    `points` and `units` are in the map's coordinates. `winners` holds each point's nearest unit.
    """
    sample = _remove_repeated_passes(points)
    points = _reduce_dimensions(_jitter_columns(points[sample]), units)
    winners = winners[sample]
    basins = _merge_basins(points, assign_basins(units, responses, peaks)[winners])
    modes = {int(peaks[basin]): rows for basin, rows in basins.items()}
    # Two overlapping clusters can share one peak, because the responses smooth over a shallow valley.
    queue = list(modes)
    for unit in queue:
        if (halves := bisect_mode(points, modes[unit])) is None:
            continue
        first_counts, second_counts = (np.bincount(winners[half], minlength=len(units)) for half in halves)
        margins = first_counts - second_counts
        if margins[unit] < 0:
            halves, margins = halves[::-1], -margins
        if candidates := [other for other in np.flatnonzero(margins < 0).tolist() if other not in modes]:
            new_unit = candidates[responses[candidates].argmax()]
            modes[unit], modes[new_unit] = halves
            queue += [unit, new_unit]
    return {unit: sample[modes[unit]] for unit in sorted(modes, key=lambda unit: -responses[unit])}


def _remove_repeated_passes(points: FloatArray) -> IntArray:
    """Return row indices with each row's count divided by the median count. A repeat adds no evidence."""
    _, first_rows, counts = np.unique(points, axis=0, return_index=True, return_counts=True)
    fraction = min(1.0, max(1 / float(np.median(counts)), MIN_EFFECTIVE_SIZE / len(points)))
    return np.sort(np.repeat(first_rows, np.rint(counts * fraction).astype(int).clip(1)))


def _jitter_columns(points: FloatArray) -> FloatArray:
    # `jitter_uniformly` draws the same noise in every call. Without a different shift for each column,
    # a discriminant would cancel that noise and find the rounding grid.
    columns = [
        np.roll(jitter_uniformly(np.roll(column, shift)), -shift) for shift, column in enumerate(points.T)
    ]
    return np.column_stack(columns)


def _reduce_dimensions(points: FloatArray, units: FloatArray) -> FloatArray:
    """Drop constant columns. Beyond `MAX_DIMENSIONS`, project on the principal axes of `units`."""
    is_varying = np.ptp(points, axis=0) > 0
    if is_varying.any():
        points, units = points[:, is_varying], units[:, is_varying]
    if points.shape[1] <= MAX_DIMENSIONS:
        return points
    axes: FloatArray = np.linalg.svd(units - units.mean(axis=0), full_matrices=False).Vh
    return points @ axes[:MAX_DIMENSIONS].T


def _merge_basins(points: FloatArray, basins: IntArray) -> dict[int, IntArray]:
    """Return each basin's row indices, after merging pairs with no valley under the lower index."""
    padded_points, dimension_count = pad_points(points), points.shape[1]
    members = {int(basin): np.flatnonzero(basins == basin) for basin in np.unique(basins)}
    means = np.zeros((max(members) + 1, dimension_count))
    for basin, rows in members.items():
        means[basin] = points[rows].mean(axis=0)
    distances = np.full((len(means), len(means)), np.inf)  # Finite for the pairs that are still to test.

    def enqueue_pairs(basin: int) -> None:
        others = [other for other in members if other != basin]
        squared_distances = np.square(means[others] - means[basin]).sum(axis=1)
        distances[basin, others] = distances[others, basin] = squared_distances

    for basin in members:
        enqueue_pairs(basin)
    while np.isfinite(distances.min()):
        # The nearest pair first, so that a cluster is complete before it is compared with another.
        first, second = sorted(divmod(int(distances.argmin()), len(distances)))
        distances[first, second] = distances[second, first] = np.inf
        score, _ = measure_valley(padded_points, members[first], members[second], dimension_count)
        if score < MIN_VALLEY_SCORE:
            members[first] = np.r_[members[first], members.pop(second)]
            means[first] = points[members[first]].mean(axis=0)
            distances[second] = distances[:, second] = np.inf
            enqueue_pairs(first)
    return members
