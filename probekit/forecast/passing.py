"""Whether a run that is still going has passed a level. A stray value or two is no event."""

import numpy as np
from numpy.typing import NDArray

from probekit.stats.settings import Threshold

Flags = NDArray[np.bool_]
HOLD = Threshold().hold


def _stretches(past: Flags) -> NDArray[np.intp]:
    """(stretches, 2): where each series of values past the level starts and stops."""
    return np.flatnonzero(np.diff(past, prepend=False, append=False)).reshape(-1, 2)


def event_in(past: Flags) -> int | None:
    """The first of `HOLD` values in a row that are past the level. A collapse undoes nothing."""
    return next((int(start) for start, stop in _stretches(past) if stop - start >= HOLD), None)


def reached(past: Flags) -> Flags:
    """At each value, from it and the earlier ones alone: it is past, or there was an event."""
    event = event_in(past)
    return past if event is None else past | (np.arange(len(past)) >= event)


def strays(past: Flags) -> Flags:
    """The values that passed the level, and fell back before they had held it."""
    found = np.zeros_like(past)
    for start, stop in _stretches(past):
        found[start:stop] = stop - start < HOLD and stop < len(past)
    return found
