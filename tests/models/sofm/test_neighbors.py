"""The neighbour search, against a brute-force one."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from drumlin.models.sofm.growing import train_units
from drumlin.models.sofm.neighbors import NEIGHBOR_COUNT, find_neighbors
from drumlin.models.statistics.valley import pad_points


def search_neighbors(points, unit_size):
    padded, units = pad_points(points), np.full(len(points), -1)
    return find_neighbors(padded, units, train_units(padded, points.shape[1], units, unit_size), 96)


@pytest.mark.parametrize(
    ("row_count", "width", "min_recall"), [(8, 1, 1.0), (13, 3, 1.0), (95, 17, 1.0), (3001, 2, 0.99)]
)
@pytest.mark.parametrize("unit_size", [2.0, 8.0])
def test_neighbors_are_the_nearest_other_points(row_count, width, min_recall, unit_size):
    points = np.random.default_rng(row_count).normal(size=(row_count, width))
    neighbors, distances = search_neighbors(points, unit_size)
    expected = cdist(points, points, "sqeuclidean") + np.diag(np.full(row_count, np.inf))
    nearest = np.sort(expected, axis=1)[:, : min(NEIGHBOR_COUNT, row_count - 1)]
    assert distances == pytest.approx(np.take_along_axis(expected, neighbors, axis=1), rel=1e-3)
    assert np.isclose(distances, nearest, rtol=1e-3).mean() >= min_recall


def test_identical_points_have_distinct_neighbors():
    neighbors, distances = search_neighbors(np.repeat([[0.0, 0.0], [5.0, 5.0]], 400, axis=0), 8.0)
    assert not distances.any()
    assert all(len({row, *others}) == NEIGHBOR_COUNT + 1 for row, others in enumerate(neighbors.tolist()))
