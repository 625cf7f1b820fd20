"""The distribution of each number, category and key in each cluster, estimated from its recent sample.

`compute_costs` gives two arrays of events x clusters x variables, in nats, with NaN for a missing value.
A cost is a negative log likelihood. A surprise is the part of it that a typical value does not have.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ..arrays import BoolArray, FloatArray
from ..fields import Column, Field, Role, Schema
from ..fields.columns import ASINH, ROUNDED_ASINH, ColumnTransformer
from ..fields.converters import CategoryConverter
from ..fields.field import NUMERIC_ROLES
from ..fields.key_sets import TOKEN_PREFIX, KeySet, KeySets
from ..fields.text_converters import TemplateConverter, decode_template_ids
from ..statistics.ranges import HAS_MISSING, HIGH, LOW, widen_ranges
from .model import EventModel
from .sample import EMPTY_STRATUM, concatenate_rows

DEGREES_OF_FREEDOM = 8.0  # Of a Student distribution, so that one wild value does not choose the cluster.
MAX_SAMPLED_Z_SCORE = 3.0  # For a value within the sample's range, however heavy the tail is.
MIN_RELATIVE_SCALE, SPARSE_RELATIVE_SCALE = 0.01, 0.5  # Of a number's deviation over all clusters.
MIN_INTEGER_SCALE = 0.3  # A step of 1 in a count is unremarkable.
MIN_NOVELTY_ROWS = 20
MIN_NOVELTY_COUNT = 2000  # A value that a cluster has never had is at least as rare as one in this many.

type Costs = tuple[FloatArray, FloatArray]


class ClusterRows:
    """The recent sampled events of the clusters `ids`, joined in that order."""

    def __init__(self, schema: Schema, model: EventModel) -> None:
        sample, shares, table = model.get_settled_sample(), model.compute_shares(), model.network.table
        types = {cluster: number for number, item in model.types.items() for cluster in item.list_ids()}
        self.ids = sorted(types)
        strata = [sample.strata.get(cluster, EMPTY_STRATUM) for cluster in self.ids]
        parts = [stratum.get_recent_rows(sample.capacity) for stratum in strata]
        rows = concatenate_rows([EMPTY_STRATUM.rows, *parts], schema.width)
        self.rows_by_cluster = {
            cluster: part for cluster, part in zip(self.ids, parts, strict=True) if len(part.values)
        }
        self.types = np.array([types[cluster] for cluster in self.ids], np.int64)
        self.shares = np.array([shares.get(cluster, 0.0) for cluster in self.ids]) + 1e-4
        self.sizes = np.array([len(part.values) for part in parts], np.int64)
        self.groups, self.values = np.arange(len(parts)).repeat(self.sizes), rows.values
        self.key_sets = KeySets([*table.key_sets, KeySet()], table.find_rows(rows.signature_ids))
        # These two are of all events, sampled or not.
        self.novelty_rates = 1 / np.maximum([stratum.count for stratum in strata], MIN_NOVELTY_COUNT)
        ranges = [widen_ranges(stratum.ranges, schema.width)[0, :, : schema.width] for stratum in strata]
        self.ranges = np.array(ranges).reshape(len(strata), 3, schema.width)


class NumberDistributions:
    """A variable is a numeric column, on the model's scale, or the whole embedding of a text."""

    def __init__(self, schema: Schema, sample: ClusterRows) -> None:
        fields = {field.name: field for field in schema.converted_fields}
        columns = [
            column._replace(operation=ASINH) if column.operation == ROUNDED_ASINH else column
            for column in schema.columns
            if column.role in NUMERIC_ROLES
        ]
        names = [item.name if fields[item.field].role is Role.VECTOR else item.field for item in columns]
        is_first = [not index or name != names[index - 1] for index, name in enumerate(names)]
        self._columns, self._starts = dict(zip(names, columns, strict=True)), np.flatnonzero(is_first)
        self._transformer, self._sample = ColumnTransformer(columns), sample
        self._slots = [column.slot for column in columns]
        self.names = list(self._columns)

        matrix = self._transformer.transform_values(sample.values)
        statistics, pooled = _summarize_clusters(matrix, sample), _summarize_columns(matrix)
        # Where a cluster has no value, the variable of the key says so.
        self._lows, self._medians, self._highs, deviations = np.where(
            np.isnan(statistics), pooled[:, None], statistics
        )
        lows, highs = sample.ranges[:, LOW, self._slots], sample.ranges[:, HIGH, self._slots]
        pooled_scales = np.where(pooled[3] > 0, pooled[3], abs(pooled[1]) + 1e-9)
        is_sparse = (deviations == 0) & (lows < highs)  # The sample has missed the rare values.
        min_scales = np.where(is_sparse, SPARSE_RELATIVE_SCALE, MIN_RELATIVE_SCALE) * pooled_scales
        steps = np.array([MIN_INTEGER_SCALE * fields[column.field].is_integer for column in columns])
        self._scales = np.fmax(np.fmax(deviations, min_scales), steps)

        # A value is novel if, in its own units, it is a deviation beyond all that the cluster has had.
        margins = _summarize_clusters(sample.values[:, self._slots], sample)[3]
        margins[sample.sizes < MIN_NOVELTY_ROWS] = np.nan
        self._novel_below, self._novel_above = lows - margins, highs + margins

    def compute_costs(self, values: FloatArray) -> Costs:
        matrix, numbers = self._transformer.transform_values(values)[:, None], values[:, None, self._slots]
        excess = np.maximum(np.maximum(self._lows - matrix, matrix - self._highs), 0) / self._scales
        z_scores = np.minimum(abs(matrix - self._medians) / self._scales, MAX_SAMPLED_Z_SCORE + excess)
        surprises = (DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(np.square(z_scores) / DEGREES_OF_FREEDOM)
        costs = surprises + np.log(self._scales)
        is_novel = (numbers < self._novel_below) | (numbers > self._novel_above)
        surprises = np.where(
            is_novel, np.maximum(surprises, -np.log(self._sample.novelty_rates[:, None])), surprises
        )
        if len(self._starts) == matrix.shape[2]:
            return costs, surprises
        widths = np.diff(self._starts, append=matrix.shape[2])
        # A typical component of an embedding has a surprise of about 0.5.
        surprises = np.add.reduceat(surprises, self._starts, axis=2) - 0.5 * (widths - 1)
        return np.add.reduceat(costs, self._starts, axis=2), np.maximum(surprises / np.sqrt(widths), 0)

    def get_column(self, name: str) -> Column | None:
        return self._columns.get(name)

    def get_field_name(self, name: str) -> str:
        return self._columns[name].field if name in self._columns else name

    def get_median(self, column: Column, index: int) -> float:
        """Return one of the cluster's own values, in the field's units."""
        rows = self._sample.rows_by_cluster.get(self._sample.ids[index])
        values = np.sort(rows.values[:, column.slot : column.slot + 1], axis=None) if rows else np.zeros(0)
        count = np.count_nonzero(~np.isnan(values))
        return float(values[count // 2]) if count else math.nan


class CategoryDistributions:
    """A variable is a category, a set of tags or a log template."""

    def __init__(self, schema: Schema, sample: ClusterRows) -> None:
        self._fields = [
            field
            for field in schema.converted_fields
            if isinstance(field.converter, CategoryConverter | TemplateConverter)
        ]
        self.names = [field.name for field in self._fields]
        self._sample = sample
        self._tables: dict[
            str, tuple[FloatArray, NDArray[np.float32]]
        ] = {}  # Codes, and clusters x codes counts.
        for field in self._fields:
            codes = _read_codes(field, sample.values)
            is_present = ~np.isnan(codes)
            distinct, indices = np.unique(codes[is_present], return_inverse=True)
            counts = np.zeros(
                (len(sample.ids), len(distinct) + 1), np.float32
            )  # The last is for other codes.
            np.add.at(counts, (sample.groups[is_present], indices), 1)
            self._tables[field.name] = distinct, counts

    def compute_costs(self, values: FloatArray) -> Costs:
        sample = self._sample
        costs, surprises = np.full((2, len(values), len(sample.ids), len(self._fields)), np.nan)
        for variable, field in enumerate(self._fields):
            codes, (distinct, counts) = _read_codes(field, values), self._tables[field.name]
            if not len(rows := np.flatnonzero(~np.isnan(codes))):
                continue
            indices = distinct.searchsorted(codes[rows])
            indices[np.append(distinct, np.nan)[indices] != codes[rows]] = -1
            totals, own_counts = counts.sum(axis=1), counts[:, indices].T
            slot_values, ranges = values[rows, field.slot, None], sample.ranges[:, :, field.slot]
            is_outside = (slot_values < ranges[:, LOW]) | (slot_values > ranges[:, HIGH])
            is_novel = is_outside & (own_counts == 0) & (totals > 0)
            # By Good and Turing, unsampled values are as frequent as those that were sampled once.
            unsampled_counts = np.minimum(0.25 + (counts == 1).sum(axis=1) ** 2 / (totals + 1), 1)
            rates = np.where(own_counts > 0, own_counts, unsampled_counts) / np.maximum(totals, 1)
            rates = np.where(is_novel, sample.novelty_rates, rates)
            rates[:, totals == 0] = (own_counts.sum(axis=1, keepdims=True) + 0.5) / (totals.sum() + 1)
            costs[rows, :, variable] = -np.log(rates)
            max_rates = np.where(totals > 0, counts.max(axis=1) / np.maximum(totals, 1), rates)
            surprises[rows, :, variable] = np.log(np.where(is_novel, 1, max_rates) / rates)
        return costs, surprises

    def get_mode(self, name: str, index: int) -> float:
        distinct, counts = self._tables[name]
        return float(distinct[counts[index].argmax()]) if counts[index].any() else math.nan


class KeyDistributions:
    """A variable is the presence of a key. `rates` is clusters x keys."""

    def __init__(self, schema: Schema, sample: ClusterRows) -> None:
        slots = {field.name: field.slot for field in schema.converted_fields}
        used_sets = [sample.key_sets.distinct[index] for index in np.unique(sample.key_sets.indices).tolist()]
        self.names = [*slots, *sorted(_remove_tokens(KeySet().union(*used_sets)) - slots.keys())]
        self._indices = {name: index for index, name in enumerate(self.names)}
        self._slots, self._sample = list(slots.values()), sample
        counts = np.zeros((len(sample.ids), len(self.names)))
        np.add.at(counts, sample.groups, self.find_present_keys(sample.values, sample.key_sets))
        # The key set of a row from format 1, or of an evicted signature, is unknown.
        self._keyed_sizes = np.bincount(
            sample.groups[sample.key_sets.indices >= 0], minlength=len(sample.ids)
        )
        has_slot = np.arange(len(self.names)) < len(slots)
        sizes = np.where(has_slot, sample.sizes[:, None], self._keyed_sizes[:, None])
        self.rates = counts / np.maximum(sizes, 1)
        min_rates, max_rates = 0.25 / (sizes + 0.5), 1 - 0.25 / (sizes + 0.5)
        ranges, novelty_rates = sample.ranges[:, :, self._slots], sample.novelty_rates[:, None]
        is_sampled = sample.sizes[:, None] > 0
        is_never_present = is_sampled & (ranges[:, LOW] > ranges[:, HIGH])
        is_never_missing = is_sampled & (ranges[:, HAS_MISSING] == 0)
        min_rates[:, has_slot] = np.where(is_never_present, novelty_rates, min_rates[:, has_slot])
        max_rates[:, has_slot] = np.where(is_never_missing, 1 - novelty_rates, max_rates[:, has_slot])
        self._smoothed_rates = np.clip(self.rates, min_rates, max_rates)

    def find_present_keys(self, values: FloatArray, key_sets: KeySets) -> BoolArray:
        """The key set of a log message has only its template, so the values are read too."""
        distinct, indices = np.unique(key_sets.indices, return_inverse=True)
        patterns = np.zeros((len(distinct), len(self.names)), np.bool_)
        for row, index in enumerate(distinct.tolist()):
            patterns[
                row, [self._indices[key] for key in key_sets.distinct[index] if key in self._indices]
            ] = True
        has_key = patterns[indices]
        has_key[:, : len(self._slots)] |= ~np.isnan(values[:, self._slots])
        return has_key

    def compute_costs(self, has_key: BoolArray) -> Costs:
        rates = self._smoothed_rates
        costs = np.where(has_key[:, None], -np.log(rates), -np.log1p(-rates))
        return costs, costs + np.log(np.maximum(rates, 1 - rates))

    def list_unknown_keys(self, keys: KeySet, index: int) -> list[str]:
        """Return those of `keys` that no sampled event has."""
        return sorted(_remove_tokens(keys) - self._indices.keys()) if self._keyed_sizes[index] else []

    def get_unknown_surprise(self, index: int) -> float:
        return -math.log(self._sample.novelty_rates[index])

    def get_rate(self, name: str, index: int) -> float:
        return float(self.rates[index, self._indices[name]]) if name in self._indices else 0.0


def _summarize_clusters(matrix: FloatArray, sample: ClusterRows) -> FloatArray:
    """Return statistics x clusters x columns."""
    return np.stack(list(map(_summarize_columns, np.split(matrix, sample.sizes.cumsum()[:-1]))), axis=1)


def _summarize_columns(matrix: FloatArray) -> FloatArray:
    """Return each column's minimum, median, maximum and standard deviation, or NaN if it has no value."""
    statistics, counts = np.full((4, matrix.shape[1]), np.nan), (~np.isnan(matrix)).sum(axis=0)
    if len(columns := np.flatnonzero(counts)):
        ordered, last = np.sort(matrix[:, columns], axis=0), counts[columns] - 1
        statistics[:3, columns] = np.take_along_axis(ordered, np.array([0 * last, last // 2, last]), axis=0)
        statistics[3, columns] = np.nanstd(ordered, axis=0)
    return statistics


def _read_codes(field: Field, values: FloatArray) -> FloatArray:
    """A template's code is the id that it has been merged into."""
    codes = values[:, field.slot].copy()
    if isinstance(field.converter, TemplateConverter):
        is_present = ~np.isnan(codes)
        codes[is_present] = list(
            map(field.converter.model.resolve, decode_template_ids(codes[is_present]).tolist())
        )
    return codes


def _remove_tokens(keys: Iterable[str]) -> KeySet:
    return frozenset(key for key in keys if not key.startswith(TOKEN_PREFIX))
