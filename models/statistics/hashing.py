"""Counter-based random numbers, which depend on the event number and not on batch boundaries."""

import numpy as np

from ..jit import inner_kernel


@inner_kernel
def compute_splitmix64(counter: np.uint64) -> np.uint64:
    """Return the output of the SplitMix64 generator at step `counter`."""
    bits = counter * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
