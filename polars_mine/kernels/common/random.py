"""Counter-based random numbers, which depend only on a seed and an index, not on call order."""

from typing import Any

import numpy as np

from polars_mine.kernels.runtime.decorators import jit_inline

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


@jit_inline
def mix_bits(word: Any) -> np.uint64:
    """Scramble a 64-bit word with the SplitMix64 finalizer (Steele, Lea and Flood, 2014)."""
    bits = np.uint64(word)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@jit_inline
def draw_uniform(seed: int, index: int) -> float:
    """Return element `index` of the stream `seed`, in [0, 1). Both must be nonnegative."""
    bits = mix_bits(mix_bits(seed) + (np.uint64(index) + np.uint64(1)) * GOLDEN_GAMMA)
    return float(bits >> np.uint64(11)) * 2.0**-53
