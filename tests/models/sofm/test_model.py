import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from minisom import MiniSom

from drumlin.models import SOFM
from drumlin.models.sofm import kernels
from drumlin.models.sofm.bisection import bisect_mode
from drumlin.models.sofm.peaks import find_peaks
from tests.models import naive
from tests.strategies import QUICK, SEEDS

SHAPES = st.tuples(st.integers(1, 7), st.integers(1, 7))


def flatten_weights(weights):
    return weights.reshape(-1, weights.shape[2]).T.copy()


def generate_blobs(seed, row_count, feature_count, cluster_count):
    """Return rows from unit Gaussians whose centres are at least 8 apart, and the centres."""
    rng = np.random.default_rng(seed)
    deviation = 4.0
    while True:
        centers = rng.normal(0, deviation := deviation * 1.02, (cluster_count, feature_count))
        if all(np.linalg.norm(a - b) > 8 for a, b in itertools.combinations(centers, 2)):
            return centers[rng.integers(cluster_count, size=row_count)] + rng.normal(
                size=(row_count, feature_count)
            ), centers


def train_map(rows, **options):
    model = SOFM(seed=0, **options)
    model.learn_many(rows)
    return model


def assert_one_peak_per_center(model, centers):
    actual = np.array([list(peak.center.values()) for peak in model.peaks])[:, : centers.shape[1]]
    assert len(actual) == len(centers)
    assert np.abs(actual[:, None] - centers).max(axis=2).min(axis=0).max() < 1


@QUICK
@given(SEEDS, SHAPES, st.integers(1, 9))
def test_the_published_rule_agrees_with_the_literal_equations(seed, shape, feature_count):
    rows = np.random.default_rng(seed).normal(size=(60, feature_count))
    model = SOFM(shape, seed, "published", steps=50)
    model.learn_many(np.full((1, feature_count), np.nan))
    weights = model.weights
    assert len(np.unique(weights)) == weights.size
    for step, x in enumerate(rows):
        remaining = max(0, 1 - step / 50)
        naive.update_weights(weights, x, 0.05 + 0.45 * remaining, np.ceil(max(shape) // 2 * remaining))
    model.learn_many(rows)
    image = naive.sum_responses(weights, rows)
    np.testing.assert_allclose(model.weights, weights)
    np.testing.assert_allclose(model.responses, image)
    winners = [naive.find_winner(weights, x) for x in rows]
    assert [divmod(unit, shape[1]) for unit in model.predict_many(rows)] == winners
    assert sorted((peak.row, peak.column) for peak in model.peaks) == naive.find_peaks(model.responses)
    for peak in model.peaks:
        np.testing.assert_allclose(list(peak.center.values()), weights[peak.row, peak.column])


@QUICK
@given(SEEDS, SHAPES, st.integers(1, 9))
def test_kernels_agree_with_the_literal_equations(seed, shape, feature_count):
    rng = np.random.default_rng(seed)
    weights, rows = rng.normal(size=(*shape, feature_count)), rng.normal(size=(30, feature_count))
    rates, radii = rng.random(30) / 2, rng.integers(3, size=30) * 1.0
    doubles, singles = flatten_weights(weights), flatten_weights(weights).astype("f4")
    kernels.train_grid(doubles, shape[1], rows, rates, radii, np.inf)
    kernels.train_grid(singles, shape[1], rows.astype("f4"), rates, radii, np.inf)
    for x, rate, radius in zip(rows, rates, radii, strict=True):
        naive.update_weights(weights, x, rate, radius)
    np.testing.assert_allclose(doubles, flatten_weights(weights))
    np.testing.assert_allclose(singles, flatten_weights(weights), atol=1e-5)
    expected = naive.sum_responses(weights, rows).ravel()
    np.testing.assert_allclose(kernels.sum_responses(doubles, rows, 1.0), expected, atol=1e-7)


@QUICK
@given(SEEDS, SHAPES, st.sampled_from([3, 1000]))
def test_find_peaks_agrees_with_the_literal_scan(seed, shape, level_count):
    image = 1.0 + np.random.default_rng(seed).integers(level_count, size=shape)
    expected = sorted(naive.find_peaks(image), key=lambda pixel: -image[pixel])
    assert [divmod(unit, shape[1]) for unit in find_peaks(image)] == expected


def test_the_map_agrees_with_minisom():
    rows = np.random.default_rng(0).normal(size=(500, 5))
    # MiniSom's bubble excludes its boundary, so a sigma of 2 is a radius of 1.
    reference = MiniSom(6, 9, 5, sigma=2, learning_rate=0.3, neighborhood_function="bubble", random_seed=0)
    weights = flatten_weights(reference.get_weights())
    units, _ = kernels.train_grid(weights, 9, rows, np.full(500, 0.3), np.ones(500), np.inf)
    for x, unit in zip(rows, units, strict=True):
        assert reference.winner(x) == divmod(unit, 9)
        reference.update(x, reference.winner(x), 0, 1)
    np.testing.assert_allclose(weights, flatten_weights(reference.get_weights()))


@pytest.mark.parametrize("feature_count", [1, 2, 8, 32, 200])
@pytest.mark.parametrize(("cluster_count", "row_count"), [(1, 3000), (3, 200), (8, 10_000), (15, 3000)])
def test_each_blob_has_one_peak(feature_count, cluster_count, row_count):
    rows, centers = generate_blobs(feature_count + cluster_count, row_count, feature_count, cluster_count)
    model = train_map(rows)
    assert_one_peak_per_center(model, centers)
    assert {(peak.row, peak.column) for peak in model.peaks} <= set(naive.find_peaks(model.responses))


@pytest.mark.parametrize("feature_count", [2, 6])
def test_blobs_that_differ_in_one_feature_have_one_peak_each(feature_count):
    rng = np.random.default_rng(feature_count)
    centers = np.outer(range(4), 10 * np.eye(feature_count)[0])
    assert_one_peak_per_center(
        train_map(rng.choice(centers, 3000) + rng.normal(size=(3000, feature_count))), centers
    )


@pytest.mark.parametrize("distribution", ["random", "lognormal", "poisson", "standard_cauchy"])
def test_a_unimodal_stream_has_one_peak(distribution):
    assert len(train_map(getattr(np.random.default_rng(0), distribution)(size=(5000, 3))).peaks) == 1


@pytest.mark.parametrize("distribution", ["normal", "random", "exponential", "poisson"])
@pytest.mark.parametrize("feature_count", [1, 2, 4])
def test_small_unimodal_samples_rarely_have_two_peaks(distribution, feature_count):
    samples = [
        getattr(np.random.default_rng(seed), distribution)(size=(200, feature_count)) for seed in range(10)
    ]
    assert sum(len(train_map(rows, shape=(8, 8)).peaks) > 1 for rows in samples) <= 1


@pytest.mark.parametrize(("feature_count", "row_count"), [(8, 100), (16, 200), (32, 600)])
def test_bisection_does_not_overfit_a_high_dimensional_gaussian(feature_count, row_count):
    samples = np.random.default_rng(0).normal(size=(30, row_count, feature_count))
    assert all(bisect_mode(points, np.arange(row_count)) is None for points in samples)


def test_overlapping_gaussians_under_one_local_maximum_have_two_peaks():
    centers = np.array([[0, 0, 0], [2.5, 2.5, 2.5]])
    rows = np.random.default_rng(0).normal(np.tile(centers, (100, 1)))
    model = train_map(rows, shape=(2, 2))  # All four units are neighbours.
    assert len(naive.find_peaks(model.responses)) == 1
    assert_one_peak_per_center(model, centers)
    assert model.peaks[0].response > model.peaks[1].response


def test_repeated_passes_add_no_peaks():
    rows, centers = generate_blobs(0, 150, 2, 3)
    assert_one_peak_per_center(train_map(np.tile(rows, (30, 1))), centers)


def test_the_map_is_invariant_to_feature_scale_and_offset():
    rows, _ = generate_blobs(0, 3000, 3, 4)
    scales, origin = np.array([1e-6, 1, 1e6]), np.array([0, 1.8e6, -5e9])
    original, transformed = train_map(rows), train_map(rows * scales + origin)
    assert (original.predict_many(rows) == transformed.predict_many(rows * scales + origin)).mean() > 0.999
    np.testing.assert_allclose(transformed.responses, original.responses, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose((transformed.weights - origin) / scales, original.weights, atol=1e-3)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 1e4), (100, 0), (0.01, 0)])
def test_a_trained_map_adapts_to_a_new_distribution(scale, shift):
    model = train_map(generate_blobs(0, 50_000, 4, 3)[0] * scale + shift)
    rows, centers = generate_blobs(1, 6000, 4, 5)
    model.learn_many(rows)
    assert_one_peak_per_center(model, centers)


def test_unit_indices_are_stable_on_a_stationary_stream():
    rows, centers = generate_blobs(0, 50_000, 4, 5)
    model = train_map(rows[:5000])
    units = model.predict_many(centers)
    model.learn_many(rows[5000:])
    assert np.linalg.norm(model.weights.reshape(256, 4)[units] - centers, axis=1).max() < 4


def test_missing_values_outliers_and_new_features_do_not_change_the_peaks():
    rows, centers = generate_blobs(0, 6000, 8, 4)
    rng = np.random.default_rng(0)
    for value, fraction in ((np.nan, 0.02), (-np.inf, 0.01), (1e12, 0.001), (1.7e308, 0.001)):
        rows[rng.random(rows.shape) < fraction] = value
    model = train_map(rows[:3000])
    model.learn_many(np.c_[rows[3000:], np.ones(3000), rng.normal(size=3000)], columns=range(10))
    assert np.isfinite(model.weights).all()
    assert_one_peak_per_center(model, centers)


@pytest.mark.parametrize("rule", ["repaired", "published"])
def test_weights_are_invariant_to_key_order(rule):
    rows, _ = generate_blobs(0, 600, 12, 3)
    forward, backward = train_map(rows, rule=rule), SOFM(seed=0, rule=rule)
    backward.learn_many(rows[:, ::-1], columns=range(12)[::-1])
    np.testing.assert_array_equal(backward.weights[..., ::-1], forward.weights)


def test_a_late_feature_is_used():
    rng = np.random.default_rng(0)
    model = train_map(rng.normal(size=(5000, 1)))
    model.learn_many(rng.normal(size=(5000, 2)) + [0, 20] * rng.integers(2, size=(5000, 1)), columns=[0, 1])
    assert_one_peak_per_center(model, np.array([[0, 0], [0, 20]]))


@pytest.mark.parametrize("cluster_count", [1, 2, 3])
def test_exact_duplicates_form_peaks(cluster_count):
    centers = 10 * np.eye(3)[:cluster_count]
    assert_one_peak_per_center(train_map(np.tile(centers, (500, 1))), centers)


@pytest.mark.parametrize("rule", ["repaired", "published"])
def test_an_untrained_map_has_no_peaks_or_responses(rule):
    model = SOFM((3, 4), rule=rule)
    model.learn_one({})
    model.learn_one({"a": None})
    assert (model.predict_one({"a": 1}), model.peaks, model.responses.tolist()) == (-1, [], [[0] * 4] * 3)
