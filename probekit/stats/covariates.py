"""The plainer explanations that a signal is held against, besides the capability and the losses."""

from collections import Counter
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from .schema import GAUSSIAN, Name
from .table import MetricsTable, Trace, Traces

MOST_CLOCKS = 3


class Covariates(NamedTuple):
    """Of one signal. Each is None where it wasn't measured, or is no rival."""

    rank: Name | None = None
    """Its probe's effective rank."""
    gaussian: Name | None = None
    """The same metric, on the Gaussian control."""


def covariates_of(name: Name, metrics: MetricsTable, present: Container[Name]) -> Covariates:
    """They ask whether an SAE sees more than the activations' spectrum, so no other has any."""
    rank, control = Name(name.probe, "effective_rank"), Name(name.probe, GAUSSIAN + name.metric)
    if name in (rank, rank.rate) or name in metrics.sample_metrics:
        return Covariates()
    return Covariates(*(each if each in present else None for each in (rank, control)))


def clocks(runs: list[Traces], names: list[Name]) -> tuple[list[Traces], list[Name]]:
    """The step itself as a curve, logged whenever the first of `names` is, or most others are.

    Where runs are logged at different steps, any signal that grows with time tells which.
    """
    schedules = {
        name: tuple(hash(traces[name].steps.tobytes()) if name in traces else 0 for traces in runs)
        for name in names
    }
    usual = [schedules[names[0]], *(each for each, _ in Counter(schedules.values()).most_common())]
    by_schedule = {schedule: name for name, schedule in schedules.items()}
    chosen = [by_schedule[schedule] for schedule in dict.fromkeys(usual)][:MOST_CLOCKS]

    def clock(trace: Trace) -> Trace:
        return Trace(trace.steps, trace.by_seed, trace.steps.astype(np.float64))

    return [{n: clock(traces[n]) for n in chosen if n in traces} for traces in runs], chosen
