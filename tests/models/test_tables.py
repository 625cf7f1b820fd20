from pathlib import Path

import polars as pl
import pytest

from drumlin.models import EventClusterer, PeakClusterer, TemplateClusterer


@pytest.mark.parametrize("model_class", [EventClusterer, PeakClusterer, TemplateClusterer])
@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("events.csv", "read the file"),
        (Path("events.csv"), "read the file"),
        (pl.LazyFrame({"x": [1]}), "collect"),
    ],
)
def test_fit_says_how_to_get_a_table_from_a_path_or_a_lazy_frame(model_class, table, message):
    with pytest.raises(TypeError, match=message):
        model_class().fit(table)
