"""Whether an event type gets a clusterer of its own, and which.

The default cut takes the strongest structure that a stream has. Among several types, a type is divided only
at clear gaps in its measurements. A type that is nearly the whole stream is clustered on all its fields.
"""

from functools import partial

import numpy as np

from ..arrays import FloatArray, IntArray
from ..categorical import CategoricalClusterer
from ..clusterer import PeakClusterer
from ..clusterer.tree import Cut
from ..fields import Column, Role
from ..fields.columns import IS_MISSING, ColumnTransformer
from ..fields.field import NUMERIC_ROLES
from ..statistics.multimodality import is_multimodal
from ..tendency import assess_tendency
from .discretization import find_bin_edges, has_separated_modes, is_continuous
from .modes import ModeModel
from .options import ModelOptions

COMPACT_MEMORY = 512  # The `memory` of a `PeakClusterer` that is one of many.
# `PeakClusterer` documents that it refits only on every 16th event, and first at event 32.
REFIT_ALIGNMENT, MIN_FIRST_REFIT = 16, 32
MIN_VARYING_FRACTION = 0.1  # Of recent events. A rarer numeric field does not justify retiring every id.
MAX_P_VALUE = 1e-4  # The test is repeated thousands of times, and a false positive retires every id.
MAX_TESTED_COLUMNS = 64
MAX_RANK_CORRELATION = 0.7  # Half of the variance is then shared.


def fit_modes(
    matrix: FloatArray,
    transformer: ColumnTransformer,
    times: FloatArray | None,
    options: ModelOptions,
    cut: Cut,
    *,
    is_dominant: bool,
) -> ModeModel | None:
    """Return a model that has learned the rows of one type, or None if the type is one cluster."""
    is_varying = np.fmin.reduce(matrix, axis=0) < np.fmax.reduce(matrix, axis=0)
    varying = {
        column: matrix[:, index] for index, column in enumerate(transformer.columns) if is_varying[index]
    }
    numeric = {column: values for column, values in varying.items() if column.role in NUMERIC_ROLES}
    if is_dominant or cut != Cut("auto", None):
        field_names = None if is_dominant else _list_fields(varying)
        is_categorical = _is_mostly_discrete(varying, numeric)
    else:
        field_names, is_categorical = _list_fields(numeric), False
        if not any(column.role is Role.VECTOR for column in numeric) and not _has_separated_modes(numeric):
            return None
    if field_names == []:
        return None
    if is_categorical:
        clusterer = CategoricalClusterer(
            options.seed, options.half_life, cut.target_clusters, cut.granularity
        )
        edges = _bin_columns(numeric)
        modes = ModeModel(clusterer, field_names, edges)
        rows, names = modes.select_columns(matrix, transformer)
        clusterer.fit_rows(rows, names, times if options.is_timed else None)
        return modes
    return fit_peak_modes(matrix, transformer, times, options, cut, field_names)


def fit_peak_modes(
    matrix: FloatArray,
    transformer: ColumnTransformer,
    times: FloatArray | None,
    options: ModelOptions,
    cut: Cut,
    field_names: list[str] | None,
) -> ModeModel:
    create = partial(PeakClusterer, options.seed, options.half_life, **cut._asdict())
    if options.is_compact or field_names is not None:
        # The rows are labeled after all of them are learned, so one refit at their end is enough.
        first_refit = max(MIN_FIRST_REFIT, len(matrix) // REFIT_ALIGNMENT * REFIT_ALIGNMENT)
        create = partial(create, memory=COMPACT_MEMORY, first_review=first_refit)
    modes = ModeModel(create(), field_names)
    modes.learn_rows(matrix, transformer, times)
    return modes


def has_unread_modes(modes: ModeModel, matrix: FloatArray, transformer: ColumnTransformer) -> bool:
    """Whether a numeric column that came after a categorical model was chosen is multimodal."""
    for column, values in zip(transformer.columns, matrix.T, strict=True):
        if column.role in NUMERIC_ROLES and column.name not in modes.bin_edges:
            counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
            is_varying = counts.sum() - counts.max(initial=0) >= MIN_VARYING_FRACTION * len(values)
            # `is_multimodal` is a fast screen for the calibrated test.
            p_value = assess_tendency(values).p_value if is_varying and is_multimodal(values) else None
            if p_value is not None and p_value <= MAX_P_VALUE:
                return True
    return False


def _bin_columns(numeric: dict[Column, FloatArray]) -> dict[str, FloatArray]:
    """A measurement that follows an earlier one gets one bin. Both would cut a slope into classes."""
    edges, kept_ranks = {}, list[IntArray]()
    for column, values in numeric.items():
        edges[column.name] = find_bin_edges(values)
        if is_continuous(values):
            ranks = np.where(np.isnan(values), np.nanmedian(values), values).argsort(kind="stable").argsort()
            if any(abs(np.corrcoef(ranks, other)[0, 1]) >= MAX_RANK_CORRELATION for other in kept_ranks):
                edges[column.name] = np.zeros(0)
            else:
                kept_ranks.append(ranks)
    return edges


def _list_fields(values_by_column: dict[Column, FloatArray]) -> list[str]:
    return list(dict.fromkeys(column.field for column in values_by_column))


def _has_separated_modes(numeric: dict[Column, FloatArray]) -> bool:
    return any(map(has_separated_modes, list(numeric.values())[:MAX_TESTED_COLUMNS]))


def _is_mostly_discrete(varying: dict[Column, FloatArray], numeric: dict[Column, FloatArray]) -> bool:
    """Whether there is a category, and discrete fields outnumber measurements that have no clear modes."""
    categories = {
        column.field for column in varying if column not in numeric and column.operation != IS_MISSING
    }
    if not categories or any(column.role is Role.VECTOR for column in numeric):
        return False
    continuous = {column: values for column, values in numeric.items() if is_continuous(values)}
    discrete_count = len(categories) + len(numeric) - len(continuous)
    return discrete_count > len(continuous) and not _has_separated_modes(continuous)
