"""Training that diverged. Its later rows say nothing of a model, and may even look like success:
a Trainer logs a loss of 0 for a batch whose loss was NaN."""

import numpy as np

from probekit.errors import listed
from probekit.stats.kinds import is_named_loss

from .log import Logged, Part, ReadNotes

# A loss that is only rounded to 0 has come near it first.
SUDDEN_SHARE = 0.1


def _zero_from(loss: Logged) -> float | None:
    """The step from which it is exactly 0, having varied far from it just before."""
    others = np.flatnonzero(loss.values)
    if len(np.unique(loss.values)) < 4 or others[-1] == len(loss.values) - 1:
        return None
    is_sudden = abs(loss.values[others[-1]]) > SUDDEN_SHARE * np.median(abs(loss.values[others]))
    return float(loss.steps[others[-1] + 1]) if is_sudden else None


def _improves_after(accuracy: Logged, step: float) -> bool:
    before, after = np.split(accuracy.values, [np.searchsorted(accuracy.steps, step)])
    return bool(
        len(before)
        and len(after)
        and after.max() >= before.max() + np.ptp(before) / 2
        and after.max() > before.max()
    )


def _diverged_at(curves: list[Logged]) -> float | None:
    """The step from which a loss or the gradient is NaN, and nothing shows the model learning."""
    losses = [curve for curve in curves if is_named_loss(curve.metric)]
    gradients = [curve for curve in curves if "grad" in curve.metric.lower()]
    ends = [curve.fails_at for curve in losses + gradients] + [_zero_from(loss) for loss in losses]
    if not losses or (step := min(filter(None, ends), default=None)) is None:
        return None
    # A loss is a mean over its interval, so one more value may follow.
    if any((loss.values[loss.steps > step] != 0).sum() > 1 for loss in losses):
        return None
    accuracies = (curve for curve in curves if "acc" in curve.metric.lower())
    return None if any(_improves_after(each, step) for each in accuracies) else step


def until_divergence(runs: dict[str, Part], notes: ReadNotes) -> list[tuple[str, Logged]]:
    """Every curve, with its run."""
    found, diverged = [], []
    for run, part in runs.items():
        if (step := _diverged_at(part.curves)) is None:
            found += [(run, curve) for curve in part.curves]
            continue
        diverged.append(f"step {step:,.10g}" + f" in {run}" * (len(runs) > 1))
        for curve in part.curves:
            if (rows := curve.steps < step).any():
                found.append((run, curve.at(rows)))
    if diverged:
        notes.add(
            f"Training diverged at {listed(diverged)}: its loss is NaN or exactly 0 from there on, "
            "so the later rows are left out."
        )
    return found
