"""Detection of runs and of sorting in the order of rows."""

import numpy as np

from ..arrays import BoolArray, FloatArray, IntArray
from .typed_columns import decode_one_hot, find_one_hot_groups

MIN_EVENTS = 30  # With fewer, even an empty valley between two equal clusters is barely significant.
# The smallest detectable mode, and more rows than most bursts have.
MIN_CLUSTER_SIZE, MAX_BURST_SIZE = 10, 64
SORTED_COVERAGE = 2 / 3  # Long runs that cover this fraction of a window are sorted clusters at any distance.


def get_min_cluster_size(n_rows: int) -> float:
    """Return the size from which a group of similar rows may be a cluster."""
    return min(max(n_rows / 5, MIN_CLUSTER_SIZE), MAX_BURST_SIZE)


def are_clusters(sizes: IntArray, n_rows: int, min_coverage: float = 1 / 3) -> bool:
    """Whether the groups of cluster size among `sizes` cover `min_coverage` of the rows."""
    return bool(sizes[sizes >= get_min_cluster_size(n_rows)].sum() >= min_coverage * n_rows)


def count_runs(columns: FloatArray) -> int:
    """Count the runs of rows in which no column changes."""
    return 1 + int(((columns[1:] > columns[:-1]) | (columns[1:] < columns[:-1])).any(axis=1).sum())


def find_sorted_columns(columns: FloatArray, is_within_section: BoolArray | slice = slice(None)) -> BoolArray:
    """Return a mask of the columns that are monotonic over the steps `is_within_section`."""
    steps = np.diff(columns, axis=0)[is_within_section]
    return np.asarray(~(steps < 0).any(axis=0) | ~(steps > 0).any(axis=0))


def find_sorted_sections(bits: FloatArray) -> IntArray:
    """Return each row's section index, if the rows are sorted by one or more categories."""
    is_set = bits == 1
    sections = np.zeros(len(bits), np.int64)
    if not (is_set[0] + (is_set[1:] > is_set[:-1]).sum(axis=0) == 1).any():
        return sections
    categories = []
    for group in find_one_hot_groups(is_set):
        present_rows = np.flatnonzero(~np.isnan(bits[:, group]).all(axis=1))
        values = decode_one_hot(is_set[present_rows][:, group])
        # A rare value at one end is no evidence of sorting.
        if len(values) - np.bincount(values, minlength=1).max() >= get_min_cluster_size(len(bits)):
            categories.append(
                values[np.searchsorted(present_rows, np.arange(len(bits))).clip(max=len(present_rows) - 1)]
            )
    while True:
        for values in categories:
            pairs = sections * (values.max() + 1) + values
            runs = np.r_[0, np.cumsum(np.diff(pairs) != 0)]
            if sections[-1] < runs[-1] < len(np.unique(pairs)):
                sections = runs
                break
        else:
            return sections
