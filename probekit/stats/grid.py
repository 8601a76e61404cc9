"""A run's signals, lined up with its capability."""

from typing import NamedTuple

import numpy as np

from .schema import Name
from .table import Steps, Trace, Traces, Values

# A log of every step is thinned to this, or a lag of five would mean five steps.
MOST_POINTS = 2000
# A signal with a few gaps shares the grid of those with none.
SHARED_COVERAGE = 0.9


class Grid(NamedTuple):
    """Steps at which the capability was measured, and some signals have news."""

    steps: Steps
    capability: Values
    names: list[Name]


def news(trace: Trace, steps: Steps, values: Values | None = None) -> Values:
    """At each of `steps`, the latest value since the step before; NaN if there is none.

    It never looks ahead, so a signal that moves with the capability can't seem to move first.
    """
    latest = np.searchsorted(trace.steps, steps, side="right") - 1
    picked = (trace.mean if values is None else values)[latest]
    picked[~_has_news(trace, steps)] = np.nan
    return picked


def _has_news(trace: Trace, steps: Steps) -> np.ndarray:
    latest = np.searchsorted(trace.steps, steps, side="right")
    return latest > np.concatenate([[0], latest[:-1]])


def grids(traces: Traces, capability: Trace, names: list[Name]) -> list[Grid]:
    steps, _, scores = capability.thinned(MOST_POINTS)
    known = {name: _has_news(traces[name], steps) for name in names if name in traces}
    groups: list[tuple[np.ndarray, list[Name]]] = []
    for name in sorted(known, key=lambda name: -known[name].sum()):
        for rows, members in groups:
            if known[name][rows].sum() >= SHARED_COVERAGE * rows.sum():
                members.append(name)
                break
        else:
            groups.append((known[name], [name]))
    return [Grid(steps[rows], scores[rows], members) for rows, members in groups if rows.any()]
