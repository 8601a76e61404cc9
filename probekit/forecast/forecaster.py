"""What every kind of forecaster offers, and the JSON file that holds one.

Scoring, `watch` and the `Watcher` use only `Forecaster`, which hides the model. A new kind is a
subclass with a `format` of its own, and a line in `_kinds`.
"""

import json
import os
import re
from abc import abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import PositiveFloat

from probekit.config.settings import Settings, validated
from probekit.errors import ProbekitError, at, blaming
from probekit.files import PathLike, not_ours, write_atomically
from probekit.stats.changes import Flags
from probekit.stats.outcomes import Outcome
from probekit.stats.schema import CapabilityKind, Name
from probekit.stats.settings import Threshold
from probekit.stats.table import Steps, Trace, Traces, Values
from probekit.store import digest

COLUMNS = ["step", "chance", "expected_step", "low", "high", "alarm", "unlike"]
HOLD = Threshold().hold
STALE_GAPS = 3
# A run that was followed for this share of the budget without an event is a control.
FOLLOWED_SHARE = 0.95
BASELINES = ("clock", "configuration", "scores")
MAX_BYTES = 50 * 10**6
# In the file, each of these is put on one line.
NUMBER_LIST = re.compile(r"\[\n[\d\s,.eE+\-nul]*\n *\]")


def is_control(outcome: Outcome, budget: float) -> bool:
    return not outcome.emerged and outcome.time >= FOLLOWED_SHARE * budget


def stacked(by_run: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """One table, whose first column is the run."""
    return pd.concat(by_run, names=["run", None]).reset_index("run").reset_index(drop=True)


def _has_stopped(logged: Steps, step: float, spacing: float) -> bool:
    past = logged[: np.searchsorted(logged, step, side="right")][-2:]
    gaps = np.diff(past, prepend=0)
    return bool(len(past) and step - past[-1] > STALE_GAPS * max(spacing, gaps[-1]))


class Forecaster(Settings):
    """Its fields are its file. These say what it forecasts, and a subclass adds its model."""

    format: int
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

    @property
    @abstractmethod
    def needs(self) -> list[Name]:
        """The curves that it reads. The capability comes first."""

    @property
    @abstractmethod
    def first_step(self) -> float:
        """It forecasts from here on."""

    @property
    @abstractmethod
    def spacing(self) -> float:
        """The usual steps between checkpoints."""

    @abstractmethod
    def aligned(self, traces: Traces) -> Traces:
        """A run's curves under this forecaster's names and units. Raises if one is missing."""

    @abstractmethod
    def forecasts(
        self, traces: Traces, config: str = "", steps: Values | None = None
    ) -> pd.DataFrame:
        """`COLUMNS`, at each of `steps` at which the event is still to come. It can choose them."""

    @abstractmethod
    def was_fitted_on(self, aligned: Traces) -> bool: ...

    @abstractmethod
    def comparisons_on(self, present: Collection[Name]) -> list[str]:
        """The plainer models to score it against on these curves: at least `BASELINES`."""

    @abstractmethod
    def compared(
        self, names: list[str], aligned: Traces, config: str, steps: Values
    ) -> dict[str, Values]:
        """The step of the event that each of those models expects, at each of `steps`."""

    @property
    def target(self) -> Name:
        return self.needs[0]

    @property
    def sign(self) -> int:
        return -1 if self.kind == "loss" else 1

    @property
    def usual_step(self) -> float:
        """For a configuration that it doesn't know."""
        return float(np.median(list(self.usual_steps.values())))

    def is_past(self, capability: Trace) -> Flags:
        return self.sign * capability.mean >= self.sign * self.level

    def stopped(self, traces: Traces, step: float) -> list[Name]:
        """The curves that it reads, and that were no longer being logged by `step`."""
        logged = (name for name in self.needs if name in traces)
        return [name for name in logged if _has_stopped(traces[name].steps, step, self.spacing)]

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


def _kinds() -> dict[int, type[Forecaster]]:
    """By their files' `format`."""
    from .regression_forecaster import RegressionForecaster

    return {1: RegressionForecaster}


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
    kinds = _kinds()
    # The first kind's validation says what is wrong with a format that is no number.
    number = content["format"] if isinstance(content.get("format"), int) else 1
    if number > max(kinds):
        raise ProbekitError(f"{file.name} has format {number}, which needs a newer probekit")
    if content.pop("sha256", None) != digest(content):
        raise ProbekitError(f"{damaged}: its checksum doesn't match")
    return validated(kinds.get(number, kinds[1]), content, damaged)


def check_replaceable(file: Path) -> None:
    """Only a forecaster whose checksum holds is replaced."""
    if os.path.lexists(file):
        try:
            load(file)
        except ProbekitError:
            raise not_ours(file) from None


def as_forecaster(given: Forecaster | PathLike) -> Forecaster:
    return given if isinstance(given, Forecaster) else load(given)
