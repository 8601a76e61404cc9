"""Kumar and Herlitz's rule for the grokking model."""

from typing import Literal

from pydantic import Field

from probekit.config.settings import Settings

from .pairs import Numbers, Pairs


class Cosine(Settings):
    """An edge where the cosine of two features' firings, AᵢᵀAⱼ / (N·√(rᵢrⱼ)), is high enough."""

    kind: Literal["cosine"] = "cosine"
    threshold: float = Field(default=0.3, ge=0, le=1)

    def weights(self, pairs: Pairs) -> Numbers:
        cosine: Numbers = pairs.together / (pairs.first * pairs.second) ** 0.5
        cosine *= cosine > self.threshold
        return cosine
