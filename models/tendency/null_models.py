"""Null models for binary columns: the same margins, without the dependence between fields."""

from collections.abc import Iterator

import numpy as np

from ..arrays import BoolArray, FloatArray
from ..bitsets import BitsetArray, pack_bits, unpack_bits
from ..jit import kernel

# With at least this many flags, the null model preserves each event's flag count. With fewer, that constraint
# would leave too little to shuffle.
MIN_CURVEBALL_FLAGS = 8
TRADES_PER_ROW = 5  # Each row takes part in ten trades on average, which is enough to mix.


def get_curveball_columns(groups: list[list[int]]) -> list[int]:
    """Return the flag columns whose row sums the null model preserves."""
    flags = [group[0] for group in groups if len(group) == 1]
    return flags if len(flags) >= MIN_CURVEBALL_FLAGS else []


def impute_bits(bits: FloatArray, groups: list[list[int]], rng: np.random.Generator) -> BoolArray:
    """Impute each missing field from a random row (hot deck), which adds no dependence."""
    filled = np.asarray(bits == 1)
    is_missing = np.isnan(bits)
    for group in groups if is_missing.any() else ():
        missing_rows = is_missing[:, group].any(axis=1) & ~filled[:, group].any(axis=1)
        if not missing_rows.all():
            donors = rng.choice(np.flatnonzero(~missing_rows), missing_rows.sum())
            filled[np.flatnonzero(missing_rows)[:, None], group] = filled[donors[:, None], group]
    return filled


def generate_null_samples(
    bits: BoolArray, groups: list[list[int]], n_samples: int, rng: np.random.Generator
) -> Iterator[BoolArray]:
    """Permute each category across rows, and shuffle the flags with the curveball algorithm."""
    flags = get_curveball_columns(groups)
    permuted = [group for group in groups if len(group) > 1 or not flags]
    # Every sample starts from one hub, so the data and the samples are exchangeable (Besag and Clifford).
    hub = _shuffle_curveball(pack_bits(bits.take(flags, axis=1)), rng) if flags else None
    columns = np.ascontiguousarray(bits.T)
    for _ in range(n_samples):
        sample = np.empty_like(columns)
        for group in permuted:
            sample[group] = columns[group].take(rng.permutation(len(bits)), axis=1)
        if hub is not None:
            sample[flags] = unpack_bits(_shuffle_curveball(hub, rng), len(flags)).T
        yield sample.T


def _shuffle_curveball(patterns: BitsetArray, rng: np.random.Generator) -> BitsetArray:
    traded = patterns.copy()
    pairs = rng.integers(len(patterns), size=(TRADES_PER_ROW * len(patterns), 2), dtype=np.uint64)
    _apply_curveball_trades(traded, pairs, np.uint64(rng.integers(2**63)))
    return traded


@kernel
def _apply_curveball_trades(patterns: BitsetArray, pairs: BitsetArray, rng_state: np.uint64) -> None:
    """For each pair of rows, randomly redistribute the bits that are set in exactly one of them."""
    one, half_width = np.uint64(1), np.uint64(32)
    for trade in range(len(pairs)):
        first, second = patterns[pairs[trade, 0]], patterns[pairs[trade, 1]]
        remaining = first_quota = np.uint64(0)
        for word in range(len(first)):
            unshared = first[word] ^ second[word]
            while unshared:
                remaining += one
                first_quota += np.uint64((unshared & (~unshared + one) & first[word]) != 0)
                unshared &= unshared - one
        for word in range(len(first)):
            unshared = all_unshared = first[word] ^ second[word]
            first_bits = first[word] & second[word]
            while unshared:
                # Knuth's MMIX linear congruential generator.
                rng_state = rng_state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                is_taken = np.uint64(((rng_state >> half_width) * remaining) >> half_width < first_quota)
                first_bits |= (unshared & (~unshared + one)) * is_taken
                first_quota -= is_taken
                remaining -= one
                unshared &= unshared - one
            first[word], second[word] = first_bits, first_bits ^ all_unshared
