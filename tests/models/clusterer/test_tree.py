"""The cluster tree, and its cuts by `granularity` and `target_clusters`."""

import numpy as np
import pytest

from drumlin.models import PeakClusterer
from tests.models.clusterer.helpers import (
    CUTS,
    compute_ari,
    draw_blobs,
    list_changes,
    predict_center,
    train_model,
)

# Three distant pairs of blobs.
PAIR_CENTERS = np.array([(0, 0), (9, 0), (70, 5), (70, 14), (30, 80), (37, 87)])


def draw_pairs(count, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(6, size=count)
    return rng.normal(PAIR_CENTERS[labels]), labels


def train_with_cut(points, options, is_assigned):
    """Pass `options` to the constructor, or assign them after learning if `is_assigned`."""
    if not is_assigned:
        return train_model(points, **options)
    model = train_model(points)
    for name, value in options.items():
        setattr(model, name, value)
    assert model.n_events == len(points)
    return model


def list_nodes(node):
    return [node, *(descendant for child in node.children for descendant in list_nodes(child))]


def test_an_empty_model_has_no_tree_and_accepts_a_cut():
    model = PeakClusterer()
    model.granularity, model.target_clusters = "fine", 4
    assert (model.tree, model.granularity, model.target_clusters) == (None, "fine", 4)


@pytest.mark.parametrize("cut", CUTS)
def test_the_tree_marks_each_cluster_once_and_its_shares_add_up(cut):
    points = draw_pairs(3000)[0]
    model = train_model(points, **CUTS[cut])
    root, clusters = model.tree, model.clusters
    assert root.cluster is None
    assert root.share == pytest.approx(1, abs=0.02)
    assert list(root.center.values()) == pytest.approx(points.mean(axis=0), abs=1)
    cluster_nodes = [node for node in list_nodes(root) if node.cluster is not None]
    assert sorted(node.cluster for node in cluster_nodes) == sorted(clusters)
    assert sum(node.share for node in cluster_nodes) == pytest.approx(root.share)
    for node in cluster_nodes:
        assert node.is_live
        assert node.share == pytest.approx(clusters[node.cluster].share)
        assert node.center == pytest.approx(clusters[node.cluster].center)
    for node in list_nodes(root):
        if shares := [child.share for child in node.children]:
            assert sum(shares) == pytest.approx(node.share)
            assert shares == sorted(shares, reverse=True)


def test_a_single_cluster_is_the_root():
    model = train_model(draw_blobs("A", 500)[0])
    assert [model.tree.cluster] == list(model.clusters)


def test_the_tree_marks_a_dormant_cluster():
    model = train_model(draw_blobs("ABC", 900)[0], draw_blobs("AB", 2000, 1)[0])
    nodes = {node.cluster: node for node in list_nodes(model.tree)}
    assert [nodes[predict_center(model, name)].is_live for name in "ABC"] == [True, True, False]
    assert nodes[predict_center(model, "C")].share == 0


@pytest.mark.parametrize("is_assigned", [False, True])
def test_granularity_orders_the_cluster_counts(is_assigned):
    points, labels = draw_pairs(3000)
    coarse, auto, fine = (
        train_with_cut(points, {"granularity": granularity}, is_assigned)
        for granularity in ("coarse", "auto", "fine")
    )
    assert (coarse.n_clusters, auto.n_clusters) == (3, 6)
    assert fine.n_clusters >= 6
    assert compute_ari(coarse, points, labels // 2) > 0.99
    assert compute_ari(auto, points, labels) > 0.99


@pytest.mark.parametrize("is_assigned", [False, True])
def test_fine_granularity_splits_overlapping_blobs(is_assigned):
    rng = np.random.default_rng(1)
    # The density between the first two blobs falls to 64% of their peaks.
    points = rng.normal(np.array([(0, 0), (3, 0), (30, 30)])[rng.integers(3, size=3000)])
    auto, fine = (train_with_cut(points, {"granularity": name}, is_assigned) for name in ("auto", "fine"))
    assert auto.n_clusters <= fine.n_clusters
    assert fine.n_clusters >= 3


@pytest.mark.parametrize("is_assigned", [False, True])
@pytest.mark.parametrize("target_count", [1, 3, 5, 6, 8, 14])
def test_target_clusters_sets_the_count(target_count, is_assigned):
    points, labels = draw_pairs(3000)
    model = train_with_cut(points, {"target_clusters": target_count, "granularity": "coarse"}, is_assigned)
    ids = model.predict_many(points)
    assert model.n_clusters == len(set(ids) - {-1}) == target_count
    # The cut nests with the blobs: it only merges them or only splits them.
    overlap = np.zeros((6, ids.max() + 1))
    np.add.at(overlap, (labels[ids >= 0], ids[ids >= 0]), 1)
    assert overlap.max(axis=1 if target_count <= 6 else 0).sum() > 0.99 * len(points)


@pytest.mark.parametrize(
    ("name", "value"),
    [("granularity", "medium"), *(("target_clusters", value) for value in (0, 2.5, 10**6))],
)
def test_an_invalid_cut_raises_and_changes_nothing(name, value):
    with pytest.raises(ValueError, match=name):
        PeakClusterer(**{name: value})
    model = train_model(draw_blobs("AB", 300)[0])
    with pytest.raises(ValueError, match=name):
        setattr(model, name, value)
    assert (model.granularity, model.target_clusters, model.n_clusters) == ("auto", None, 2)


@pytest.mark.parametrize("event_count", [0, 2000])
@pytest.mark.parametrize("cut", [cut for cut in CUTS if cut != "auto"])
def test_ids_survive_a_round_trip_between_cuts(cut, event_count):
    model = train_model(draw_pairs(3000)[0])
    expected_ids = model.predict_many(PAIR_CENTERS).tolist()
    model.set_cut(CUTS[cut].get("granularity", "auto"), CUTS[cut].get("target_clusters"))
    model.learn_many(draw_pairs(event_count, 1)[0])
    model.set_cut("auto", None)
    assert model.predict_many(PAIR_CENTERS).tolist() == expected_ids
    assert sorted(model.clusters) == sorted(expected_ids)


@pytest.mark.parametrize("cut", CUTS)
def test_ids_are_stable_on_a_stationary_stream(cut):
    points = draw_pairs(4000)[0]
    model = train_model(points, **CUTS[cut])
    expected_ids = model.predict_many(points)
    model.learn_many(draw_pairs(40_000, 1)[0])
    assert list_changes(model, after_event=4000) == []
    assert (model.predict_many(points) == expected_ids).mean() > 0.9


@pytest.mark.parametrize("target_count", [4, 8])
def test_a_target_divides_one_mode_into_lasting_parts_of_similar_size(target_count):
    model = train_model(np.random.default_rng(0).normal(size=(20_000, 3)), target_clusters=target_count)
    assert min(cluster.share for cluster in model.clusters.values()) > 0.4 / target_count
    assert list_changes(model, after_event=4000) == []
