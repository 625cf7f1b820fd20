"""Cluster profiles and descriptions, of the events that were assigned to each cluster."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from ..fields import Schema
from ..fields.converters import CategoryConverter
from ..fields.field import NUMERIC_ROLES, Role
from ..statistics.ranges import widen_ranges
from . import descriptions
from .feature_importance import OneVsRest
from .field_profiles import FieldProfile, FieldProfiler, ScoredProfile
from .model import EventModel
from .phrases import PhraseSelector
from .redundancy import RedundantFieldFilter
from .sample import EMPTY_STRATUM, SampledRows, Stratum, concatenate_rows
from .summaries import describe_clusters
from .text_profiles import profile_texts
from .trends import Trend

MAX_PROFILED_FIELDS = 128
# The model's centre is more precise than a sample's median. Further from it than this fraction of the
# 5% to 95% range, the cluster has moved, and the centre is not that of the period.
MAX_CENTER_SHIFT = 0.125
_CANONICAL_JSON = re.compile(r"true|false|-?(0|[1-9][0-9]{0,14})(\.[0-9]*[1-9])?")


class Profile(msgspec.Struct):
    description: str
    share: float  # Of the events of the period that the description names.
    center: dict[str, float | str | bool | None]
    trend: Trend | Literal["dormant"]
    fields: list[FieldProfile]  # In descending order of importance.
    examples: list[bytes]


class RowGroup(NamedTuple):
    """The `rows` of a cluster's `stratum` to profile. `share` is of the events of `period`."""

    cluster: int
    stratum: Stratum
    rows: SampledRows
    share: float
    rest_share: float  # Its weight when another group is compared with the rest.
    period: str
    center: Mapping[str, float] = frozendict()  # The model's.
    is_current: bool = False  # Whether `center` is that of `period`.
    trend: Trend | Literal["dormant"] = "steady"


def profile_clusters(
    schema: Schema, model: EventModel, *, covers_all_events: bool, min_dormant_share: float = 0.0
) -> dict[int, Profile]:
    """Return a profile for each live cluster, and each dormant one with `min_dormant_share` of all events.

    A live cluster's profile is of its recent events, unless `covers_all_events`.
    """
    sample, (live, dormant) = model.get_settled_sample(), describe_clusters(model)
    min_count = max(min_dormant_share * model.n_events, 1)
    clusters = [*live.values(), *(cluster for cluster in dormant.values() if cluster.count >= min_count)]
    trends, groups = _classify_trends(model, sample.strata, live), []
    for cluster in clusters:
        stratum, is_live = sample.strata.get(cluster.id, EMPTY_STRATUM), cluster.id in live
        if is_recent := is_live and not covers_all_events:
            rows, share, period = stratum.get_recent_rows(sample.capacity), cluster.share, "recent events"
        else:
            rows, share = stratum.get_uniform_rows(), cluster.count / model.n_events
            period = "all events" if is_live else "all events, none lately"
        rows, rest_share = rows if len(rows.values) else stratum.rows, share * (is_live or covers_all_events)
        trend: Trend | Literal["dormant"] = trends.get(cluster.id, "dormant")
        groups.append(
            RowGroup(cluster.id, stratum, rows, share, rest_share, period, cluster.center, is_recent, trend)
        )
    return dict(zip((cluster.id for cluster in clusters), profile_groups(schema, model, groups), strict=True))


def profile_groups(schema: Schema, model: EventModel, groups: Sequence[RowGroup]) -> list[Profile]:
    """Return a profile of each group, which says how it differs from the others."""
    sampled = {index: group for index, group in enumerate(groups) if len(group.rows.values)}
    fields_by_index, redundancy_filter = _profile_fields(schema, model, sampled)
    texts_by_index = profile_texts(schema, model, {index: group.rows for index, group in sampled.items()})
    selector, fields, phrases = PhraseSelector(schema, model, redundancy_filter), [], []
    for index, group in enumerate(groups):
        # Rounding leaves near-ties in schema order, so numbers come first and the order is stable.
        scored = sorted(
            fields_by_index.get(index, []),
            key=lambda item: (
                _rank_importance(item.profile.distinction),
                item.profile.name in selector.unread_names,
            ),
        )
        text = texts_by_index.get(index)
        phrases.append(selector.select_phrases(group.cluster, scored, text.phrase if text else None))
        profiles = [*([text.field] if text else []), *(item.profile for item in scored)]
        fields.append(profiles[:MAX_PROFILED_FIELDS])
    selector.add_distinctions([group.cluster for group in groups], phrases, fields)
    cyclic_names = {field.name for field in schema.converted_fields if field.cycle}
    embedded_prefixes = tuple(f"{item.name}[" for item in schema.converted_fields if item.role is Role.TEXT)

    def create_profile(index: int, group: RowGroup) -> Profile:
        center = {
            name: value
            for name, value in group.center.items()
            if name not in cyclic_names and not name.startswith(embedded_prefixes)
        }
        return Profile(
            descriptions.describe_cluster(group.share, phrases[index], group.period),
            group.share,
            _build_center(fields[index], center, is_current=group.is_current),
            group.trend,
            fields[index],
            [example for _, example in sorted(group.stratum.examples.items()) if example],
        )

    return [create_profile(index, group) for index, group in enumerate(groups)]


@lru_cache(maxsize=1024)  # An importance has three decimals, and `round` is slow.
def _rank_importance(importance: float) -> float:
    return -round(importance, 1)


def _profile_fields(
    schema: Schema, model: EventModel, groups_by_index: Mapping[int, RowGroup]
) -> tuple[dict[int, list[ScoredProfile]], RedundantFieldFilter]:
    if not (groups := groups_by_index.values()):
        return {}, RedundantFieldFilter(np.zeros((0, 0)), {}, {})
    rows, table = concatenate_rows((group.rows for group in groups), schema.width), model.network.table
    indices = np.repeat(np.arange(len(groups)), [len(group.rows.values) for group in groups])
    comparison = OneVsRest(indices, np.array([group.rest_share for group in groups]))
    ranges = np.concatenate([widen_ranges(group.stratum.ranges, rows.values.shape[1]) for group in groups])
    profiler = FieldProfiler(comparison, rows, ranges, table)
    redundancy_filter = RedundantFieldFilter(
        rows.values,
        numeric_slots={column.name: column.slot for column in schema.columns if column.role in NUMERIC_ROLES},
        category_slots={
            field.name: field.slot
            for field in schema.converted_fields
            if isinstance(field.converter, CategoryConverter)
        },
    )
    return dict(zip(groups_by_index, profiler.profile_fields(schema), strict=True)), redundancy_filter


def _classify_trends(
    model: EventModel, strata: Mapping[int, Stratum], live: Collection[int]
) -> dict[int, Trend]:
    # A split or a merge changes a share in one step, which is not a trend.
    starts = {
        cluster: change.event
        for change in model.ledger.changes
        if change.kind in ("split", "merged")
        for cluster in change.clusters
    }
    counts = {label: stratum.count for label, stratum in strata.items()}
    return {
        cluster: model.history.classify_trend(cluster, model.n_events, counts, starts.get(cluster, 0))
        for cluster in live
    }


def _build_center(
    fields: list[FieldProfile], model_center: Mapping[str, float], *, is_current: bool
) -> dict[str, Any]:
    center: dict[str, Any] = dict(model_center)
    for field in fields:
        if field.low is not None and field.high is not None and isinstance(field.typical, float):
            shift = abs(center.get(field.name, np.inf) - field.typical)
            if not (is_current and field.name in center) and shift >= MAX_CENTER_SHIFT * (
                field.high - field.low
            ):
                center[field.name] = field.typical
        elif field.role != "tags":
            center[field.name] = restore_json_type(field.typical)
    return {name: center[name] for name in sorted(center, key=str.casefold)}


@lru_cache(maxsize=4096, typed=True)
def restore_json_type(value: float | str | None) -> float | str | bool | None:
    """Convert a category label to a number or a boolean, if it is the canonical JSON text of one."""
    if isinstance(value, str) and _CANONICAL_JSON.fullmatch(value):
        return msgspec.json.decode(value, type=bool | int | float)
    return value
