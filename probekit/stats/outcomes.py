"""Each run's event, and what became of the run: emerged at some step, or censored there."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from probekit.errors import at

from .events import Curve, Event, jump_event, shared_level, threshold_event
from .settings import Analysis, CapabilityKind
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


def unit_of(scores: Iterable[Trace], kind: CapabilityKind) -> Literal[1, 100]:
    """100 for an accuracy in percent."""
    return 100 if kind == "accuracy" and any(trace.mean.max() > 1 for trace in scores) else 1


def curves_of(scores: dict[str, Trace], kind: CapabilityKind) -> dict[str, Curve]:
    unit = unit_of(scores.values(), kind)
    return {run: Curve(trace.steps, trace.mean, kind, unit) for run, trace in scores.items()}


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
    level = shared_level(list(seen["threshold"].values()), settings.threshold)
    return {
        run: {
            "threshold": threshold_event(seen["threshold"][run], settings.threshold, level),
            "jump": jump_event(seen["jump"][run], settings.jump),
        }
        for run in curves
    }


def rising_levels(
    curves: dict[str, Curve], events: dict[str, Event], configs: dict[str, str]
) -> dict[str, float]:
    """By configuration, with higher as better: a quarter of the way from its plateau to the best.

    The plateau is the median before the event, since a curve may climb onto it in the first steps.
    """
    plateaus: dict[str, list[float]] = {}
    tops = []
    for run, curve in curves.items():
        a, step = curve.sign * curve.values, events[run].step
        plateaus.setdefault(configs.get(run, ""), []).append(
            np.median(a if step is None else a[curve.steps < step])
        )
        if step is not None:
            tops.append(a.max())
    best = np.median(tops) if tops else np.inf
    lows = {config: np.median(own) for config, own in plateaus.items()}
    return {config: float(low + RISING_SHARE * max(best - low, 0)) for config, low in lows.items()}


def outcomes_of(
    curves: dict[str, Curve], events: dict[str, Event], configs: dict[str, str]
) -> list[Outcome]:
    levels = rising_levels(curves, events, configs)
    outcomes = []
    for run, curve in curves.items():
        event, config = events[run], configs.get(run, "")
        heights = curve.sign * curve.values
        plain = np.flatnonzero(heights > levels[config])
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
