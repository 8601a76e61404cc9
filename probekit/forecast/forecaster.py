"""A fitted forecaster: a JSON file of numbers, and the forecasts that it gives."""

import json
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, model_validator
from scipy.special import expit, logit

from probekit.config.settings import Settings, validated
from probekit.errors import ProbekitError, at, blaming, suggestion
from probekit.files import PathLike, not_ours, write_atomically
from probekit.stats.kinds import is_in_percent
from probekit.stats.schema import CapabilityKind, Name
from probekit.stats.table import Steps, Trace, Traces, Values
from probekit.store import digest

from .inputs import Curve, Rows, rows_of
from .names import matches
from .passing import HOLD, Flags, reached, strays
from .regression import Regression

FORMAT = 1
COVERAGE = 0.9
MAX_BYTES = 50 * 10**6
MOST_LOOKS = 200
# An interval is in proportion to the share of the way that is left, plus this.
LEAST_SCALE = 0.1
# A level is unlike those seen if it is outside their range by this share of that range.
UNLIKE_MARGIN = 0.5
STALE_GAPS = 3
LOW_PERCENT = 2
COLUMNS = ["step", "chance", "expected_step", "low", "high", "alarm", "unlike"]
# In the file, each of these is put on one line.
NUMBER_LIST = re.compile(r"\[\n[\d\s,.eE+\-nul]*\n *\]")


class Calibration(Settings):
    """What the held-out folds showed at one step."""

    step: float
    reach: PositiveFloat
    """Of the 90% interval, in scaled log steps."""
    lowest: tuple[float | None, ...]
    highest: tuple[float | None, ...]
    """Of each curve's level."""


class Belief(NamedTuple):
    expected: Values
    reach: Values
    """In log steps."""
    log_odds: Values
    """Of emerging within the budget."""


def scale_of(expected: Values, steps: Values) -> Values:
    return 1 - steps / expected + LEAST_SCALE


def belief_of(
    expected: Values, steps: Values, calibration: list[Calibration], budget: float
) -> Belief:
    """The chance is that of a logistic error with the same 90% interval."""
    known = np.array([(each.step, each.reach) for each in calibration]).T
    reach = np.interp(steps, *known) * scale_of(expected, steps)
    return Belief(expected, reach, np.log(budget / expected) / reach * logit((1 + COVERAGE) / 2))


def stacked(by_run: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """One table, whose first column is the run."""
    return pd.concat(by_run, names=["run", None]).reset_index("run").reset_index(drop=True)


def _has_stopped(logged: Steps, step: float, spacing: float) -> bool:
    past = logged[: np.searchsorted(logged, step, side="right")][-2:]
    gaps = np.diff(past, prepend=0)
    return bool(len(past) and step - past[-1] > STALE_GAPS * max(spacing, gaps[-1]))


class Forecaster(Settings):
    format: Literal[1] = 1
    kind: CapabilityKind
    level: float
    """The event is the capability passing this. An accuracy's is a share."""
    unit: Literal[1, 100]
    """100 if the study's accuracy was in percent."""
    rising: dict[str, float]
    """By configuration. Past this the rise is plain, and there is nothing left to announce."""
    budget: PositiveFloat
    usual_steps: dict[str, float]
    """The median event in each configuration that had any."""
    configs: tuple[str, ...]
    rests_on: tuple[str, ...]
    cross_validated_error: dict[str, float]
    """Of this forecaster and of each comparison, on the runs that it was fitted on."""
    curves: tuple[Curve, ...]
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
    def target(self) -> Name:
        return self.curves[0].name

    @property
    def sign(self) -> int:
        return -1 if self.kind == "loss" else 1

    def own_names(self, traces: Traces) -> Traces:
        """A run's curves under this forecaster's names and units. Raises if one is missing."""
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

    def is_past(self, capability: Trace) -> Flags:
        return self.sign * capability.mean >= self.sign * self.level

    def stopped(self, traces: Traces, step: float) -> list[Name]:
        """The curves that it reads, and that were no longer being logged by `step`."""
        used = dict.fromkeys(self.curves[place].name for place in (0, *self.model.design.curves))
        gap = self.model.spacing
        return [n for n in used if n in traces and _has_stopped(traces[n].steps, step, gap)]

    @property
    def usual_step(self) -> float:
        """For a configuration that it doesn't know."""
        return float(np.median(list(self.usual_steps.values())))

    def looks(self, capability: Trace) -> Values:
        """The steps at which a run is looked at: its evaluations, about a checkpoint apart."""
        steps = capability.steps[capability.steps >= min(each.step for each in self.calibration)]
        gap = max(self.model.spacing, self.budget / MOST_LOOKS)
        return steps[np.diff(steps // gap, prepend=-1) > 0].astype(np.float64)

    def rows(self, traces: Traces, config: str, steps: Values) -> Rows:
        if capability := traces.get(self.target):
            kept = ~strays(self.is_past(capability))
            traces = traces | {self.target: Trace._make(part[kept] for part in capability)}
        return rows_of(traces, config, list(self.curves), steps)

    def _unlike(self, rows: Rows, traces: Traces) -> list[str]:
        known = np.array([each.step for each in self.calibration])
        ends = np.array([(each.lowest, each.highest) for each in self.calibration], float)
        places = [0, *self.model.design.curves]
        # The looks on either side, since a level may move between them.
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
        """A row for each look, or each of `steps`, at which the capability is still to come."""
        own = self.own_names(traces)
        if (capability := own.get(self.target)) is None:
            raise ProbekitError(f'the run has no "{self.target}"')
        steps = self.looks(capability) if steps is None else np.asarray(steps, np.float64)
        latest = np.searchsorted(capability.steps, steps, "right") - 1
        waiting = (latest >= 0) & ~reached(self.is_past(capability))[latest]
        steps, latest = steps[waiting], latest[waiting]
        rows = self.rows(own, config, steps)
        expected, reach, log_odds = belief_of(
            self.model.forecast(rows), steps, list(self.calibration), self.budget
        )
        rising = self.rising.get(config, float(np.median(list(self.rising.values()))))
        is_flat = ~reached(self.sign * capability.mean > self.sign * rising)[latest]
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

    def predict(
        self,
        table: PathLike | pd.DataFrame,
        config: str | None = None,
        step: str | None = None,
    ) -> pd.DataFrame:
        """The forecasts for each run in anything that `analyze` reads."""
        from probekit.curves.reading import read_curves

        metrics = read_curves(table, step)
        parts = {}
        for run, traces in metrics.runs.items():
            with at(f'run "{run}"'):
                parts[run] = self.forecasts(traces, config or metrics.configs.get(run, ""))
        return stacked(parts)

    def file_bytes(self) -> bytes:
        content = self.model_dump(mode="json")
        text = json.dumps(content | {"sha256": digest(content)}, indent=1)
        text = NUMBER_LIST.sub(lambda found: json.dumps(json.loads(found[0])), text)
        return f"{text}\n".encode()

    def save(self, path: PathLike) -> None:
        check_replaceable(file := Path(path).expanduser())
        write_atomically(file, self.file_bytes())

    def __str__(self) -> str:
        errors = ", ".join(
            f"{name} {error:.1%}" for name, error in self.cross_validated_error.items()
        )
        signals = ", ".join(self.rests_on) or "no signal, since none clearly beat the scores alone"
        lines = [
            f"A forecaster of {self.target} passing {self.level:.3g} within "
            f"{self.budget:,.0f} steps, from {self.runs:,} runs.",
            f"It rests on: {signals}.",
            f"Cross-validated mean error over all looks: {errors}.",
        ]
        if self.controls < 19:
            lines.append(
                f"Only {self.controls} runs had no event; it takes 19 to hold false alarms to 5%."
            )
        return "\n".join(lines)

    __repr__ = __str__


def load(path: PathLike) -> Forecaster:
    """It is only numbers and names, so loading one runs no code."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise ProbekitError(f'no forecaster file "{path}"; `probekit forecast fit` makes one')
    if file.stat().st_size > MAX_BYTES:
        raise ProbekitError(f"{file.name}: a forecaster has at most {MAX_BYTES:,} bytes")
    damaged = f"{file.name} is damaged, or is not a forecaster; fit it again"
    with blaming(damaged):
        content = dict(json.loads(file.read_bytes()))
    if isinstance(content.get("format"), int) and content["format"] > FORMAT:
        raise ProbekitError(
            f"{file.name} has format {content['format']}, which needs a newer probekit"
        )
    if content.pop("sha256", None) != digest(content):
        raise ProbekitError(f"{damaged}: its checksum doesn't match")
    return validated(Forecaster, content, damaged)


def check_replaceable(file: Path) -> None:
    """Only a forecaster whose checksum holds is replaced."""
    if os.path.lexists(file):
        try:
            load(file)
        except ProbekitError:
            raise not_ours(file) from None


def as_forecaster(given: Forecaster | PathLike) -> Forecaster:
    return given if isinstance(given, Forecaster) else load(given)
