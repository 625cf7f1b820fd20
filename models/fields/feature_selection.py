"""Selection of the indicator columns for categories, flags, tags and missing values.

A one-hot column separates the values of a category perfectly, so each independent category would multiply the
number of clusters. Fields that mark the same clusters depend on each other. So an indicator, such as
`channel=api`, becomes a column only if a G-test finds that it depends on a numeric field, directly or through
other indicators.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray
lazy from scipy import special

from ..arrays import BoolArray, FloatArray, IntArray
from ..art.kernels import count_bits
from ..bitsets import BitsetArray, pack_bits
from ..jit import kernel
from ..statistics.multimodality import is_multimodal
from .columns import EQUALS, HAS_BIT, IS_MISSING, Column, ColumnTransformer
from .converters import CategoryConverter, TagConverter
from .field import NUMERIC_ROLES, Field, Role
from .layout import FieldLayout

FAMILYWISE_ERROR_RATE = 1e-3  # The probability that one run selects any column of independent fields.
MIN_EXPLAINED_ENTROPY = 0.1  # Of an indicator's entropy. Two groups with rates of 70% and 30% reach it.
# In nats per event: that of two indicators that mark the same 1% of events. A less informative column only
# adds a dimension.
MIN_MUTUAL_INFORMATION = 0.05
MIN_FREQUENCY = 0.005  # Half of the smallest group that should be found.
MAX_CANDIDATES = 256  # Bounds the time of one run.
MAX_BINS = 8
MIN_PRESENCE_CHANGES = 8
MIN_EXPECTED_COOCCURRENCES = 15  # At this expectation, a count of zero has a probability of 3e-7.
MAX_EVENT_TYPE_COLUMNS = 4  # Identical presence indicators of one event type: enough to separate that type.

type Indicators = NDArray[np.int8]  # Rows x candidates: 0, 1, or -1 where the field is missing.


def select_indicator_columns(
    layout: FieldLayout, columns: Sequence[Column], values: FloatArray
) -> list[Column]:
    """Return the columns to add to `columns`, given sampled rows of `values`."""
    selection_slots = set(layout.selection_slots)
    fields = [field for field in layout.converted_fields if field.slot in selection_slots]
    existing = set(map(_get_column_key, columns))
    candidates = _list_candidates(fields, values)
    is_in_use = np.array([_get_column_key(candidate) in existing for candidate in candidates], dtype=bool)
    if is_in_use.all():
        return []
    numeric = [
        column for column in columns if column.role in NUMERIC_ROLES and column.slot in selection_slots
    ]
    numbers = ColumnTransformer(numeric).transform_values(values)
    numbers = numbers[:, np.fmin.reduce(numbers, axis=0) < np.fmax.reduce(numbers, axis=0)]
    indicators = _compute_indicators(candidates, values)
    slots = np.array([candidate.slot for candidate in candidates])
    marks_missing = np.array([candidate.operation == IS_MISSING for candidate in candidates])
    is_forced = np.isin(slots, [field.slot for field in fields if field.is_forced])
    is_selected = is_in_use | (is_forced & ~marks_missing)
    marks_event_type = np.zeros_like(is_selected)
    if numbers.shape[1]:
        rates = (indicators == 1).sum(axis=0) / (indicators >= 0).sum(axis=0)
        tested = np.argsort(abs(rates - 0.5).round(12), kind="stable")[:MAX_CANDIDATES]  # By variance.
        subset = indicators[:, tested], slots[tested], marks_missing[tested]
        marks_event_type[tested] = _find_event_type_markers(*subset)
        is_selected[tested] |= _find_dependent_indicators(
            *subset, (is_in_use | marks_event_type)[tested], numbers
        )
    else:
        is_selected |= ~marks_missing

    # The two values of a flag are redundant, and so are fields that are always missing together.
    added = []
    pattern_counts: Counter[tuple[int, bytes]] = Counter()
    for index in [*np.flatnonzero(is_in_use), *np.flatnonzero(is_selected & ~is_in_use)]:
        field_slot = -1 if marks_missing[index] else int(slots[index])
        pattern, complement = ((field_slot, (indicators[:, index] == state).tobytes()) for state in (1, 0))
        max_copies = MAX_EVENT_TYPE_COLUMNS if marks_event_type[index] else 1
        if not is_in_use[index] and pattern_counts[pattern] < max_copies:
            added.append(candidates[index])
        pattern_counts.update([pattern] if marks_missing[index] else [pattern, complement])
    return added


def _get_column_key(column: Column) -> tuple[int, int, float]:
    return column.slot, column.operation, column.argument


def _list_candidates(fields: list[Field], values: FloatArray) -> list[Column]:
    is_missing = np.isnan(values)
    present_counts = len(values) - np.count_nonzero(is_missing, axis=0)
    change_counts = np.count_nonzero(is_missing[1:] != is_missing[:-1], axis=0)
    min_count = max(MIN_FREQUENCY * len(values), min(2, len(values) // 4), 1)
    is_varying = np.fmin.reduce(values) < np.fmax.reduce(values)
    # A field that was added or removed once marks a period, not a cluster.
    is_intermittent = change_counts >= MIN_PRESENCE_CHANGES
    is_intermittent &= np.minimum(present_counts, len(values) - present_counts) >= min_count
    candidates: list[Column] = []
    for field in fields:
        if is_varying[field.slot] and isinstance(field.converter, CategoryConverter):
            present_values = values[~is_missing[:, field.slot], field.slot]
            candidates += _generate_candidates(field, field.converter, present_values, min_count)
        if is_intermittent[field.slot]:
            candidates.append(
                Column(f"{field.name} is missing", field.name, Role.FLAG, field.slot, IS_MISSING)
            )
    return candidates


def _generate_candidates(
    field: Field, converter: CategoryConverter, values: FloatArray, min_count: float
) -> Iterator[Column]:
    """Yield the indicators for which both 0 and 1 occur `min_count` times. No value is missing."""
    labels = converter.labels
    if isinstance(converter, TagConverter):
        operation, counts = (
            HAS_BIT,
            (values.astype(np.int64)[:, None] >> np.arange(len(labels)) & 1).sum(axis=0),
        )
    else:
        operation, counts = EQUALS, np.bincount(values.astype(np.int64) + 1)[1:]  # Without OTHER_CODE.
    codes = np.flatnonzero(np.minimum(counts, len(values) - counts) >= min_count).tolist()
    for code in reversed(codes) if converter.is_flag else codes:
        name = field.name if converter.is_flag and code == 1 else f"{field.name}={labels[code]}"
        yield Column(name, field.name, field.assigned_role, field.slot, operation, float(code))


def _compute_indicators(candidates: list[Column], values: FloatArray) -> Indicators:
    """Unlike in a feature matrix, a row without any value has its missing-value indicators."""
    indicators, columns = np.empty((len(candidates), len(values)), np.int8), np.ascontiguousarray(values.T)
    is_missing, start = np.isnan(columns), 0
    for (slot, operation), group in groupby(candidates, attrgetter("slot", "operation")):
        arguments = np.array([[candidate.argument] for candidate in group])
        own_rows, start = indicators[start : start + len(arguments)], start + len(arguments)
        if operation == IS_MISSING:
            own_rows[:] = is_missing[slot]
        elif operation == HAS_BIT:
            bits = np.nan_to_num(columns[slot]).astype(np.int64) >> arguments.astype(np.int64) & 1
            own_rows[:] = np.where(is_missing[slot], -1, bits)
        else:
            np.subtract(columns[slot] == arguments, is_missing[slot], out=own_rows, dtype=np.int8)
    return indicators.T


def _find_event_type_markers(indicators: Indicators, slots: IntArray, marks_missing: BoolArray) -> BoolArray:
    """Find missing-value indicators that exclude another field, as a purchase's price excludes a page."""
    is_present = (indicators == ~marks_missing).astype(np.float32)
    cooccurrences, frequencies = is_present.T @ is_present, is_present.mean(axis=0)
    expected = np.outer(frequencies, frequencies) * len(is_present)
    is_exclusive = (cooccurrences == 0) & (expected >= MIN_EXPECTED_COOCCURRENCES) & (slots[:, None] != slots)
    return np.asarray(marks_missing & is_exclusive.any(axis=1))


def _find_dependent_indicators(
    indicators: Indicators,
    slots: IntArray,
    marks_missing: BoolArray,
    is_selected: BoolArray,
    numbers: FloatArray,
) -> BoolArray:
    one_hot = np.stack([indicators.T == 0, indicators.T == 1], axis=1)
    alpha = FAMILYWISE_ERROR_RATE / (len(slots) * (len(slots) + numbers.shape[1]))
    # Only the indicators that are not yet selected are tested.
    is_dependent, depends_on_indicator = is_selected.copy(), np.zeros((len(slots), len(slots)), np.bool_)
    bins = _bin_by_quantile(numbers)
    is_dependent[~is_selected] = _test_dependence(one_hot[~is_selected], bins, alpha).any(axis=1)
    depends_on_indicator[~is_dependent] = _test_dependence(one_hot[~is_dependent], one_hot, alpha)
    depends_on_indicator &= slots[:, None] != slots
    depends_on_category = depends_on_indicator[:, ~marks_missing].any(axis=1) & ~marks_missing
    # Country and currency are dependent in any stream. They count only if the numbers are unimodal.
    if not is_dependent.any() and depends_on_category.any() and not any(map(is_multimodal, numbers.T)):
        is_dependent = depends_on_category
    while (is_reachable := depends_on_indicator[:, is_dependent].any(axis=1) & ~is_dependent).any():
        is_dependent = is_dependent | is_reachable
    return is_dependent


def _bin_by_quantile(numbers: FloatArray) -> BoolArray:
    """Return columns x equal-frequency bins x rows. A missing value is in no bin."""
    n_bins = min(max(len(numbers) // 16, 2), MAX_BINS)
    bins = np.zeros((numbers.shape[1], n_bins, len(numbers)), dtype=bool)
    for index, values in enumerate(numbers.T):
        rows = np.flatnonzero(~np.isnan(values))
        ordered = np.sort(values[rows])
        # Midranks keep ties in one bin, and a spike apart from its neighbours.
        ranks = ordered.searchsorted(values[rows], "left") + ordered.searchsorted(values[rows], "right")
        bins[index, ranks * n_bins // (2 * len(rows)), rows] = True
    return bins


def _test_dependence(indicators: BoolArray, predictors: BoolArray, alpha: float) -> BoolArray:
    """G-test each indicator against each predictor at level `alpha`, with a minimum effect size.

    Both are one-hot, as variables x values x rows.
    """
    bin_count, n_rows = predictors.shape[1:]
    degrees_of_freedom = np.maximum(np.arange(bin_count + 1) - 1, 1)  # By the number of occupied bins.
    # Wilson and Hilferty's chi-squared quantile. At small `alpha` it exceeds the exact one, which would
    # select more columns from small samples.
    deviation = np.sqrt(2 / (9 * degrees_of_freedom))
    critical = degrees_of_freedom * (1 - deviation**2 - special.ndtri(alpha) * deviation) ** 3
    min_information = np.maximum(critical / 2, MIN_MUTUAL_INFORMATION * n_rows)
    n_log_n = special.xlogy(np.arange(n_rows + 1), np.arange(n_rows + 1))
    is_dependent = np.empty((len(indicators), len(predictors)), np.bool_)
    left, right = (pack_bits(one_hot.reshape(-1, n_rows)) for one_hot in (indicators, predictors))
    _compare_information(left, right, n_log_n, min_information, is_dependent)
    return is_dependent


@kernel
def _compare_information(
    indicators: BitsetArray,
    predictors: BitsetArray,
    n_log_n: FloatArray,
    min_information: FloatArray,
    is_dependent: BoolArray,
) -> None:
    """Fill `is_dependent`. An indicator has two bitsets of rows, and a predictor has one for each bin."""
    bin_count = len(min_information) - 1
    for indicator in range(len(is_dependent)):
        for predictor in range(is_dependent.shape[1]):
            zero_total = one_total = occupied_count = 0
            conditional_entropy = 0.0
            for bitset in range(predictor * bin_count, (predictor + 1) * bin_count):
                zeros = ones = 0
                for word in range(predictors.shape[1]):
                    zeros += count_bits(indicators[2 * indicator, word] & predictors[bitset, word])
                    ones += count_bits(indicators[2 * indicator + 1, word] & predictors[bitset, word])
                conditional_entropy += n_log_n[zeros + ones] - n_log_n[zeros] - n_log_n[ones]
                zero_total, one_total = zero_total + zeros, one_total + ones
                occupied_count += zeros + ones > 0
            entropy = n_log_n[zero_total + one_total] - n_log_n[zero_total] - n_log_n[one_total]
            threshold = max(min_information[occupied_count], MIN_EXPLAINED_ENTROPY * entropy)
            is_dependent[indicator, predictor] = entropy - conditional_entropy > threshold
