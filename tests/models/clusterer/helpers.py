"""Data and model builders shared by the PeakClusterer tests."""

import numpy as np
from sklearn.metrics import adjusted_rand_score

from drumlin.models import PeakClusterer
from drumlin.models.persistence import codec

CENTERS = {"A": (0, 0), "B": (10, 0), "C": (0, 10), "D": (10, 10)}
# Constructor arguments for each kind of cut.
CUTS = {
    "coarse": {"granularity": "coarse"},
    "auto": {},
    "fine": {"granularity": "fine"},
    "target-2": {"target_clusters": 2},
    "target-9": {"target_clusters": 9},
}


def draw_blobs(names, count, seed=0):
    """Return `count` points around the `CENTERS` in `names`, and each point's index in `names`."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(len(names), size=count)
    return np.array([CENTERS[name] for name in names])[labels] + rng.normal(0, 0.5, (count, 2)), labels


def train_model(*batches, **options):
    model = PeakClusterer(**{"seed": 0, **options})
    for batch in batches:
        model.learn_many(batch, columns=["x", "y"] if batch.shape[1] == 2 else None)
    return model


def predict_center(model, name):
    return model.predict_one(dict(zip("xy", CENTERS[name], strict=True)))


def list_changes(model, after_event=-1):
    return [(change.kind, *change.clusters) for change in model.changes if change.event > after_event]


def compute_ari(model, points, labels):
    return adjusted_rand_score(labels, model.predict_many(points))


def serialize_model(model):
    return codec.dumps(model.to_state())
