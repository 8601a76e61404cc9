"""Kumar and Herlitz's rule for Pythia."""

from typing import Literal

from pydantic import Field

from probekit.config.settings import Settings

from .pairs import Numbers, Pairs


class Jaccard(Settings):
    """An edge where |Aᵢ ∩ Aⱼ| / |Aᵢ ∪ Aⱼ|, over the samples that fire, reaches a threshold."""

    kind: Literal["jaccard"] = "jaccard"
    threshold: float = Field(default=0.01, gt=0, le=1)

    def weights(self, pairs: Pairs) -> Numbers:
        overlap = pairs.together / (pairs.first + pairs.second - pairs.together)
        overlap *= overlap >= self.threshold
        return overlap
