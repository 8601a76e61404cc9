"""What a test says of one signal, and the rule that both tests judge by."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .aggregate import Z_95
from .table import Name, Values

Verdict = Literal["predictive", "not_predictive", "cannot_tell", "no_emergence"]
ALPHA = 0.05
USEFUL_EFFECT = 0.5
# What is left of a column after regression is rounding if it is under this share of its size.
NOTHING_LEFT = 1e-7
LARGEST_R = 1 - 1e-12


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
    """How far ahead that effect is seen: its lag, or the median time left at its look."""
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


def fisher_z(r: Values) -> Values:
    z: Values = np.arctanh(np.clip(r, -LARGEST_R, LARGEST_R))
    return z


def interval(r: Values, error: Values | float) -> tuple[Values, Values]:
    """95%, given the standard error of Fisher's z."""
    return np.tanh(fisher_z(r) - Z_95 * error), np.tanh(fisher_z(r) + Z_95 * error)


def basis_of(columns: Values) -> Values:
    """Orthonormal columns with the same span."""
    sizes = np.linalg.norm(columns, axis=0)
    vectors, values, _ = np.linalg.svd(columns[:, sizes > 0] / sizes[sizes > 0], False)
    spanning: Values = vectors[:, values > NOTHING_LEFT]
    return spanning


def unit_residuals(columns: Values, basis: Values | None = None) -> Values:
    """What `basis` leaves of each column, at length 1; or zeros, where it leaves nothing."""
    basis = columns[:, :0] if basis is None else basis
    left = columns - basis @ (basis.T @ columns)
    sizes = np.linalg.norm(left, axis=0)
    some = sizes > NOTHING_LEFT * np.linalg.norm(columns, axis=0)
    units: Values = left * some / np.where(some, sizes, 1)
    return units


def share_at_least(null: Values, observed: Values) -> Values:
    """The share of `null` that is at least each observed value, ties in rounding included."""
    share: Values = 1 - np.searchsorted(np.sort(null), observed - 1e-9) / len(null)
    return share
