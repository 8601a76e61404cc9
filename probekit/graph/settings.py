"""The `graph` block of a probe."""

from pydantic import Field, NonNegativeFloat

from probekit.config.settings import Settings

from .rules import EdgeRule
from .rules.chance import Chance


class GraphSettings(Settings):
    active_above: NonNegativeFloat = 0.0
    """A feature fires on a sample where its code is above this."""
    rule: EdgeRule = Chance()
    most_varying: int | None = Field(default=None, ge=2)
    """Keep only this many features: those whose codes vary most, and never a constant one."""
    drop_isolated: bool = True
    communities: int | None = Field(default=None, ge=2)
    """Also split the graph into this many communities, by spectral clustering."""
