"""Ids and reported changes on streams that drift, repeat or are autocorrelated."""

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.datasets import load_iris

from drumlin.models import PeakClusterer
from testkit.generated import DRIFT, scripted
from tests.models.clusterer.helpers import compute_ari, draw_blobs, list_changes, predict_center, train_model

GROUP_CENTERS = np.array([(0, 0, 0), (18, 0, 9), (0, 16, -9), (15, 17, 20)])


@pytest.mark.parametrize("seed", range(5))
def test_a_cluster_that_drifts_onto_another_merges_once(seed):
    model = train_model(draw_blobs("AB", 600, seed)[0], seed=seed)
    a, b = predict_center(model, "A"), predict_center(model, "B")
    points, labels = draw_blobs("AB", 1300, seed + 50)
    points[:, 0] -= labels * np.minimum(np.arange(1300) / 100, 10)
    model.learn_many(points)
    assert [(change.kind, set(change.clusters)) for change in model.changes] == [("merged", {a, b})]
    assert model.resolve(a) == model.resolve(b) == predict_center(model, "A")


def test_a_dormant_cluster_returns_with_its_id_and_others_keep_theirs():
    model = train_model(draw_blobs("ABC", 600)[0])
    a, b, c = (predict_center(model, name) for name in "ABC")
    model.learn_many(draw_blobs("BC", 600, 1)[0])
    assert list_changes(model) == [("vanished", a)]
    assert set(model.clusters) == {b, c} == {predict_center(model, "B"), predict_center(model, "C")}
    assert set(model.dormant) == {a}

    model.learn_many(draw_blobs("BCD", 20_000, 2)[0])
    d = predict_center(model, "D")
    model.learn_many(draw_blobs("ABCD", 300, 3)[0])
    assert d not in (a, b, c)
    assert list_changes(model) == [("vanished", a), ("appeared", d), ("appeared", a)]
    assert set(model.centers) == {a, b, c, d}


@pytest.mark.parametrize("width", [2, 8])
def test_scripted_changes_are_reported_exactly(width):
    model = train_model(scripted(np.random.default_rng(0), 3000, width))
    assert [change.kind for change in model.changes] == ["appeared", "vanished", "split", "merged"]


@pytest.mark.parametrize("dataset", ["convoy", "orbit", "racing"])
def test_moving_clusters_keep_their_ids(dataset):
    rows, labels = DRIFT[dataset](np.random.default_rng(0))
    model = PeakClusterer(seed=0)
    ids = model.label_and_learn_many(rows)[0]
    for label in range(labels.max() + 1):
        member_ids = ids[500:][labels[500:] == label]
        assert np.unique(member_ids, return_counts=True)[1].max() > 0.95 * len(member_ids)
    assert list_changes(model, after_event=500) == []


@pytest.mark.parametrize("seed", range(4))
def test_a_new_cluster_is_found_soon_after_many_false_alarms(seed):
    rng = np.random.default_rng(seed)
    bursts = rng.normal(size=(40_000, 4)) * np.repeat(rng.lognormal(0, 0.3, 800), 50)[:, None]
    model = train_model(bursts + rng.choice([0, 30], (40_000, 1)), seed=seed)
    labels, _ = model.label_and_learn_many(rng.normal(-40, 1, (2000, 4)))
    assert (labels == -1).sum() < 150


@pytest.mark.parametrize("seed", range(3))
def test_sensor_regimes_that_start_in_one_cluster_are_separated(seed):
    rng = np.random.default_rng(seed)
    # The first events sweep through all regimes, with no gap between them.
    regimes, centers = np.tile(np.arange(4), 12).repeat(500), 12 * np.eye(4, 6)
    sweep = np.column_stack([np.interp(np.arange(200), [0, 66, 133, 200], column) for column in centers.T])
    readings = np.vstack([sweep, centers[regimes]])
    readings += lfilter([0.4], [1, -0.9], rng.normal(size=readings.shape), axis=0)
    assert compute_ari(train_model(readings), readings[200:], regimes) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_interleaved_sessions_are_grouped_and_changes_stop(seed):
    rng = np.random.default_rng(seed)
    sessions = np.repeat(np.arange(1000), 20)[np.argsort(np.arange(20_000) + rng.uniform(0, 300, 20_000))]
    session_centers = rng.normal(rng.choice([0, 8, 16], (1000, 1)), 1, (1000, 4))
    model = train_model(session_centers[sessions] + rng.normal(0, 0.05, (20_000, 4)))
    assert model.n_clusters == 3
    assert len(list_changes(model, after_event=10_000)) < 10


def test_resampling_a_small_rounded_table_keeps_its_clusters():
    model = train_model(load_iris().data[np.random.default_rng(0).integers(150, size=20_000)])
    assert model.n_clusters in (2, 3)
    assert model.n_changes < 5


def test_replayed_events_form_no_new_clusters():
    points, labels = draw_blobs("AB", 200)
    model = train_model(*[points] * 15)
    assert (model.n_clusters, list_changes(model)) == (2, [])
    assert compute_ari(model, points, labels) == 1


@pytest.mark.parametrize("autocorrelation", [0.8, 0.97])
@pytest.mark.parametrize("seed", range(2))
def test_returning_autocorrelated_regimes_keep_their_ids(seed, autocorrelation):
    rng, regime_length = np.random.default_rng(seed), 1500
    regimes = np.tile(np.arange(4), 5).repeat(regime_length)
    innovations = rng.normal(0, np.sqrt(1 - autocorrelation**2), (len(regimes), 3))
    rows = GROUP_CENTERS[regimes] + lfilter([1], [1, -autocorrelation], innovations, axis=0)
    ids = PeakClusterer(seed=seed).label_and_learn_many(rows)[0].reshape(5, 4, regime_length)
    # The first cycle defines each regime's id, once the regime has been learned.
    expected_ids = [np.bincount(visit[regime_length // 2 :] + 1).argmax() - 1 for visit in ids[0]]
    assert len(set(expected_ids) - {-1}) == 4
    assert (ids[1:] == np.array(expected_ids)[:, None]).mean(axis=2).min() > 0.9


@pytest.mark.parametrize(("burst_rate", "burst_size"), [(0.02, 25), (0.003, 200)])
def test_retry_bursts_cause_no_changes(burst_rate, burst_size):
    rng = np.random.default_rng(4)
    points = rng.normal(GROUP_CENTERS[rng.integers(4, size=20_000)])
    model = train_model(points.repeat(np.where(rng.random(20_000) < burst_rate, burst_size, 1), axis=0))
    assert (model.n_clusters, list_changes(model, after_event=3000)) == (4, [])


@pytest.mark.parametrize("mean_length", [15, 60])
def test_consecutive_sessions_cause_no_changes(mean_length):
    rng = np.random.default_rng(5)
    session_centers = rng.normal(GROUP_CENTERS[rng.integers(4, size=600)])
    rows = session_centers.repeat(rng.poisson(mean_length, 600), axis=0)
    model = train_model(rng.normal(rows, 0.08))
    assert (model.n_clusters, list_changes(model, after_event=len(rows) // 4)) == (4, [])


@pytest.mark.parametrize("period", [50, 400])
def test_a_cluster_with_any_traffic_is_not_dormant(period):
    model = train_model(draw_blobs("ABC", 3000)[0])
    expected_id = predict_center(model, "C")
    rows = draw_blobs("AB", 20_000, 1)[0]
    rows[::period] = draw_blobs("C", 20_000 // period, 2)[0]
    model.learn_many(rows[:10_000])
    for batch in np.split(rows[10_000:], 25):
        model.learn_many(batch)
        assert expected_id in model.clusters
    assert predict_center(model, "C") == expected_id


@pytest.mark.parametrize("seed", range(3))
def test_a_cluster_that_appears_in_the_tail_of_another_gets_its_own_id(seed):
    rng = np.random.default_rng(seed)
    heavy_tailed = rng.normal(size=(4000, 6)) / np.sqrt(rng.chisquare(3, (4000, 1)) / 3)
    model = train_model(heavy_tailed[:3000], seed=seed)
    (expected_id,) = model.clusters
    rows = np.where(rng.random((1000, 1)) < 0.5, heavy_tailed[3000:], rng.normal(4.0, 0.2, (1000, 6)))
    model.learn_many(rows)
    old_id, new_id = model.predict_many(np.array([[0.0] * 6, [4.0] * 6]))
    assert old_id == expected_id
    assert new_id not in (expected_id, -1)
