"""The number of clusters and their members, on stationary data."""

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

from testkit.generated import BLOBS, HUMPS, SHAPES
from tests.models.clusterer.helpers import CENTERS, compute_ari, draw_blobs, list_changes, train_model


@pytest.mark.parametrize("magnitude", [50, 1e6, 1e300])
def test_isolated_outliers_form_no_cluster(magnitude):
    points = draw_blobs("AB", 600)[0]
    points[[0, 40, 200, 350, 500]] = np.random.default_rng(0).uniform(-magnitude, magnitude, (5, 2))
    model = train_model(points)
    assert (model.n_clusters, list_changes(model)) == (2, [])


@pytest.mark.parametrize("width", [2, 8])
def test_noise_forms_no_cluster_but_one_percent_of_traffic_does(width):
    rng = np.random.default_rng(0)
    groups = rng.choice(4, 30_000, p=[0.47, 0.47, 0.01, 0.05])
    groups[:15_000][groups[:15_000] == 2] = 0
    points = rng.normal(size=(len(groups), width)) + np.array([0, 12, -12, 0])[groups, None]
    points[groups == 3] = rng.uniform(-30, 30, ((groups == 3).sum(), width))
    model = train_model(points[:15_000])
    assert model.n_clusters == 2
    model.learn_many(points[15_000:])
    labels = model.predict_many(points)
    assert model.n_clusters == 3
    assert adjusted_rand_score(groups[groups < 3], labels[groups < 3]) > 0.99
    assert (labels[groups == 2] >= 0).mean() > 0.95
    assert (labels[groups == 3] == -1).mean() > 0.85


@pytest.mark.parametrize("side", [1, 6, 10, 15])
def test_cluster_count_is_independent_of_shape(side):
    assert train_model(draw_blobs("ABC", 1500)[0], shape=(side, side)).n_clusters == 3


def test_random_gaps_in_a_price_list_form_no_clusters():
    rng = np.random.default_rng(0)
    prices = rng.choice(rng.uniform(5, 50, 40).round(2), 8000)
    assert train_model(np.column_stack([prices, rng.normal(rng.choice([0, 10], 8000))])).n_clusters == 2


def test_rounded_prices_are_one_cluster():
    rng = np.random.default_rng(0)
    fares = (rng.lognormal(2.2, 0.5, 4000) * 2).round() / 2
    totals = fares + rng.choice([1.3, 3.3, 3.8], 4000, p=[0.1, 0.6, 0.3]) + (rng.random(4000) < 0.02) * 0.07
    assert train_model(np.column_stack([np.log(totals), rng.gamma(2.0, size=4000)])).n_clusters == 1


@pytest.mark.parametrize("count", [0, 1, 500])
def test_identical_events_are_at_most_one_cluster(count):
    model = train_model(np.ones((count, 2)))
    assert model.n_clusters == len(model.centers) == (count == 500)
    assert model.predict_one({"x": 1, "y": 1}) == (0 if count == 500 else -1)
    assert model.predict_one({"x": 2, "y": 1}) == -1


def test_a_frequently_repeated_event_is_a_cluster():
    points, labels = draw_blobs("ABC", 1500)
    points[labels == 2] = CENTERS["C"]
    assert compute_ari(train_model(points), points, labels) == 1


@pytest.mark.parametrize("width", [2, 8, 32])
@pytest.mark.parametrize("distribution", HUMPS)
def test_a_unimodal_distribution_is_one_cluster(distribution, width):
    assert train_model(HUMPS[distribution](np.random.default_rng(0), 1000, width)).n_clusters == 1


@pytest.mark.parametrize(
    "dataset",
    [
        "fifty",
        "one-feature",
        "unequal",
        "skewed",
        "embedding",
        "noise-features",
        "uniform-features",
        "counts",
        "circles",
        "moons",
    ],
)
def test_finds_the_clusters_of_generated_datasets(dataset):
    points, labels = (BLOBS | SHAPES)[dataset](np.random.default_rng(0))
    assert compute_ari(train_model(points), points, labels) > 0.9


def test_iris_in_one_pass():
    points, species = load_iris(return_X_y=True)
    error_counts = []
    for seed in range(20):
        model = train_model(points[np.random.default_rng(seed).permutation(150)], seed=seed)
        labels = model.predict_many(points)
        majorities = [
            np.bincount(species[labels == cluster], minlength=1).max() for cluster in model.clusters
        ]
        error_counts.append(150 - sum(majorities))
    assert np.median(error_counts) <= 4


@pytest.mark.parametrize("seed", range(4))
def test_a_narrow_gap_separates_uniform_clusters(seed):
    points, labels = SHAPES["slabs"](np.random.default_rng(seed))
    assert compute_ari(train_model(points, seed=seed), points, labels) > 0.85


@pytest.mark.parametrize("seed", range(4))
def test_a_uniform_feature_does_not_split_clusters(seed):
    rng = np.random.default_rng(seed)
    points = np.column_stack([rng.random(10_000), rng.normal(10 * rng.integers(3, size=10_000))])
    assert train_model(points, seed=seed).n_clusters == 3


@pytest.mark.parametrize(("correlated_count", "expected_count"), [(1, 1), (5, 2)])
def test_only_correlated_flags_form_clusters(correlated_count, expected_count):
    rng = np.random.default_rng(0)
    flags = rng.random((2000, 5)) < 0.5
    flags[:, :correlated_count] = flags[:, :1] ^ (rng.random((2000, correlated_count)) < 0.03)
    assert train_model(np.column_stack([rng.normal(size=2000), flags])).n_clusters == expected_count
