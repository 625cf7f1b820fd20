"""Combines the tests that apply to a window into one verdict, with a Bonferroni correction."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import msgspec
import numpy as np
from threadpoolctl import ThreadpoolController

from ..arrays import FloatArray, IntArray
from ..statistics.duplicates import select_unique_rows
from ..statistics.row_order import MIN_EVENTS, count_runs
from ..statistics.sampling import sample_in_order
from ..statistics.typed_columns import TypedColumns, find_one_hot_groups
from ..validation import normalize_seed
from . import summary
from .autocorrelation import find_independent_columns, thin_rows
from .dependence import run_binary_tests, run_circular_shift_test, run_link_test
from .inputs import read_window
from .null_models import get_curveball_columns, impute_bits
from .preprocessing import impute_numbers, preprocess_columns
from .report import CONCLUSIVE_P_VALUE, SIGNIFICANCE_LEVEL, TendencyReport, TestResult, VigilanceCurve
from .valley import run_valley_test
from .vigilance_curve import compute_fuzzy_art_curve

# A larger window is subsampled to these limits, which bounds the time and memory of a report.
MAX_EVENTS = 65_536
MAX_VALUES = 1 << 20
MIN_SAMPLED_EVENTS = 1000

FLAG_COUNT_COLUMN = -1  # A pseudo column index for the number of flags that an event sets.


class _Assessment(msgspec.Struct, frozen=True):
    results: list[TestResult]
    spiked_columns: list[int]
    # ART1's, then Fuzzy ART's, where they apply. Only the one that is reported is computed.
    curves: list[Callable[[], VigilanceCurve]]
    n_independent: int
    slow_columns: list[int] = []  # Autocorrelated columns, which have fewer independent values than that.


def assess_tendency(
    X: Any,
    seed: int | None = None,
    *,
    columns: Sequence[Hashable] | None = None,
    fields: Mapping[Any, str] | None = None,
) -> TendencyReport:
    """Test whether a window of events has any cluster structure.

    Numeric fields are clustered if some projection has a valley between two modes. Categories and flags are
    clustered if they depend on each other or on the numeric fields. Duplicates and bursts count once, and the
    false positive rate is at most 5%.

    Parameters
    ----------
    X
        A 2-D array, a dataframe or a list of dicts, in order of arrival. Values may be missing. In an
        array, a column with two values is a flag, and flags that exclude each other are one category.
    seed
        The same window and seed give the same report. None is seed 0.
    columns
        The names of an array's columns.
    fields
        For the report's wording: the field that each column came from.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> amounts = rng.lognormal(size=(500, 2))
    >>> assess_tendency(amounts).verdict
    'unclustered'
    >>> amounts[:200, 0] *= 1000
    >>> report = assess_tendency(amounts, columns=["price", "weight"])
    >>> report.verdict, report.fields
    ('clustered', ['price'])
    """
    rng = np.random.default_rng(normalize_seed(seed))
    values, names, n_events = read_window(X, columns, fields or {}, rng)
    if not values.shape[1] and n_events >= MIN_EVENTS:
        return _build_undetermined_report("no field can be clustered on", n_events, 0, None)
    values = values[np.isfinite(values).any(axis=1)]
    max_rows = int(np.clip(MAX_VALUES // max(1, values.shape[1]), MIN_SAMPLED_EVENTS, MAX_EVENTS))
    values = values[sample_in_order(len(values), max_rows, rng)]
    table = TypedColumns.from_matrix(values)
    if not (table.numbers.size or table.bits.size):
        n_rows = len(values)
        reason = (
            "no field varies" if n_rows >= MIN_EVENTS else summary.describe_too_few_events(n_rows, n_rows)
        )
        return _build_undetermined_report(reason, n_events, min(1, len(values)), None)
    with _limit_blas_threads():
        assessment = _assess_columns(table.take_rows(select_unique_rows(table)), rng)
        return _build_report(assessment, names, n_events, values)


@functools.cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _limit_blas_threads() -> AbstractContextManager[object]:
    """Limit BLAS to one thread. On matrices this small, spinning threads cost several times the work."""
    # If a concurrent call has set the limit, restoring that value afterwards would make it permanent.
    is_limited = all(library["num_threads"] == 1 for library in _get_blas_controller().info())
    return nullcontext() if is_limited else _get_blas_controller().limit(limits=1)


def _assess_columns(table: TypedColumns, rng: np.random.Generator) -> _Assessment:
    """Test the independent rows. If only some columns repeat, also test the others on all rows."""
    assessment = _assess_thinned_rows(table, rng)
    if len(table) < max(MIN_EVENTS, 2 * assessment.n_independent):
        return assessment
    independent_numbers = find_independent_columns(table.numbers)
    independent_bits = find_independent_columns(table.bits)
    if not (independent_numbers.any() or independent_bits.any()):
        return assessment
    independent_part = _assess_thinned_rows(table.select_columns(independent_numbers, independent_bits), rng)
    if not independent_part.results or independent_part.n_independent < 2 * assessment.n_independent:
        return assessment
    if assessment.n_independent < MIN_EVENTS and not independent_bits.all():
        with_all_bits = table.select_columns(independent_numbers, np.ones_like(independent_bits))
        independent_part.results.append(run_circular_shift_test(with_all_bits, ~independent_bits, rng))
    return _Assessment(
        assessment.results + independent_part.results,
        assessment.spiked_columns + independent_part.spiked_columns,
        assessment.curves if assessment.results else independent_part.curves,
        independent_part.n_independent,
        [
            *table.numeric_indices[~independent_numbers],
            *table.binary_indices[~independent_bits],
            *independent_part.slow_columns,
        ],
    )


def _assess_thinned_rows(table: TypedColumns, rng: np.random.Generator) -> _Assessment:
    """Thin the rows and test them. Columns that remain autocorrelated get only the circular shift test."""
    table, slow_numbers, slow_bits = thin_rows(table, rng)
    shuffled = table.select_columns(~slow_numbers, ~slow_bits).take_rows(rng.permutation(len(table)))
    assessment = _run_tests(shuffled, rng)
    if slow_bits.any():
        assessment.results.append(run_circular_shift_test(table, slow_bits, rng))
    return msgspec.structs.replace(
        assessment, slow_columns=[*table.numeric_indices[slow_numbers], *table.binary_indices[slow_bits]]
    )


def _build_report(
    assessment: _Assessment, names: list[str], n_events: int, values: FloatArray
) -> TendencyReport:
    n_examined = len(values)
    results, curves, n_independent = assessment.results, assessment.curves, assessment.n_independent
    get_curve = curves[0] if curves else lambda: None
    slow_fields = _get_field_names(assessment.slow_columns, names)
    if n_independent < MIN_EVENTS:
        reason = summary.describe_too_few_events(n_independent, n_examined)
        return _build_undetermined_report(reason, n_events, n_independent, get_curve())
    if not results:
        reason = summary.describe_untestable(slow_fields)
        return _build_undetermined_report(reason, n_events, n_independent, get_curve())

    best = min(results, key=lambda result: result.p_value)
    p_value = min(1.0, len(results) * best.p_value)
    is_clustered = p_value <= SIGNIFICANCE_LEVEL
    contributing_fields = _get_field_names(best.columns, names) if is_clustered else []
    spikes = _get_field_names(assessment.spiked_columns, names)
    significant = (result for result in results if len(results) * result.p_value <= SIGNIFICANCE_LEVEL)
    run_count = max(
        (_count_runs_in_columns(values, result.columns) for result in significant), default=MIN_EVENTS
    )
    n_runs = run_count if run_count < MIN_EVENTS else None
    sentences = [
        summary.describe_structure(best, contributing_fields, spikes, p_value)
        if is_clustered
        else summary.describe_absence(spikes, p_value, n_independent),
        summary.describe_runs(n_runs),
        summary.describe_repeats(n_examined, n_independent),
        summary.describe_slow(slow_fields),
    ]
    return TendencyReport(
        verdict="clustered" if is_clustered else "unclustered",
        summary=" ".join(filter(None, sentences)),
        p_value=p_value,
        effect=best.effect,
        test=best.test,
        fields=contributing_fields,
        spikes=spikes,
        n_events=n_events,
        n_independent=n_independent,
        n_runs=n_runs,
        curve=curves[-1]() if is_clustered and best.test == "valley" else get_curve(),
    )


def _run_tests(table: TypedColumns, rng: np.random.Generator) -> _Assessment:
    results: list[TestResult] = []
    curves: list[Callable[[], VigilanceCurve]] = []
    preprocessed = preprocess_columns(table.numbers, rng)
    numbers, numeric_indices = preprocessed.values, table.numeric_indices
    groups = find_one_hot_groups(table.bits == 1)
    bits = impute_bits(table.bits, groups, rng)

    # Fields that are zero together mark a cluster, although the zeros of one field do not.
    floor_columns = np.flatnonzero((preprocessed.floor_indicators == 1).any(axis=0))
    floor_groups = [[index] for index in range(len(floor_columns))]
    floor_bits = impute_bits(preprocessed.floor_indicators[:, floor_columns], floor_groups, rng)
    all_bits = np.hstack([bits, floor_bits])
    all_groups = groups + [[bits.shape[1] + index] for index in range(len(floor_columns))]
    if len(all_groups) > 1 or (bits.size and len(table) < MIN_EVENTS):
        binary_results, curve = run_binary_tests(all_bits, all_groups, rng)
        bit_indices = np.r_[table.binary_indices, numeric_indices[floor_columns]]
        results += [_remap_columns(result, bit_indices) for result in binary_results]
        curves.append(lambda: curve)
    if numbers.size:
        curves.append(functools.partial(_compute_numeric_curve, numbers[:MIN_SAMPLED_EVENTS], rng))
    if len(table) < MIN_EVENTS:
        return _Assessment([], [], curves, len(table))

    if numbers.size and bits.size:
        link_result = run_link_test(bits, numbers, np.isnan(table.numbers), rng)
        results.append(_remap_columns(link_result, np.r_[table.binary_indices, numeric_indices]))
    # The null model preserves each event's flag count, so clusters in that count need the valley test.
    if flags := get_curveball_columns(all_groups):
        numbers = np.column_stack([numbers, _jitter_flag_counts(all_bits[:, flags].sum(axis=1), rng)])
        numeric_indices = np.r_[numeric_indices, FLAG_COUNT_COLUMN]
    if numbers.size:
        is_decided = any(result.p_value <= CONCLUSIVE_P_VALUE for result in results)
        results.append(_remap_columns(run_valley_test(numbers, rng, is_decided=is_decided), numeric_indices))
    return _Assessment(
        results, table.numeric_indices[preprocessed.spiked_columns].tolist(), curves, len(table)
    )


def _compute_numeric_curve(numbers: FloatArray, rng: np.random.Generator) -> VigilanceCurve:
    return compute_fuzzy_art_curve(impute_numbers(numbers, rng), rng)


def _jitter_flag_counts(flag_counts: IntArray, rng: np.random.Generator) -> FloatArray:
    jittered = flag_counts + rng.normal(0, 0.6, len(flag_counts))  # Enough to fill the gaps between integers.
    return np.asarray((jittered - jittered.mean()) / jittered.std())


def _count_runs_in_columns(values: FloatArray, columns: list[int]) -> int:
    return len(values) if FLAG_COUNT_COLUMN in columns else count_runs(values[:, columns])


def _remap_columns(result: TestResult, columns: IntArray) -> TestResult:
    return msgspec.structs.replace(result, columns=columns[result.columns].tolist())


def _get_field_names(columns: list[int], names: list[str]) -> list[str]:
    labels = (
        "the number of flags set" if column == FLAG_COUNT_COLUMN else names[column] for column in columns
    )
    return list(dict.fromkeys(labels))


def _build_undetermined_report(
    reason: str, n_events: int, n_independent: int, curve: VigilanceCurve | None
) -> TendencyReport:
    return TendencyReport(
        verdict="undetermined",
        summary=f"There is no verdict: {reason}.",
        reason=reason,
        n_events=n_events,
        n_independent=n_independent,
        curve=curve,
    )
