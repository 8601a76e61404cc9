"""The steps at which a score was really measured.

Many loggers repeat the last evaluation in every row. Such a score moves late, so whatever moves
with the real one would seem to lead it.
"""

import numpy as np

from .table import Steps, Trace, Values

# Without a fixed interval it takes more changes to tell a repeated score from a staircase.
FEWEST_CHANGES, FEWEST_UNEVEN_CHANGES, FEWEST_EVALUATIONS = 3, 6, 8
REPEATED_SHARE = 0.95


def _evaluated_rows(steps: Steps, values: Values) -> np.ndarray | None:
    changes = np.flatnonzero(np.diff(values)) + 1
    if len(changes) < FEWEST_CHANGES:
        return None
    lengths, sizes = np.diff(changes), abs(np.diff(values))[changes - 1]
    # A real evaluation that moved far is seldom followed by the very same number.
    if sizes[:-1][lengths > 1].sum() < REPEATED_SHARE * sizes[:-1].sum():
        return None
    # The last change may be a closing evaluation, off the interval.
    for positions in np.arange(len(steps)), steps:
        interval = np.gcd.reduce(
            np.diff(positions[changes[: max(FEWEST_CHANGES, len(changes) - 1)]])
        )
        is_due = (positions - positions[changes[0]]) % interval == 0
        if FEWEST_EVALUATIONS <= is_due.sum() <= (len(steps) + 1) / 2:
            is_due[[0, changes[-1]]] = True
            return np.flatnonzero(is_due)
    # A slow rise on few examples repeats too, but only ever moves by an example or two.
    if len(changes) < FEWEST_UNEVEN_CHANGES or sizes.max() <= 3 * sizes.min():
        return None
    # At its lowest and its highest, a score may well be the same at each evaluation.
    is_extreme = (values == values.min()) | (values == values.max())
    since = np.arange(len(values)) - np.repeat([0, *changes], np.diff([0, *changes, len(values)]))
    return np.flatnonzero((since == 0) | (is_extreme & (since % int(np.median(lengths)) == 0)))


def _rows_between_placeholders(values: Values) -> np.ndarray | None:
    """Some loggers write 0 or -1 in the rows that have no evaluation."""
    rows = np.flatnonzero((values != 0) & (values != -1))
    interval = np.gcd.reduce(np.diff(rows)) if len(rows) >= FEWEST_UNEVEN_CHANGES else 1
    return np.arange(rows[0] % interval, len(values), interval) if interval > 1 else None


def as_evaluated(score: Trace) -> Trace:
    """Without the values that only fill the rows between evaluations."""
    if (rows := _rows_between_placeholders(score.mean)) is None:
        rows = _evaluated_rows(score.steps, score.mean)
    return score if rows is None else Trace(*(part[rows] for part in score))
