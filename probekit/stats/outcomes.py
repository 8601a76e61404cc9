"""Each run's event, and what became of the run: emerged at some step, or censored there."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probekit.errors import ProbekitError, at

from .events import Curve, Event, jump_event, shared_level, threshold_event
from .kinds import is_in_percent, is_perplexity, unit_of
from .schema import CapabilityKind
from .settings import Analysis, Threshold
from .table import Trace

RULES = ("threshold", "jump")
# A run is no longer waiting once its capability has come this share of the way to its best.
RISING_SHARE = 0.25


class Outcome(NamedTuple):
    run: str
    config: str
    start: int
    time: float
    """Of the event; or, for a censored run, the last step known to be before any."""
    emerged: bool
    rises: float
    """The first step at which the rise is plain to see; infinite if there is none."""


def _check_one_unit(curves: dict[str, Curve]) -> None:
    """A run that starts a hundred times lower than those in percent, and then rises, is not."""
    in_percent = {run: c for run, c in curves.items() if is_in_percent(c.values.max())}
    starts = {run: np.median(curve.values[:3]) for run, curve in curves.items()}
    usual = np.median([starts[run] for run in in_percent])
    for run, curve in curves.items():
        has_risen = curve.values.max() - starts[run] > RISING_SHARE
        if run not in in_percent and starts[run] <= usual / 10 and has_risen:
            raise ProbekitError(
                f'the accuracy runs from 0 to 1 in run "{run}", but is in percent in run '
                f'"{next(iter(in_percent))}"; log it in one unit'
            )


def curves_of(
    scores: dict[str, Trace], kind: CapabilityKind, metric: str = "", standard_error: float = 0
) -> dict[str, Curve]:
    values = [trace.mean for trace in scores.values()]
    unit, logarithmic = unit_of(values, kind), kind == "loss" and is_perplexity(metric, values)
    curves = {
        run: Curve(trace.steps, trace.mean, kind, unit, logarithmic, standard_error)
        for run, trace in scores.items()
    }
    if unit == 100:
        _check_one_unit(curves)
    return curves


def _in_their_unit(rule: Threshold, curves: list[Curve]) -> Threshold:
    """An accuracy's level may be given as a share or in percent, whichever the log has."""
    level, first = rule.level, curves[0]
    if level is not None and first.is_perplexity and level <= 0:
        raise ProbekitError(f"level: a perplexity is above 0, so it can't pass {level:g}")
    if level is None or first.kind != "accuracy":
        return rule
    if not 0 < level <= 100:
        raise ProbekitError(f"level: an accuracy runs from 0 to 1, or to 100, not to {level:g}")
    if first.unit == 1 and level > 1:
        level /= 100
    elif first.unit == 100 and level < 1 and 100 * level <= max(c.values.max() for c in curves):
        level *= 100
    return rule.model_copy(update={"level": level})


def events_of(curves: dict[str, Curve], settings: Analysis) -> dict[str, dict[str, Event]]:
    """By run and rule. A study has one level for all its runs."""
    seen: dict[str, dict[str, Curve]] = {rule: {} for rule in RULES}
    for rule in RULES:
        selection = getattr(settings, rule).checkpoints
        for run, curve in curves.items():
            if selection != type(selection)():
                with at(f"analysis.{rule}.checkpoints"):
                    rows = np.searchsorted(curve.steps, selection.of(curve.steps.tolist()))
                curve = replace(curve, steps=curve.steps[rows], values=curve.values[rows])
            seen[rule][run] = curve
    followed = list(seen["threshold"].values())
    threshold = _in_their_unit(settings.threshold, followed)
    level = shared_level(followed, threshold) if threshold.level is None else None
    return {
        run: {
            "threshold": threshold_event(seen["threshold"][run], threshold, level),
            "jump": jump_event(seen["jump"][run], settings.jump),
        }
        for run in curves
    }


def rising_levels(
    curves: dict[str, Curve], events: dict[str, Event], configs: dict[str, str]
) -> dict[str, float]:
    """By configuration, with higher as better: a quarter of the way from plateau to best."""
    plateaus: dict[str, list[float]] = {}
    tops = []
    for run, curve in curves.items():
        heights, event = curve.heights, events[run]
        own = plateaus.setdefault(configs.get(run, ""), [])
        if event.step is not None:
            tops.append(heights.max())
            # The jump rule finds no plateau.
            before = np.median(heights[curve.steps < event.step])
            own.append(before if event.plateau is None else curve.height_of(event.plateau))
        elif not event.starts_late:
            own.append(np.median(heights))
    best, first = np.median(tops) if tops else np.inf, next(iter(curves.values()))
    lows = {config: np.median(own or first.heights) for config, own in plateaus.items()}
    return {
        config: first.sign * first.value_at(low + RISING_SHARE * max(best - low, 0))
        for config, low in lows.items()
    }


def outcomes_of(
    curves: dict[str, Curve], events: dict[str, Event], configs: dict[str, str]
) -> list[Outcome]:
    levels = rising_levels(curves, events, configs)
    outcomes = []
    for run, curve in curves.items():
        event, config = events[run], configs.get(run, "")
        heights = curve.sign * curve.values
        is_plain = heights > levels[config]
        # A test loss starts better than its plateau, which is no rise.
        plain = np.flatnonzero(is_plain & (np.arange(len(heights)) >= is_plain.argmin()))
        rises = float(curve.steps[plain[0]]) if len(plain) else np.inf
        end = curve.steps[-1] if event.judged else curve.steps[0]
        if event.ends_rising:
            # It passed the level too late to show that it lasts, so it is known only until then.
            below_halfway = np.flatnonzero(heights < (heights[0] + heights[-1]) / 2)
            end = curve.steps[below_halfway.max(initial=0)]
        time = float(event.crossing or event.step or end)
        outcomes.append(
            Outcome(run, config, int(curve.steps[0]), time, event.step is not None, rises)
        )
    return outcomes
