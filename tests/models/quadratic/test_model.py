import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.iris_table import (
    CLASS_MEANS,
    IRIS_LABELS,
    IRIS_ROWS,
    count_errors,
    run_from_peaks,
    train_model,
)
from drumlin.models import QuadraticNeurons
from drumlin.models.quadratic import kernels
from tests.models import naive
from tests.strategies import QUICK, SEEDS


def create_neurons(centers, rule="repaired"):
    return QuadraticNeurons([dict(enumerate(center)) for center in centers], rule)


def get_centers(model):
    return np.array([list(center.values()) for center in model.centers.values()])


def count_label_mismatches(model, rows=IRIS_ROWS):
    return (model.predict_many(rows) != IRIS_LABELS).sum()


@QUICK
@given(SEEDS, st.integers(1, 4), st.integers(1, 5))
def test_the_published_rule_agrees_with_the_literal_equations(seed, neuron_count, feature_count):
    rng = np.random.default_rng(seed)
    centers, rows = rng.normal(size=(neuron_count, feature_count)), rng.normal(size=(100, feature_count))
    model = train_model(create_neurons(centers, "published"), rows, 1)
    W, b, s = naive.train_neurons(centers, rows)
    for name, expected in (("transforms", W), ("offsets", b), ("sharpness", s)):
        np.testing.assert_allclose(model.to_state()["neurons"][name], expected)
    np.testing.assert_allclose(get_centers(model), np.linalg.solve(W, b[..., None])[..., 0])
    outputs = [naive.compute_outputs(W, b, s, x)[2] for x in rows]
    assert model.predict_many(rows).tolist() == np.argmax(outputs, axis=1).tolist()


@QUICK
@given(SEEDS, st.sampled_from([3, 20]), st.integers(2, 6))
def test_the_repaired_winner_has_the_largest_normalized_output(seed, neuron_count, feature_count):
    rng = np.random.default_rng(seed)
    model = train_model(
        create_neurons(rng.normal(size=(neuron_count, feature_count))),
        rng.normal(size=(200, feature_count)),
        1,
    )
    arrays = model.to_state()["neurons"]
    rows = rng.normal(size=(50, feature_count))
    rows[:, 1:][rng.random((50, feature_count - 1)) < 0.2] = np.nan
    for x, label in zip(rows, model.predict_many(rows), strict=True):
        neurons = zip(arrays["fitted_means"], arrays["covariances"], strict=True)
        scores = [naive.compute_repaired_objective(mean, covariance, x) for mean, covariance in neurons]
        assert label == np.argmax(scores)


@QUICK
@given(SEEDS)
def test_update_moments_gives_the_sample_mean_and_scatter(seed):
    rows = np.random.default_rng(seed).normal(size=(40, 3))
    means, counts, scatters = np.zeros((1, 3)), np.zeros((1, 3)), np.zeros((1, 3, 3))
    kernels.update_moments(means, counts, scatters, 100 * np.eye(3)[None], rows, np.zeros(40, np.int64))
    np.testing.assert_allclose(means[0], rows.mean(axis=0))
    np.testing.assert_allclose(scatters[0] / 40, np.cov(rows.T, bias=True))


@pytest.mark.parametrize("order", [np.arange(150), np.arange(150)[::-1], *range(3)], ids=range(5))
def test_iris_error_is_low_after_10_and_600_passes(order):
    rows = np.random.default_rng(order).permutation(IRIS_ROWS) if isinstance(order, int) else IRIS_ROWS[order]
    model = QuadraticNeurons(CLASS_MEANS)
    assert count_label_mismatches(train_model(model, rows, 10)) <= 6
    assert count_label_mismatches(train_model(model, rows, 590)) <= 6


@pytest.mark.parametrize("options", [{}, {"memory": 150}], ids=["default-memory", "memory-150"])
@pytest.mark.parametrize("pass_count", [1, 60])
def test_sofm_peaks_and_neurons_reach_the_papers_result_on_iris(pass_count, options):
    trials = [run_from_peaks("repaired", pass_count, seed, **options) for seed in range(10)]
    assert sum(len(set(labels)) == 3 and count_errors(labels) <= 4 for labels in trials) >= 6


def test_nearby_neurons_stay_distinct_beside_a_distant_one():
    centers, labels = np.array([[0.0], [1e4], [1e7], [1e7 + 1e4]]) + 1e12, np.arange(20_000) % 4
    rows = np.random.default_rng(0).normal(centers[labels])
    np.testing.assert_array_equal(train_model(create_neurons(centers), rows, 1).predict_many(rows), labels)


def test_the_published_rule_collapses_on_iris():
    model = train_model(QuadraticNeurons(CLASS_MEANS, "published"), IRIS_ROWS, 60)
    assert count_errors(model.predict_many(IRIS_ROWS)) == 100


def test_neurons_are_invariant_to_feature_scale_and_offset():
    scales, origin = np.array([1e-9, 1, 1e9, 60]), np.array([0, 1.8e6, 0, -273])
    original, transformed = (
        QuadraticNeurons(CLASS_MEANS),
        create_neurons(get_centers(QuadraticNeurons(CLASS_MEANS)) * scales + origin),
    )
    rows = IRIS_ROWS * scales + origin
    expected = train_model(original, IRIS_ROWS, 5).predict_many(IRIS_ROWS)
    np.testing.assert_array_equal(train_model(transformed, rows, 5).predict_many(rows), expected)
    np.testing.assert_allclose((get_centers(transformed) - origin) / scales, get_centers(original), atol=1e-6)


def test_constant_and_collinear_features_add_no_errors():
    rows = np.c_[IRIS_ROWS, np.full((150, 3), 0.1), 2 * IRIS_ROWS[:, 0], IRIS_LABELS == 0]
    model = create_neurons([rows[label == IRIS_LABELS].mean(axis=0) for label in range(3)])
    assert count_label_mismatches(train_model(model, rows, 1000), rows) <= 6


def test_accuracy_holds_on_high_dimensional_sparse_counts():
    rng = np.random.default_rng(1)
    rates, labels = rng.gamma(0.2, 2, (6, 60)), rng.integers(6, size=3000)
    rows = rng.poisson(rates[labels])
    assert (train_model(create_neurons(rates), rows, 1).predict_many(rows) == labels).mean() > 0.98


def test_neurons_follow_drift_and_retain_an_inactive_cluster():
    rng = np.random.default_rng(0)
    model, row_count = create_neurons([[0, 0], [10, 0], [0, 50]]), 200_000
    rows = (
        rng.normal(size=(row_count, 2))
        + np.c_[10 * rng.integers(2, size=row_count), np.linspace(0, -20, row_count)]
    )
    model.learn_many(rows)
    np.testing.assert_allclose(get_centers(model), [[0, -20], [10, -20], [0, 50]], atol=0.5)
    assert model.predict_many([[0, -20], [10, -20], [1, 49]]).tolist() == [0, 1, 2]


@pytest.mark.parametrize("rule", ["repaired", "published"])
def test_missing_values_and_outliers_leave_the_state_finite(rule):
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.tile(IRIS_ROWS, (20, 1)))
    for value, fraction in ((np.nan, 0.1), (np.inf, 0.02), (1e12, 0.002), (-1.7e308, 0.002)):
        rows[rng.random(rows.shape) < fraction] = value
    model = train_model(QuadraticNeurons(CLASS_MEANS, rule), rows, 1)
    model.learn_one({"new": 1.0, 0: 5.0})
    assert all(np.isfinite(array).all() for array in model.to_state()["neurons"].values())
    assert list(model.centers[0]) == [0, 1, 2, 3]
    assert rule == "published" or count_label_mismatches(model) <= 8


def test_a_clone_starts_from_the_given_centers():
    model = train_model(QuadraticNeurons(CLASS_MEANS), IRIS_ROWS + 0.1, 1)
    assert list(model.clone().centers.values()) == CLASS_MEANS != list(model.centers.values())


@pytest.mark.parametrize("centers", [3, [], [{}], [[1, 2]], [{"a": 1}, {"b": 1}], [{"a": np.nan}]])
def test_invalid_centers_raise(centers):
    with pytest.raises(ValueError, match="centers"):
        QuadraticNeurons(centers)
