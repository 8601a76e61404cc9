"""Whether, and where, a series changes for good. A stray value or two is no change.

`first_held` is the one rule: for an event, for its collapse and recovery, and for a run that is
still going. `drifts` asks the opposite: whether a series can be said not to have moved at all.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .table import Values

Flags = NDArray[np.bool_]
MAD_TO_DEVIATION = 1.4826
# Noise about a constant passes this one time in a hundred (Kolmogorov's distribution).
DRIFT_BAR = 1.63


def noise_of(values: Values) -> float:
    """One value's deviation, from the changes' median size, which ignores a jump or a trend."""
    changes = np.diff(values, axis=0)
    return float(MAD_TO_DEVIATION * np.median(abs(changes - np.median(changes))) / np.sqrt(2))


def sustained(heights: np.ndarray, hold: int) -> np.ndarray:
    """At each checkpoint, the worst of the `hold` values from there on.

    A single value that the curve falls back from is never sustained, even if `hold` is 1.
    """
    padded = np.append(heights, heights[-1]) if hold == 1 else heights
    floors: np.ndarray = sliding_window_view(padded, max(hold, 2)).min(axis=1)
    return floors


def first_held(flags: Flags, hold: int, start: int = 0) -> int | None:
    """The first place from `start` on at which `flags` are true, and stay so for `hold` values."""
    if len(flags) < hold:
        return None
    held = sustained(flags, hold)[start:]
    return start + int(held.argmax()) if held.any() else None


def reached(flags: Flags, hold: int) -> Flags:
    """At each place, from it and the earlier ones alone: the flag is true, or has been held."""
    first = first_held(flags, hold)
    return flags if first is None else flags | (np.arange(len(flags)) >= first)


def strays(flags: Flags, hold: int) -> Flags:
    """The flags that were true, and became false again before they had been held."""
    found = np.zeros_like(flags)
    for start, stop in np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2):
        found[start:stop] = stop - start < hold and stop < len(flags)
    return found


def drifts(values: Values, visible: float) -> bool:
    """Whether the mean of a series moves, by the largest cumulative sum of its deviations."""
    sums = abs(np.cumsum(values - values.mean()))
    noise = np.diff(values).std() / math.sqrt(2)
    return bool(np.ptp(values) > visible and sums.max() > DRIFT_BAR * noise * math.sqrt(len(sums)))
