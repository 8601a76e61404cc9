"""Steps that come again within one log: a restart, a reset counter, or a late evaluation."""

from dataclasses import replace

import numpy as np

from probekit.errors import ProbekitError
from probekit.stats.changes import noise_of
from probekit.stats.table import Values

from .log import NO_STEPS, RESTARTED, Logged, Part, ReadNotes

# A NaN in this share of the rows only fills those in which the metric was not measured.
FILLER_SHARE = 0.2
# A first try that got this far, beside the one after it, may well be a run of its own.
WHOLE_RUN_SHARE = 0.8
# So may one that moved as much, and differs from it by this share of the curve's range.
OTHER_RUN_SHARE = 0.25
# A restart that has not made up for losing half of a run, and this many rows, may be a mistake.
MOST_ROWS_LOST = 12
ZIGZAG = 1.5
EVALUATED_AGAIN = "Evaluations that were logged after the end of training are left out"


def _finite(curve: Logged) -> tuple[Logged, bool]:
    """Oldest first, with only its numbers; and whether any were NaN or infinite."""
    if np.sign(np.diff(curve.steps)).sum() < 0:
        curve = curve.at(slice(None, None, -1))
    known, failed = np.isfinite(curve.values), np.isinf(curve.values)
    if not known.any() or not failed.any():
        return curve.at(known), False
    last = np.flatnonzero(known)[-1]
    if failed[:last].sum() > FILLER_SHARE * (failed | known)[:last].sum():
        return curve.at(known), False
    after = curve.steps[last:][failed[last:] & (curve.steps[last:] > curve.steps[last])]
    return curve.at(known)._replace(fails_at=after[0] if len(after) else None), True


def _is_clear(curve: Logged) -> bool:
    return bool((np.diff(curve.steps) > 0).all())


def _starts_again(curve: Logged) -> np.ndarray:
    """The rows at which the steps return to the first, and then run on."""
    steps = curve.steps
    is_back = (steps[1:-1] < steps[1:2]) & (steps[:-2] > steps[1:-1])
    return np.flatnonzero(is_back & (steps[2:] > steps[1:-1]) & (steps[2:] <= steps[:-2])) + 1


def _carries_on(values: Values, row: int) -> int:
    """1 if from `row` they go on from where they were, -1 if from where they began, or else 0."""
    first, last, new = values[[0, row - 1, row]]
    if abs(last - first) <= 4 * noise_of(values[:row]):
        return 0
    return int(3 * abs(new - last) < abs(new - first)) - int(3 * abs(new - first) < abs(new - last))


def _started_again(curve: Logged, row: int) -> str:
    return (
        f'"{curve.metric}" reaches step {curve.steps[:row].max():,.10g} and then starts again from '
        f"{curve.steps[row]:,.10g}. If these are two runs, add a run column or save them apart; if "
        "one, count its steps on, or remove the rows of the abandoned try"
    )


def _is_a_run_of_its_own(curve: Logged, row: int) -> bool:
    """Of the rows before `row`, at which the steps start again."""
    first, later = curve.at(slice(row)), curve.at(slice(row, None))
    if np.ptp(first.steps) > WHOLE_RUN_SHARE * np.ptp(later.steps):
        return True
    order = np.argsort(later.steps, kind="stable")
    gaps = abs(first.values - np.interp(first.steps, later.steps[order], later.values[order]))
    apart = max(OTHER_RUN_SHARE * np.ptp(later.values), 6 * noise_of(later.values))
    return bool((gaps > apart).sum() > 2 and np.ptp(first.values) > np.ptp(later.values) / 2)


def check_not_lost(steps: Values, back_to: float, reached: float) -> None:
    """`steps` were logged before training went `back_to` a step, and has only `reached` another."""
    if (steps > reached).sum() >= max(MOST_ROWS_LOST, len(steps) / 2):
        raise ProbekitError(
            f"it reaches step {steps.max():,.10g}, and then goes back to {back_to:,.10g} and stops "
            f"at {reached:,.10g}; remove whichever of the two tries was abandoned"
        )


def _has_restarted(curve: Logged) -> bool:
    """Whether its last rows run on from an earlier step, as often as before.

    Rows that skip steps are from scoring some checkpoints again.
    """
    peak = int(curve.steps.argmax()) + 1
    before, after = np.unique(curve.steps[:peak]), np.unique(curve.steps[peak:])
    return len(after) > 1 and ((after[0] <= before) & (before <= after[-1])).sum() <= len(after) + 1


def _counted_on(curves: list[Logged], notes: ReadNotes) -> list[Logged]:
    """Calling `fit` again resets the counter but not the model, whose curves then go on."""
    rows = [_starts_again(curve) for curve in curves]
    densest = max(range(len(curves)), key=lambda each: (len(rows[each]), len(curves[each].steps)))
    steps, resets = curves[densest].steps, rows[densest]
    if not len(resets) or (np.diff(steps) < 0).sum() > len(resets):
        return curves
    in_step = [each for each, own in enumerate(rows) if len(own) == len(resets)]
    votes = [[_carries_on(curves[each].values, row) for row in rows[each]] for each in in_step]
    # Keras counts epochs from 0 at each call of `fit`, and flat curves don't show if it did.
    if (
        (np.sum(votes, axis=0) == 0).any()
        and resets[0] > 3
        and (np.diff(steps[: resets[0]]) == 1).all()
    ):
        raise ProbekitError(_started_again(curves[densest], resets[0]))
    if (np.sum(votes, axis=0) <= 0).any():
        return curves
    if any(0 < len(own) < len(resets) for own in rows):
        raise ProbekitError(
            "its steps start again, but not for all curves alike; log a global step"
        )
    lengths = steps[resets - 1] - steps[resets] + steps[resets + 1] - steps[resets]
    offsets = np.append(0, np.cumsum(lengths))
    notes.add(
        f"The steps start again after {steps[resets[0] - 1]:,.10g} while the curves go on, so they "
        "are counted on from there."
    )
    passes = [
        np.searchsorted(own, np.arange(len(c.steps)), "right")
        for c, own in zip(curves, rows, strict=True)
    ]
    return [c._replace(steps=c.steps + offsets[own]) for c, own in zip(curves, passes, strict=True)]


def _latest_pass(curve: Logged, has_restarted: bool) -> Logged:
    """One value for each step, ascending."""
    steps, values = curve.steps, curve.values
    order = np.argsort(steps, kind="stable")
    repeated = np.diff(steps[order]) == 0
    clashes = np.unique(steps[order][1:][repeated & (np.diff(values[order]) != 0)])
    kept = order[np.append(~repeated, True)]
    moves = np.sign(np.diff(steps))
    # Two passes that share no step still show, if in order of step they would zigzag.
    if not len(clashes) and abs(np.diff(values[kept])).sum() <= ZIGZAG * abs(np.diff(values)).sum():
        return curve.at(kept)
    # After a restart, steps run on from an earlier one. Any other repeat has no clear winner.
    twice = repeated.sum() >= len(kept) > 2 and len(clashes) > len(kept) / 2
    if twice or (moves < 0).sum() > max(2, len(moves) / 4):
        raise ProbekitError(
            f'"{curve.metric}" has several values at the same steps, in no order that a restart '
            "explains; if these are several runs, add a run column or save them apart"
        )
    is_rescored = not has_restarted and steps[-1] < steps.max()
    for row in _starts_again(curve)[-1:]:
        if not is_rescored and _is_a_run_of_its_own(curve, row):
            raise ProbekitError(_started_again(curve, row))
    # After training, scripts evaluate the best checkpoint again, at the last step or at its own.
    if not has_restarted:
        curve = curve.at(slice(int(steps.argmax()) + 1))
    steps, moves = curve.steps, np.sign(np.diff(curve.steps))
    # One row out of place, such as a test logged at step 0, is no restart.
    stray = np.append(False, (moves < 0) & (np.append(steps[2:], -np.inf) > steps[:-1]))
    own = np.where(stray, np.inf, steps)
    return curve.at(own < np.append(np.minimum.accumulate(own[::-1])[::-1][1:], np.inf))


def in_order(part: Part, notes: ReadNotes) -> Part:
    """With one finite value for each step of each curve, ascending."""
    found = [_finite(curve) for curve in part.curves]
    curves = [curve for curve, _ in found if len(curve.steps)]
    if curves and all(len(c.steps) > 2 and not c.steps.any() for c in curves):
        curves = [c._replace(steps=np.arange(len(c.steps), dtype=float)) for c in curves]
        notes.add(NO_STEPS)
    notes.failing |= {curve.metric: True for curve, has_failed in found if has_failed}
    notes.untested |= {c.metric: "it has no numbers" for c, _ in found if not len(c.steps)}
    if all(map(_is_clear, curves)):
        return replace(part, curves=curves)
    curves = _counted_on(curves, notes)
    # A restart that hasn't yet caught up shows in the densest curve.
    counts = [len(np.unique(curve.steps)) for curve in curves]
    most = max(counts)
    has_restarted = _has_restarted(curves[counts.index(most)])
    ordered = [c if _is_clear(c) else _latest_pass(c, has_restarted) for c in curves]
    # A curve that repeats its values after the restart loses none, so each as dense is checked.
    for curve, kept, count in zip(curves, ordered, counts, strict=True):
        peak = int(curve.steps.argmax()) + 1
        if has_restarted and len(kept.steps) < count == most and peak < len(curve.steps):
            check_not_lost(curve.steps[:peak], curve.steps[peak], curve.steps[-1])
    gone, late = [np.empty(0)], [np.empty(0)]
    for curve, kept in zip(curves, ordered, strict=True):
        rows = np.searchsorted(kept.steps, curve.steps).clip(max=len(kept.steps) - 1)
        is_gone = (kept.steps[rows] != curve.steps) | (kept.values[rows] != curve.values)
        is_late = (np.arange(len(rows)) > curve.steps.argmax()) & (not has_restarted)
        gone.append(curve.steps[is_gone & ~is_late])
        late.append(curve.steps[is_gone & is_late])
    notes.add_displaced(RESTARTED, part, np.concatenate(gone))
    notes.add_displaced(EVALUATED_AGAIN, part, np.concatenate(late))
    return replace(part, curves=ordered)
