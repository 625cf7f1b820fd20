"""Scales, missing values, invalid input, vectors and sparse input."""

import numpy as np
import pytest
from river.feature_extraction import TFIDF
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from drumlin.models import PeakClusterer
from drumlin.models.base import MAX_FEATURES
from tests.models.clusterer.helpers import (
    compute_ari,
    draw_blobs,
    predict_center,
    serialize_model,
    train_model,
)


@pytest.mark.parametrize(("scale", "origin"), [(1e-3, 0), (1e3, 0), (1, 1.8e9), ((1e-30, 1e30), 0)])
def test_clusters_are_invariant_to_scale_and_origin(scale, origin):
    points, labels = draw_blobs("ABC", 1500)
    model = train_model(points * scale + origin)
    assert compute_ari(model, points * scale + origin, labels) == 1
    for cluster in model.clusters.values():
        assert np.array(list(cluster.spread.values())) / scale == pytest.approx([0.5, 0.5], rel=0.15)


def test_events_may_omit_and_add_features():
    model = train_model(draw_blobs("AB", 600)[0])
    assert model.predict_one({"x": 10}) == predict_center(model, "B")
    model.learn_one({"x": 0.1})
    model.learn_one({"x": 0.1, "y": 0.2, "z": 5})
    model.learn_many(draw_blobs("AB", 100, 1)[0], columns=["x", "y"])
    assert [set(center) >= {"x", "y"} for center in model.centers.values()] == [True, True]
    assert model.unused_features == ["z"]


def test_a_feature_added_late_can_split_a_cluster():
    model = train_model(draw_blobs("A", 20_000)[0])
    rows = np.column_stack([draw_blobs("A", 3000, 1)[0], draw_blobs("AB", 3000, 2)[0][:, 0]])
    model.learn_many(rows, columns=["x", "y", "z"])
    assert sorted(round(center["z"]) for center in model.centers.values()) == [0, 10]


@pytest.mark.parametrize("missing_rate", [0.005, 0.3])
def test_nan_and_infinity_are_missing_values(missing_rate):
    rng = np.random.default_rng(0)
    points, labels = draw_blobs("AD", 600)
    is_missing = rng.random(points.shape) < missing_rate
    incomplete = np.where(is_missing, rng.choice([np.nan, np.inf], points.shape), points)
    incomplete[[0, 4, 299], 0] = np.nan, np.inf, -np.inf
    model = train_model(incomplete)
    assert model.n_clusters == 2
    assert compute_ari(model, points, labels) == 1
    assert np.isfinite([list(center.values()) for center in model.centers.values()]).all()


def test_an_event_of_the_wrong_type_raises():
    model = train_model(draw_blobs("AB", 100)[0])
    for method, event in ((model.predict_one, np.ones(2)), (model.learn_one, [1, 2])):
        with pytest.raises(TypeError, match="an event is a dict"):
            method(event)
    with pytest.raises(TypeError, match="list of dicts"):
        model.learn_many([{"x": 1, "y": 2}])


def test_invalid_input_raises_with_its_cause():
    model = train_model(draw_blobs("AB", 100)[0])
    with pytest.raises(ValueError, match="'y' is not a number"):
        model.learn_one({"x": 1, "y": "high"})
    with pytest.raises(ValueError, match="expected 2 features"):
        model.predict_many(np.zeros((3, 5)))
    with pytest.raises(ValueError, match="half_life"):
        PeakClusterer(half_life=0)
    assert model.n_events == 100


def test_a_thousand_features():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=600)
    points = rng.normal(0, 0.5, (4, 1000))[labels] + rng.normal(size=(600, 1000))
    model = train_model(points)
    assert compute_ari(model, points, labels) > 0.99
    assert model.predict_many(rng.normal(0, 4, (1, 1000))) == -1


def draw_embeddings(rng, width):
    topics = rng.integers(7, size=2000)
    return rng.normal(rng.normal(size=(7, width))[topics] * 1.5), topics


def fit_predict_vectors(vectors):
    model = PeakClusterer(seed=0)
    model.learn_many(vectors, columns=[f"embedding[{index}]" for index in range(vectors.shape[1])])
    return model.predict_many(vectors)


@pytest.mark.parametrize("width", [24, 128])
@pytest.mark.parametrize("basis", ["random", "principal"])
def test_rotating_a_vector_keeps_its_clusters(basis, width):
    rng = np.random.default_rng(1)
    vectors, topics = draw_embeddings(rng, width)
    source = rng.normal(size=(width, width)) if basis == "random" else vectors - vectors.mean(axis=0)
    labels = fit_predict_vectors(vectors)
    rotated_labels = fit_predict_vectors(vectors @ np.linalg.svd(source, full_matrices=False)[2].T)
    assert adjusted_rand_score(topics, labels) > 0.98
    assert adjusted_rand_score(labels, rotated_labels) > 0.98


@pytest.mark.parametrize("width", [64, 200])
def test_unequal_vector_lengths_keep_the_topics(width):
    rng = np.random.default_rng(2)
    vectors, topics = draw_embeddings(rng, width)
    labels = fit_predict_vectors(vectors * rng.lognormal(0, 0.8, (len(vectors), 1)))
    assert adjusted_rand_score(topics, labels) > 0.95


def draw_documents(count):
    """Return word indices and topics. Each topic has 25 words, and words 100 to 119 are common to all."""
    rng = np.random.default_rng(3)
    topics = rng.integers(4, size=count)
    topic_words = 25 * topics[:, None] + rng.integers(25, size=(count, 12))
    return np.hstack([topic_words, rng.integers(100, 120, (count, 3))]), topics


def count_words(words, width):
    rows = np.arange(len(words)).repeat(words.shape[1])
    return sparse.coo_array((np.ones(words.size), (rows, words.ravel())), (len(words), width))


@pytest.mark.parametrize("sparse_type", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_a_sparse_matrix_equals_its_dense_array(sparse_type):
    words, topics = draw_documents(1200)
    counts = sparse_type(count_words(words, 120))
    sparse_model, dense_model = PeakClusterer(seed=0), PeakClusterer(seed=0)
    expected = dense_model.label_and_learn_many(counts.toarray())
    assert np.array_equal(sparse_model.label_and_learn_many(counts), expected)
    assert serialize_model(sparse_model) == serialize_model(dense_model)
    assert compute_ari(sparse_model, counts, topics) > 0.9


def test_a_sparse_matrix_may_be_wider_than_the_feature_limit():
    words, topics = draw_documents(800)
    width = 16 * MAX_FEATURES
    counts = count_words(np.random.default_rng(0).choice(width, 120, replace=False)[words], width)
    assert compute_ari(train_model(counts), counts, topics) > 0.9


def test_dicts_from_river_tfidf():
    words, topics = draw_documents(1200)
    texts = [" ".join(f"word{index}" for index in document) for document in words]
    pipeline = TFIDF() | PeakClusterer(seed=0)
    for text in texts:
        pipeline.learn_one(text)
    assert adjusted_rand_score(topics, [pipeline.predict_one(text) for text in texts]) > 0.9
