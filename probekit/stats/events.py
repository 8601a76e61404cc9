"""The two rules that say whether, and when, a capability emerged."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .settings import CapabilityKind, Jump, Threshold

Values = NDArray[np.float64]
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

    @property
    def sign(self) -> int:
        return -1 if self.kind == "loss" else 1

    @property
    def unit(self) -> int:
        """100 for an accuracy in percent."""
        return 100 if self.kind == "accuracy" and self.values.max(initial=0) > 1 else 1


@dataclass(frozen=True)
class Event:
    step: int | None = None
    """The first checkpoint that shows the capability; None if there is no event."""
    previous_step: int | None = None
    """The checkpoint before it. The event lies between the two."""
    level: float | None = None
    width: float | None = None
    """The steps from 10% to 90% of the rise, by linear interpolation."""
    judged: bool = True
    """False where the series is too short, starts too late or ends too soon to say."""


def jump_event(curve: Curve, rule: Jump) -> Event:
    """The earliest i with aᵢ − aᵢ₋₁ ≥ size and |aₖ − aᵢ| ≤ tolerance for the next `hold` k."""
    a = curve.sign * curve.values / curve.unit
    for i in np.flatnonzero(np.diff(a) >= rule.size - ROUNDING) + 1:
        following = a[i + 1 : i + 1 + rule.hold]
        if (abs(following - a[i]) <= rule.tolerance + ROUNDING).all():
            if len(following) < rule.hold:
                return Event(judged=False)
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


def _lasts(past: NDArray[np.bool_], hold: int) -> bool:
    """Whether a series starts with `hold` values past the level, and only ever dips briefly."""
    turns = np.flatnonzero(np.diff(past, append=True))
    before, lengths = turns[::2] + 1, turns[1::2] - turns[::2]
    brief = (lengths < hold) | (lengths <= FORGIVEN_SHARE * before)
    return bool(len(past) >= hold and past[:hold].all() and brief.all())


def threshold_event(curve: Curve, rule: Threshold) -> Event:
    """The first checkpoint from which the capability stays past the level."""
    a = curve.sign * curve.values
    if len(a) <= rule.hold:
        return Event(judged=False)
    floors = sliding_window_view(a, rule.hold).min(axis=1)
    least_gain = NOISE_DEVIATIONS * _noise(a) + ROUNDING
    if rule.level is None:
        level, too_late = (a[0] + floors.max()) / 2, False
        if curve.kind == "accuracy":
            least_gain = max(least_gain, rule.min_gain * curve.unit - ROUNDING)
            too_late = a[0] > (1 - rule.min_gain + ROUNDING) * curve.unit
    else:
        level = curve.sign * rule.level
        too_late = a[0] >= level
    if too_late:
        return Event(level=rule.level, judged=False)
    past = a >= level
    for i in (np.flatnonzero(past[1:] & ~past[:-1]) + 1).tolist():
        if _lasts(past[i:], rule.hold) and (best := floors[i:].max()) - a[0] >= least_gain:
            steps = int(curve.steps[i]), int(curve.steps[i - 1])
            return Event(*steps, float(curve.sign * level), _width(curve, a, i, best))
    rising_at_the_end = past[-1] and a[-1] - a[0] >= least_gain
    return Event(level=rule.level, judged=not rising_at_the_end)
