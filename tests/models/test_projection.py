import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from drumlin.models.projection import compute_silhouette, find_best_plane, fit_ellipses, jitter_binary_columns


def draw_clusters(centers, rows=900, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(len(centers), size=rows)
    return np.asarray(centers, float)[labels] + rng.normal(size=(rows, len(centers[0]))), labels


@pytest.mark.parametrize("width", [3, 20, 500])
def test_the_plane_uses_the_separating_columns_despite_high_variance_noise(width):
    centers = np.zeros((3, width))
    centers[1, -1] = centers[2, -2] = 10
    rows, labels = draw_clusters(centers)
    rows[:, :-2] *= 1000
    plane = find_best_plane(rows, labels)
    assert compute_silhouette(plane.project(rows), labels) > 0.8
    named_columns = {word for axis in range(2) for word in plane.describe_axis(axis, range(width)).split()}
    assert named_columns - {"mostly", "and", "against"} == {str(width - 2), str(width - 1)}


def test_far_clusters_do_not_hide_near_ones():
    rows, labels = draw_clusters([[0, 0, 0], [0, 0, 8], [40, 0, 0], [0, 40, 0]])
    is_near = labels < 2
    assert compute_silhouette(find_best_plane(rows, labels).project(rows)[is_near], labels[is_near]) > 0.6


def test_flags_are_used_only_when_numbers_do_not_separate_the_clusters():
    rows, labels = draw_clusters([[0, 0], [10, 0]])
    with_flag = np.column_stack([rows, labels])
    assert 2 not in find_best_plane(with_flag, labels).columns
    with_flag[:, 0] -= 10 * labels
    assert (
        compute_silhouette(
            find_best_plane(with_flag, labels).project(jitter_binary_columns(with_flag)), labels
        )
        > 0.7
    )


def test_an_ellipse_has_its_clusters_covariance():
    covariance = [[4, 1.5], [1.5, 1]]
    points = np.random.default_rng(0).multivariate_normal([3, -2], covariance, 5000)
    (ellipse,) = fit_ellipses(points, np.full(5000, 7))[7]
    assert ellipse.center == pytest.approx([3, -2], abs=0.1)
    assert ellipse.axes @ ellipse.axes.T == pytest.approx(np.array(covariance), rel=0.1)


@given(st.data(), st.integers(1, 12), st.integers(1, 5))
def test_any_rows_give_finite_points(data, n_rows, width):
    values = st.sampled_from([0.0, 1.0, np.nan, np.inf, 1e300]) | st.floats(-1e9, 1e9)
    rows = data.draw(arrays(float, (n_rows, width), elements=values))
    labels = data.draw(arrays(int, n_rows, elements=st.integers(-1, 3)))
    points = find_best_plane(rows, labels).project(jitter_binary_columns(rows))
    assert points.shape == (n_rows, 2)
    assert np.isfinite(points).all()


def test_a_ring_is_a_chain_of_ellipses_that_leave_its_middle_empty():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, 200)
    ring = rng.normal(np.column_stack([np.cos(angles), np.sin(angles)]), 0.05) * [1, 1000]
    segments = fit_ellipses(ring, np.zeros(200, int))[0]
    assert len(segments) >= 4
    assert all(np.linalg.norm(np.linalg.solve(segment.axes, segment.center)) > 4 for segment in segments)


def test_an_elliptical_cluster_is_one_ellipse_at_any_size():
    rng = np.random.default_rng(0)
    for n in (5, 20, 40, 150, 2000) * 10:
        for points in (
            rng.normal(size=(n, 2)) @ rng.normal(size=(2, 2)),
            rng.random((n, 2)),
            np.ones((n, 2)),
        ):
            assert len(fit_ellipses(points, np.zeros(n, int))[0]) == 1
