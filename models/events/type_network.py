"""Assigns each event to a type by its key set, and periodically groups the key sets again."""

import math
from collections import Counter
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
lazy from scipy.cluster import hierarchy
lazy from scipy.spatial import distance

from ..arrays import BoolArray, FloatArray, IntArray
from ..clusterer.tree import Cut
from ..fields.key_sets import TOKEN_PREFIX, KeySet, KeySets
from ..persistence import State, read_state
from ..statistics.ranges import create_ranges
from .resonance import FLEXIBLE_VIGILANCE, STRICT_VIGILANCE, Patterns, compute_overlaps, find_templates
from .sample import SampledRows
from .signatures import SignatureTable
from .templates import NO_TEMPLATE, TypeTemplates, select_tokens
from .type_evidence import (
    MIN_EVIDENCE_EVENTS,
    ValueSample,
    find_discriminators,
    find_lossy_signatures,
    find_type_slot,
    weigh_keys,
)

MAX_TYPES = 1000
MAX_VARIANTS = 768  # Signatures that are not templates. Further key sets are matched each time they occur.
RETAINED_FRACTION = 0.75  # Of either limit, after an eviction.
REVIEW_EVENTS_PER_SIGNATURE = 2  # Between two reviews, whose cost grows with the table.
NO_TYPE = -1


class TypeAssignments(NamedTuple):
    types: IntArray
    signature_ids: IntArray  # -1 for an event of no type.
    new_type_rows: list[int]  # The first event of each new type.


class Regrouping(NamedTuple):
    """Type numbers. A type that is in neither mapping and has no signature was evicted."""

    survivors: dict[int, int]  # For each type that was merged.
    parents: dict[int, int]  # For each type that was split off.


@lru_cache(maxsize=1024)
def _add_token(keys: KeySet, token: str | None) -> KeySet:
    return keys | {token} if token else keys


class TypeNetwork:
    def __init__(self) -> None:
        self.table = SignatureTable()
        self.templates = TypeTemplates.create_empty()
        self.next_type = 0
        self.reviewed_at = 0
        self.type_slot: int | None = None  # Of a field that names the types, even those with equal keys.
        self.is_at_limit = False

    def assign_types(self, key_sets: KeySets, values: FloatArray) -> IntArray:
        """Return each event's type, or NO_TYPE. Does not modify the network."""
        key_sets = self._add_type_tokens(key_sets, values)
        rows = self._look_up_rows(key_sets)
        for position in np.flatnonzero(rows < 0).tolist():
            keys = key_sets.distinct[key_sets.indices[position]]
            rows[position] = self.templates.find_template(keys, values[position])
            # A query often names only some fields.
            if rows[position] < 0 and len(self.templates.rows) == 1 and keys <= self.templates.weights.keys():
                rows[position] = self.templates.rows[0]
        return np.append(self.table.records["type"], NO_TYPE)[rows]

    def look_up_types(self, key_sets: KeySets) -> IntArray:
        """Return the type of each key set that is in the table, and NO_TYPE for the others."""
        return np.append(self.table.records["type"], NO_TYPE)[self._look_up_rows(key_sets)]

    def learn_types(
        self, key_sets: KeySets, values: FloatArray, first_event: int, cut: Cut
    ) -> TypeAssignments:
        """Assign consecutive events. One that resonates with no template starts a type."""
        table, templates, new_type_rows = self.table, self.templates, []
        key_sets = self._add_type_tokens(key_sets, values)
        rows = self._look_up_rows(key_sets)
        counted_rows = rows.copy()
        for position in np.flatnonzero(rows < 0).tolist():
            keys, event = key_sets.distinct[key_sets.indices[position]], first_event + position
            if (row := table.rows_by_key_set.get(keys)) is None:
                is_forced = (
                    len(set(table.records["type"])) >= cut.target_clusters if cut.target_clusters else False
                )
                row = templates.find_template(keys, values[position], is_forced=is_forced)
                if row == NO_TEMPLATE and len(templates.rows) < MAX_TYPES:
                    row = table.add_signature(keys, self.next_type, event)
                    templates.add_template(row, keys, values[position, templates.discriminators])
                    self.next_type += 1
                    new_type_rows.append(position)
                elif row != NO_TEMPLATE and len(table) - len(templates.rows) < MAX_VARIANTS:
                    row = table.add_signature(keys, int(table.records["type"][row]), event)
                else:
                    self.is_at_limit |= row == NO_TEMPLATE
                    rows[position] = row
                    continue
            rows[position] = counted_rows[position] = row
        table.count_events(counted_rows, values, first_event)
        types, ids = (np.append(table.records[name], -1)[rows] for name in ("type", "id"))
        return TypeAssignments(types, ids, new_type_rows)

    def fit_types(self, key_sets: KeySets, values: FloatArray, cut: Cut) -> TypeAssignments:
        """Learn a stream's first events as one batch. Types are numbered from the commonest."""
        rows = self._fill_table(key_sets, values)
        if not any(map(select_tokens, self.table.key_sets)):
            self.type_slot = find_type_slot(self.table.get_constants(), self.table.records["count"])
        if self.type_slot is not None:
            rows = self._fill_table(self._add_type_tokens(key_sets, values), values)
        table = self.table
        groups = self._group_signatures(cut, ValueSample(rows, values), np.zeros(len(table), np.bool_))
        ranks = np.argsort(np.argsort(-np.bincount(groups, table.records["count"]), kind="stable"))
        table.records["type"] = ranks[groups]
        self.next_type, self.reviewed_at = int(ranks[groups].max()) + 1, len(values)
        return TypeAssignments(table.records["type"][rows], table.records["id"][rows], [])

    def merge_signatures(self, keys: KeySet, retired_keys: KeySet) -> tuple[int, int] | None:
        """Return the types of both key sets if they differed. The next review drops the retired one."""
        rows = [self.table.rows_by_key_set.get(item, -1) for item in (keys, retired_keys)]
        if min(rows) < 0:
            return None
        records, (survivor, merged) = self.table.records, self.table.records["type"][rows].tolist()
        records["count"][rows] = records["count"][rows].sum(), 0
        records["type"][records["type"] == merged] = survivor
        return None if survivor == merged else (survivor, merged)

    def is_review_due(self, event_count: int) -> bool:
        """Evidence changes when a key set is new or has become frequent, and each time the stream doubles."""
        new_count = event_count - self.reviewed_at
        is_young = self.table.records["first_event"] >= self.reviewed_at - new_count
        is_affordable = new_count >= REVIEW_EVENTS_PER_SIGNATURE * len(self.table)
        return new_count >= self.reviewed_at or (is_affordable and bool(is_young.any()))

    def review_types(self, event_count: int, cut: Cut, sampled: SampledRows) -> Regrouping:
        """Group the signatures again. Each group continues the type that most of its events had."""
        self._evict_signatures()
        records = self.table.records
        is_unproven = (records["first_event"] >= self.reviewed_at) & (records["count"] < MIN_EVIDENCE_EVENTS)
        sample = ValueSample(self.table.find_rows(sampled.signature_ids), sampled.values)
        groups = self._group_signatures(cut, sample, is_unproven & ~self._find_template_rows())
        self.reviewed_at = event_count
        overlap = Counter[tuple[int, int]]()
        for *pair, count in zip(
            records["type"].tolist(), groups.tolist(), records["count"].tolist(), strict=True
        ):
            overlap[pair[0], pair[1]] += count
        regrouping, types_by_group, placed = Regrouping({}, {}), dict[int, int](), set[int]()
        for (old_type, group), _ in overlap.most_common():
            if old_type not in placed:
                placed.add(old_type)
                if types_by_group.setdefault(group, old_type) != old_type:
                    regrouping.survivors[old_type] = types_by_group[group]
        for (old_type, group), _ in overlap.most_common():
            if group not in types_by_group:
                types_by_group[group] = self.next_type
                regrouping.parents[self.next_type] = regrouping.survivors.get(old_type, old_type)
                self.next_type += 1
        records["type"] = [types_by_group[group] for group in groups.tolist()]
        return regrouping

    def link_types(self) -> tuple[list[int], list[tuple[int, int]]]:
        """Return the types, and the pairs that average linkage merges. Merge i makes node len(types) + i."""
        records, rows = self.table.records, np.array(self.templates.rows)
        types, indices = np.unique(records["type"][rows], return_index=True)
        if len(types) < 2:
            return types.tolist(), []
        linkage = self._link_signatures(self.table.build_key_matrix()[1][rows[indices]])
        return types.tolist(), [(int(first), int(second)) for first, second in linkage[:, :2]]

    def find_required_keys(self) -> dict[int, KeySet]:
        """Return the keys that all events of each type have."""
        required: dict[int, KeySet] = {}
        for type_number, keys in zip(self.table.records["type"].tolist(), self.table.key_sets, strict=True):
            required[type_number] = required.get(type_number, keys) & keys
        return required

    def find_type_keys(self) -> KeySet:
        """Return the keys that some types require and others do not."""
        required = self.find_required_keys().values()
        return KeySet().union(*required) - KeySet.intersection(*required)

    def count_missing_keys(self, names: set[str]) -> int:
        """Return how often an event lacked one of `names` that other events of its type have."""
        records, keys_by_type = self.table.records, dict[int, KeySet]()
        for number, keys in zip(records["type"].tolist(), self.table.key_sets, strict=True):
            keys_by_type[number] = keys_by_type.get(number, KeySet()) | (keys & names)
        signatures = zip(
            records["type"].tolist(), records["count"].tolist(), self.table.key_sets, strict=True
        )
        return sum(count * len(keys_by_type[number] - keys) for number, count, keys in signatures)

    def has_all_keys(self, number: int) -> bool:
        pairs = list(zip(self.table.records["type"].tolist(), self.table.key_sets, strict=True))
        own_keys = KeySet().union(*(keys for type_number, keys in pairs if type_number == number))
        return all(keys <= own_keys for _, keys in pairs)

    def clear_slot(self, slot: int) -> None:
        self.table.ranges[:, :, slot : slot + 1] = create_ranges(1, 1)
        self.templates.clear_slot(slot)
        self.type_slot = None if slot == self.type_slot else self.type_slot

    def _fill_table(self, key_sets: KeySets, values: FloatArray) -> IntArray:
        """Start a new table from these events, and return each one's row in it."""
        table = self.table = SignatureTable()
        for position in np.sort(np.unique(key_sets.indices, return_index=True)[1]).tolist():
            if (keys := key_sets.distinct[key_sets.indices[position]]) not in table.rows_by_key_set:
                table.add_signature(keys, len(table), position)
        rows = self._look_up_rows(key_sets)
        table.count_events(rows, values, 0)
        return rows

    def _add_type_tokens(self, key_sets: KeySets, values: FloatArray) -> KeySets:
        if self.type_slot is None:
            return key_sets
        codes, code_indices = np.unique(values[:, self.type_slot], return_inverse=True)
        tokens = [None if math.isnan(code) else f"{TOKEN_PREFIX}{code!r}" for code in codes.tolist()]
        pairs, indices = np.unique(key_sets.indices * len(codes) + code_indices, return_inverse=True)
        distinct = [
            _add_token(key_sets.distinct[pair // len(codes)], tokens[pair % len(codes)])
            for pair in pairs.tolist()
        ]
        return KeySets(distinct, indices)

    def _look_up_rows(self, key_sets: KeySets) -> IntArray:
        rows = [self.table.rows_by_key_set.get(keys, -1) for keys in key_sets.distinct]
        return np.array(rows, np.int64).take(key_sets.indices)

    def _find_template_rows(self) -> BoolArray:
        return np.isin(np.arange(len(self.table)), self.templates.rows)

    def _evict_signatures(self) -> None:
        """At a limit, remove the variants, or the types, that were seen least recently."""
        records, is_template = self.table.records, self._find_template_rows()
        is_kept = records["count"] > 0
        if (~is_template).sum() >= MAX_VARIANTS:
            newest_first = np.argsort(-records["last_event"], kind="stable")
            is_kept[newest_first[~is_template[newest_first]][int(RETAINED_FRACTION * MAX_VARIANTS) :]] = False
        if is_template.sum() >= MAX_TYPES:
            types = records["type"][np.argsort(-records["last_event"], kind="stable")].tolist()
            is_kept &= np.isin(
                records["type"], list(dict.fromkeys(types))[: int(RETAINED_FRACTION * MAX_TYPES)]
            )
        if not is_kept.all():
            self.table.retain_rows(is_kept)
            self.templates.rows = np.flatnonzero(is_template[is_kept]).tolist()

    def _group_signatures(self, cut: Cut, sample: ValueSample, keeps_type: BoolArray) -> IntArray:
        """Replace the templates, and return each signature's group."""
        table, records = self.table, self.table.records
        names, has_key = table.build_key_matrix()
        is_token = np.array([name.startswith(TOKEN_PREFIX) for name in names], np.bool_)
        weights, is_flexible = weigh_keys(has_key | is_token, records, sample)
        vigilances = np.where(
            has_key[:, is_flexible].any(axis=1) | find_lossy_signatures(table),
            FLEXIBLE_VIGILANCE,
            STRICT_VIGILANCE,
        )
        weights[is_token] = 0
        counts, constants = records["count"].copy(), table.get_constants()
        discriminators = find_discriminators(constants, counts)
        token_codes: dict[KeySet, int] = {}
        tokens = [token_codes.setdefault(select_tokens(keys), len(token_codes)) for keys in table.key_sets]
        patterns = Patterns(
            compute_overlaps(has_key, weights),
            has_key.sum(axis=1),
            np.ascontiguousarray(np.column_stack([tokens, constants[:, discriminators]]), np.float64),
            counts,
            vigilances,
        )
        winners = find_templates(patterns)
        order = np.argsort(counts, kind="stable")
        commonest_rows = dict(zip(records["type"][order].tolist(), order.tolist(), strict=True))
        for row in np.flatnonzero(keeps_type).tolist():
            winners[winners == row] = winners[row] = winners[commonest_rows[records["type"][row]]]
        rows, groups = np.unique(winners, return_inverse=True)
        self.templates = TypeTemplates(dict(zip(names, weights.tolist(), strict=True)), discriminators)
        template_vigilances = np.full(len(rows), STRICT_VIGILANCE)
        np.minimum.at(template_vigilances, groups, vigilances)
        for row, vigilance in zip(rows.tolist(), template_vigilances.tolist(), strict=True):
            self.templates.add_template(row, table.key_sets[row], constants[row, discriminators], vigilance)
        return self._cut_templates(has_key[rows], cut)[groups]

    def _cut_templates(self, has_key: BoolArray, cut: Cut) -> IntArray:
        """Return each template's group. The coarse cut is at the largest gap between two merge heights."""
        is_coarse = cut.granularity == "coarse" and not cut.target_clusters and len(has_key) > 2
        if not (is_coarse or len(has_key) > (cut.target_clusters or len(has_key))):
            return np.arange(len(has_key))
        linkage = self._link_signatures(has_key)
        group_count = cut.target_clusters or 2 + int(np.diff(linkage[:, 2])[::-1].argmax())
        return np.asarray(hierarchy.cut_tree(linkage, group_count).ravel(), np.int64)

    def _link_signatures(self, has_key: BoolArray) -> FloatArray:
        overlaps = compute_overlaps(has_key, (~has_key.all(axis=0)).astype(np.int64)) + 0.5
        distances = 1 - overlaps / (overlaps.diagonal() + overlaps.diagonal()[:, None] - overlaps)
        return np.asarray(hierarchy.linkage(distance.squareform(distances, checks=False), "average"))

    def to_state(self) -> State:
        return {
            "signatures": self.table.to_state(),
            "templates": self.templates.to_state(),
            "type_slot": self.type_slot,
            "next_type": self.next_type,
            "reviewed_at": self.reviewed_at,
            "is_at_limit": self.is_at_limit,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        network = cls()
        with read_state(state, "type network") as stored:
            network.table = SignatureTable.from_state(stored["signatures"])
            network.templates = TypeTemplates.from_state(stored["templates"], network.table)
            network.next_type, network.reviewed_at = stored["next_type"], stored["reviewed_at"]
            network.type_slot = stored["type_slot"]
            network.is_at_limit = stored["is_at_limit"]
        return network
