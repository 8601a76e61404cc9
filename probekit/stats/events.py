"""The two rules that say whether, and when, a capability emerged."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .changes import first_held, noise_of, sustained
from .plateaus import Plateau, before_largest_rise, plateaus_of
from .schema import CapabilityKind
from .settings import Jump, Threshold
from .table import Steps, Values

# The best that noise sustains is well above its mean, and the noise is itself an estimate.
NOISE_DEVIATIONS = 6
# A curve that only hovers about the level has not passed it.
CLEAR_DEVIATIONS = 1
# Unless `min_gain` is set, an accuracy must make this share of the way to a perfect score. It must
# also gain `LEAST_GAIN`, which for any other curve is a share of its size.
SHARE_OF_THE_WAY, LEAST_GAIN = 0.1, 0.05
# A score at chance on few examples drifts further than its changes suggest. So a gain of under
# twice the least needs twice the deviations.
SMALL_GAIN = 2
# Three standard errors of the difference between two values.
STANDARD_ERRORS = 3 * 2**0.5
# Guessing among two answers gives this, give or take.
HIGHEST_CHANCE = 0.55
# A run that starts this far from a study's usual plateau towards its best has already emerged.
EMERGED_SHARE = 0.75
# Keeps 0.3 - 0.1 from falling short of 0.2.
ROUNDING = 1e-9
# A value at the level passes it, even if it was saved in single precision.
SINGLE_PRECISION = 1e-6


@dataclass(frozen=True)
class Curve:
    """A capability at increasing steps, which need not be evenly spaced."""

    steps: Steps
    values: Values
    kind: CapabilityKind
    unit: int = 1
    """100 for an accuracy in percent."""
    is_perplexity: bool = False
    """Then it is judged by its logarithm, which is the loss."""
    standard_error: float = 0
    """Of one value, from the examples that it was scored on; 0 if unknown."""

    @property
    def sign(self) -> int:
        return -1 if self.kind == "loss" else 1

    @property
    def heights(self) -> Values:
        """On the scale that it is judged on, where higher is better."""
        return self.sign * (np.log(self.values) if self.is_perplexity else self.values)

    def height_of(self, value: float) -> float:
        return self.sign * float(np.log(value) if self.is_perplexity else value)

    def value_at(self, height: float) -> float:
        return float(np.exp(self.sign * height) if self.is_perplexity else self.sign * height)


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
    plateau: float | None = None
    """What the capability rose from."""
    collapse_step: int | None = None
    """The first later checkpoint from which it stayed nearer the plateau than the level."""
    recovery_step: int | None = None
    """The first after that from which it stayed past the level again."""
    reason: str | None = None
    """Why there is no event."""


def jump_event(curve: Curve, rule: Jump) -> Event:
    """The earliest i with aᵢ − aᵢ₋₁ ≥ size and |aₖ − aᵢ| ≤ tolerance for the next `hold` k."""
    a = curve.heights / curve.unit
    jumps = np.flatnonzero(np.diff(a) >= rule.size - ROUNDING) + 1
    for i in jumps:
        following = a[i + 1 : i + 1 + rule.hold]
        if (abs(following - a[i]) <= rule.tolerance + ROUNDING).all():
            if len(following) < rule.hold:
                reason = (
                    f"it jumps at step {curve.steps[i]:,}, too near the end to show that it holds"
                )
                return Event(judged=False, ends_rising=True, reason=reason)
            return Event(int(curve.steps[i]), int(curve.steps[i - 1]))
    if len(a) < rule.hold + 2:
        return _too_short(curve, rule.hold + 2)
    if len(jumps):
        return Event(reason=f"after each jump, it moves by more than {rule.tolerance:g} again")
    return Event(reason=f"it never improves by {rule.size:g} from one checkpoint to the next")


def _too_short(curve: Curve, needed: int) -> Event:
    reason = f"the rule needs {needed} checkpoints, and it has {len(curve.steps)}"
    return Event(judged=False, reason=reason)


class Rise(NamedTuple):
    """A curve's own largest rise, in heights."""

    plateaus: list[Plateau]
    plateau: Plateau
    """The one before that rise."""
    best: float
    noise: float


def _least_gain(curve: Curve, rule: Threshold, plateau: float) -> float:
    """What is too small to matter, however clean the curve."""
    if curve.kind != "accuracy":
        return LEAST_GAIN * abs(plateau)
    if rule.min_gain is not None:
        return rule.min_gain * curve.unit
    return max(SHARE_OF_THE_WAY * (curve.unit - plateau), LEAST_GAIN * curve.unit)


def _needed_gain(curve: Curve, rule: Threshold, plateau: float, noise: float) -> float:
    least, beyond_noise = _least_gain(curve, rule, plateau), NOISE_DEVIATIONS * noise
    sampling = 0 if curve.is_perplexity else STANDARD_ERRORS * curve.standard_error
    return max(least, beyond_noise, sampling, SMALL_GAIN * min(least, beyond_noise))


def _rise_of(curve: Curve, rule: Threshold) -> Rise:
    heights = curve.heights
    noise, best = noise_of(heights), float(sustained(heights, rule.hold).max())
    plateaus = plateaus_of(
        curve.steps, heights, rule.hold, lambda low: _needed_gain(curve, rule, low, noise)
    )
    return Rise(plateaus, before_largest_rise(plateaus, best), best, noise)


def shared_level(curves: list[Curve], rule: Threshold) -> float | None:
    """For a study: halfway from its highest plateau to the best that its runs sustain.

    The best is the upper quartile of the runs that rise, so that no odd run decides it.
    """
    curves = [curve for curve in curves if len(curve.values) > rule.hold]
    rises = [_rise_of(curve, rule) for curve in curves]
    has_risen = [
        _event(c, rule, rise).step is not None for c, rise in zip(curves, rises, strict=True)
    ]
    risen = [rise for rise, has in zip(rises, has_risen, strict=True) if has]
    if len(curves) < 2 or not risen:
        return None
    best = np.quantile([rise.best for rise in risen], 0.75, method="higher")
    usual = np.median([rise.plateau.height for rise in risen])
    # Where runs usually wait, one that only climbs at the start has climbed onto its plateau.
    usually_wait = np.mean([rise.plateau.is_early for rise in risen if rise.best >= best]) < 0.5
    plateaus = [
        rise.best
        if rise.plateau.is_early and (usually_wait or not has)
        else min(rise.plateau.height, usual if rise.plateau.is_first_value else np.inf)
        for rise, has in zip(rises, has_risen, strict=True)
    ]
    highest = max([usual, *(p for p in plateaus if p < usual + EMERGED_SHARE * (best - usual))])
    return curves[0].value_at((highest + best) / 2)


def _crossing(steps: Steps, a: Values, after: int, level: float) -> float:
    """The step at which `a` passes `level`, between index `after - 1` and `after`."""
    return float(np.interp(level, a[after - 1 : after + 1], steps[after - 1 : after + 1]))


def _width(steps: Steps, a: Values, event: int, plateau: float, best: float) -> float:
    low, high = plateau + np.array([0.1, 0.9]) * (best - plateau)
    top = event + int(np.argmax(a[event:] >= high))
    foot = int(np.flatnonzero(a[:event] < low).max(initial=0)) + 1
    top = int(np.flatnonzero(a[:top] < high).max(initial=0)) + 1
    return _crossing(steps, a, top, high) - _crossing(steps, a, foot, low)


def _passing(a: Values, level: float, rise: Rise, hold: int) -> int | None:
    """The first checkpoint from which `a` stays past the level until it is clear of the noise."""
    clear = first_held(a >= min(level + CLEAR_DEVIATIONS * rise.noise, rise.best), hold)
    if clear is None or rise.best < level:
        return None
    last_below = np.flatnonzero(sustained(a < level, hold)[:clear]).max(initial=0)
    return first_held(a >= level, hold, int(last_below))


def _why_not(
    curve: Curve, rule: Threshold, rise: Rise, plateau: float, least: float, level: float | None
) -> str:
    start, best = (f"{curve.value_at(height):.3g}" for height in (plateau, rise.best))
    gain = rise.best - plateau
    if level is not None and rise.best < level:
        return f"the best that it sustains is {best}, short of {curve.value_at(level):.3g}"
    if gain <= ROUNDING or start == best:
        return f"it never stays {'below' if curve.sign < 0 else 'above'} its start of {start}"
    needed = curve.value_at(plateau + least)
    if gain < NOISE_DEVIATIONS * rise.noise or gain >= _least_gain(curve, rule, plateau):
        return f"its change from {start} to {best} is within its noise; it needs {needed:.3g}"
    return f"it only goes from {start} to {best}, and would have to reach {needed:.3g}"


def _event(curve: Curve, rule: Threshold, rise: Rise, shared: float | None = None) -> Event:
    a, steps = curve.heights, curve.steps
    given = rule.level if rule.level is not None else shared
    level = (rise.plateau.height + rise.best) / 2 if given is None else curve.height_of(given)
    below = [each for each in rise.plateaus if each.height < level] or rise.plateaus[:1]
    plateau = (rise.plateau if rise.plateau in below else below[-1]).height
    plateau = plateau if given is None or plateau < level else float(a[: rule.hold + 1].min())
    least = NOISE_DEVIATIONS * rise.noise
    least = _needed_gain(curve, rule, plateau, rise.noise) if rule.level is None else least
    least = max(least - ROUNDING, ROUNDING)

    is_accuracy = curve.kind == "accuracy"
    if given is None:
        room = EMERGED_SHARE if rise.plateau.is_first_value else 1 - LEAST_GAIN
        is_late = is_accuracy and plateau > room * curve.unit
        left = rise.best - np.median(a[1:4])
        is_at_once = rise.best - plateau >= least and left <= max(
            SHARE_OF_THE_WAY * (rise.best - plateau), 3 * rise.noise
        )
        may_be_chance = is_accuracy and rise.best <= HIGHEST_CHANCE * curve.unit
        if rise.plateau.is_first_value and is_at_once and may_be_chance:
            reason = (
                f"it climbs from its first value to {rise.best:.3g} at once and stays there, "
                "which may only be chance"
            )
            return Event(plateau=rise.best, reason=reason)
    else:
        is_late = sustained(a, rule.hold)[0] >= level
    if is_late:
        reason = f"it is already at {curve.values[0]:.3g} when the log starts, at step {steps[0]:,}"
        return Event(level=rule.level, judged=False, starts_late=True, reason=reason)

    passed = level - SINGLE_PRECISION * (rise.best - plateau)
    i = _passing(a, passed, rise, rule.hold) if rise.best - plateau >= least else None
    if not i:
        if a[-1] >= level and a[-1] - plateau >= least:
            reason = f"it improves only at the very end, for fewer than {rule.hold} checkpoints"
            return Event(level=rule.level, judged=False, ends_rising=True, reason=reason)
        reason = _why_not(curve, rule, rise, plateau, least, None if given is None else level)
        return Event(level=rule.level, plateau=curve.value_at(plateau), reason=reason)

    collapse = first_held(a < (plateau + level) / 2, max(rule.hold, 2), i)
    recovery = None if collapse is None else first_held(a >= level, rule.hold, collapse)
    return Event(
        step=int(steps[i]),
        previous_step=int(steps[i - 1]),
        level=curve.value_at(level) if given is None else given,
        width=_width(steps, a, i, plateau, rise.best),
        crossing=_crossing(steps, a, i, level),
        plateau=curve.value_at(plateau),
        collapse_step=None if collapse is None else int(steps[collapse]),
        recovery_step=None if recovery is None else int(steps[recovery]),
    )


def threshold_event(curve: Curve, rule: Threshold, shared: float | None = None) -> Event:
    """The first checkpoint from which the capability stays past the level.

    The level is the rule's, or a study's `shared` one, or halfway from the plateau to the best.
    """
    if len(curve.values) <= rule.hold:
        return _too_short(curve, rule.hold + 1)
    return _event(curve, rule, _rise_of(curve, rule), shared)
