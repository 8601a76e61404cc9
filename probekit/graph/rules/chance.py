"""The default rule: a pair must fire together more than its two rates explain."""

from typing import Literal

import numpy as np
from pydantic import Field

from probekit.config.settings import Settings

from .pairs import Numbers, Pairs


class Chance(Settings):
    """The hypergeometric tail, Bonferroni-corrected, with a floor on the effect.

    The effect, and the edge's weight, is the correlation (phi) of the two features' firings.
    """

    kind: Literal["chance"] = "chance"
    alpha: float = Field(default=0.05, gt=0, le=0.5)
    """The most that the chance of any edge can be, among independent features."""
    min_correlation: float = Field(default=0.1, gt=0, le=1)

    def weights(self, pairs: Pairs) -> Numbers:
        from probekit.graph.hypergeometric import upper_tail  # Reading a recipe needs no numba.

        n, first, second = pairs.samples, pairs.first, pairs.second
        spread = np.sqrt(first * (n - first) * (second * (n - second)))
        # A feature that always fires has no spread, and no excess either.
        phi: Numbers = (n * pairs.together - first * second) / np.maximum(spread, 1)
        kept = phi >= self.min_correlation
        together, first, second = (
            a[kept] for a in np.broadcast_arrays(pairs.together, first, second)
        )
        kept[kept] = upper_tail(together, first, second, n) <= self.alpha / pairs.tested
        phi *= kept
        return phi
