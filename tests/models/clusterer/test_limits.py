"""Many clusters, the cluster limit, the memory's size and the refit budget."""

import numpy as np
import pytest

from drumlin.models import PeakClusterer
from drumlin.models.clusterer import refit, schedule
from testkit.generated import BLOBS
from tests.models.clusterer.helpers import compute_ari, draw_blobs, list_changes, serialize_model, train_model


@pytest.fixture
def refit_row_counts(monkeypatch):
    """A list that receives the row count of each refit: the selected modes' rows and the outliers."""
    row_counts = []

    def record_refit(state, is_selected, *arguments):
        row_counts.append(int(np.append(is_selected, True)[state.get_row_values("mode")].sum()))
        refit.refit_modes(state, is_selected, *arguments)

    monkeypatch.setattr(schedule, "refit_modes", record_refit)
    return row_counts


def draw_fleet(device_count, width, noise):
    """Return the readings of devices that form three groups."""
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(device_count, width))
    centers[:, 0] += 10 * (np.arange(device_count) % 3)
    return centers[rng.integers(device_count, size=30_000)] + rng.normal(0, noise, (30_000, width))


@pytest.mark.parametrize(
    ("device_count", "width", "noise", "expected_count"),
    [(300, 2, 0, 3), (500, 8, 0.1, 500), (300, 8, 0.3, 300), (40, 8, 0.05, 40)],
)
def test_cluster_count_of_a_fleet(device_count, width, noise, expected_count):
    # At a noise of 0.3, a few pairs of devices are too close to tell apart with 40 rows each.
    model = train_model(draw_fleet(device_count, width, noise))
    assert model.n_clusters == pytest.approx(expected_count, rel=0.1 * (noise == 0.3))


@pytest.mark.parametrize("options", [{"target_clusters": 3}, {"granularity": "coarse"}], ids=str)
@pytest.mark.parametrize(("device_count", "noise"), [(500, 0.1), (300, 0.3)])
def test_a_higher_cut_groups_a_fleet(device_count, noise, options):
    model = train_model(draw_fleet(device_count, 8, noise), **options)
    assert sorted(round(center[0] / 10) for center in model.centers.values()) == [0, 1, 2]


def test_hundreds_of_clusters():
    rng = np.random.default_rng(7)
    labels = rng.integers(240, size=30_000)
    points = rng.normal(rng.uniform(-70, 70, (240, 5))[labels])
    model = train_model(points)
    assert (model.n_clusters, model.is_at_limit) == (240, False)
    assert compute_ari(model, points, labels) > 0.99


def test_the_limit_keeps_existing_clusters_and_sets_is_at_limit(monkeypatch):
    monkeypatch.setattr(refit, "MAX_MODES", 6)
    rng, centers = np.random.default_rng(8), 25.0 * np.indices((3, 3)).reshape(2, -1).T
    model = train_model(rng.normal(centers[rng.integers(6, size=2000)]))
    expected_ids = model.predict_many(centers[:6]).tolist()
    assert (sorted(model.clusters), model.is_at_limit) == (sorted(expected_ids), False)
    model.learn_many(rng.normal(centers[rng.integers(9, size=8000)]))
    assert model.predict_many(centers).tolist() == [*expected_ids, -1, -1, -1]
    assert list_changes(model, after_event=2000) == []
    assert model.is_at_limit
    assert PeakClusterer.from_state(model.to_state()).is_at_limit


def test_a_small_memory_grows_with_its_clusters():
    points, labels = BLOBS["fifty"](np.random.default_rng(0))
    assert compute_ari(train_model(points, memory=256), points, labels) > 0.9


def test_a_small_memory_and_a_late_first_review():
    points = draw_blobs("ABC", 3000)[0]
    model = train_model(points[:190], memory=256, first_review=192)
    assert model.n_clusters == 0
    model.learn_many(points[190:], columns=["x", "y"])
    restored = PeakClusterer.from_state(model.to_state())
    assert (restored.n_clusters, restored.memory, restored.first_review) == (3, 256, 192)
    assert len(model.to_state()["learned"]["memory"]["values"]) <= 256


def test_a_stationary_stream_has_no_changes_and_constant_state_size():
    rng, model, sizes = np.random.default_rng(0), PeakClusterer(seed=0), set()
    for _ in range(4):
        model.learn_many(rng.normal(rng.choice([0, 10, 20], (250_000, 1)), 1, (250_000, 3)))
        sizes.add(len(serialize_model(model)) // 10_000)
    assert (model.n_clusters, model.changes, len(sizes)) == (3, [], 1)


@pytest.mark.parametrize("distribution", ["lognormal", "poisson"])
def test_refits_become_rare_on_heavy_tails_and_counts(distribution, refit_row_counts):
    rng = np.random.default_rng(0)
    centers = rng.integers(-90, 90, (8, 4))
    train_model(centers[rng.integers(8, size=300_000)] + getattr(rng, distribution)(1.5, size=(300_000, 4)))
    assert 10 < len(refit_row_counts) < 60


@pytest.mark.parametrize("process", ["jumps", "random-walk", "growing-scale"])
def test_refits_stay_within_the_budget_on_a_nonstationary_stream(process, refit_row_counts):
    rng = np.random.default_rng(9)
    rows = rng.normal(size=(120_000, 3))
    if process == "jumps":
        rows += rng.uniform(-200, 200, (400, 3)).repeat(300, axis=0)
    elif process == "random-walk":
        rows = rows.cumsum(axis=0)
    else:
        rows *= np.geomspace(1, 1e12, len(rows))[:, None]
    model = train_model(rows[:60_000])
    refit_row_counts.clear()
    model.learn_many(rows[60_000:])
    assert 0 < sum(refit_row_counts) < 60_000  # Less than one refitted row for each event.
