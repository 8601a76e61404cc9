"""Training that was stopped and resumed: steps that come again, and a folder for each try."""

import re

import numpy as np

from probekit.errors import ProbekitError

from .log import Logged

# What a writer calls its folder when given no name. It makes a new one at each restart.
UNNAMED = re.compile(r"(?:^|(?<=/))(?:[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_[^/]*|version_\d+)")


def _joined(parts: list[Logged]) -> Logged:
    if len(parts) == 1:
        return parts[0]
    steps = np.concatenate([part.steps for part in parts])
    return parts[0]._replace(steps=steps, values=np.concatenate([part.values for part in parts]))


def joined_across_folders(curves: list[Logged]) -> list[Logged]:
    """A folder that starts well into training continues the one before it. `curves` is in order."""
    steps: dict[str, list[np.ndarray]] = {}
    for curve in curves:
        steps.setdefault(curve.run, []).append(curve.steps[:2])
    names, latest = {}, dict[str, tuple[str, int]]()
    for run, own in steps.items():
        if UNNAMED.search(run):
            opening, place = np.unique(np.concatenate(own))[:2], UNNAMED.sub("", run)
            name, began = latest.get(place, (run, opening[0]))
            # A fresh run logs first within about one interval of step 0.
            continues = opening[0] > began and opening[0] > opening[-1] - opening[0]
            latest[place] = (name, began) if continues else (run, opening[0])
            names[run] = latest[place][0]
    parts: dict[tuple[object, ...], list[Logged]] = {}
    for curve in curves:
        curve = curve._replace(run=names.get(curve.run, curve.run))
        parts.setdefault((curve.run, curve.metric, curve.probe, curve.seed), []).append(curve)
    return [_joined(each) for each in parts.values()]


def in_order(curve: Logged) -> tuple[Logged, int]:
    """One value for each step, ascending; and how many values a later one displaced."""
    known = np.isfinite(curve.values)
    steps, values = curve.steps[known], curve.values[known]
    moves = np.sign(np.diff(steps))
    if moves.sum() < 0:
        steps, values, moves = steps[::-1], values[::-1], -moves[::-1]
    if (moves > 0).all():
        return curve._replace(steps=steps, values=values), 0
    order = np.argsort(steps, kind="stable")
    repeated = np.diff(steps[order]) == 0
    clashes = np.unique(steps[order][1:][repeated & (np.diff(values[order]) != 0)])
    kept = order[np.append(~repeated, True)]
    if not len(clashes):
        return curve._replace(steps=steps[kept], values=values[kept]), 0
    # After a restart, steps run on from an earlier one. Any other repeat has no clear winner.
    twice = repeated.sum() >= len(kept) > 2 and len(clashes) > len(kept) / 2
    if twice or (moves < 0).sum() > max(2, len(moves) / 4):
        raise ProbekitError(
            f'"{curve.metric}" has several values at step {clashes[0]:,} and others, in no '
            "order that a restart explains; if these are several runs, add a run column"
        )
    # One row out of place, such as a final evaluation logged at step 0, is no restart.
    beyond = np.iinfo(np.int64).max
    stray = np.append(False, (moves < 0) & (np.append(steps[2:], beyond) > steps[:-1]))
    own = np.where(stray, beyond, steps)
    kept = np.flatnonzero(own < np.append(np.minimum.accumulate(own[::-1])[::-1][1:], beyond))
    return curve._replace(steps=steps[kept], values=values[kept]), len(steps) - len(kept)
