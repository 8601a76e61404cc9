"""A forecast from inside a training loop. It changes no result, and never stops the training."""

import random
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from probekit.errors import ProbekitError, cause_of
from probekit.files import PathLike
from probekit.forecast.forecaster import Forecaster, as_forecaster
from probekit.forecast.status import latest_forecast
from probekit.hooks import evaluating
from probekit.signals.weight_norm import norm_of
from probekit.stats.settings import PLAIN_PROBE
from probekit.stats.table import Name, Trace

PREFIX = "probekit/"
LOGGED = ("chance", "expected_step", "low", "high", "alarm")


@contextmanager
def _unnoticed(model: torch.nn.Module) -> Iterator[None]:
    """Whatever runs inside, the training's random numbers and modes are as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    devices = {weight.device.index for weight in model.parameters() if weight.is_cuda}
    try:
        with torch.random.fork_rng(devices=devices), torch.no_grad(), evaluating(model):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


class Watcher:
    """Call it with the model, the step and any scores: `watcher(model, step, test_acc=0.1)`.

    It measures the weight norm and the user's `signals`, which are functions of the model, by name.
    With a `forecaster` it forecasts too. What it finds is returned, and passed to `log`. It skips
    its own work whenever that would take more than `time_share` of the time so far.
    """

    def __init__(
        self,
        forecaster: Forecaster | PathLike | None = None,
        *,
        log: Callable[[dict[str, float]], object] | None = None,
        signals: Mapping[str, Callable[[Any], float]] | None = None,
        config: str = "",
        time_share: float = 0.02,
    ) -> None:
        self.forecaster = None if forecaster is None else as_forecaster(forecaster)
        self.log, self.config, self.time_share = log, config, time_share
        self.signals = {"weight_norm": norm_of} | dict(signals or {})
        self._history: dict[str, dict[int, float]] = {}
        self._started: float | None = None
        self._spent = 0.0
        self._warned: set[str] = set()
        self._passed: set[str] = set()

    def remember(self, step: int, scores: Mapping[str, Any]) -> None:
        """Adds to the history without measuring, as after a restart. Only numbers are kept."""
        for name, value in scores.items():
            if isinstance(value, int | float | np.number) or torch.is_tensor(value):
                curve = self._history.setdefault(name.removeprefix(PREFIX), {})
                # A step that comes again ends what was logged after it.
                while curve and next(reversed(curve)) >= step:
                    curve.popitem()
                number = float(value.detach() if torch.is_tensor(value) else value)
                if np.isfinite(number):
                    curve[step] = number

    def _forecast(self, forecaster: Forecaster) -> dict[str, float]:
        traces = {}
        for name, curve in self._history.items():
            if curve:
                steps, values = np.fromiter(curve, np.int64), np.fromiter(curve.values(), float)
                traces[Name(PLAIN_PROBE, name)] = Trace(steps, values[:, None], values)
        now = latest_forecast(forecaster, traces, self.config)
        if now is None:
            return {}
        return {key: float(now[key]) for key in LOGGED} | {"unlike": float(bool(now["unlike"]))}

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, ProbekitError):
                cause = str(error)
            else:
                cause = f"{type(error).__name__}: {cause_of(error)}"
            if (gist := cause.partition(";")[0]) not in self._warned:
                self._warned.add(gist)
                # Not `warnings.warn`, which a training script may have turned into an error.
                warnings.showwarning(
                    f"probekit goes on without a result: {cause}", UserWarning, __file__, 0
                )

    def __call__(
        self,
        model: torch.nn.Module,
        step: int,
        scores: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> dict[str, float]:
        start = time.perf_counter()
        self._started = self._started or start
        given = {**(scores or {}), **more}
        found: dict[str, float] = {}
        with self._harmless():
            self.remember(int(step), given)
        self._passed |= given.keys()
        if self._spent <= self.time_share * (start - self._started):
            with self._harmless(), _unnoticed(model):
                for name, measure in self.signals.items():
                    if name not in self._passed:
                        found[name] = float(measure(model))
            with self._harmless():
                self.remember(int(step), found)
                found |= self._forecast(self.forecaster) if self.forecaster else {}
            found = {PREFIX + name: value for name, value in found.items()}
            with self._harmless():
                if self.log and found:
                    self.log(dict(found))
        self._spent += time.perf_counter() - start
        return found
