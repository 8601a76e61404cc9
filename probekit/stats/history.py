"""What a curve has shown by some step: its recent level and slope. Nothing later is seen."""

import numpy as np

from .table import Trace, Values

READINGS = ("level", "slope")
LEVEL_SHARE, SLOPE_SHARE = 0.2, 0.5
"""Of the steps so far, the latest share that each reading covers."""


def readings(trace: Trace, steps: Values, level_share: float = LEVEL_SHARE) -> Values:
    """(steps, 2): the mean of the latest values, and the least-squares slope. NaN if unknown."""
    t = (trace.steps - trace.steps[0]).astype(np.float64)
    now, v = np.asarray(steps, np.float64) - trace.steps[0], trace.mean - trace.mean[0]
    sums = np.zeros((5, len(t) + 1))
    np.cumsum([np.ones_like(t), t, v, t * t, t * v], axis=1, out=sums[:, 1:])
    end = np.searchsorted(t, now, side="right")

    def window(share: float, fewest: int) -> Values:
        start = np.minimum(np.searchsorted(t, now * (1 - share), side="right"), end - fewest)
        return np.where(start >= 0, sums[:, end] - sums[:, np.maximum(start, 0)], np.nan)

    count, _, total, _, _ = window(level_share, 1)
    n, st, sv, stt, stv = window(SLOPE_SHARE, 2)
    return np.column_stack(
        [trace.mean[0] + total / count, (n * stv - st * sv) / (n * stt - st * st)]
    )
