import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

from drumlin.models import SOFM, PeakClusterer, assess_tendency, plot

COLUMNS = ["price in $ or US$^", "weight", "age"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        rng.normal(size=(1500, 3)) + 12 * np.eye(3)[rng.integers(3, size=1500)], columns=COLUMNS
    )


@pytest.fixture(scope="module")
def model(table):
    model = PeakClusterer(seed=0)
    model.learn_many(table)
    return model


@pytest.fixture
def ax():
    return Figure().add_subplot()


def test_each_cluster_is_drawn_at_its_centre_on_chosen_fields(model, table, ax):
    plot.clusters(model, table, fields=(COLUMNS[0], "age"), ax=ax).figure.draw_without_rendering()
    positions = {int(text.get_text()): text.get_position() for text in ax.texts}
    assert positions.keys() == model.centers.keys()
    for cluster_id, center in model.centers.items():
        assert positions[cluster_id] == pytest.approx((center[COLUMNS[0]], center["age"]), abs=0.4)
    assert ax.get_xlabel() == COLUMNS[0]


def test_the_projection_names_its_main_fields(model, table, ax):
    assert plot.clusters(model, table, ax=ax).get_xlabel().startswith("mostly ")
    assert ax.get_title() == "3 clusters"


def test_an_unknown_field_raises(model, table, ax):
    with pytest.raises(ValueError, match="'height'"):
        plot.clusters(model, table, fields=("age", "height"), ax=ax)


@pytest.mark.parametrize("model_class", [SOFM, PeakClusterer])
def test_the_map_is_drawn_with_a_marker_on_each_peak(model_class, table, ax):
    model = model_class(seed=0)
    model.learn_many(table)
    plot.responses(model, ax=ax)
    assert np.array_equal(ax.images[0].get_array(), model.responses)
    markers = [tuple(collection.get_offsets()[0]) for collection in ax.collections]
    assert markers and markers == [(peak.column, peak.row) for peak in model.peaks]


def test_the_curve_is_drawn_and_saved(table, ax, tmp_path):
    report = assess_tendency(table, seed=0)
    assert list(plot.curve(report, ax=ax).lines[0].get_ydata()) == report.curve.categories
    plot.save_curve(report, tmp_path / "curve.png")
    assert imread(tmp_path / "curve.png").std() > 0


def test_a_report_without_a_curve_raises_with_its_reason(table, ax):
    report = assess_tendency(table[:0])
    with pytest.raises(ValueError, match="no curve") as error:
        plot.curve(report, ax=ax)
    assert report.reason in str(error.value)
