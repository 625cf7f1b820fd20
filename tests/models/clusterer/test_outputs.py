"""Nets, scores and the descriptions of clusters."""

import numpy as np
import pytest

from drumlin.models.quadratic.ellipsoids import compute_nets, pack_neurons
from tests.models.clusterer.helpers import draw_blobs, train_model


def test_nets_match_equations_7_and_8():
    rng = np.random.default_rng(0)
    points, centers = rng.normal(size=(300, 11)).astype(np.float32), rng.normal(size=(3, 11))
    weights = np.tril(rng.normal(size=(3, 11, 11)))
    nets = compute_nets(pack_neurons(centers, weights), points)
    for neuron, (w, center) in enumerate(zip(weights, centers, strict=True)):
        b = w @ center
        expected = [sum((w[k] @ x - b[k]) ** 2 for k in range(11)) for x in points]
        assert nets[:, neuron] == pytest.approx(expected)


def test_centers_peaks_and_clusters_have_the_same_ids():
    model = train_model(draw_blobs("ABC", 600)[0])
    assert model.n_clusters == 3
    assert {model.predict_one(center): center for center in model.centers.values()} == model.centers
    assert sorted(peak.cluster for peak in model.peaks) == sorted(model.clusters)
    assert sum(cluster.count for cluster in model.clusters.values()) == pytest.approx(600, abs=6)
    assert sum(cluster.share for cluster in model.clusters.values()) == pytest.approx(1, abs=0.02)


def test_an_outlier_has_no_cluster_and_a_high_score():
    model = train_model(draw_blobs("AB", 600)[0])
    for outlier in ({"x": 1e6, "y": 1e6}, {"x": 5, "y": 0}, {"x": 1e308, "y": -1e308}, {"y": 50}, {}):
        assert model.predict_one(outlier) == -1
        assert 0.9 < model.score_one(outlier) <= 1
    assert model.score_one({"x": 0, "y": 0}) < 0.1


def test_shares_exclude_dormant_clusters():
    model = train_model(draw_blobs("AB", 3000)[0], draw_blobs("CD", 600)[0])
    assert [round(cluster.share, 1) for cluster in model.clusters.values()] == [0.5, 0.5]
