"""The plateau before a curve's largest rise. Here a higher value is always a better one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .changes import noise_of, sustained
from .table import Steps, Values

# A curve is on a plateau while it gains under this share of what is still to come, or of its noise.
FLAT_SHARE, FLAT_DEVIATIONS = 0.1, 3
# On a logarithmic axis of steps, the rises on both sides of a plateau are this many times steeper.
STEEPER = 3
# Many models climb to chance, or to what memorising gives, as soon as training starts. So a rise
# from the first value, or one within the first twentieth of the run, counts for part of its size.
EARLY_SHARE = 0.05
FIRST_VALUE_WEIGHT, EARLY_WEIGHT = 0.2, 0.5


class Plateau(NamedTuple):
    height: float
    start: int
    end: int
    """Its checkpoints are `start` to `end - 1`."""
    is_early: bool
    """Whether the curve leaves it as soon as training starts."""

    @property
    def is_first_value(self) -> bool:
        return self.end == 1


def _passing_times(record: Values, times: Values, heights: Values) -> Values:
    """When the curve's `record` first reaches each of `heights`, by linear interpolation."""
    after = np.searchsorted(record, heights).clip(1, len(record) - 1)
    gain = record[after] - record[after - 1]
    share = np.divide(heights - record[after - 1], gain, out=np.zeros(len(gain)), where=gain > 0)
    passed: Values = times[after - 1] + share.clip(0, 1) * (times[after] - times[after - 1])
    return passed


def plateaus_of(
    steps: Steps, heights: Values, hold: int, least_gain: Callable[[float], float]
) -> list[Plateau]:
    """The start, and each later plateau that the curve leaves by at least its `least_gain`."""
    record = np.maximum.accumulate(sustained(heights, hold))
    elapsed = (steps - steps[0]).astype(np.float64)
    times = np.log(elapsed + elapsed[1])
    starts = np.flatnonzero(np.diff(record, prepend=-np.inf) > 0)
    low, left = record[starts], record[-1] - record[starts]
    band = np.maximum(FLAT_SHARE * left, FLAT_DEVIATIONS * noise_of(heights))
    ends = np.searchsorted(record, low + band, side="right")

    def time_between(lower: Values, upper: Values) -> Values:
        return _passing_times(record, times, upper) - _passing_times(record, times, lower)

    stay = time_between(low, low + band)
    climb, rise = time_between(low - band, low), time_between(low + left / 4, low + 3 * left / 4)
    is_flat = (stay > STEEPER * climb) & (stay * left / 2 > STEEPER * rise * band)
    is_flat &= (ends - starts > 1) & (
        (low - band >= record[0]) | (starts == ends[0]) & (ends[0] == 1)
    )

    def plateau(each: int) -> Plateau:
        start, end = int(starts[each]), int(ends[each])
        # Its first half is clear of the foot of the rise. A dip below the record is no plateau,
        # since winning back what the model had is no gain.
        middle = np.median(heights[start : start + (end - start + 1) // 2])
        is_early = end == 1 or elapsed[min(end, len(steps) - 1)] <= EARLY_SHARE * elapsed[-1]
        return Plateau(float(max(middle, low[each])), start, end, bool(is_early and not start))

    found = [plateau(0)]
    for each in np.flatnonzero(is_flat)[np.argsort(-stay[is_flat], kind="stable")]:
        if all(starts[each] >= other.end or ends[each] <= other.start for other in found):
            found.append(plateau(each))
    later = (each for each in found[1:] if record[-1] - each.height >= least_gain(each.height))
    return [found[0], *sorted(later)]


def before_largest_rise(plateaus: list[Plateau], best: float) -> Plateau:
    rises = np.diff([*(each.height for each in plateaus), best])
    if plateaus[0].is_early:
        rises[0] *= FIRST_VALUE_WEIGHT if plateaus[0].is_first_value else EARLY_WEIGHT
    return plateaus[int(rises.argmax())]
