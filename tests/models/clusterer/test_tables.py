"""Finite tables, dataframes, scikit-learn pipelines and explanations."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from drumlin.models import PeakClusterer


def generate_sorted_table():
    labels = np.repeat([0, 1, 2], 400)
    values = np.random.default_rng(0).normal(12.0 * np.eye(3)[labels])
    return pd.DataFrame(values, columns=list("abc"), index=np.arange(len(labels))[::-1] * 2), labels


def test_fit_predict_does_not_depend_on_row_order_or_on_earlier_events():
    table, labels = generate_sorted_table()
    model = PeakClusterer()
    result = model.fit_predict(table)
    assert adjusted_rand_score(labels, result) > 0.99
    assert (model.n_clusters, model.n_events) == (3, len(table))
    assert result.index.equals(table.index)
    assert model.fit_predict(table.sample(frac=1, random_state=0)).loc[table.index].equals(result)


def test_a_table_shorter_than_first_review_is_fitted():
    table, labels = generate_sorted_table()
    assert adjusted_rand_score(labels, PeakClusterer(first_review=10_000).fit_predict(table)) > 0.99


def test_labels_have_the_type_of_the_input():
    table, _ = generate_sorted_table()
    model = PeakClusterer().fit(table)
    expected = model.predict_many(table.to_numpy())
    assert isinstance(expected, np.ndarray)
    assert model.predict_many(pl.from_pandas(table)).equals(pl.Series(expected))


def test_it_is_the_last_step_of_a_pipeline():
    table, labels = generate_sorted_table()
    pipeline = clone(make_pipeline(StandardScaler(), PeakClusterer(seed=1)))
    assert adjusted_rand_score(labels, pipeline.fit_predict(table)) > 0.99
    pipeline.set_params(peakclusterer__target_clusters=2)
    assert len(set(pipeline.fit(table).predict(table))) == 2


@pytest.mark.parametrize("feature_count", [3, 8, 30])
def test_an_outlier_is_explained_by_its_planted_feature(feature_count):
    rng = np.random.default_rng(feature_count)
    mixing = np.eye(feature_count) + 0.4 * rng.normal(size=(feature_count, feature_count))
    units = 10.0 ** rng.integers(-2, 4, feature_count)
    centers = rng.normal(scale=8, size=(4, feature_count))
    rows = (centers[rng.integers(4, size=3000)] + rng.normal(size=(3000, feature_count)) @ mixing) * units
    model, hits = PeakClusterer().fit(rows), []
    for row in rows[:200]:
        planted = int(rng.integers(feature_count))
        event = dict(enumerate(row))
        event[planted] += rng.choice([-8, 8]) * rows[:, planted].std()
        hits.append(model.explain_one(event)[0]["field"] == planted)
    assert np.mean(hits) >= 0.95


def test_a_member_is_explained_by_what_sets_its_cluster_apart():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"noise": rng.normal(size=900), "price": rng.normal(rng.choice([10, 50], 900))})
    model = PeakClusterer()
    assert model.explain_one({"price": 50}) == []
    first, second = model.fit(table).explain_one({"noise": 2.0, "price": 51.0, "unknown": 1})
    assert first == {"field": "price", "value": 51.0, "typical": pytest.approx(50, abs=0.2)}
    assert second["field"] == "noise"
    assert [item["field"] for item in model.explain_one({"price": 9.0})] == ["price"]
