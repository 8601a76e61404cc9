"""What a test says of one signal, and the rule that both tests judge by."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from .covariates import Covariates
from .schema import Name

Verdict = Literal["predictive", "not_predictive", "cannot_tell", "no_emergence"]
ALPHA = 0.05
USEFUL_EFFECT = 0.5


@dataclass(frozen=True)
class SignalTest:
    name: Name
    verdict: Verdict
    effect: float = math.nan
    """A correlation, once the capability and the losses so far are accounted for."""
    ci_low: float = math.nan
    ci_high: float = math.nan
    p: float = math.nan
    """Corrected over all signals, and all lags or landmarks."""
    lead_steps: float = math.nan
    """How far ahead that effect is seen: its lag, or the median time left at its landmark."""
    reading: str | None = None
    """What of the signal has the effect: its `level`, `slope` or `change`."""
    raw_effect: float = math.nan
    """The same correlation, with nothing accounted for."""
    concordance: float = math.nan
    """Of the pairs of runs that it can order, the share in which the higher one emerges later."""
    is_echo: bool = False
    """The effect stands out, but the signal may only be moving with the capability, or after it."""
    adds_to_rank: bool | None = None
    adds_to_gaussian: bool | None = None
    """Whether a probe's signal is still a finding beside its effective rank, or its control."""
    enough_checkpoints: int | None = None
    enough_runs: int | None = None
    """About how many of either would settle a `cannot_tell`."""
    rescales: str | None = None
    """The capability or the loss that this signal is only another scale of."""


def with_verdict(
    test: SignalTest,
    covariates: Covariates,
    survives: Callable[[Name], bool],
    is_ruled_out: bool,
    alpha: float = ALPHA,
) -> SignalTest:
    """`predictive` if p is at most `alpha`, `not_predictive` if it is ruled out, or else as it was.

    `survives` says whether it is still a finding beside a covariate. `is_ruled_out` says whether
    its interval excludes a useful effect, and the test could have seen one.
    """
    settled = replace(test, enough_checkpoints=None, enough_runs=None)
    if test.p <= alpha:
        rank, gaussian = (None if each is None else survives(each) for each in covariates)
        return replace(settled, verdict="predictive", adds_to_rank=rank, adds_to_gaussian=gaussian)
    return replace(settled, verdict="not_predictive") if is_ruled_out else test
