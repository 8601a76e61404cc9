"""Training that diverged. Its later rows say nothing of a model, and may even look like success:
a Trainer logs a loss of 0 for a batch whose loss was NaN."""

import numpy as np

from probekit.stats.kinds import is_named_loss

from .log import Logged


def _zero_from(loss: Logged) -> float | None:
    """The step from which it is exactly 0, having been far from it just before."""
    others = np.flatnonzero(loss.values)
    if not len(others) or others[-1] == len(loss.values) - 1:
        return None
    is_sudden = abs(loss.values[others[-1]]) > 0.01 * np.median(abs(loss.values[others]))
    return float(loss.steps[others[-1] + 1]) if is_sudden else None


def diverged_at(curves: list[Logged]) -> float | None:
    """The step from which a loss or the gradient is NaN, and no loss has a real value."""
    losses = [curve for curve in curves if is_named_loss(curve.metric)]
    gradients = [curve for curve in curves if "grad" in curve.metric.lower()]
    zeros = [_zero_from(loss) for loss in losses]
    failures = [curve.fails_at for curve in losses + gradients if curve.fails_at is not None]
    # A table may hold a NaN as an empty cell, which counts only beside a sudden zero.
    for step in filter(None, zeros):
        failures += [step] * any(c.steps[-1] < step for c in losses + gradients if len(c.steps) > 1)
    if not losses or not failures:
        return None
    step = min(failures + list(filter(None, zeros)))
    # A loss is a mean over its interval, so one more value may follow.
    still_going = [(loss.values[loss.steps > step] != 0).sum() > 1 for loss in losses]
    return None if any(still_going) else step
