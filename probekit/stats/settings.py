"""The `analysis` block of a recipe, and its `forecast` block."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from probekit.config.selection import Selection
from probekit.config.settings import Settings

from .schema import CapabilityKind

SCORED_SHARES, HEADLINE_SHARE = (0.1, 0.25, 0.5, 0.75, 1.0), 0.5
"""Of a configuration's usual delay: when the scored forecasts are made."""


class Rule(Settings):
    checkpoints: Selection = Selection()
    """Where the rule looks at the capability. The probes' choices don't move an event."""


class Threshold(Rule):
    """The capability passes a level and stays there."""

    level: float | None = None
    """By default, halfway from the plateau to the best that is sustained."""
    min_gain: NonNegativeFloat | None = None
    """What an accuracy must gain, as a share, unless `level` is set. By default, a tenth of the
    way from its plateau to a perfect score, and at least 0.05."""
    hold: PositiveInt = 3
    """How many checkpoints in a row count as sustained."""


class Jump(Rule):
    """Kumar and Herlitz's rule: one rise of `size`, then `hold` evaluations within `tolerance`."""

    size: PositiveFloat = 0.2
    tolerance: NonNegativeFloat = 0.02
    hold: PositiveInt = 3


class Analysis(Settings):
    capability: str | None = None
    """By default, the first that the adapter measures."""
    kind: CapabilityKind | None = None
    """By default, as the adapter says, or else as the capability's name and values suggest."""
    rule: Literal["threshold", "jump"] = "threshold"
    """Both rules are reported. The verdict follows this one."""
    threshold: Threshold = Threshold()
    jump: Jump = Jump()
    max_lag: int = Field(default=5, ge=1, le=1000)


class Forecast(Settings):
    """Fit a forecaster on some of a study's runs, and score it on the rest."""

    test_share: float = Field(default=0.5, gt=0, lt=1)
    """The last runs of each configuration, which nothing is fitted or chosen on."""
    signals: tuple[str, ...] = ()
    """Names, or patterns with `*`. By default, all are tried."""
    hold_out: dict[str, tuple[str, ...]] = {}
    """Groups of configurations. Each is also scored by a forecaster that never saw it."""
