import json

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest
import threadpoolctl
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.datasets import load_iris, load_wine

from drumlin.models import TendencyReport, assess_tendency
from drumlin.models.statistics.typed_columns import find_one_hot_groups
from drumlin.models.tendency.null_models import generate_null_samples
from testkit import tendency_kinds as kinds


def collect_verdicts(generate_window, n_windows, n=1000):
    return [
        assess_tendency(generate_window(np.random.default_rng(seed), n), seed).verdict
        for seed in range(n_windows)
    ]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("name", kinds.STRUCTURELESS)
def test_structureless_kinds_have_few_false_positives(name):
    verdicts = collect_verdicts(kinds.STRUCTURELESS[name], 5)
    assert verdicts.count("clustered") <= 1
    assert "undetermined" not in verdicts or name == "random walks"


@pytest.mark.parametrize("name", kinds.STRUCTURED)
def test_planted_structure_is_found(name):
    assert set(collect_verdicts(kinds.STRUCTURED[name], 3)) == {"clustered"}


@pytest.mark.parametrize("seed", range(5))
def test_iris_is_clustered_in_any_order(seed):
    iris = load_iris().data
    for rows in (iris, np.random.default_rng(seed).permutation(iris), iris[iris[:, 2].argsort()]):
        assert assess_tendency(rows, seed).verdict == "clustered"


def test_weak_order_within_small_groups_causes_no_thinning():
    assert assess_tendency(load_wine().data).n_independent == 178


@pytest.mark.parametrize("separation", [8, 30, 5000])
def test_a_file_sorted_by_group_keeps_nearly_all_events(rng, separation):
    report = assess_tendency(kinds.draw_blobs(rng, 1000, (1, 2, 1, 3), separation))
    assert report.verdict == "clustered"
    assert report.n_independent > 950


@pytest.mark.parametrize("n", [0, 1, 2, 29, 500])
def test_identical_events_are_undetermined_with_a_reason(n):
    for window in (np.ones((n, 3)), [{"x": 1.5, "kind": "a"}] * n, pd.DataFrame({"x": [2.0] * n})):
        report = assess_tendency(window)
        assert (report.verdict, report.p_value, report.effect) == ("undetermined", None, None)
        assert report.n_events == n
        assert report.reason in report.summary
        assert ("30 events" in report.reason) == (n < 30)


def test_one_category_alone_has_no_verdict(rng):
    assert "only one category" in assess_tendency(kinds.draw_categories(rng, 500, 1)).reason


def test_a_few_events_sent_many_times_are_too_few(rng):
    report = assess_tendency(np.repeat(rng.normal(size=(20, 3)), 50, axis=0))
    assert (report.verdict, report.n_independent) == ("undetermined", 20)
    assert "duplicates" in report.reason


def test_a_table_in_a_few_blocks_is_tested_on_all_its_rows(rng):
    day = np.repeat([0, 1, 2, 1, 0, 1, 2, 0, 2, 1, 0, 2, 1, 0], rng.integers(8, 30, 14))
    bills = rng.lognormal(size=(len(day), 2))
    columns = ["bill", "tip", "Thu", "Sat", "Sun", "lunch"]
    fields = dict.fromkeys(columns[2:5], "day")
    report = assess_tendency(
        np.column_stack([bills, np.eye(3)[day], day == 0]), columns=columns, fields=fields
    )
    assert (report.verdict, sorted(report.fields)) == ("clustered", ["day", "lunch"])
    report = assess_tendency(np.column_stack([bills, np.eye(3)[day]]), columns=columns[:5], fields=fields)
    assert (report.verdict, report.n_independent) == ("unclustered", len(day))
    assert "day change slowly, so they count for less" in report.summary


@pytest.mark.parametrize(
    "draw_other_columns", [lambda rng, n: np.empty((n, 0)), kinds.draw_mixed, kinds.draw_sessions]
)
def test_categories_that_seldom_change_are_not_sorted_groups(draw_other_columns):
    def generate_window(rng, n):
        return np.hstack(
            [kinds.encode_one_hot(kinds.draw_slow_category_codes(rng, n)), draw_other_columns(rng, n)]
        )

    assert collect_verdicts(generate_window, 15).count("clustered") <= 1


def test_a_few_long_sessions_are_not_sorted_groups():
    assert collect_verdicts(kinds.draw_sessions, 30, n=200).count("clustered") <= 4


def test_a_verdict_based_on_a_few_runs_reports_n_runs(rng):
    report = assess_tendency(kinds.encode_one_hot(np.repeat([[0, 0], [1, 1], [2, 2]], 200, axis=0)))
    assert (report.verdict, report.n_runs) == ("clustered", 3)
    assert "only 3 runs" in report.summary
    assert assess_tendency(kinds.draw_blobs(rng, 1000)).n_runs is None


def test_a_file_sorted_by_a_flag_that_slightly_shifts_a_number_is_clustered():
    def generate_window(rng, n):
        flag = np.arange(n) > rng.uniform(0.3, 0.7) * n
        return np.column_stack([flag, rng.normal(1.2 * flag)])

    assert set(collect_verdicts(generate_window, 5)) == {"clustered"}


def test_a_random_walk_is_tested_only_if_it_has_jumps(rng):
    walk = rng.normal(size=2000).cumsum()
    assert "column 0 change too slowly" in assess_tendency(walk).reason
    assert assess_tendency(walk + 300 * (np.arange(2000) // 400 % 2)).verdict == "clustered"


def test_a_drifting_field_does_not_thin_the_other_fields(rng):
    rows = np.column_stack([rng.normal(size=2000).cumsum(), rng.normal(3.5 * rng.integers(2, size=2000))])
    report = assess_tendency(rows)
    assert (report.verdict, report.n_independent) == ("clustered", 2000)


def test_the_blas_thread_limit_is_restored(rng):
    with threadpoolctl.threadpool_limits(2):
        before = threadpoolctl.threadpool_info()
        assess_tendency(kinds.draw_gaussian(rng, 100))
        assert threadpoolctl.threadpool_info() == before


def test_noise_free_groups_are_not_duplicates(rng):
    assert assess_tendency(kinds.draw_bit_prototypes(rng, 1000, 5, 0)).verdict == "clustered"


@pytest.mark.parametrize(
    "add_spike", [lambda x: x * (np.arange(len(x)) % 3 > 0), lambda x: np.minimum(x, 105)]
)
def test_a_spike_is_named_and_is_no_cluster(rng, add_spike):
    report = assess_tendency(
        pd.DataFrame({"fee": add_spike(rng.normal(100, 10, 1000)), "age": rng.normal(size=1000)})
    )
    assert (report.verdict, report.spikes) == ("unclustered", ["fee"])
    assert "only gap is a spike in fee" in report.summary


def test_a_spike_hides_no_cluster(rng):
    rows = np.column_stack([kinds.draw_bimodal_axis(rng, 1000), kinds.draw_zero_inflated(rng, 1000)[:, 0]])
    assert assess_tendency(rows).verdict == "clustered"


def test_fields_that_are_zero_together_are_a_cluster(rng):
    rows = rng.normal(50, 10, (600, 4)) * np.array([[1, 1, 0, 0], [0, 0, 1, 1]])[rng.integers(2, size=600)]
    report = assess_tendency(rows)
    assert report.verdict == "clustered"
    assert "are zero or at their lowest together" in report.summary


def test_groups_that_differ_only_in_how_many_flags_they_set(rng):
    report = assess_tendency(rng.random((1000, 32)) < rng.choice([0.2, 0.7], (1000, 1)))
    assert (report.verdict, report.fields) == ("clustered", ["the number of flags set"])


def test_a_missing_value_indicator_is_not_structure(rng):
    rows = kinds.add_missing_values(rng, rng.normal(size=(1000, 3)))
    assert assess_tendency(np.column_stack([rows, np.isnan(rows[:, 0])])).verdict == "unclustered"


def test_a_large_window_detects_weak_structure(rng):
    rows = rng.normal(size=(100_000, 4))
    rows[:, 0] += 2.7 * rng.integers(2, size=len(rows))
    assert assess_tendency(rows[:300]).verdict == "unclustered"
    report = assess_tendency(rows)
    assert (report.verdict, report.fields, report.n_events) == ("clustered", ["column 0"], 100_000)


@pytest.mark.parametrize(("scale", "origin"), [(1e-3, 0), (1e3, 0), (1, 1.8e9), (1e300, 0), (1e-300, 0)])
def test_units_and_origin_do_not_matter(rng, scale, origin):
    assert assess_tendency(kinds.draw_bimodal_axis(rng, 500) * scale + origin).verdict == "clustered"
    assert assess_tendency(kinds.draw_gaussian(rng, 500) * scale + origin).verdict == "unclustered"


def build_table(rng, is_dependent):
    group = rng.integers(2, size=600)
    other = group if is_dependent else rng.integers(2, size=600)
    return {
        "id": [f"e{number}" for number in range(600)],
        "channel": np.array(["pos", "api"])[group].tolist(),
        "os": [None if rng.random() < 0.1 else ["ios", "linux"][value] for value in other],
        "colour": rng.choice(["red", "green", "blue"], 600).tolist(),
        "size": rng.normal(size=600).tolist(),
    }


@pytest.mark.parametrize(
    "convert_table",
    [
        pd.DataFrame,
        pl.DataFrame,
        lambda columns: pd.DataFrame(columns).to_records(index=False),
        lambda columns: pd.DataFrame(columns).astype({"channel": "category", "os": "category"}),
        lambda columns: pl.DataFrame(columns).to_dicts(),
        lambda columns: iter(pl.DataFrame(columns).to_dicts()),
    ],
)
def test_tables_with_text_columns_are_encoded(rng, convert_table):
    report = assess_tendency(convert_table(build_table(rng, is_dependent=True)))
    assert (report.verdict, sorted(report.fields)) == ("clustered", ["channel", "os"])
    assert assess_tendency(convert_table(build_table(rng, is_dependent=False))).verdict == "unclustered"


def test_sparse_dicts_are_read_as_flags(rng):
    events = [
        dict.fromkeys(map(str, np.flatnonzero(row)), 1) for row in kinds.draw_bit_prototypes(rng, 400, 3, 0.1)
    ]
    assert assess_tendency(events).verdict == "clustered"


def test_columns_are_reported_by_their_field(rng):
    rows = kinds.encode_one_hot(kinds.draw_latent_classes(rng, rng.integers(3, size=500), 2, 3, 0.1))
    columns = [f"{field}={value}" for field in "ab" for value in range(3)]
    report = assess_tendency(rows, columns=columns, fields={column: column[0] for column in columns})
    assert sorted(report.fields) == ["a", "b"]


def test_structure_pulls_the_curve_below_its_null_band(rng):
    curve = assess_tendency(kinds.draw_bit_prototypes(rng, 500, 4, 0.05)).curve
    assert curve.model == "ART1"
    assert 450 < curve.n_patterns <= 500
    assert curve.vigilance[0] < 1 / 64
    assert all(np.less(curve.categories, curve.null_low)[4:-1])
    assert all(
        np.less_equal(curve.null_low, curve.null_mean) & np.less_equal(curve.null_mean, curve.null_high)
    )
    assert assess_tendency(load_iris().data).curve.model == "FuzzyART"


def test_the_seed_fixes_the_report_and_the_input_is_not_modified(rng):
    rows = kinds.add_missing_values(rng, kinds.draw_mixed(rng, 300))
    before = rows.copy()
    assert assess_tendency(rows, 7) == assess_tendency(rows, 7)
    assert assess_tendency(rows, 7) != assess_tendency(rows, -7)
    np.testing.assert_array_equal(rows, before)


def test_null_samples_preserve_the_margins(rng):
    bits = (
        np.hstack(
            [
                kinds.encode_one_hot(rng.integers(4, size=(300, 1))),
                kinds.draw_bit_prototypes(rng, 300, 3, 0.2),
            ]
        )
        > 0
    )
    bits = np.hstack([bits, bits[::-1, 4:20]])
    groups = find_one_hot_groups(bits)
    assert groups == [[0, 1, 2, 3], *([column] for column in range(4, 84))]
    for sample in generate_null_samples(bits, groups, 3, rng):
        np.testing.assert_array_equal(sample.sum(axis=0), bits.sum(axis=0))
        np.testing.assert_array_equal(sample[:, 4:].sum(axis=1), bits[:, 4:].sum(axis=1))
        assert (sample[:, :4].sum(axis=1) == 1).all()
        assert (sample != bits).mean() > 0.3


@pytest.mark.filterwarnings("error")
@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    arrays(
        float,
        st.tuples(st.integers(0, 40), st.integers(0, 5)),
        elements=st.floats() | st.sampled_from([0, 1, 2]),
    ),
    st.sampled_from([1, 3, 10]),
    st.booleans(),
)
def test_any_matrix_gives_a_valid_report(rows, copies, with_noise):
    rows = np.tile(rows, (copies, 1))
    if with_noise:
        rows = np.column_stack([rows, np.random.default_rng(0).normal(size=len(rows))])
    report = assess_tendency(rows)
    decoded = json.loads(json.dumps(msgspec.to_builtins(report), allow_nan=False))
    assert msgspec.convert(decoded, TendencyReport) == report
    assert (report.p_value is None) == (report.verdict == "undetermined") == (report.reason is not None)
    assert report.p_value is None or (0 <= report.p_value <= 1 and 0 <= report.effect <= 1)
    assert bool(report.fields) == (report.verdict == "clustered")
