"""Permutation tests for dependence among binary columns, and between binary and numeric columns.

The area test checks whether ART1 needs fewer categories for the data than for null samples, which detects
many small clusters. The association test uses the largest eigenvalue of the excess co-occurrences, which
detects weak clusters, and those in fields with so few values that every combination occurs.
"""

from itertools import chain, islice

import numpy as np

from ..arrays import BoolArray, FloatArray, IntArray
from ..bitsets import WORD_BITS, pack_bits
from ..statistics.descriptive import center_columns, select_strongest_columns
from ..statistics.distributions import compute_student_tail
from ..statistics.typed_columns import TypedColumns, decode_one_hot
from .null_models import generate_null_samples
from .report import CONCLUSIVE_P_VALUE, TestResult, VigilanceCurve
from .vigilance_curve import VIGILANCES, build_curve, sweep_art1

N_NULL_SAMPLES = 19  # The fewest for which a rank test could reach the 5% level.
N_FIRST_NULL_SAMPLES = 7  # The others are drawn unless these are conclusive.
MAX_SWEEP_EVENTS = 1000  # For up to 64 bits. The cost of a sweep is quadratic in this.

# Minimum effect sizes, which apply at any window size.
MIN_AREA_EFFECT = 0.02  # The fractional reduction in the number of categories.
MIN_ASSOCIATION_EFFECT = 0.1  # A correlation that is small by convention.
MIN_LINK_EFFECT = 0.25  # The correlation of a flag that shifts a number by half a standard deviation.

NULL_INFLATION = 1.08  # Covers the long upper tail of a largest eigenvalue, and a few undetected duplicates.
SHIFT_NULL_INFLATION = 1.4  # Fields that change at the same rows correlate slightly more than shifted ones.
MIN_CHANGES = 7  # With fewer changes, two columns that change at the same rows agree by chance too often.
DUPLICATE_VIGILANCE = 0.8  # At or above this, only near duplicates share a category.
VARIANCE_PSEUDOCOUNT = 2.0  # Keeps one co-occurrence of two rare bits from being significant.
MIN_BULK_EIGENVALUES = 16  # Needed to estimate the noise level from the spread of the spectrum.


def run_binary_tests(
    bits: BoolArray, groups: list[list[int]], rng: np.random.Generator
) -> tuple[list[TestResult], VigilanceCurve]:
    """Run the area and association tests on shuffled rows. Also return the ART1 curve."""
    n_swept = int(MAX_SWEEP_EVENTS / np.sqrt(np.ceil(bits.shape[1] / WORD_BITS)))
    windows = chain([bits], generate_null_samples(bits, groups, N_NULL_SAMPLES, rng))
    overdispersion = _estimate_overdispersion(bits, groups)
    sweeps, cooccurrences = list[IntArray](), []
    for null_count in (N_FIRST_NULL_SAMPLES, N_NULL_SAMPLES):
        for window in islice(windows, 1 + null_count - len(sweeps)):
            sweeps.append(sweep_art1(pack_bits(np.ascontiguousarray(window[:n_swept]))))
            ones = window.astype(np.float32)
            cooccurrences.append(ones.T @ ones)
        association = _run_association_test(np.array(cooccurrences, np.float64), len(bits), overdispersion)
        if association.p_value <= CONCLUSIVE_P_VALUE:
            break
    curve = build_curve("ART1", int(bits[:n_swept].any(axis=1).sum()), np.array(sweeps))
    return [_run_area_test(np.array(sweeps), association.columns), association], curve


def run_link_test(
    bits: BoolArray, numbers: FloatArray, is_missing: BoolArray, rng: np.random.Generator
) -> TestResult:
    """Test whether `bits` depend on standardized `numbers`, on their missing values or on their spikes.

    `numbers` is NaN for missing values and spikes alike. The result's column indices count `bits` first, then
    `numbers`.
    """
    is_excluded = np.isnan(numbers)
    incomplete_columns = np.flatnonzero(is_excluded.any(axis=0))
    # A missing-value indicator depends on the missing values by definition.
    bit_patterns = {column.tobytes() for column in bits.T} if len(incomplete_columns) else set()
    incomplete_columns = incomplete_columns[
        [is_missing[:, column].tobytes() not in bit_patterns for column in incomplete_columns]
    ]
    binary_part = _normalize_columns(bits, VARIANCE_PSEUDOCOUNT)
    present = _normalize_columns(np.clip(np.where(is_excluded, 0, numbers), -3, 3), VARIANCE_PSEUDOCOUNT)
    numeric_part = np.hstack(
        [present, _normalize_columns(is_excluded[:, incomplete_columns], VARIANCE_PSEUDOCOUNT)]
    )
    correlations = [
        binary_part.T @ numeric_part,
        *(binary_part[rng.permutation(len(binary_part))].T @ numeric_part for _ in range(N_NULL_SAMPLES)),
    ]
    statistics = np.array([np.linalg.norm(matrix, 2) for matrix in correlations])
    observed = np.abs(correlations[0])
    columns = np.r_[np.arange(bits.shape[1] + numbers.shape[1]), bits.shape[1] + incomplete_columns]
    contributing_columns = columns[
        select_strongest_columns(np.r_[observed.max(axis=1), observed.max(axis=0)])
    ].tolist()
    p_value = _compute_p_value(statistics[0], NULL_INFLATION * statistics[1:], MIN_LINK_EFFECT)
    return TestResult("link", p_value, float(observed.max()), contributing_columns)


def run_circular_shift_test(table: TypedColumns, is_slow: BoolArray, rng: np.random.Generator) -> TestResult:
    """Test whether the bits `is_slow` depend on any other field, if they have too few runs for thinning.

    The null model shifts those columns circularly, which preserves their runs. The result's column indices
    refer to the input matrix.
    """
    columns = center_columns(np.hstack([table.bits, table.numbers]))
    columns *= np.count_nonzero(np.diff(columns, axis=0), axis=0) >= MIN_CHANGES
    # Detrend first, since a shift would also break a trend that two fields share by chance.
    trend = _normalize_columns(np.linspace(0, 1, len(table))[:, None], 0)
    normalized = _normalize_columns(columns - trend @ (trend.T @ columns), 1e-12)
    fields, shifted = table.get_field_indices(), np.flatnonzero(is_slow)
    is_other_field = fields[shifted, None] != fields
    shifts = np.r_[0, rng.integers(len(table) // 10, len(table) * 9 // 10, N_NULL_SAMPLES)]
    correlations = [
        np.abs(np.roll(normalized[:, shifted], shift, axis=0).T @ normalized) * is_other_field
        for shift in shifts
    ]
    statistics = np.max(correlations, axis=(1, 2))
    first, second = np.unravel_index(correlations[0].argmax(), is_other_field.shape)
    return TestResult(
        "association" if second < len(is_slow) else "link",
        _compute_p_value(statistics[0], SHIFT_NULL_INFLATION * statistics[1:], MIN_LINK_EFFECT),
        min(1.0, float(statistics[0])),
        np.r_[table.binary_indices, table.numeric_indices][[shifted[first], second]].tolist(),
    )


def _run_area_test(sweeps: IntArray, columns: list[int]) -> TestResult:
    areas = sweeps[:, 1:-1].sum(axis=1)
    expected_area = max(areas[1:].mean(), 1)
    reductions = 1 - areas / expected_area
    # Undetected duplicates reduce M most at high vigilance. Clusters must reduce it by more.
    strict_sweeps = sweeps[:, np.array(VIGILANCES) >= DUPLICATE_VIGILANCE]
    duplicate_reduction = max(
        0.0, float((1 - strict_sweeps[0] / np.maximum(strict_sweeps[1:].mean(axis=0), 1)).max())
    )
    # Areas are integers, so identical null samples still have an uncertainty of about one.
    p_value = _compute_p_value(
        reductions[0], reductions[1:], MIN_AREA_EFFECT + duplicate_reduction, min_deviation=1 / expected_area
    )
    return TestResult("area", p_value, max(0.0, float(reductions[0])), columns)


def _run_association_test(cooccurrences: FloatArray, n_rows: int, overdispersion: float) -> TestResult:
    counts = cooccurrences[0].diagonal()
    variances = counts * (1 - counts / n_rows)
    scale = np.sqrt(np.outer(variances, variances) + VARIANCE_PSEUDOCOUNT * n_rows)
    excess = (cooccurrences - cooccurrences[1:].mean(axis=0)) / scale
    # A null sample is closer to a mean that includes it.
    excess[1:] *= np.sqrt(len(excess) / (len(excess) - 2))
    spectra = np.linalg.eigvalsh(excess)
    # Undetected duplicates widen the whole spectrum, whereas clusters raise a few eigenvalues.
    bulk = np.median(np.abs(spectra - np.median(spectra, axis=1, keepdims=True)), axis=1)
    if len(counts) >= MIN_BULK_EIGENVALUES and bulk[1:].mean() > 1e-9:
        overdispersion = max(overdispersion, (bulk[0] / bulk[1:].mean()) ** 2)
    # Clusters also overdisperse the rows. The cap (4 copies at 1,000 rows) keeps clear ones significant.
    inflation = np.sqrt(np.clip(overdispersion, 1, max(2, np.sqrt(n_rows) / 8)))
    statistics = np.abs(spectra).max(axis=1)
    p_value = _compute_p_value(
        statistics[0], NULL_INFLATION * inflation * statistics[1:], MIN_ASSOCIATION_EFFECT
    )
    effect = min(1.0, float(np.abs(excess[0]).max()))
    return TestResult(
        "association", p_value, effect, select_strongest_columns(np.linalg.norm(excess[0], axis=1))
    )


def _estimate_overdispersion(bits: BoolArray, groups: list[list[int]]) -> float:
    """Estimate the variance inflation due to duplicates, from the counts of identical rows."""
    n_rows = len(bits)
    rows = pack_bits(bits)
    _, first, counts = np.unique(rows.view((np.void, rows.strides[0])), return_index=True, return_counts=True)
    row_probabilities, collision_probability = np.ones(len(first)), 1.0
    for group in groups:
        values = decode_one_hot(bits[:, group])
        frequencies = np.bincount(values) / n_rows
        row_probabilities *= frequencies[values[first]]
        collision_probability *= float(frequencies @ frequencies)
    return float(
        (counts @ counts - 2 * n_rows * counts @ row_probabilities + n_rows * n_rows * collision_probability)
        / n_rows
    )


def _compute_p_value(
    observed: float, null_statistics: FloatArray, min_effect: float, min_deviation: float = 1e-6
) -> float:
    """Return the upper tail of Student's prediction interval around the null mean, or `min_effect`."""
    deviation = max(float(null_statistics.std(ddof=1)), min_deviation) * np.sqrt(1 + 1 / len(null_statistics))
    return compute_student_tail(
        (observed - max(float(null_statistics.mean()), min_effect)) / deviation, len(null_statistics) - 1
    )


def _normalize_columns(columns: FloatArray | BoolArray, pseudocount: float) -> FloatArray:
    offsets = columns - columns.mean(axis=0)
    return np.asarray(offsets / np.sqrt((offsets**2).sum(axis=0) + pseudocount), np.float32)
