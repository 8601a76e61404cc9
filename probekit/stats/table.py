"""The one tidy table: the names in it, and each of its curves as arrays."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probekit.errors import ProbekitError, suggestion

from .settings import CONTROLS, MODEL_PROBE, PLAIN_PROBE, UNTESTED_PROBES

Steps = NDArray[np.int64]
Values = NDArray[np.float64]
# Any other script or symbol is a word too, or λ_max and σ_max would be one name.
WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\x00-\x7f\s\u2010-\u2015]+")


class Name(NamedTuple):
    probe: str
    metric: str

    def __str__(self) -> str:
        return self.metric if self.probe in (MODEL_PROBE, PLAIN_PROBE) else "/".join(self)

    @property
    def is_signal(self) -> bool:
        """Whether it may be tested: no score of the model, no control, and no hindsight."""
        is_control = self.probe != PLAIN_PROBE and self.metric.startswith(CONTROLS)
        return self.probe not in (MODEL_PROBE, *UNTESTED_PROBES) and not is_control


class Trace(NamedTuple):
    """One metric of one run, at the steps where it has a value."""

    steps: Steps
    by_seed: Values
    """(steps, seeds)"""
    mean: Values

    @property
    def spread(self) -> Values:
        """The sample deviation over seeds; NaN with fewer than two."""
        squares = np.nansum((self.by_seed - self.mean[:, None]) ** 2, axis=1)
        free = np.isfinite(self.by_seed).sum(1) - 1
        return np.where(free > 0, np.sqrt(squares / free.clip(1)), np.nan)

    def thinned(self, most: int) -> "Trace":
        stride = -(-len(self.steps) // most)
        return Trace(self.steps[::stride], self.by_seed[::stride], self.mean[::stride])


Traces = dict[Name, Trace]


def logged_together(traces: Traces, names: list[Name]) -> list[Steps]:
    """The places in `names` of the curves that a run has, grouped by the steps that they share."""
    groups: dict[bytes, list[int]] = {}
    for place, name in enumerate(names):
        if name in traces:
            groups.setdefault(traces[name].steps.tobytes(), []).append(place)
    return [np.array(places) for places in groups.values()]


def words_of(name: str) -> list[str]:
    """`evalAcc`, `Eval acc` and `eval/acc` all give the same."""
    return [word.lower() for word in WORDS.findall(name)]


def resolve(wanted: str, names: list[Name]) -> Name:
    """The name that the user means, whatever its letter case and punctuation."""
    for spelling in str, str.casefold, words_of:
        found = [
            name
            for name in names
            if spelling(wanted) and spelling(wanted) in map(spelling, (str(name), "/".join(name)))
        ]
        if len(found) == 1:
            return found[0]
        if found:
            raise ProbekitError(f'"{wanted}" could be {" or ".join("/".join(n) for n in found)}')
    known = [str(name) for name in names]
    raise ProbekitError(f'no "{wanted}"; {suggestion(wanted, known)}')


def _trace(steps: Steps, seeds: Steps, values: Values) -> Trace:
    if seeds.min() == seeds.max():
        return Trace(steps, values[:, None], values)
    unique, rows = np.unique(steps, return_inverse=True)
    columns = np.unique(seeds, return_inverse=True)[1]
    by_seed = np.full((len(unique), columns.max() + 1), np.nan)
    by_seed[rows, columns] = values
    return Trace(unique, by_seed, np.nanmean(by_seed, axis=1))


def names_in(table: pd.DataFrame) -> list[Name]:
    return [Name(*pair) for pair in table[["probe", "metric"]].drop_duplicates().to_numpy()]


def traces_by_run(table: pd.DataFrame) -> dict[str, Traces]:
    (run, runs), (probe, probes), (metric, metrics) = (
        pd.factorize(table[column]) for column in ("run", "probe", "metric")
    )
    steps, values = table["step"].to_numpy(np.int64), table["value"].to_numpy(np.float64)
    seeds = table["seed"].to_numpy(np.int64, na_value=-1)
    curve = (run * len(probes) + probe) * len(metrics) + metric
    order = np.flatnonzero(np.isfinite(values))
    order = order[np.argsort(curve[order], kind="stable")]
    run_names, probe_names, metric_names = list(runs), list(probes), list(metrics)
    found: dict[str, Traces] = {name: {} for name in run_names}
    for rows in np.split(order, np.flatnonzero(np.diff(curve[order])) + 1) if len(order) else ():
        rows = rows[np.argsort(steps[rows], kind="stable")]
        name = Name(probe_names[probe[rows[0]]], metric_names[metric[rows[0]]])
        found[run_names[run[rows[0]]]][name] = _trace(steps[rows], seeds[rows], values[rows])
    return found
