"""What a curve has shown by some step: its recent level and slope. Nothing later is seen."""

import numpy as np

from .table import Steps, Trace, Values

ROUNDING = 1e-12
READINGS = ("level", "slope")
LEVEL_SHARE, SLOPE_SHARE = 0.2, 0.5
"""Of the steps so far, the latest share that each reading covers."""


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
