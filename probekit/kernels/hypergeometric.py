"""Random sets and the tail of their overlap, for millions of pairs: SciPy is too slow."""

import math

import numpy as np

from probekit.kernels import Doubles, Ints, kernel


@kernel
def _log_choose(n: float, k: float) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


@kernel
def upper_tail(together: Doubles, first: Doubles, second: Doubles, samples: int) -> Doubles:
    """P(overlap ≥ together) for random sets of sizes `first` and `second`.

    It is for overlaps above their expectation, where the terms of the sum only shrink.
    """
    tails = np.empty(len(together))
    for pair in range(len(together)):
        both, a, b = together[pair], first[pair], second[pair]
        ways = _log_choose(a, both) + _log_choose(samples - a, b - both)
        term, total = math.exp(ways - _log_choose(samples, b)), 0.0
        while term > 1e-12 * total:
            total += term
            term *= (a - both) * (b - both) / ((both + 1) * (samples - a - b + both + 1))
            both += 1
        tails[pair] = total
    return tails


@kernel
def random_subsets(starts: Ints, samples: int, draws: Doubles) -> Ints:
    """For each CSR row, as many distinct samples as it has, by a partial Fisher-Yates shuffle."""
    pool, chosen = np.arange(samples).astype(np.int32), np.empty(len(draws), np.int32)
    for row in range(len(starts) - 1):
        for taken in range(starts[row + 1] - starts[row]):
            pick = taken + int(draws[starts[row] + taken] * (samples - taken))
            pool[taken], pool[pick] = pool[pick], pool[taken]
            chosen[starts[row] + taken] = pool[taken]
    return chosen
