"""Operations on arrays of labels, in which -1 means none."""

import numpy as np

from ..arrays import BoolArray, IntArray
from ..jit import kernel
from ..sofm.growing import group_rows


@kernel
def map_labels(values: IntArray, labels: IntArray) -> IntArray:
    """Return `values[labels]`, with -1 where the label is -1."""
    mapped = np.empty(len(labels), np.int64)
    for index, label in enumerate(labels):
        mapped[index] = values[label] if label >= 0 else -1
    return mapped


def count_labels(labels: IntArray, label_count: int) -> IntArray:
    return np.bincount(labels + 1, minlength=label_count + 1)[1:]


@kernel
def renumber_labels(labels: IntArray, keep_mask: BoolArray) -> IntArray:
    """Return each label's index among those kept, or -1."""
    indices, count = np.empty(len(keep_mask), np.int64), 0
    for label, is_kept in enumerate(keep_mask):
        indices[label], count = count if is_kept else -1, count + is_kept
    return map_labels(indices, labels)


def compact_labels(labels: IntArray) -> IntArray:
    """Return `labels` numbered from 0 without gaps, in the same order."""
    return renumber_labels(labels, np.bincount(labels) > 0)


def find_majorities(labels: IntArray, values: IntArray, label_count: int) -> IntArray:
    """Return the commonest of each label's `values`, which may be -1."""
    return _find_majorities(np.ascontiguousarray(labels), np.ascontiguousarray(values), label_count)


@kernel
def _find_majorities(labels: IntArray, values: IntArray, label_count: int) -> IntArray:
    max_value = 0
    for value in values:
        max_value = max(max_value, value)
    rows, offsets = group_rows(labels, label_count)
    majorities, counts = np.full(label_count, -1), np.zeros(max_value + 2, np.int64)
    for label in range(label_count):
        for index in range(offsets[label], offsets[label + 1]):
            counts[values[rows[index]]] += 1
            if counts[values[rows[index]]] > counts[majorities[label]]:
                majorities[label] = values[rows[index]]
        for index in range(offsets[label], offsets[label + 1]):
            counts[values[rows[index]]] = 0
    return majorities


@kernel
def rank_from_latest(labels: IntArray) -> IntArray:
    """Return 1 for the last row with each label, 2 for the one before, and so on."""
    max_label = 0
    for label in labels:
        max_label = max(max_label, label)
    counts, ranks = np.zeros(max_label + 2, np.int64), np.empty(len(labels), np.int64)
    for row in range(len(labels) - 1, -1, -1):
        counts[labels[row]] += 1
        ranks[row] = counts[labels[row]]
    return ranks
