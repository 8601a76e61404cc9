"""Features followed through training.

`births` is the share of living features with no match at the checkpoint before, `deaths` the share
of those then living with no match now, and `drift` one less the mean cosine of the matches.
"""

import math

from .features import Features, Neighbours


def measure(features: Features, neighbours: Neighbours) -> dict[str, float]:
    def compare(other: Features) -> dict[str, float]:
        matches = features.matched_with(other).similarities
        now, then = features.alive.sum(), other.alive.sum()
        return {
            "births": float(1 - len(matches) / now) if now else math.nan,
            "deaths": float(1 - len(matches) / then) if then else math.nan,
            "drift": float(1 - matches.mean()) if len(matches) else math.nan,
        }

    return neighbours.compared(compare)
