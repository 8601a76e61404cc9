"""What a curve has shown by some step: its latest value, level and slope. Nothing later is seen.

The one-run test and the lead-lag table read values on a `Grid`. The many-run test and the
forecasts read levels and slopes.
"""

from typing import NamedTuple

import numpy as np

from .schema import Name
from .table import Steps, Trace, Traces, Values

ROUNDING = 1e-12
READINGS = ("level", "slope")
LEVEL_SHARE, SLOPE_SHARE = 0.2, 0.5
"""Of the steps so far, the latest share that each reading covers."""
# A log of every step is thinned to this, or a lag of five would mean five steps.
MOST_POINTS = 2000
# A signal with a few gaps shares the grid of those with none.
SHARED_COVERAGE = 0.9


def readings_of(
    logged: Steps,
    curves: Values,
    steps: Values,
    level_share: float = LEVEL_SHARE,
    slope_share: float = SLOPE_SHARE,
) -> Values:
    """(steps, curves, 2), of (curves, logged) values that share their steps."""
    t, count = (logged - logged[0]).astype(np.float64), len(curves)
    now = np.asarray(steps, np.float64) - logged[0]
    terms = np.zeros((3 + 2 * count, len(t) + 1))
    terms[:, :-1] = np.vstack([np.ones_like(t), t, t * t, curves, t * curves])
    end = np.searchsorted(t, now, side="right")

    def window(share: float, fewest: int) -> list[Values]:
        """Summed afresh: a running total would lose all later values after one huge one."""
        start = np.minimum(np.searchsorted(t, now * (1 - share), side="right"), end - fewest)
        bounds = np.column_stack([start.clip(0), end]).ravel()
        sums = np.where(start >= 0, np.add.reduceat(terms, bounds, axis=1)[:, ::2], np.nan)
        return [sums[0], sums[1], sums[2], sums[3 : 3 + count], sums[3 + count :]]

    size, _, _, total, _ = window(level_share, 1)
    n, st, stt, sv, stv = window(slope_share, 2)
    rise = n * stv - st * sv
    rise[abs(rise) < ROUNDING * abs(n * stv)] = 0
    return np.stack([total / size, rise / (n * stt - st * st)]).T


def readings(
    trace: Trace, steps: Values, level_share: float = LEVEL_SHARE, slope_share: float = SLOPE_SHARE
) -> Values:
    """(steps, 2): the mean of the latest values, and the least-squares slope. NaN if unknown."""
    return readings_of(trace.steps, trace.mean[None], steps, level_share, slope_share)[:, 0]


class Grid(NamedTuple):
    """Steps at which the capability was measured, and some signals have new values."""

    steps: Steps
    capability: Values
    names: list[Name]


def latest_values(trace: Trace, steps: Steps, values: Values | None = None) -> Values:
    """At each of `steps`, the latest value since the step before; NaN if there is none.

    It never looks ahead, so a signal that moves with the capability can't seem to move first.
    """
    latest = np.searchsorted(trace.steps, steps, side="right") - 1
    picked = (trace.mean if values is None else values)[latest]
    picked[~_has_new_value(trace, steps)] = np.nan
    return picked


def _has_new_value(trace: Trace, steps: Steps) -> np.ndarray:
    latest = np.searchsorted(trace.steps, steps, side="right")
    return latest > np.concatenate([[0], latest[:-1]])


def grids(traces: Traces, capability: Trace, names: list[Name]) -> list[Grid]:
    steps, _, scores = capability.thinned(MOST_POINTS)
    known = {name: _has_new_value(traces[name], steps) for name in names if name in traces}
    groups: list[tuple[np.ndarray, list[Name]]] = []
    for name in sorted(known, key=lambda name: -known[name].sum()):
        for rows, members in groups:
            if known[name][rows].sum() >= SHARED_COVERAGE * rows.sum():
                members.append(name)
                break
        else:
            groups.append((known[name], [name]))
    return [Grid(steps[rows], scores[rows], members) for rows, members in groups if rows.any()]
