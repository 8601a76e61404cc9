"""The two rules that say whether, and when, a capability emerged."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .settings import CapabilityKind, Jump, Threshold
from .table import Values

# The first value alone may be three deviations low, and the noise is itself an estimate.
NOISE_DEVIATIONS = 6
# A loss spike is forgiven if it is this short beside the time that the level was already held.
FORGIVEN_SHARE = 0.25
MAD_TO_DEVIATION = 1.4826
# Keeps 0.3 - 0.1 from falling short of 0.2.
ROUNDING = 1e-9


@dataclass(frozen=True)
class Curve:
    """A capability at increasing steps, which need not be evenly spaced."""

    steps: NDArray[np.int64]
    values: Values
    kind: CapabilityKind
    unit: int = 1
    """100 for an accuracy in percent."""

    @property
    def sign(self) -> int:
        return -1 if self.kind == "loss" else 1


@dataclass(frozen=True)
class Event:
    step: int | None = None
    """The first checkpoint that shows the capability; None if there is no event."""
    previous_step: int | None = None
    """The checkpoint before it. The event lies between the two."""
    level: float | None = None
    width: float | None = None
    """The steps from 10% to 90% of the rise, by linear interpolation."""
    crossing: float | None = None
    """The step at which the level is passed, by linear interpolation."""
    judged: bool = True
    """False where the series is too short, starts too late or ends too soon to say."""
    starts_late: bool = False
    ends_rising: bool = False


def jump_event(curve: Curve, rule: Jump) -> Event:
    """The earliest i with aᵢ − aᵢ₋₁ ≥ size and |aₖ − aᵢ| ≤ tolerance for the next `hold` k."""
    a = curve.sign * curve.values / curve.unit
    for i in np.flatnonzero(np.diff(a) >= rule.size - ROUNDING) + 1:
        following = a[i + 1 : i + 1 + rule.hold]
        if (abs(following - a[i]) <= rule.tolerance + ROUNDING).all():
            if len(following) < rule.hold:
                return Event(judged=False, ends_rising=True)
            return Event(int(curve.steps[i]), int(curve.steps[i - 1]))
    return Event(judged=len(a) >= rule.hold + 2)


def _noise(values: Values) -> float:
    """One value's deviation, from the differences' median size, which ignores a jump or a trend."""
    changes = np.diff(values)
    return float(MAD_TO_DEVIATION * np.median(abs(changes - np.median(changes))) / np.sqrt(2))


def _crossing(steps: NDArray[np.int64], a: Values, after: int, level: float) -> float:
    """The step at which `a` passes `level`, between index `after - 1` and `after`."""
    return float(np.interp(level, a[after - 1 : after + 1], steps[after - 1 : after + 1]))


def _width(curve: Curve, a: Values, event: int, best: float) -> float:
    low, high = a[0] + np.array([0.1, 0.9]) * (best - a[0])
    top = event + int(np.argmax(a[event:] >= high))
    foot = int(np.flatnonzero(a[:event] < low)[-1]) + 1
    top = int(np.flatnonzero(a[:top] < high)[-1]) + 1
    return _crossing(curve.steps, a, top, high) - _crossing(curve.steps, a, foot, low)


def _lasting_starts(past: NDArray[np.bool_], hold: int) -> NDArray[np.intp]:
    """Where `hold` values in a row pass the level, and it only ever dips briefly afterwards."""
    turns = np.flatnonzero(np.diff(past, prepend=True, append=True))
    dips, returns = turns[::2], turns[1::2]
    # A long dip is forgiven only from a start at or before this index.
    lengths = returns - dips
    latest = np.where(lengths < hold, np.inf, dips - lengths / FORGIVEN_SHARE)
    limit = np.append(np.minimum.accumulate(latest[::-1])[::-1][1:], np.inf)[: len(dips)]
    held = np.append(dips[1:], len(past))[: len(dips)] - returns >= hold
    starts: NDArray[np.intp] = returns[held & (returns <= limit)]
    return starts


def _floors(curve: Curve, hold: int) -> Values:
    """The worst of each `hold` values in a row, with higher as better."""
    floors: Values = sliding_window_view(curve.sign * curve.values, hold).min(axis=1)
    return floors


def shared_level(curves: list[Curve], rule: Threshold) -> float | None:
    """For a study: halfway from where runs typically start to the best that they sustain.

    The best is the upper quartile of the runs that rise, so that no odd run decides it.
    """
    curves = [curve for curve in curves if len(curve.values) > rule.hold]
    if len(curves) < 2:
        return None
    risen = [curve for curve in curves if threshold_event(curve, rule).step is not None]
    bests = [_floors(curve, rule.hold).max() for curve in risen or curves]
    best = curves[0].sign * np.quantile(bests, 0.75, method="higher")
    return float(np.median([curve.values[0] for curve in curves]) + best) / 2


def threshold_event(curve: Curve, rule: Threshold, shared: float | None = None) -> Event:
    """The first checkpoint from which the capability stays past the level."""
    a = curve.sign * curve.values
    if len(a) <= rule.hold:
        return Event(judged=False)
    floors = _floors(curve, rule.hold)
    least_gain = NOISE_DEVIATIONS * _noise(a) + ROUNDING
    too_late = False
    if rule.level is None:
        level = (a[0] + floors.max()) / 2 if shared is None else curve.sign * shared
        if curve.kind == "accuracy":
            least_gain = max(least_gain, rule.min_gain * curve.unit - ROUNDING)
            too_late = a[0] > (1 - rule.min_gain + ROUNDING) * curve.unit
        too_late |= shared is not None and a[0] - level >= least_gain / 2
    else:
        level = curve.sign * rule.level
        too_late = a[0] >= level
    if too_late:
        return Event(level=rule.level, judged=False, starts_late=True)
    past = a >= level
    bests = np.maximum.accumulate(floors[::-1])[::-1]
    for i in _lasting_starts(past, rule.hold).tolist():
        if bests[i] - a[0] >= least_gain:
            steps = int(curve.steps[i]), int(curve.steps[i - 1])
            width, crossing = _width(curve, a, i, bests[i]), _crossing(curve.steps, a, i, level)
            return Event(*steps, float(curve.sign * level), width, crossing)
    rising = bool(past[-1] and a[-1] - a[0] >= least_gain)
    return Event(level=rule.level, judged=not rising, ends_rising=rising)
