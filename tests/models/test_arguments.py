from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from drumlin.models import ART1, SOFM, CategoricalClusterer, FuzzyART, PeakClusterer, assess_tendency
from drumlin.models.clock import convert_to_seconds

ROWS = np.eye(2)[np.random.default_rng(0).integers(2, size=(100, 3))].reshape(100, 6)


@pytest.mark.parametrize(
    ("model", "name", "value"),
    [
        (ART1, "vigilance", "0.5"),
        (ART1, "vigilance", 1.5),
        (FuzzyART, "vigilance", np.nan),
        (ART1, "max_categories", 0),
        (FuzzyART, "max_categories", 10.5),
        (SOFM, "shape", (1, (2, 3))),
        (SOFM, "shape", 5),
        (SOFM, "shape", (0, 3)),
        (SOFM, "rule", "x"),
        (SOFM, "memory", 0),
        (SOFM, "steps", 2.5),
        (SOFM, "seed", np.random.default_rng(0)),
        (CategoricalClusterer, "seed", "a"),
        (CategoricalClusterer, "half_life", np.timedelta64(5, "s")),
        (PeakClusterer, "seed", 1.5),
        (PeakClusterer, "half_life", "5m"),
    ],
)
def test_an_invalid_argument_raises_with_its_name(model, name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        model(**{name: value})


def test_a_seed_may_be_a_numpy_integer():
    assert assess_tendency(ROWS, np.int64(3)) == assess_tendency(ROWS, 3)
    model = CategoricalClusterer(np.int64(3))
    model.learn_many(ROWS)
    assert model.n_clusters == 1


@pytest.mark.parametrize("X", [None, "events.csv", {"x": [1, 2]}, sparse.csr_array(ROWS), [{"x": 1}, None]])
def test_an_unsupported_window_type_raises(X):
    with pytest.raises((TypeError, ValueError), match=r"^X "):
        assess_tendency(X)


@pytest.mark.parametrize(
    "column", [list, pd.Series, pl.Series, lambda times: pd.Series(times).dt.tz_localize(None)]
)
def test_datetimes_are_read_as_seconds(column):
    times = column([datetime.fromtimestamp(1.8e9, UTC), None])
    np.testing.assert_array_equal(convert_to_seconds(times, 2), [1.8e9, np.nan])
