"""Determinism, robustness and compatibility with River, on any stream."""

import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from river import checks, compose

from drumlin.models import PeakClusterer
from drumlin.models.persistence import codec
from testkit.generated import scripted
from tests.models.clusterer.helpers import CUTS, serialize_model
from tests.strategies import QUICK, SEEDS


def draw_stream(seed, width, missing_rate=0.0):
    rng = np.random.default_rng(seed)
    rows = scripted(rng, 300, width)
    rows[rng.random(rows.shape) < missing_rate] = np.nan
    return rows


@pytest.mark.parametrize("cut", CUTS)
@settings(QUICK, max_examples=12)
@given(
    seed=SEEDS,
    width=st.sampled_from([2, 7, 40]),
    missing_rate=st.sampled_from([0, 0.05]),
    half_life=st.sampled_from([None, 400]),
    boundaries=st.lists(st.integers(0, 2100), max_size=8),
)
def test_batch_boundaries_restarts_and_reads_change_nothing(
    cut, seed, width, missing_rate, half_life, boundaries
):
    rows = draw_stream(seed, width, missing_rate)
    reference, model = (PeakClusterer(seed, half_life, **CUTS[cut]) for _ in range(2))
    expected = reference.label_and_learn_many(rows)
    results = []
    for index, batch in enumerate(np.split(rows, sorted(boundaries))):
        results.append(model.label_and_learn_many(batch))
        model.predict_one({"unknown": 1.0, 0: 1.0}), model.predict_many(rows[:20])
        _ = model.clusters, model.dormant, model.peaks, model.tree
        model = (
            PeakClusterer.from_state(codec.loads(serialize_model(model)))
            if index % 2
            else pickle.loads(pickle.dumps(model))
        )
    assert np.array_equal(np.hstack(results), expected)
    assert serialize_model(model) == serialize_model(reference)


def test_assigning_cuts_is_deterministic_across_buffering_and_restarts():
    reference, model = PeakClusterer(seed=3), PeakClusterer(seed=3)
    for batch, options in zip(np.array_split(draw_stream(3, 4), len(CUTS)), CUTS.values(), strict=True):
        reference.learn_many(batch)
        for row in batch.tolist():
            model.learn_one(dict(enumerate(row)))
        for clusterer in (reference, model):
            clusterer.set_cut(options.get("granularity", "auto"), options.get("target_clusters"))
        model = pickle.loads(pickle.dumps(model))
        assert serialize_model(model) == serialize_model(reference)


@pytest.mark.parametrize("width", [3, 40])
def test_dicts_arrays_and_dataframes_give_the_same_model(width):
    rows, names = draw_stream(0, width), [f"f{index}" for index in range(width)]
    array_model, dict_model, pandas_model, polars_model = (PeakClusterer(seed=0) for _ in range(4))
    ids, scores = array_model.label_and_learn_many(rows, columns=names)
    for row, cluster, score in zip(rows.tolist(), ids, scores, strict=True):
        event = dict(zip(names, row, strict=True))
        assert (dict_model.predict_one(event), dict_model.score_one(event)) == (cluster, score)
        dict_model.learn_one(event)
    pandas_model.learn_many(pd.DataFrame(rows, columns=names))
    polars_model.learn_many(pl.DataFrame(rows, schema=names))
    for model in (dict_model, pandas_model, polars_model):
        assert serialize_model(model) == serialize_model(array_model)


@settings(QUICK, max_examples=60)
@given(
    arbitrary_rows=arrays(
        np.float64, st.tuples(st.integers(1, 60), st.sampled_from([1, 3, 20])), elements=st.floats()
    ),
    seed=SEEDS,
    share=st.sampled_from([0.02, 0.5, 1.0]),
)
@pytest.mark.filterwarnings("error")
def test_arbitrary_floats_give_valid_outputs(arbitrary_rows, seed, share):
    rng = np.random.default_rng(seed)
    rows = rng.normal(rng.choice([0, 10], (400, 1)), 1, (400, arbitrary_rows.shape[1]))
    is_replaced = rng.random((400, 1)) < share
    rows = np.where(is_replaced, arbitrary_rows[rng.integers(len(arbitrary_rows), size=400)], rows)
    model = PeakClusterer(seed=seed)
    ids, scores = model.label_and_learn_many(rows)
    assert ((scores >= 0) & (scores <= 1)).all()
    assert (scores[ids < 0] >= 0.9).all()
    assert all(np.isfinite(list(center.values())).all() for center in model.centers.values())
    assert {peak.cluster for peak in model.peaks} <= {*model.clusters, *model.dormant}


def test_passes_river_estimator_checks():
    model = PeakClusterer(seed=0)
    checks.check_estimator(model)
    events = [(dict(zip("abc", row, strict=True)), None) for row in draw_stream(0, 3)[:200].tolist()]
    excluded_words = ("transform", "proba", "debug", "regressor", "memory", "_many")
    dataset_checks = [
        check
        for name, check in vars(checks.common).items()
        if name.startswith("check_")
        and "dataset" in inspect.signature(check).parameters
        and not any(word in name for word in excluded_words)
    ]
    for check in dataset_checks:
        check(model.clone(), events)
    assert len(dataset_checks) >= 10


def test_works_in_a_river_pipeline():
    pipeline = compose.Discard("id") | PeakClusterer(seed=0)
    for index, (x, y) in enumerate(draw_stream(0, 2)[:300].tolist()):
        pipeline.learn_one({"id": index, "x": x, "y": y})
    ids = {pipeline.predict_one({"id": 0, "x": x, "y": y}) for x, y in [(0, 0), (20, 0), (0, 20)]}
    assert ids == {0, 1, 2}
