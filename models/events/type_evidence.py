"""Which keys and categories mark an event's type.

Keys that always occur together are one group. A group marks a type if it excludes another group, or if its
events have other values than the events without it. It is optional if it combines freely with other groups. A
category marks a type if it is constant for nearly every key set.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import BoolArray, FloatArray, IntArray
from .signatures import SignatureTable

MAX_WEIGHT = 100  # Weights are integers, so that their sums are exact in any order.
MIN_EVIDENCE_EVENTS = 16  # Fewer cannot show that a group is independent of the others.
MAX_TESTED_GROUPS = 512  # The most frequent ones. This bounds the time of a review.
LOG_ERROR_RATE = -4.0  # Of taking one independent group for a dependent one: about 2%.
MIN_CROSSING_EVENTS = 3  # In each cell of two groups' 2 x 2 table. One malformed event is no evidence.
# With this many single keys that mark types, any key is presumed to mark one until it has that many events.
MIN_MARKING_KEYS, MIN_OVERRULING_EVENTS = 5, 64
# Kolmogorov-Smirnov: the critical value for a level of 1e-5, and the smallest distance that matters.
KS_CRITICAL_VALUE, MIN_KS_DISTANCE = 2.5, 0.25
MIN_LOST_KEYS = 2
MIN_CONSTANT_EVENTS = 8  # Fewer cannot show that a value is constant.
MAX_VOTING_EVENTS = 64  # So that two common types do not outvote all others.
MIN_CONSTANT_FRACTION = 0.75
MIN_TYPE_CODES, MIN_TYPE_SLOT_PRESENCE = 3, 0.9


class ValueSample(NamedTuple):
    signature_rows: IntArray  # -1 if evicted.
    values: FloatArray


class KeyEvidence(NamedTuple):
    weights: IntArray  # The share of events that lack the key, or 0 if it is optional.
    is_flexible: BoolArray  # The key belongs to some types only, and combines freely with other keys there.


def weigh_keys(has_key: BoolArray, records: np.ndarray, sample: ValueSample) -> KeyEvidence:
    if len(has_key) == 1:  # As for most models under `--by`. No event lacks a key.
        return KeyEvidence(np.ones(has_key.shape[1], np.int64), np.zeros(has_key.shape[1], np.bool_))
    counts = records["count"].astype(np.float64)
    _, first_keys, groups, group_sizes = np.unique(
        np.packbits(has_key, axis=0), axis=1, return_index=True, return_inverse=True, return_counts=True
    )
    has_group, groups = has_key[:, first_keys], groups.ravel()
    frequencies = counts @ has_group / counts.sum()
    tested = np.argsort(-frequencies, kind="stable")[:MAX_TESTED_GROUPS]
    is_optional, is_flexible = group_sizes == 1, np.zeros(len(group_sizes), np.bool_)
    is_optional[tested], is_flexible[tested] = _test_groups(
        has_group[:, tested], records, group_sizes[tested] == 1, sample
    )
    weights = np.ceil(MAX_WEIGHT * (1 - frequencies)).astype(np.int64).clip(1)
    return KeyEvidence(np.where(is_optional & (frequencies < 1), 0, weights)[groups], is_flexible[groups])


def _test_groups(
    has_group: BoolArray, records: np.ndarray, is_single: BoolArray, sample: ValueSample
) -> tuple[BoolArray, BoolArray]:
    """Return which groups are optional, and which are flexible."""
    counts, presence = records["count"].astype(np.float64), has_group.astype(np.float64)
    both = (presence.T * counts) @ presence
    totals, max_log_probability = both.diagonal().copy(), LOG_ERROR_RATE - math.log(len(both))
    with np.errstate(divide="ignore"):
        implies = (both == totals[:, None]) & (
            totals[:, None] * np.log(totals / counts.sum()) < max_log_probability
        )
    np.fill_diagonal(implies, False)
    # A group's scope is the events that have all that it implies, such as those of the type that it is in.
    in_scope = presence @ implies.T == implies.sum(axis=1)
    scope_totals, scope_counts = counts @ in_scope, (in_scope.T * counts) @ presence
    with np.errstate(divide="ignore"):
        excludes = (both == 0) & (
            totals[:, None] * np.log1p(-scope_counts / scope_totals[:, None]) < max_log_probability
        )
    # A key that was retired before another was introduced could not have occurred with it.
    first_events = np.where(has_group, records["first_event"][:, None], np.inf).min(axis=0)
    excludes &= np.where(has_group, records["last_event"][:, None], -1).max(axis=0)[:, None] > first_events
    is_exclusive = excludes.any(axis=1)

    absent_totals, only_other = scope_totals - totals, scope_counts - both
    cells = both, totals[:, None] - both, only_other, absent_totals[:, None] - only_other
    is_crossing = (np.minimum.reduce(cells) >= MIN_CROSSING_EVENTS).any(axis=1)
    is_scoped = implies.any(axis=1)
    has_marking_keys = np.count_nonzero(is_single & is_exclusive) >= MIN_MARKING_KEYS
    min_events = MIN_OVERRULING_EVENTS if has_marking_keys else MIN_EVIDENCE_EVENTS
    has_evidence = np.minimum(totals, absent_totals) >= min_events
    is_presumed_optional = is_single & (not has_marking_keys)
    is_lone = ~is_crossing & (is_scoped | (~is_single & implies.any(axis=0)))
    is_lone |= ~is_scoped & has_marking_keys  # It may cross only the keys of an envelope.
    is_optional = ~is_exclusive & np.where(has_evidence, ~is_lone, is_presumed_optional)
    # Groups of several keys that are nested in each other are dependent, whatever their values.
    is_nested = ~is_single & ((implies | implies.T) & ~is_exclusive & ~is_single).any(axis=1)
    for group in np.flatnonzero(~is_exclusive & has_evidence & is_lone & ~is_nested).tolist():
        (rows,) = (in_scope[sample.signature_rows, group] & (sample.signature_rows >= 0)).nonzero()
        has_keys = has_group[sample.signature_rows[rows], group]
        if MIN_EVIDENCE_EVENTS <= has_keys.sum() <= len(rows) - MIN_EVIDENCE_EVENTS:
            first, second = sample.values[rows[has_keys]], sample.values[rows[~has_keys]]
            is_optional[group] = not _have_different_values(first, second)
        else:
            is_optional[group] = is_presumed_optional[group]
    return is_optional, is_optional & is_crossing & is_scoped & has_evidence


def _have_different_values(first: FloatArray, second: FloatArray) -> bool:
    """Whether a two-sample Kolmogorov-Smirnov test rejects in any column."""
    lows = np.minimum(np.fmin.reduce(first), np.fmin.reduce(second))  # NaN unless both have a value.
    for column in np.flatnonzero(lows < np.maximum(np.fmax.reduce(first), np.fmax.reduce(second))).tolist():
        left, right = (np.sort(values[~np.isnan(values)]) for values in (first[:, column], second[:, column]))
        points = np.concatenate([left, right])
        distances = left.searchsorted(points, "right") / len(left) - right.searchsorted(
            points, "right"
        ) / len(right)
        limit = max(KS_CRITICAL_VALUE * math.sqrt(1 / len(left) + 1 / len(right)), MIN_KS_DISTANCE)
        if abs(distances).max() >= limit:
            return True
    return False


def find_lossy_signatures(table: SignatureTable) -> BoolArray:
    """Mark the key sets that also occur, more rarely, with one or another of their keys missing."""
    counts, is_lossy = table.records["count"], np.zeros(len(table), np.bool_)
    sizes = np.fromiter(map(len, table.key_sets), int)
    for row in np.flatnonzero(counts >= MIN_EVIDENCE_EVENTS).tolist():
        candidates = np.flatnonzero((sizes == sizes[row] - 1) & (2 * counts < counts[row])).tolist()
        is_lossy[row] = (
            sum(table.key_sets[other] < table.key_sets[row] for other in candidates) >= MIN_LOST_KEYS
        )
    return is_lossy


def find_discriminators(constants: FloatArray, counts: IntArray) -> IntArray:
    """Return the slots that act as a type field. `constants` is from `SignatureTable.get_constants`."""
    constants, counts = constants[counts >= MIN_CONSTANT_EVENTS], counts[counts >= MIN_CONSTANT_EVENTS]
    votes, is_constant = np.minimum(counts, MAX_VOTING_EVENTS), np.isfinite(constants)
    constant_votes, all_votes = votes @ is_constant, votes @ ~np.isnan(constants)
    lowest = np.where(is_constant, constants, np.inf).min(axis=0, initial=np.inf)
    # A flag that is seldom set is constant in most signatures too, but has the same value in all of them.
    has_several_constants = (is_constant & (constants > lowest)).any(axis=0)
    is_mostly_constant = has_several_constants & (constant_votes >= MIN_CONSTANT_FRACTION * all_votes)
    return np.flatnonzero((all_votes > 0) & (is_mostly_constant | (constant_votes == all_votes)))


def find_type_slot(constants: FloatArray, counts: IntArray) -> int | None:
    """Of the discriminators that nearly every event has, return the one with the most codes."""
    best_slot, best_code_count = None, MIN_TYPE_CODES - 1
    for slot in find_discriminators(constants, counts).tolist():
        column = constants[:, slot]
        codes = np.unique(column[np.isfinite(column) & (counts >= MIN_CONSTANT_EVENTS)])
        is_complete = counts[~np.isnan(column)].sum() >= MIN_TYPE_SLOT_PRESENCE * counts.sum()
        if is_complete and len(codes) > best_code_count and (codes == codes.round()).all():
            best_slot, best_code_count = slot, len(codes)
    return best_slot
