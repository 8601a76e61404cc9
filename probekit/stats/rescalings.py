"""Signals that are only a score on another scale, such as its logarithm.

The foot of a rise is larger on some scales than on others, so such a signal can seem to move first.
"""

from collections.abc import Iterable

import numpy as np

from .table import Trace, Values

FEWEST_MOVES, AGREEING_SHARE = 5, 0.97
POWERS = (0.25, 0.5, 2, 4)


def rescaled(score: Values) -> Values:
    """(steps, scales): the score on the usual other scales, from its bottom and from its top."""
    top = 1 if score.max() <= 1 else 100 if score.max() <= 100 else score.max()
    columns = []
    for distance in score - min(score.min(), 0), top - score:
        # An exact 0 has no logarithm, so it counts as half the least that was measured.
        distance = distance.clip(distance[distance > 0].min(initial=1) / 2)
        columns += [np.log(distance), 1 / distance, *(distance**power for power in POWERS)]
    logit = columns[0] - columns[len(columns) // 2]
    return np.column_stack([*columns, logit])


def follows(pairs: Iterable[tuple[Trace, Trace]]) -> bool:
    """Whether a signal turns whenever a score does, and only then, given both in each run.

    A signal that leads a noisy score may rise with it, but can't also dip with each of its dips.
    """
    agreeing = opposing = dips = rises = 0
    for signal, score in pairs:
        rows = np.searchsorted(signal.steps, score.steps).clip(max=len(signal.steps) - 1)
        is_shared = signal.steps[rows] == score.steps
        own, theirs = np.diff(signal.mean[rows[is_shared]]), np.diff(score.mean[is_shared])
        agreement = np.sign(own) * np.sign(theirs)
        agreeing, opposing = agreeing + (agreement > 0).sum(), opposing + (agreement < 0).sum()
        dips, rises = dips + (theirs[own != 0] < 0).sum(), rises + (theirs[own != 0] > 0).sum()
        if min(agreeing, opposing) > FEWEST_MOVES + (1 - AGREEING_SHARE) * (dips + rises):
            return False
    is_steady = max(agreeing, opposing) >= AGREEING_SHARE * (dips + rises)
    return bool(is_steady and min(dips, rises) >= max(FEWEST_MOVES, 0.1 * (dips + rises)))
