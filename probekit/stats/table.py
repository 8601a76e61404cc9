"""The one table that the statistics see, and each of its curves as arrays."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .schema import CapabilityKind, Name, rates_among

Steps = NDArray[np.int64]
Values = NDArray[np.float64]
Z_95 = 1.96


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


def aggregate(table: pd.DataFrame) -> pd.DataFrame:
    """Over SAE seeds: `mean`, `noise_floor` (the sample deviation) and `ci95` (1.96σ/√n).

    `seeds` counts those with a value. With one, the floor and the interval are missing.
    """
    values = table.groupby(["run", "probe", "metric", "step"], sort=False, observed=True)["value"]
    result = values.agg(mean="mean", noise_floor="std", seeds="count").reset_index()
    result["ci95"] = Z_95 * result["noise_floor"] / result["seeds"] ** 0.5
    return result


class LeftOut(NamedTuple):
    """A faulty checkpoint."""

    run: str
    step: int
    reason: str


@dataclass(frozen=True)
class MetricsTable:
    """All that the statistics are given."""

    table: pd.DataFrame
    configs: Mapping[str, str] = field(default_factory=dict)
    """By run. Runs of one configuration differ only by chance."""
    kinds: Mapping[str, CapabilityKind] = field(default_factory=dict)
    """Of the capabilities that an adapter measured. The first is the default."""
    faults: Sequence[LeftOut] = ()
    notes: Sequence[str] = ()
    untested: Mapping[str, str] = field(default_factory=dict)
    """The log's columns that are not in the table, each with the reason."""
    standard_errors: Mapping[str, float] = field(default_factory=dict)
    """By metric, where the log gives them."""
    settings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """What the log says of its runs besides their curves, by setting and then by run."""

    @cached_property
    def runs(self) -> dict[str, Traces]:
        return traces_by_run(self.table)

    @cached_property
    def names(self) -> list[Name]:
        return names_in(self.table)

    @cached_property
    def rates(self) -> dict[Name, Name]:
        """Each curve that is the rate of change of another, with that other."""
        return rates_among(self.names)

    @cached_property
    def sample_metrics(self) -> set[Name]:
        """The curves that a probe measured on its activations alone, so with no SAE's seed."""
        seeded = set(names_in(self.table[self.table["seed"].notna()]))
        probes = {name.probe for name in seeded}
        return {name for name in self.names if name.probe in probes} - seeded

    @property
    def is_one_checkpoint(self) -> bool:
        return all(len(t.steps) == 1 for traces in self.runs.values() for t in traces.values())

    def has_timeline(self, name: Name) -> bool:
        """Whether any run has it at more than one step."""
        return any(len(traces[name].steps) > 1 for traces in self.runs.values() if name in traces)

    @cached_property
    def aggregate(self) -> pd.DataFrame:
        return aggregate(self.table)

    def only(self, runs: Collection[str]) -> "MetricsTable":
        return replace(self, table=self.table[self.table["run"].isin(runs)])
