from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import compose, feature_extraction, preprocessing

from drumlin.models import ART1, FuzzyART, assess_tendency
from tests.strategies import QUICK, SEEDS


def run_reference_art1(patterns, vigilance):
    """Search in order of choice, with the paper's eqs. 1 and 2 in exact fractions."""
    templates = []
    for pattern in patterns:
        x = set(np.flatnonzero(pattern))
        if not x:
            continue
        ranked = sorted(templates, key=lambda template: -Fraction(len(x & template), 1 + len(template)))
        for template in ranked:
            if x & template and Fraction(len(x & template), len(x)) >= Fraction(str(vigilance)):
                template &= x
                break
        else:
            templates.append(x)
    return [sorted(template) for template in templates]


def run_reference_fuzzy_art(rows, vigilance):
    weights = []
    for row in rows:
        x = np.r_[row, 1 - row]
        for w in sorted(weights, key=lambda w: -np.minimum(x, w).sum() / (0.001 + w.sum())):
            if np.minimum(x, w).sum() / x.sum() >= vigilance:
                w[:] = np.minimum(x, w)
                break
        else:
            weights.append(x)
    return np.array(weights)


def count_categories(patterns, vigilance):
    model = ART1(vigilance)
    model.learn_many(patterns)
    return model.n_clusters


@QUICK
@given(SEEDS, st.sampled_from([0, 0.01, 0.3, 0.5, 0.7, 0.9, 1]), st.sampled_from([3, 10, 64, 65, 200]))
def test_art1_agrees_with_the_literal_equations(seed, vigilance, n_bits):
    patterns = np.random.default_rng(seed).random((80, n_bits)) < 0.25
    model = ART1(vigilance)
    model.learn_many(patterns)
    assert list(model.templates.values()) == run_reference_art1(patterns, vigilance)


@QUICK
@given(SEEDS, st.sampled_from([0, 0.5, 0.75, 0.9]), st.integers(1, 12))
def test_fuzzy_art_agrees_with_the_literal_equations(seed, vigilance, width):
    rows = np.random.default_rng(seed).random((80, width))
    model = FuzzyART(vigilance)
    model.learn_many(rows)
    boxes = np.array([list(box.values()) for box in model.boxes.values()])
    weights = np.hstack([boxes[..., 0], 1 - boxes[..., 1]])
    np.testing.assert_allclose(weights, run_reference_fuzzy_art(rows, vigilance))


def build_grouped_patterns():
    """Substitute for the paper's first figure: groups of 4, 3 and 3 rows that share 8 of their 10 bits."""
    patterns = np.zeros((10, 50))
    members = [(group, member) for group, size in enumerate((4, 3, 3)) for member in range(size)]
    for row, (group, member) in zip(patterns, members, strict=True):
        row[16 * group : 16 * group + 8] = 1
        row[16 * group + 8 + 2 * member : 16 * group + 10 + 2 * member] = 1
    return patterns


def test_first_experiment_groups_survive_below_minimal_vigilance():
    counts = [count_categories(build_grouped_patterns(), rho) for rho in (0.01, 0.4, 0.8, 0.85, 1)]
    assert counts == [3, 3, 3, 10, 10]
    curve = assess_tendency(build_grouped_patterns()).curve
    assert (curve.m_below_minimal, curve.rho_max, curve.paper_verdict) == (3, 0.9, "clustered")


def test_second_experiment_rows_that_share_nothing_never_group():
    patterns = np.kron(np.eye(10), np.ones(5))
    assert {count_categories(patterns, rho) for rho in (0.01, 0.5, 1)} == {10}
    curve = assess_tendency(patterns).curve
    assert (curve.m_below_minimal, curve.paper_verdict) == (10, "unclustered")


def test_third_experiment_random_rows_reach_maximal_vigilance_sooner():
    vigilances = np.round(np.r_[0.01, np.arange(0.05, 1.01, 0.05)], 2)
    random_patterns = np.random.default_rng(0).random((100, 10, 50)) < 0.2
    curves = np.array(
        [
            [count_categories(X, rho) for rho in vigilances]
            for X in (build_grouped_patterns(), *random_patterns)
        ]
    )
    rho_max = vigilances[np.argmax(curves >= curves[:, -1:], axis=1)]
    assert (rho_max[1:] < rho_max[0]).mean() >= 0.95
    np.testing.assert_allclose(curves[1:, [0, 4, 8, 12, 16]].mean(axis=0), [3.6, 5.3, 7.9, 9.7, 10], atol=0.3)


@pytest.mark.parametrize("network_class", [ART1, FuzzyART])
def test_a_full_network_evicts_the_least_recently_used_category(network_class):
    model, rows = network_class(0.9, max_categories=2), np.eye(3)
    model.learn_many(rows[[0, 1, 0, 2]])
    assert model.n_clusters == 2
    assert model.predict_many(rows).tolist() == [0, -1, 2]


def test_features_may_arrive_after_the_first_word_is_full():
    model = ART1(0.5)
    for first in range(0, 200, 10):
        model.learn_one(dict.fromkeys(range(first, first + 10), 1))
    assert [model.predict_one({bit: 1}) for bit in (0, 65, 199)] == [0, 6, 19]


def test_fuzzy_art_needs_no_scaler():
    rows = np.random.default_rng(0).normal(size=(300, 3))
    labels = []
    for scaled in (rows * 10 - 500, rows * 1e6 + 1.8e9):
        model = FuzzyART()
        model.learn_many(scaled)
        labels.append(model.predict_many(scaled).tolist())
    assert labels[0] == labels[1]


def test_networks_work_in_river_pipelines():
    words = compose.Pipeline(feature_extraction.BagOfWords(), ART1(0.5))
    for text in ("disk is full", "login failed twice", "disk nearly full"):
        words.learn_one(text)
    assert (words.predict_one("full disk"), words.predict_one("failed login")) == (0, 1)

    numbers = preprocessing.MaxAbsScaler() | FuzzyART(0.7)
    for value in (100, 5, 98, 7):
        numbers.learn_one({"x": value})
    assert (numbers.predict_one({"x": 99}), numbers.predict_one({"x": 6})) == (0, 1)
