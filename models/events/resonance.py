"""ART1's category search over key sets, with weighted bits and a vigilance that is chosen from the data.

A category's template is the key set that created it. The match is two-sided, as under complement coding: the
weight of the shared keys over the weight of all keys of either. A category is also reset if it has another
token, or another constant in a discriminator.

No one vigilance suits all logs. In some, one key is all that tells two types apart. In others, each type
comes with many combinations of keys. So the vigilance is low only for key sets that have shown those.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import BoolArray, FloatArray, IntArray
from ..jit import inner_kernel, kernel
from .type_evidence import MIN_EVIDENCE_EVENTS

STRICT_VIGILANCE, FLEXIBLE_VIGILANCE = 1.0, 0.5


class Patterns(NamedTuple):
    """The signatures of a table, as the search reads them."""

    overlaps: FloatArray  # The weight of the keys that each pair shares.
    sizes: IntArray  # The number of keys of each.
    constants: FloatArray  # Signatures x discriminators.
    counts: IntArray
    vigilances: FloatArray


def compute_overlaps(has_key: BoolArray, weights: IntArray) -> FloatArray:
    is_shared = (weights > 0) & (has_key.sum(axis=0) > 1)
    shared = has_key[:, is_shared].astype(np.float32)  # Exact: the sums are integers below 2**24.
    overlaps: FloatArray = ((shared * weights[is_shared].astype(np.float32)) @ shared.T).astype(np.float64)
    np.fill_diagonal(overlaps, has_key @ weights)
    return overlaps


def find_templates(patterns: Patterns) -> IntArray:
    """Return each signature's template. The commonest signatures are presented first."""
    return _search_categories(*patterns, np.argsort(-patterns.counts, kind="stable"))


@inner_kernel
def _has_conflict(first: FloatArray, second: FloatArray) -> bool:
    conflicts = False
    for slot in range(len(first)):
        conflicts |= (
            math.isfinite(first[slot]) and math.isfinite(second[slot]) and first[slot] != second[slot]
        )
    return conflicts


@kernel
def _search_categories(
    overlaps: FloatArray,
    sizes: IntArray,
    constants: FloatArray,
    counts: IntArray,
    vigilances: FloatArray,
    order: IntArray,
) -> IntArray:
    winners, templates, template_count = np.empty(len(order), np.int64), np.empty(len(order), np.int64), 0
    for row in order:
        winner, best_match = row, -1.0
        for template in templates[:template_count]:
            overlap, weight = overlaps[row, template], overlaps[row, row]
            match = (overlap + 0.5) / (weight + overlaps[template, template] - overlap + 0.5)
            # A few events that only lack some keys have missing values.
            is_incomplete = overlap == weight and sizes[template] <= 2 * sizes[row]
            is_match = match >= min(vigilances[row], vigilances[template]) or (
                is_incomplete and counts[row] < MIN_EVIDENCE_EVENTS
            )
            if is_match and match > best_match and not _has_conflict(constants[row], constants[template]):
                winner, best_match = template, match
        winners[row] = winner
        if winner == row:
            templates[template_count] = row
            template_count += 1
    return winners
