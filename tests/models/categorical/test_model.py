from datetime import timedelta

import numpy as np
import pytest
from river import compose, preprocessing
from sklearn.metrics import adjusted_rand_score

from drumlin.models import CategoricalClusterer, FieldEncoder
from testkit import tendency_kinds as kinds


def encode_classes(classes, seed=0, noise=0.1):
    """Eight fields of six values. Class c has the value c in each, or a random one at the rate `noise`."""
    rng = np.random.default_rng(seed)
    noisy = rng.random((len(classes), 8)) < noise
    codes = np.where(noisy, rng.integers(6, size=noisy.shape), np.asarray(classes)[:, None])
    return np.eye(6)[codes].reshape(len(classes), -1)


def draw_events(classes, n, seed=0, shares=None):
    return encode_classes(np.random.default_rng(seed).choice(classes, n, p=shares), seed + 1)


def train_model(*parts, **options):
    model = CategoricalClusterer(**options)
    for rows in parts:
        model.learn_many(rows)
    return model


def predict_class(model, class_):
    return int(model.predict_many(encode_classes([class_], noise=0))[0])


def get_changes_after(model, event):
    return [(change.kind, change.clusters) for change in model.changes if change.event > event]


@pytest.mark.parametrize(
    ("k", "fields", "levels", "noise"), [(2, 2, 2, 0), (3, 6, 4, 0.2), (20, 12, 8, 0.15)]
)
def test_finds_latent_classes_among_independent_fields(k, fields, levels, noise):
    rng = np.random.default_rng(k)
    truth = rng.integers(k, size=5000)
    rows = kinds.encode_one_hot(kinds.draw_latent_classes(rng, truth, fields, levels, noise))
    rows = np.hstack([rows, kinds.draw_categories(rng, len(rows), 3)])
    model = CategoricalClusterer()
    labels, _ = model.label_and_learn_many(rows)
    assert model.n_clusters == k
    assert adjusted_rand_score(truth[2000:], labels[2000:]) > 0.95


@pytest.mark.parametrize(
    "kind", ["one-hot categories", "bits of unequal frequency", "rows of unequal weight", "bits in bursts"]
)
def test_independent_fields_are_one_cluster(kind):
    assert train_model(kinds.STRUCTURELESS[kind](np.random.default_rng(0), 4000)).n_clusters == 1


def test_a_group_of_one_percent_is_found_and_counted():
    model = train_model(draw_events([0, 1, 2], 10_000, shares=[0.6, 0.39, 0.01]))
    assert model.n_clusters == 3
    clusters = [model.clusters[predict_class(model, class_)] for class_ in (0, 1)]
    assert [cluster.count for cluster in clusters] == pytest.approx([6000, 3900], rel=0.1)
    assert [cluster.share for cluster in clusters] == pytest.approx([0.6, 0.39], abs=0.06)
    assert clusters[0].center[0] == pytest.approx(0.92, abs=0.03)


def test_a_small_group_is_found_promptly_in_a_long_stream():
    model = train_model(draw_events([0, 1], 150_000), draw_events([0, 1, 2], 6000, 5, [0.5, 0.49, 0.01]))
    assert get_changes_after(model, 2000) == [("appeared", (predict_class(model, 2),))]


def test_an_outlier_gets_no_cluster_and_a_high_score():
    model = train_model(draw_events([0, 1], 3000))
    labels, scores = model.label_many(encode_classes([0, 5], noise=0))
    assert labels[0] >= 0
    assert labels[1] == -1
    assert scores[0] < 0.5 < scores[1] <= 1


def test_a_cluster_appears_vanishes_and_returns_under_one_id():
    model = train_model(draw_events([0, 1], 20_000))
    ids = [predict_class(model, class_) for class_ in (0, 1)]
    for seed, classes in enumerate(([0, 1, 2], [0, 1], [0, 1, 2]), 2):
        model.learn_many(draw_events(classes, 10_000, 2 * seed))
        assert model.n_clusters == len(classes)
        assert len(model.dormant) == 3 - len(classes)
    third = (predict_class(model, 2),)
    assert get_changes_after(model, 20_000) == [("appeared", third), ("vanished", third), ("appeared", third)]
    assert [predict_class(model, class_) for class_ in (0, 1)] == ids


def test_clusters_that_dissolve_into_noise_leave_one():
    model = train_model(draw_events([0, 1, 2], 5000), encode_classes(np.zeros(5000, int), noise=1))
    assert model.n_clusters == 1


def test_a_steady_stream_reports_no_change():
    model = train_model(draw_events([0, 1, 2, 3], 200_000))
    assert model.n_clusters == 4
    assert get_changes_after(model, 2000) == []


def test_the_half_life_determines_which_clusters_stay_active():
    parts = draw_events([0], 500), draw_events([1], 5000)
    assert train_model(*parts, half_life=50).n_clusters == 1
    assert train_model(*parts, half_life=50_000).n_clusters == 2


@pytest.mark.parametrize(("seconds_apart", "n_clusters"), [(1, 1), (0.001, 2)])
def test_a_half_life_in_event_time(seconds_apart, n_clusters):
    model = CategoricalClusterer(half_life=timedelta(minutes=1))
    rows = np.vstack([draw_events([0], 500), draw_events([1], 5000)])
    model.learn_many(rows, times=1.8e9 + seconds_apart * np.arange(len(rows)))
    assert model.n_clusters == n_clusters
    with pytest.raises(ValueError, match="time"):
        model.learn_many(rows)


def test_columns_may_come_late():
    model = CategoricalClusterer()
    model.learn_many(np.tile([[1, 0, 1, 0], [0, 1, 0, 1]], (1500, 1)), columns=["a=0", "a=1", "b=0", "b=1"])
    names = ["a=0", "a=1", "b=0", "b=1", "a=2", "b=2"]
    rows = np.array([[1, 0, 1, 0, 0, 0], [0, 1, 0, 1, 0, 0], [0, 0, 0, 0, 1, 1]])
    model.learn_many(np.tile(rows, (2000, 1)), columns=names)
    assert model.n_clusters == 3
    assert sorted(model.predict_many(rows, columns=names)) == sorted(model.clusters)


@pytest.mark.parametrize(
    "encoder", [FieldEncoder, lambda: compose.Discard("id") | preprocessing.OneHotEncoder()]
)
def test_the_model_works_in_a_river_pipeline(encoder):
    kinds = [("pos", "ios"), ("api", "linux"), ("web", "mac")]
    order = np.random.default_rng(0).integers(3, size=900)
    stream = [{"id": f"e{n}", "via": kinds[kind][0], "os": kinds[kind][1]} for n, kind in enumerate(order)]
    pipeline = encoder() | CategoricalClusterer()
    for event in stream:
        pipeline.learn_one(event)
    assert adjusted_rand_score(order[-60:], [pipeline.predict_one(event) for event in stream[-60:]]) == 1
