"""Kumar and Herlitz's rule for Pythia."""

from typing import Literal

from pydantic import Field

from probekit.settings import Settings

from .pairs import Numbers, Pairs


class Jaccard(Settings):
    """An edge where the share of either feature's samples on which both fire reaches a threshold."""

    kind: Literal["jaccard"] = "jaccard"
    threshold: float = Field(0.01, gt=0, le=1)

    def weights(self, pairs: Pairs) -> Numbers:
        overlap = pairs.together / (pairs.first + pairs.second - pairs.together)
        overlap *= overlap >= self.threshold
        return overlap
