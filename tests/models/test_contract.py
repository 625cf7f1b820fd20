"""The River contract of every model except `PeakClusterer`, which has its own tests."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import checks, preprocessing

from drumlin.models import ART1, SOFM, CategoricalClusterer, FuzzyART, QuadraticNeurons
from drumlin.models.persistence import codec
from tests.strategies import QUICK, SEEDS

NAMES = [f"f{i}" for i in range(70)]


def draw_rows(seed, n_rows):
    """Four noisy groups of 70 bits with missing values, of which the last starts halfway."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(np.where(np.arange(n_rows) < n_rows // 2, 3, 4))
    rows = np.abs((rng.random((4, 70)) < 0.3)[groups] * 1.0 - (rng.random((n_rows, 70)) < 0.05))
    return np.where(rng.random(rows.shape) < 0.03, np.nan, rows)


def parametrize_models(names):
    centers = [dict(zip(names, row, strict=True)) for row in np.nan_to_num(draw_rows(1, 3)).tolist()]
    models = [ART1(0.7, max_categories=20), FuzzyART(0.7, max_categories=20), CategoricalClusterer(seed=1)]
    for rule in ("repaired", "published"):
        models += [SOFM((4, 5), 1, rule, memory=300), QuadraticNeurons(centers, rule)]
    return pytest.mark.parametrize("model", models, ids=lambda model: f"{model}{getattr(model, 'rule', '')}")


with_named_features, with_numbered_features = parametrize_models(NAMES), parametrize_models(range(70))


@with_named_features
def test_river_estimator_checks_pass(model):
    checks.check_estimator(model)
    events = [(dict(zip(NAMES, row, strict=True)), None) for row in np.nan_to_num(draw_rows(0, 150)).tolist()]
    dataset_checks = [
        check
        for name, check in vars(checks.common).items()
        if name.startswith("check_") and "dataset" in inspect.signature(check).parameters
    ]
    inapplicable = ("transform", "proba", "debug", "regressor", "memory", "_many")
    applicable = [
        check for check in dataset_checks if not any(word in check.__name__ for word in inapplicable)
    ]
    for check in applicable:
        if "seeding" not in check.__name__ or model._is_stochastic:
            check(model.clone(), events)
    assert len(applicable) >= 10


@with_numbered_features
@settings(QUICK, max_examples=4)
@given(seed=SEEDS, cuts=st.lists(st.integers(0, 1500), max_size=6))
def test_batch_boundaries_restarts_and_queries_never_change_the_state(model, seed, cuts):
    rows = draw_rows(seed, 1500)
    single_batch, multi_batch = model.clone(), model.clone()
    single_batch.learn_many(rows)
    for index, batch in enumerate(np.split(rows, sorted(cuts))):
        multi_batch.predict_one({"unknown": 1.0, 3: 1.0})
        multi_batch.learn_many(batch)
        multi_batch.predict_many(rows[:20])
        stored = type(multi_batch).from_state(codec.loads(codec.dumps(multi_batch.to_state())))
        multi_batch = stored if index % 2 else pickle.loads(pickle.dumps(multi_batch))
    assert codec.dumps(multi_batch.to_state()) == codec.dumps(single_batch.to_state())


@with_named_features
def test_dicts_arrays_and_frames_agree(model):
    frame = pd.DataFrame(draw_rows(1, 300), columns=NAMES)
    by_row, by_frame = model.clone(), model.clone()
    for event in frame.to_dict("records"):
        by_row.learn_one(event)
    by_frame.learn_many(frame)
    labels = [by_row.predict_one(event) for event in frame.to_dict("records")]
    assert labels == by_frame.predict_many(frame).tolist() == by_frame.predict_many(frame.to_numpy()).tolist()
    assert len(set(labels) - {-1}) > 1


@with_numbered_features
def test_an_event_with_no_value_has_no_cluster_and_reading_changes_nothing(model):
    model = model.clone()
    model.learn_one({})
    assert model.predict_one({"a": 1}) == -1
    model.learn_many(draw_rows(0, 200))
    before = codec.dumps(model.to_state())
    assert any(getattr(model, name, None) for name in ("peaks", "centers", "templates", "boxes"))
    assert model.predict_one({}) == model.predict_one({0: np.nan, 1: np.inf, "new": 1}) == -1
    assert codec.dumps(model.to_state()) == before


@pytest.mark.parametrize("model", [SOFM((1, 2), 0), QuadraticNeurons([{"x": -1}, {"x": 1}])], ids=str)
def test_the_model_works_in_a_river_pipeline(model):
    pipeline = preprocessing.StandardScaler() | model.clone()
    for value in np.random.default_rng(0).normal([100, 200] * 100, 5):
        pipeline.learn_one({"x": value})
    assert {pipeline.predict_one({"x": 100}), pipeline.predict_one({"x": 200})} == {0, 1}
