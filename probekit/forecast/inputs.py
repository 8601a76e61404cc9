"""What a forecast is made from: a run's curves, however it spells them, and their recent past."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import NonNegativeFloat

from probekit.config.settings import Settings
from probekit.stats.kinds import is_named_loss
from probekit.stats.readings import readings
from probekit.stats.schema import Name, words_of
from probekit.stats.table import Traces, Values

READINGS = ("level", "trend", "recent_trend")
LEVEL_SHARE, RECENT_SHARE = 0.05, 0.15
RESOLUTION_SHARE = 1e-3
TINY = 1e-30
SEPARATOR = re.compile(r"(?<=[^\W_])(?:[\s_/.:]+|-)(?=[^\W_])")


class InputCurve(Settings):
    probe: str
    metric: str
    logarithmic: bool
    """Whether it is read on a log scale, as a loss is."""
    resolution: NonNegativeFloat
    """Otherwise it is rounded to this, so that the invisible foot of a later rise tells nothing."""
    optional: bool
    """Whether some of the runs that were fitted on lacked it."""

    @property
    def name(self) -> Name:
        return Name(self.probe, self.metric)


class Rows(NamedTuple):
    """A row for each run at each step."""

    values: Values
    """(rows, curves, readings), NaN where unknown."""
    steps: Values
    configs: np.ndarray

    def at(self, rows: np.ndarray) -> "Rows":
        return Rows(self.values[rows], self.steps[rows], self.configs[rows])


def curve_of(name: Name, runs: list[Traces]) -> InputCurve:
    present = [traces[name] for traces in runs if name in traces]
    values = np.concatenate([trace.mean for trace in present])
    return InputCurve(
        probe=name.probe,
        metric=name.metric,
        logarithmic=is_named_loss(name.metric) and bool(values.min() > 0),
        resolution=RESOLUTION_SHARE * float(np.ptp(np.quantile(values, [0.05, 0.95]))),
        optional=len(present) < len(runs),
    )


def rows_of(traces: Traces, config: str, curves: Sequence[InputCurve], steps: Values) -> Rows:
    """A trend is a slope times the step, so that it means the same early and late."""
    values = np.full((len(steps), len(curves), len(READINGS)), np.nan)
    for column, curve in enumerate(curves):
        if (trace := traces.get(curve.name)) is None:
            continue
        if curve.logarithmic:
            trace = trace._replace(mean=np.log(trace.mean.clip(TINY)))
        elif curve.resolution:
            trace = trace._replace(mean=np.round(trace.mean / curve.resolution) * curve.resolution)
        values[:, column, :2] = readings(trace, steps, LEVEL_SHARE)
        values[:, column, 2] = readings(trace, steps, slope_share=RECENT_SHARE)[:, 1]
    values[:, :, 1:] *= steps[:, None, None]
    return Rows(values, steps, np.full(len(steps), config, object))


def joined(parts: list[Rows]) -> Rows:
    return Rows(*map(np.concatenate, zip(*parts, strict=True)))


def _spelling(name: Name) -> tuple[list[str], str]:
    """`eval/acc` and `evalAcc` have the same. `λ_max` and `Λ_max`, or `gap+` and `gap-`, don't."""
    text = str(name).strip()
    return words_of(text), re.sub("[A-Za-z0-9]", "", SEPARATOR.sub("", text))


def matches(wanted: Name, known: Collection[Name], offered: Collection[Name]) -> list[Name]:
    """Those of `offered` that could be `wanted`, which is one of the forecaster's `known`."""
    if wanted in offered:
        return [wanted]
    if same := [name for name in offered if str(name) == str(wanted) and name not in known]:
        return same
    spelling, taken = _spelling(wanted), set(map(str, known))
    # A respelt name could as well be any other missing curve with this spelling.
    missing = taken - {str(wanted), *map(str, offered)}
    if any(str(name) in missing and _spelling(name) == spelling for name in known):
        return []
    return [name for name in offered if str(name) not in taken and _spelling(name) == spelling]
