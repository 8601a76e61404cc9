"""What a curve has shown by some step: its recent level and slope. Nothing later is seen."""

import numpy as np

from .table import Trace, Values

ROUNDING = 1e-12
READINGS = ("level", "slope")
LEVEL_SHARE, SLOPE_SHARE = 0.2, 0.5
"""Of the steps so far, the latest share that each reading covers."""


def readings(
    trace: Trace, steps: Values, level_share: float = LEVEL_SHARE, slope_share: float = SLOPE_SHARE
) -> Values:
    """(steps, 2): the mean of the latest values, and the least-squares slope. NaN if unknown."""
    t, v = (trace.steps - trace.steps[0]).astype(np.float64), trace.mean
    now = np.asarray(steps, np.float64) - trace.steps[0]
    terms = np.zeros((5, len(t) + 1))
    terms[:, :-1] = np.ones_like(t), t, v, t * t, t * v
    end = np.searchsorted(t, now, side="right")

    def window(share: float, fewest: int) -> Values:
        """Summed afresh: a running total would lose all later values after one huge one."""
        start = np.minimum(np.searchsorted(t, now * (1 - share), side="right"), end - fewest)
        bounds = np.column_stack([start.clip(0), end]).ravel()
        return np.where(start >= 0, np.add.reduceat(terms, bounds, axis=1)[:, ::2], np.nan)

    count, _, total, _, _ = window(level_share, 1)
    n, st, sv, stt, stv = window(slope_share, 2)
    rise = n * stv - st * sv
    rise[abs(rise) < ROUNDING * abs(n * stv)] = 0
    return np.column_stack([total / count, rise / (n * stt - st * st)])
