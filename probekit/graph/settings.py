"""The `graph` block of a probe, and its edge rules.

A rule's `weights` gives each pair of features a weight, and 0 for no edge. To add a rule, write its
class here and name it in `EdgeRule`.
"""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat

from probekit.config.settings import Settings, by_kind

Numbers = NDArray[np.float64]


class Pairs(NamedTuple):
    """Counts of samples, for some pairs of features. The arrays broadcast against each other."""

    together: Numbers
    """Where both fire."""
    first: Numbers
    """Where the first fires; at least 1."""
    second: Numbers
    samples: int
    tested: int
    """How many pairs the whole graph considers."""


class Chance(Settings):
    """The default: a pair must fire together more than its two rates explain.

    The test is the hypergeometric tail, Bonferroni-corrected, with a floor on the effect. The
    effect, and the edge's weight, is the correlation (phi) of the two features' firings.
    """

    kind: Literal["chance"] = "chance"
    alpha: float = Field(default=0.05, gt=0, le=0.5)
    """The most that the chance of any edge can be, among independent features."""
    min_correlation: float = Field(default=0.1, gt=0, le=1)

    def weights(self, pairs: Pairs) -> Numbers:
        # Reading a recipe needs no numba.
        from probekit.kernels.hypergeometric import upper_tail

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


class Cosine(Settings):
    """An edge where the cosine of two features' firings, AᵢᵀAⱼ / (N·√(rᵢrⱼ)), is high enough.

    It is Kumar and Herlitz's rule for the grokking model.
    """

    kind: Literal["cosine"] = "cosine"
    threshold: float = Field(default=0.3, ge=0, le=1)

    def weights(self, pairs: Pairs) -> Numbers:
        cosine: Numbers = pairs.together / (pairs.first * pairs.second) ** 0.5
        cosine *= cosine > self.threshold
        return cosine


class Jaccard(Settings):
    """An edge where |Aᵢ ∩ Aⱼ| / |Aᵢ ∪ Aⱼ|, over the samples that fire, reaches a threshold.

    It is Kumar and Herlitz's rule for Pythia.
    """

    kind: Literal["jaccard"] = "jaccard"
    threshold: float = Field(default=0.01, gt=0, le=1)

    def weights(self, pairs: Pairs) -> Numbers:
        overlap = pairs.together / (pairs.first + pairs.second - pairs.together)
        overlap *= overlap >= self.threshold
        return overlap


EdgeRule = Annotated[Chance | Cosine | Jaccard, by_kind(Chance, Cosine, Jaccard)]


class GraphSettings(Settings):
    active_above: NonNegativeFloat = 0.0
    """A feature fires on a sample where its code is above this."""
    rule: EdgeRule = Chance()
    most_varying: int | None = Field(default=None, ge=2)
    """Keep only this many features: those whose codes vary most, and never a constant one."""
    drop_isolated: bool = True
    communities: int | None = Field(default=None, ge=2)
    """Also split the graph into this many communities, by spectral clustering."""
