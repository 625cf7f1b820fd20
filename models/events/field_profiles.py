"""Each field's statistics in each cluster, compared with the other clusters."""

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ..arrays import BoolArray, FloatArray, IntArray
from ..fields import Column, Field, Role, Schema
from ..fields.converters import CategoryConverter, LengthConverter, NumberConverter, TagConverter
from ..fields.field import NUMERIC_ROLES
from ..statistics.ranges import HAS_MISSING, HIGH, LOW
from . import descriptions
from .descriptions import OTHER_VALUES
from .feature_importance import OneVsRest
from .sample import SampledRows
from .signatures import SignatureTable

MAX_NUMERIC_FIELDS = 64  # Of wider events, the columns that differ most between clusters are profiled.
MAX_LISTED_VALUES = 8  # For each category.
MIN_EXPECTED_RATE = 0.5  # A field that a cluster lacks is listed if this share of the other events has it.


class FieldProfile(msgspec.Struct, gc=False):
    name: str
    role: str
    summary: str
    distinction: float  # The importance: 0 if distributed like the rest, 1 if the values never overlap.
    missing: float
    typical: float | str | None = None
    low: float | None = None
    high: float | None = None
    shares: dict[str, float] = {}


class ScoredProfile(msgspec.Struct, gc=False):
    profile: FieldProfile
    rest_rate: float  # The share of the other clusters' events that have the field.
    specificity: float = 0.0  # The rate of the commonest value in the cluster, less its rate in the rest.


class _Presence(NamedTuple):
    """Fields x groups."""

    counts: IntArray
    rates: FloatArray
    rest_rates: FloatArray
    is_constant: BoolArray  # Every event of the cluster, sampled or not, has the same value.


class FieldProfiler:
    """`rows` are sampled events. `ranges` are exact, with one entry for each group of `comparison`."""

    def __init__(
        self, comparison: OneVsRest, rows: SampledRows, ranges: FloatArray, table: SignatureTable
    ) -> None:
        self._comparison, self._values, self._ranges = comparison, rows.values, ranges
        self._table, self._signature_ids = table, rows.signature_ids
        self._has_value = ~np.isnan(rows.values)
        self._profiles: list[list[ScoredProfile]] = [[] for _ in ranges]

    def profile_fields(self, schema: Schema) -> list[list[ScoredProfile]]:
        """Return the profiles of each group, numbers first."""
        fields_by_name = {field.name: field for field in schema.converted_fields}
        # Beside a text, a vector is its embedding, whose components mean nothing to a reader.
        roles = NUMERIC_ROLES - {Role.VECTOR} if schema.text_path else NUMERIC_ROLES
        columns = self._select_numeric_columns([item for item in schema.columns if item.role in roles])
        self._profile_numbers(columns, [fields_by_name[column.field] for column in columns])
        categories = [
            item for item in schema.converted_fields if isinstance(item.converter, CategoryConverter)
        ]
        if categories:
            self._profile_categories(sorted(categories, key=lambda field: not field.used))
        return self._profiles

    def _select_numeric_columns(self, columns: list[Column]) -> list[Column]:
        """Return at most MAX_NUMERIC_FIELDS, ranked by standardized mean difference in any cluster."""
        if len(columns) <= MAX_NUMERIC_FIELDS:
            return columns
        values, comparison = self._values[:, [column.slot for column in columns]], self._comparison
        is_present = ~np.isnan(values)
        values = np.where(is_present, values, 0)
        values = (values - values.sum(axis=0) / np.maximum(is_present.sum(axis=0), 1)) * is_present
        z_scores = values / np.maximum(values.std(axis=0), 1e-300)
        sums = np.add.reduceat(z_scores, np.cumsum(comparison.sizes) - comparison.sizes)
        best_ranks = np.argsort(np.argsort(-abs(sums), axis=1), axis=1).min(axis=0)
        return [
            columns[index] for index in np.sort(np.argsort(best_ranks, kind="stable")[:MAX_NUMERIC_FIELDS])
        ]

    def _compute_presence(self, fields: list[Field], slots: list[int]) -> _Presence:
        # An event that came before its field had a role has the key, though no value was stored.
        is_present = self._table.find_keys(self._signature_ids, [field.name for field in fields])
        is_present |= self._has_value.take(slots, axis=1)
        counts = self._comparison.count_rows(is_present)
        rates, rest_rates = self._comparison.compute_rates(counts)
        low, high, has_missing = (self._ranges[:, item, slots].T for item in (LOW, HIGH, HAS_MISSING))
        return _Presence(counts, rates, rest_rates, (low == high) & (has_missing == 0) & (rates == 1))

    def _profile_numbers(self, columns: list[Column], fields: list[Field]) -> None:
        slots = [column.slot for column in columns]
        presence = self._compute_presence(fields, slots)
        distances, quantiles = np.empty(presence.rates.shape), np.empty((*presence.rates.shape, 3))
        for index, values in enumerate(np.ascontiguousarray(self._values.take(slots, axis=1).T)):
            (rows,) = (~np.isnan(values)).nonzero()
            distances[index], quantiles[index] = self._comparison.compare_numbers(rows, values[rows])
        importances = self._comparison.compute_importances(distances, presence.rates, presence.rest_rates)
        cells = (~np.isnan(quantiles[:, :, 0])).nonzero()
        for index, group, (low, median, high), importance, _, rate, rest_rate, is_constant in _list_cells(
            cells, quantiles, importances, *presence
        ):
            field = fields[index]
            summary = descriptions.summarize_number(
                low,
                median,
                high,
                is_constant=is_constant,
                is_integer=field.is_integer,
                cycle=field.cycle,
                unit=_get_unit(field),
            )
            if field.cycle:
                low, median, high = map(field.cycle.wrap_value, (low, median, high))
            summary = f"length {summary}" if isinstance(field.converter, LengthConverter) else summary
            summary = descriptions.add_missing_rate(summary, 1 - rate)
            statistics = importance, round(1 - rate, 4), median, low, high
            profile = FieldProfile(columns[index].name, field.role.value, summary, *statistics)
            self._profiles[group].append(ScoredProfile(profile, rest_rate))
        self._add_absences([column.name for column in columns], fields, slots, importances, presence)

    def _profile_categories(self, fields: list[Field]) -> None:
        slots, roles = [field.slot for field in fields], [field.role.value for field in fields]
        labels = list(map(_list_labels, fields))
        are_tags = [isinstance(field.converter, TagConverter) for field in fields]
        presence = self._compute_presence(fields, slots)
        distances, entries, entry_shares = self._comparison.compare_categories(
            self._values,
            np.array(slots),
            np.array(list(map(len, labels))),
            np.array(are_tags),
            presence.counts,
        )
        importances = self._comparison.compute_importances(distances, presence.rates, presence.rest_rates)
        # The entries of one field in one group are consecutive.
        starts = np.flatnonzero(np.diff(entries[:, 0] * len(self._ranges) + entries[:, 1], prepend=-1))
        codes, (insides, outsides) = entries[:, 2].tolist(), entry_shares.T.tolist()
        cells = _list_cells(
            (entries[starts, 0], entries[starts, 1]),
            importances,
            (1 - presence.rates).round(4),
            *presence[1:],
        )
        for (start, end), cell in zip(pairwise([*starts.tolist(), len(codes)]), cells, strict=True):
            index, group, importance, missing_rate, rate, rest_rate, is_constant = cell
            inside, first_label = insides[start], labels[index][codes[start]]
            if inside == 1 and not are_tags[index]:  # As in most cells of a log.
                summary = descriptions.summarize_single_value(first_label, is_constant)
                listed = {first_label: 1.0}
            else:
                names = list(map(labels[index].__getitem__, codes[start:end]))
                summary, listed = _summarize_values(
                    names, insides[start:end], outsides[start:end], are_tags[index], is_constant
                )
            typical, specificity = first_label if inside else None, 0.0
            if typical and typical != OTHER_VALUES:
                specificity = rate * inside - rest_rate * outsides[start]
            summary = descriptions.add_missing_rate(summary, 1 - rate)
            statistics = importance, missing_rate, typical
            profile = FieldProfile(fields[index].name, roles[index], summary, *statistics, shares=listed)
            self._profiles[group].append(ScoredProfile(profile, rest_rate, specificity))
        self._add_absences([field.name for field in fields], fields, slots, importances, presence)

    def _add_absences(
        self,
        names: list[str],
        fields: list[Field],
        slots: list[int],
        importances: FloatArray,
        presence: _Presence,
    ) -> None:
        cells = ((presence.rates == 0) & (presence.rest_rates >= MIN_EXPECTED_RATE)).nonzero()
        lows = self._ranges[:, LOW, slots].T
        for index, group, importance, rest_rate, low in _list_cells(
            cells, importances, presence.rest_rates, lows
        ):
            summary = "always missing" if low == np.inf else "mostly missing"
            profile = FieldProfile(names[index], fields[index].role.value, summary, importance, 1.0)
            self._profiles[group].append(ScoredProfile(profile, rest_rate))


def _summarize_values(
    labels: list[str], insides: list[float], outsides: list[float], are_tags: bool, is_constant: bool
) -> tuple[str, dict[str, float]]:
    """Return the summary and the listed shares, from each label's share inside and outside of a group."""
    shares = {label: share for label, share in zip(labels, insides, strict=True) if share}
    summarize = descriptions.summarize_tags if are_tags else descriptions.summarize_category
    summary = summarize(shares, dict(zip(labels, outsides, strict=True)), is_constant=is_constant)
    return summary, {label: round(shares[label], 4) for label in islice(shares, MAX_LISTED_VALUES)}


def _list_cells(cells: tuple[IntArray, ...], *tables: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Yield the field index and the group of each of `cells`, and its item of each of `tables`."""
    return zip(*(array.tolist() for array in (*cells, *(table[cells] for table in tables))), strict=True)


def _list_labels(field: Field) -> list[str]:
    """Return the labels by the codes of `compare_categories`. Tags have at least one, to get an entry."""
    assert isinstance(field.converter, CategoryConverter)
    labels = field.converter.labels
    return (
        (labels or [OTHER_VALUES]) if isinstance(field.converter, TagConverter) else [OTHER_VALUES, *labels]
    )


def _get_unit(field: Field) -> str:
    if field.start_path:
        return "s"
    return field.converter.unit if isinstance(field.converter, NumberConverter) else ""
