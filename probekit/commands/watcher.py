"""A forecast from inside a training loop. It changes no result, and never stops the training."""

import random
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from probekit.errors import ProbekitError, cause_of
from probekit.files import PathLike
from probekit.forecast.forecaster import Forecaster, as_forecaster
from probekit.forecast.status import latest_forecast
from probekit.hooks import evaluating
from probekit.signals.weight_norm import norm_of
from probekit.stats.schema import PLAIN_PROBE, Name
from probekit.stats.table import Trace

from .sharded_norm import Meeting, is_sharded

PREFIX = "probekit/"
LOGGED = ("chance", "expected_step", "low", "high", "alarm")


@contextmanager
def _unnoticed(model: torch.nn.Module) -> Iterator[None]:
    """Whatever runs inside, the training's random numbers and modes are as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    devices = {weight.device.index for weight in model.parameters() if weight.is_cuda}
    with ExitStack() as stack:
        stack.callback(random.setstate, python_state)
        stack.callback(np.random.set_state, numpy_state)
        # A pass through DDP would wait for the other ranks, and change what the next one sends.
        for each in model.modules():
            if isinstance(each, DistributedDataParallel):
                stack.enter_context(each.no_sync())
                flag = "require_forward_param_sync"
                stack.callback(setattr, each, flag, getattr(each, flag))
                setattr(each, flag, False)
        with torch.random.fork_rng(devices=devices), torch.no_grad(), evaluating(model):
            yield


def _is_one_number(value: object) -> bool:
    """A `DTensor` that isn't replicated holds only this rank's part."""
    places = getattr(value, "placements", ())
    return torch.is_tensor(value) and value.numel() == 1 and all(p.is_replicate() for p in places)


class Watcher:
    """Call it with the model, the step and any scores: `watcher(model, step, test_acc=0.1)`.

    It measures the weight norm and the user's `signals`, which are functions of the model, by name.
    With a `forecaster` it forecasts too. What it finds is returned, and passed to `log`. It skips
    its own work whenever that would take more than `time_share` of the time so far.

    Under FSDP, the weight norm needs a call on every rank, and `signals` aren't measured.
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
        self.signals: dict[str, Callable[[Any], float]] = {"weight_norm": norm_of} | dict(
            signals or {}
        )
        self._history: dict[str, dict[int, float]] = {}
        self._started: float | None = None
        self._spent = 0.0
        self._warned: set[str] = set()
        self._passed: set[str] = set()
        self._meeting: Meeting | None = None
        self._last_step = 0

    def forget(self) -> None:
        """Drops the history, for a new training."""
        self._history.clear()

    def remember(self, step: int, scores: Mapping[str, Any]) -> None:
        """Adds to the history without measuring, as after a restart. Only numbers are kept."""
        if step < self._last_step:
            # Training went back, so nothing that any curve had from here on still holds.
            for name, curve in self._history.items():
                self._history[name] = {at: value for at, value in curve.items() if at < step}
        self._last_step = step
        for name, value in scores.items():
            if isinstance(value, int | float | np.number) or _is_one_number(value):
                curve = self._history.setdefault(name.removeprefix(PREFIX), {})
                curve.pop(step, None)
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
        is_due = self._spent <= self.time_share * (start - self._started)
        wanted = {name: each for name, each in self.signals.items() if name not in self._passed}
        with self._harmless():
            if wanted and is_sharded(model):
                # Should the meeting fail, a shard is still never measured as the model.
                own, wanted = wanted, {}
                meeting = self._meeting = self._meeting or Meeting()
                is_due = meeting.agrees(int(step), is_due)
                if own.get("weight_norm") is norm_of:
                    wanted["weight_norm"] = partial(meeting.norm, step=int(step))
                if others := [name for name in own if name not in wanted]:
                    raise ProbekitError(
                        f"{', '.join(others)} would see only this rank's shard; "
                        "measure on the whole model, and pass the values as scores"
                    )
        if is_due:
            for name, measure in wanted.items():
                with self._harmless(), _unnoticed(model):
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
