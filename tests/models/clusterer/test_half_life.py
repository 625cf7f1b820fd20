"""A half-life in events or in event time."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from drumlin.models import CategoricalClusterer, PeakClusterer
from tests.models.clusterer.helpers import draw_blobs, train_model


def test_a_half_life_overrides_the_adaptive_memory():
    batches = draw_blobs("A", 500)[0], draw_blobs("B", 5000)[0]
    assert train_model(*batches, half_life=50).n_clusters == 1
    assert train_model(*batches, half_life=50_000).n_clusters == 2


@pytest.mark.parametrize(("half_life", "expected_count"), [(timedelta(minutes=1), 1), (timedelta(days=1), 2)])
def test_a_half_life_may_be_in_event_time(half_life, expected_count):
    model, start = PeakClusterer(seed=0, half_life=half_life), datetime(2030, 1, 1, tzinfo=UTC)
    for second, (x, y) in enumerate(np.concatenate([draw_blobs("A", 300)[0], draw_blobs("B", 900)[0]])):
        model.learn_one({"x": x, "y": y}, t=start + timedelta(seconds=second))
    assert model.n_clusters == expected_count
    with pytest.raises(ValueError, match="time"):
        model.learn_one({"x": 0, "y": 0})


def test_times_may_be_a_datetime_array():
    rows, models = draw_blobs("AB", 600)[0], [PeakClusterer(half_life=timedelta(minutes=1)) for _ in range(2)]
    models[0].learn_many(rows, times=np.arange(600.0))
    models[1].learn_many(rows, times=np.arange(600).astype("datetime64[s]").astype("datetime64[us]"))
    assert models[0].n_clusters == 2
    assert models[0].clusters == models[1].clusters


@pytest.mark.parametrize("model_class", [PeakClusterer, CategoricalClusterer])
@pytest.mark.parametrize(("index", "offset"), [(900, 4e9), (900, -1.7e9), (0, 4e9), (0, -1.7e9)])
def test_one_wrong_timestamp_does_not_affect_the_half_life(model_class, index, offset):
    rng = np.random.default_rng(6)
    groups = np.r_[rng.integers(3, size=1500), rng.integers(2, size=5000)]
    if model_class is PeakClusterer:
        rows = rng.normal(12 * np.eye(3)[groups])
    else:
        rows = np.eye(3)[groups].repeat(4, axis=1) != (rng.random((len(groups), 12)) < 0.03)
    times = 1.7e9 + 3.0 * np.arange(len(groups))
    times[index] += offset
    model = model_class(seed=0, half_life=timedelta(minutes=10))
    model.learn_many(rows[:1500], times=times[:1500])
    ids = model.predict_many(rows[:1500])
    group_ids = [np.bincount(ids[groups[:1500] == group] + 1).argmax() - 1 for group in range(3)]
    assert sorted(model.clusters) == sorted(group_ids)
    assert "vanished" not in [change.kind for change in model.changes]
    model.learn_many(rows[1500:], times=times[1500:])  # Group 2 is absent for 25 half-lives.
    assert sorted(model.clusters) == sorted(group_ids[:2])
