"""Category search and fast learning for ART1 and Fuzzy ART.

The category table is `ids` and `last_win_times` for each slot, and `counters`: the events learned and the
categories created. The slot is the last axis of the weights, so the search vectorises. Both networks return
each row's category id, or -1 if the row is empty or, when not `learning`, matches no category.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from ..arrays import FloatArray, IntArray
from ..bitsets import BitsetArray
from ..jit import inner_kernel, kernel

CHOICE_ALPHA = 0.001  # Near zero, so that the smallest box that contains an event wins.
MATCH_TOLERANCE = 1e-9  # Lets a match equal to the vigilance pass, although 0.7 * 10 > 7 in floating point.
NO_SLOT: Any = np.int64(-1)  # numba would compile a separate specialization for the literal -1.


def create_category_table(capacity: int) -> tuple[IntArray, IntArray, IntArray]:
    return np.zeros(capacity, np.int64), np.zeros(capacity, np.int64), np.zeros(2, np.int64)


def categorize_patterns(patterns: BitsetArray, vigilance: float) -> IntArray:
    """Return each pattern's category after one pass of a new ART1 network that never evicts."""
    capacity, n_words = patterns.shape
    templates, sizes = np.empty((n_words, capacity), np.uint64), np.empty(capacity, np.int64)
    return run_art1(patterns, vigilance, True, templates, sizes, *create_category_table(capacity))


@inner_kernel
def _record_win(slot: int, ids: IntArray, last_win_times: IntArray, counters: IntArray) -> int:
    """Record a win and return its slot. A `slot` of -1 creates a category, evicting one if necessary."""
    if slot < 0:
        slot = counters[1]
        if slot >= len(ids):
            slot = 0
            for other in range(len(ids)):
                if last_win_times[other] < last_win_times[slot]:
                    slot = other
        ids[slot] = counters[1]
        counters[1] += 1
    last_win_times[slot] = counters[0]
    counters[0] += 1
    return slot


def _generate_popcount(typing_context: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, args: builder.ctpop(args[0])


count_bits: Any = intrinsic(_generate_popcount)  # The POPCNT instruction, which numba does not expose.


@kernel
def run_art1(
    patterns: BitsetArray,
    vigilance: float,
    learning: bool,
    templates: BitsetArray,
    sizes: IntArray,
    ids: IntArray,
    last_win_times: IntArray,
    counters: IntArray,
) -> IntArray:
    """Massey's eqs. 1 and 2. `templates` is words x slots, and `sizes` counts their bits."""
    overlaps = np.empty(len(ids), np.int64)
    labels = np.empty(len(patterns), np.int64)
    for row in range(len(patterns)):
        n_categories = min(counters[1], len(ids))
        n_set = max_overlap = 0
        for word in range(len(templates)):
            bits = patterns[row, word]
            n_set += count_bits(bits)
            for slot in range(n_categories):
                overlap = count_bits(bits & templates[word, slot]) + (overlaps[slot] if word else 0)
                overlaps[slot] = overlap
                max_overlap = max(max_overlap, overlap)
        min_overlap = max(1, math.ceil(vigilance * n_set - MATCH_TOLERANCE))
        winner, best_overlap, best_size = NO_SLOT, 0, 1
        for slot in range(n_categories if max_overlap >= min_overlap else 0):
            overlap = overlaps[slot]
            # Compare the choice function overlap / (1 + size) in integers, so that ties are exact.
            if (overlap >= min_overlap) & (overlap * best_size > best_overlap * (1 + sizes[slot])):
                winner, best_overlap, best_size = slot, overlap, 1 + sizes[slot]
        if learning and n_set:
            is_new = winner < 0
            winner = _record_win(winner, ids, last_win_times, counters)
            sizes[winner] = n_set if is_new else best_overlap
            for word in range(len(templates)):
                bits = patterns[row, word]
                templates[word, winner] = bits if is_new else bits & templates[word, winner]
        labels[row] = ids[winner] if winner >= 0 else -1
    return labels


@kernel
def run_fuzzy_art(
    rows: FloatArray,
    vigilance: float,
    learning: bool,
    boxes: FloatArray,
    feature_ranges: FloatArray,
    ids: IntArray,
    last_win_times: IntArray,
    counters: IntArray,
) -> IntArray:
    """`boxes` is (low, high) x features x slots. `feature_ranges` is the bounding box of all rows so far.

    With complement coding, a category's weights are the corners of a box: |w| is the number of features minus
    the box's size, and |x AND w| is the same for the box expanded to contain x. Boxes are stored in input
    units, so they remain valid when a feature's range grows. Missing features are ignored.
    """
    sizes, expanded_sizes = np.empty(len(ids)), np.empty(len(ids))
    labels = np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        n_categories = min(counters[1], len(ids))
        for slot in range(n_categories):
            sizes[slot] = expanded_sizes[slot] = 0.0
        n_present = 0
        for feature in range(rows.shape[1]):
            value = rows[row, feature]
            if not math.isfinite(value):
                continue
            n_present += 1
            range_low, range_high = (
                min(feature_ranges[0, feature, 0], value),
                max(feature_ranges[1, feature, 0], value),
            )
            if learning:
                feature_ranges[0, feature, 0], feature_ranges[1, feature, 0] = range_low, range_high
            scale = (
                1.0
                if (range_low >= 0 and range_high <= 1) or range_low == range_high
                else 1 / (range_high - range_low)
            )
            for slot in range(n_categories):
                low, high = boxes[0, feature, slot], boxes[1, feature, slot]
                sizes[slot] += (high - low if high > low else 0.0) * scale
                side = (high if high > value else value) - (low if low < value else value)
                expanded_sizes[slot] += side * scale
        winner, best_choice = NO_SLOT, -1.0
        for slot in range(n_categories if n_present else 0):
            overlap = n_present - expanded_sizes[slot]
            if overlap >= vigilance * n_present - MATCH_TOLERANCE:
                choice = overlap / (CHOICE_ALPHA + n_present - sizes[slot])
                if choice > best_choice:
                    winner, best_choice = slot, choice
        if learning and n_present:
            is_new = winner < 0
            winner = _record_win(winner, ids, last_win_times, counters)
            for feature in range(rows.shape[1]):
                value = rows[row, feature]
                low, high = boxes[0, feature, winner], boxes[1, feature, winner]
                if is_new:
                    low, high = np.inf, -np.inf
                if math.isfinite(value):
                    low, high = min(low, value), max(high, value)
                boxes[0, feature, winner], boxes[1, feature, winner] = low, high
        labels[row] = ids[winner] if winner >= 0 else -1
    return labels
