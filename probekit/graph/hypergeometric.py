"""The hypergeometric tail for millions of pairs, which SciPy's is too slow for."""

import math

import numpy as np

from probekit.kernels import kernel

from .rules.pairs import Numbers


@kernel
def _log_choose(n: float, k: float) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


@kernel
def upper_tail(together: Numbers, first: Numbers, second: Numbers, samples: int) -> Numbers:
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
