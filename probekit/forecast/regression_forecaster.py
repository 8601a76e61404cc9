"""The forecaster of format 1: a `Regression`, with a conformal interval and an alarm's bar."""

import hashlib
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, model_validator
from scipy.special import expit, logit

from probekit.config.settings import Settings
from probekit.errors import ProbekitError, suggestion
from probekit.stats.changes import reached, strays
from probekit.stats.kinds import is_in_percent
from probekit.stats.schema import Name
from probekit.stats.table import Trace, Traces, Values

from .forecaster import BASELINES, COLUMNS, HOLD, Forecaster
from .inputs import InputCurve, Rows, matches, rows_of
from .regression import Regression

COVERAGE = 0.9
MOST_FORECASTS = 200
# An interval is in proportion to the share of the way that is left, plus this.
LEAST_SCALE = 0.1
# A level is unlike those seen if it is outside their range by this share of that range.
UNLIKE_MARGIN = 0.5
LOW_PERCENT = 2
START_VALUES = 6


class Calibration(Settings):
    """What the held-out folds showed at one step."""

    step: float
    reach: PositiveFloat
    """Of the 90% interval, in scaled log steps."""
    lowest: tuple[float | None, ...]
    highest: tuple[float | None, ...]
    """Of each curve's level."""


class Prediction(NamedTuple):
    expected: Values
    reach: Values
    """In log steps."""
    log_odds: Values
    """Of emerging within the budget."""


def scale_of(expected: Values, steps: Values) -> Values:
    return 1 - steps / expected + LEAST_SCALE


def prediction_of(
    expected: Values, steps: Values, calibration: Sequence[Calibration], budget: float
) -> Prediction:
    """The chance is that of a logistic error with the same 90% interval."""
    known = np.array([(each.step, each.reach) for each in calibration]).T
    reach = np.interp(steps, *known) * scale_of(expected, steps)
    return Prediction(
        expected, reach, np.log(budget / expected) / reach * logit((1 + COVERAGE) / 2)
    )


def fingerprints(traces: Traces, curves: Sequence[InputCurve], model: Regression) -> set[str]:
    """Of the curves that `model` reads: whole, and their start, which a longer run shares."""
    names = [curves[place].name for place in dict.fromkeys((0, *model.design.curves))]
    own = [traces[name].mean.astype(np.float32) for name in names if name in traces]
    return {
        hashlib.sha256(b"".join(v[:end].tobytes() for v in own)).hexdigest()[:16]
        for end in (START_VALUES, None)
    }


class RegressionForecaster(Forecaster):
    format: Literal[1] = 1
    curves: tuple[InputCurve, ...]
    """The capability comes first."""
    alarm_log_odds: float
    controls: int
    """The runs with no event that set the alarm."""
    calibration: tuple[Calibration, ...]
    model: Regression
    comparisons: dict[str, Regression]
    runs: int
    fingerprints: tuple[str, ...]
    """Of the runs that it was fitted on, so that it is never scored on them."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        used = [c for each in (self.model, *self.comparisons.values()) for c in each.design.curves]
        sizes = {len(ends) for each in self.calibration for ends in (each.lowest, each.highest)}
        count = len(self.curves)
        if sizes != {count} or not all(0 <= place < count for place in [0, *used]):
            raise ValueError("its parts don't match its curves")
        return self

    @property
    def needs(self) -> list[Name]:
        return [self.curves[place].name for place in dict.fromkeys((0, *self.model.design.curves))]

    @property
    def first_step(self) -> float:
        return min(each.step for each in self.calibration)

    @property
    def spacing(self) -> float:
        return self.model.spacing

    def aligned(self, traces: Traces) -> Traces:
        needed, known = {0, *self.model.design.curves}, [curve.name for curve in self.curves]
        found = {}
        for place, curve in enumerate(self.curves):
            names = matches(curve.name, known, traces)
            if len(names) == 1:
                found[curve.name] = traces[names[0]]
            elif place in needed and names:
                raise ProbekitError(
                    f'the forecaster needs "{curve.name}", which could be '
                    f"{' or '.join(map(str, names))}; give the right curve that very name"
                )
            elif place in needed and not curve.optional:
                hint = (
                    suggestion(str(curve.name), map(str, traces)) if traces else "it has no curves"
                )
                raise ProbekitError(
                    f'the forecaster needs "{curve.name}", which the run lacks; {hint}'
                )
        if self.kind == "accuracy" and (own := found.get(self.target)):
            found[self.target] = own._replace(mean=own.mean / self._units(own.mean))
        return found

    def _units(self, accuracies: Values) -> Values:
        """Percent is told from the past alone, as all that a forecast sees must be."""
        above, seen = np.cumsum(is_in_percent(accuracies)), np.arange(len(accuracies)) + 1
        is_no_stray = (above >= HOLD) | (HOLD * above > seen) | (accuracies[0] >= self.level)
        # Values up to 1 are shares, unless the study's percentages were as low.
        lowest = min((each.lowest[0] or 0) for each in self.calibration)
        usual = 1 if lowest > LOW_PERCENT / 100 else self.unit
        return np.where((above > 0) & is_no_stray, 100.0, usual)

    def _forecast_steps(self, capability: Trace) -> Values:
        """A run's evaluations, about a checkpoint apart."""
        steps = capability.steps[capability.steps >= self.first_step]
        gap = max(self.spacing, self.budget / MOST_FORECASTS)
        return steps[np.diff(steps // gap, prepend=-1) > 0].astype(np.float64)

    def _rows(self, traces: Traces, config: str, steps: Values) -> Rows:
        if capability := traces.get(self.target):
            kept = ~strays(self.is_past(capability), HOLD)
            traces = traces | {self.target: Trace._make(part[kept] for part in capability)}
        return rows_of(traces, config, self.curves, steps)

    def _unlike(self, rows: Rows, traces: Traces) -> list[str]:
        known = np.array([each.step for each in self.calibration])
        ends = np.array([(each.lowest, each.highest) for each in self.calibration], float)
        places = [0, *self.model.design.curves]
        # The calibrated steps on either side, since a level may move between them.
        after = np.searchsorted(known, rows.steps).clip(0, len(known) - 1)
        around = ends[np.stack([(after - 1).clip(0), after])][..., places]
        low, high = np.fmin(*around[:, :, 0]), np.fmax(*around[:, :, 1])
        margin = UNLIKE_MARGIN * (high - low) + 1e-6 * (1 + abs(high))
        levels = rows.values[:, places, 0]
        is_outside = (levels < low - margin) | (levels > high + margin)
        found = []
        for outside, step, config in zip(is_outside, rows.steps, rows.configs, strict=True):
            names = dict.fromkeys(str(self.curves[p].name) for p in np.compress(outside, places))
            reasons = [f"{', '.join(names)} outside the range seen"] * bool(names)
            if stopped := list(map(str, self.stopped(traces, step))):
                reasons.append(f"{', '.join(stopped)} no longer logged")
            if config and config not in self.configs:
                reasons.append("a new configuration")
            if step > self.budget:
                reasons.append("past the budget")
            found.append("; ".join(reasons))
        return found

    def forecasts(
        self, traces: Traces, config: str = "", steps: Values | None = None
    ) -> pd.DataFrame:
        own = self.aligned(traces)
        if (capability := own.get(self.target)) is None:
            raise ProbekitError(f'the run has no "{self.target}"')
        steps = self._forecast_steps(capability) if steps is None else np.asarray(steps, np.float64)
        latest = np.searchsorted(capability.steps, steps, "right") - 1
        waiting = (latest >= 0) & ~reached(self.is_past(capability), HOLD)[latest]
        steps, latest = steps[waiting], latest[waiting]
        rows = self._rows(own, config, steps)
        expected, reach, log_odds = prediction_of(
            self.model.forecast(rows), steps, self.calibration, self.budget
        )
        rising = self.rising.get(config, float(np.median(list(self.rising.values()))))
        is_flat = ~reached(self.sign * capability.mean > self.sign * rising, HOLD)[latest]
        is_current = np.array([not self.stopped(own, step) for step in steps], bool)
        columns = (
            steps.astype(np.int64),
            expit(log_odds),
            expected,
            np.maximum(expected * np.exp(-reach), steps),
            expected * np.exp(reach.clip(max=50)),
            (log_odds > self.alarm_log_odds) & is_flat & is_current,
            self._unlike(rows, own),
        )
        return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))

    def was_fitted_on(self, aligned: Traces) -> bool:
        return not fingerprints(aligned, self.curves, self.model).isdisjoint(self.fingerprints)

    def comparisons_on(self, present: Collection[Name]) -> list[str]:
        usable = {p for p, c in enumerate(self.curves) if c.name in present or c.optional}
        return [
            name
            for name, model in self.comparisons.items()
            if name in BASELINES or usable.issuperset(model.design.curves)
        ]

    def compared(
        self, names: list[str], aligned: Traces, config: str, steps: Values
    ) -> dict[str, Values]:
        rows = self._rows(aligned, config, steps)
        return {name: self.comparisons[name].forecast(rows) for name in names}

    def __str__(self) -> str:
        errors = ", ".join(
            f"{name} {error:.1%}" for name, error in self.cross_validated_error.items()
        )
        signals = ", ".join(self.rests_on) or "no signal, since none clearly beat the scores alone"
        lines = [
            f"A forecaster of {self.target} passing {self.level:.3g} within "
            f"{self.budget:,.0f} steps, from {self.runs:,} runs.",
            f"It rests on: {signals}.",
            f"Cross-validated mean error over all forecast steps: {errors}.",
        ]
        if self.controls < 19:
            lines.append(
                f"Only {self.controls} runs had no event; it takes 19 to hold false alarms to 5%."
            )
        return "\n".join(lines)

    __repr__ = __str__
