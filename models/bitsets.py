"""Boolean matrices packed into 64-bit words, one bitset for each row."""

import numpy as np
from numpy.typing import NDArray

from .arrays import BoolArray

BitsetArray = NDArray[np.uint64]

WORD_BITS = 64


def pack_bits(bits: BoolArray) -> BitsetArray:
    """Pack each row of `bits` into at least one word, least significant bit first."""
    packed = np.zeros((len(bits), 8 * max(1, -(-bits.shape[1] // WORD_BITS))), np.uint8)
    packed[:, : -(-bits.shape[1] // 8)] = np.packbits(bits, axis=1, bitorder="little")
    return packed.view("<u8")


def unpack_bits(bitsets: BitsetArray, n_bits: int) -> BoolArray:
    """Return the first `n_bits` of each row of `bitsets`. The inverse of `pack_bits`."""
    octets = np.ascontiguousarray(bitsets, "<u8").view(np.uint8)
    return np.unpackbits(octets, axis=1, count=n_bits, bitorder="little").view(np.bool_)
