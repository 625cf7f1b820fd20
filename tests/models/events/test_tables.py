"""`EventClusterer` on finite tables, in scikit-learn pipelines, and with names."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from drumlin.models import EventClusterer

LABELS = np.arange(3).repeat(100)


@pytest.fixture(scope="module")
def frame():
    points = np.random.default_rng(0).normal(size=(300, 2)) + np.array([[0, 0], [12, 0], [40, 40]])[LABELS]
    return pd.DataFrame(points, columns=["length", "depth"], index=[f"bird-{row}" for row in range(300)])


def test_labels_of_a_sorted_dataframe_have_its_index_and_ignore_row_order(frame):
    model = EventClusterer()
    labels = model.fit_predict(frame)
    assert adjusted_rand_score(LABELS, labels) > 0.95
    assert model.n_clusters == 3
    pd.testing.assert_index_equal(labels.index, frame.index)
    pd.testing.assert_series_equal(model.predict_many(frame[::-1]), labels[::-1])
    pd.testing.assert_series_equal(model.fit_predict(frame[::-1]), labels[::-1])


@pytest.mark.parametrize("first_step", [StandardScaler(), FunctionTransformer()], ids=["array", "dataframe"])
def test_last_step_of_a_pipeline(frame, first_step):
    pipeline = clone(make_pipeline(first_step, EventClusterer(ignore=["other"])))
    assert adjusted_rand_score(LABELS, pipeline.fit_predict(frame)) > 0.95
    pipeline.set_params(eventclusterer__target_clusters=2)
    assert set(pipeline.fit(frame).predict(frame)) - {-1} == {0, 1}


def test_name_follows_a_merge_and_a_restart(frame):
    model = EventClusterer()
    first, second = model.fit_predict(frame).iloc[[0, 100]].tolist()
    model.target_clusters = 2
    survivor = model.resolve(first)
    model.target_clusters = None
    model.set_name(first + second - survivor, "gentoo")
    model.target_clusters = 2
    assert EventClusterer.from_state(model.to_state()).names[model.resolve(first)] == "gentoo"
    with pytest.raises(ValueError, match="no cluster 99"):
        model.set_name(99, "x")
