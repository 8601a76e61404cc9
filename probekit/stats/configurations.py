"""A study's configurations, from the columns of its log that only hold its settings.

Runs of different configurations differ in when they emerge and in most signals. Compared with each
other, any signal that tells the configuration would seem to tell the event.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .settings import PLAIN_PROBE
from .table import Name, Trace, Traces, words_of

HYPERPARAMETERS = (
    *("lr", "learning rate", "wd", "weight decay", "decay", "batch size", "dropout", "momentum"),
    *("width", "depth", "layers", "heads", "d model", "hidden size", "hidden dim", "params"),
    *("parameters", "train fraction", "train frac", "data fraction", "init scale", "beta"),
)
# They tell runs apart, and say nothing of how a run was set up.
IDENTITY_WORDS = {
    "seed",
    "id",
    "idx",
    "index",
    "trial",
    "rep",
    "replicate",
    "repeat",
    "job",
    "fold",
}


class Inferred(NamedTuple):
    configs: dict[str, str]
    """By run."""
    used: list[str]
    """The columns that split a configuration."""
    settings: list[Name]
    """The columns that never change within a run, and so are no signals."""
    identities: list[Name]
    """The like that only tell runs apart."""


def is_identity(column: str) -> bool:
    return not IDENTITY_WORDS.isdisjoint(words_of(column))


def _is_hyperparameter(metric: str) -> bool:
    spoken = " ".join(word for word in words_of(metric) if not word.isdecimal())
    return any(f" {spoken}".endswith(f" {each}") for each in HYPERPARAMETERS)


def _rate(trace: Trace) -> float | None:
    """Of a curve that is a straight line, such as the count of tokens."""
    rates = np.diff(trace.mean) / np.diff(trace.steps)
    return float(rates[0]) if len(rates) > 2 and np.ptp(rates) <= 1e-6 * abs(rates[0]) else None


def refined(
    configs: Mapping[str, str], columns: Mapping[str, Mapping[str, str]]
) -> tuple[dict[str, str], list[str]]:
    """`configs`, split by each of `columns` in which their runs differ; and those columns.

    The configurations, and each column's values, are by run.
    """
    found, used = dict(configs), {}
    for column, values in columns.items():
        seen = defaultdict(set)
        for run, value in values.items():
            seen[configs.get(run, "")].add(value)
        for run, value in values.items():
            if len(seen[configs.get(run, "")]) > 1:
                found[run] = ", ".join(filter(None, [found.get(run), f"{column}={value}"]))
                used[column] = True
    return found, list(used)


def is_shared(values: Mapping[str, str]) -> bool:
    """Whether runs have their values in common, as they do a setting's."""
    return len(set(values.values())) <= max(1, len(values) / 2)


def infer_configs(
    runs: Mapping[str, Traces], names: list[Name], given: Mapping[str, str]
) -> Inferred:
    """A constant is a setting if runs share its value, or if it is named like a hyperparameter.

    A schedule is known by its peak, and a count of tokens by its rate. A constant of another name,
    with a value for each run, may be a measure of the initial weights, so it stays a signal.
    """
    settings, identities, columns = [], [], {}
    for name in (name for name in names if name.probe == PLAIN_PROBE):
        own = {run: traces[name] for run, traces in runs.items() if name in traces}
        is_constant = bool(own) and all(np.ptp(trace.mean) == 0 for trace in own.values())
        is_named = _is_hyperparameter(name.metric)
        if is_constant and is_identity(name.metric):
            identities.append(name)
            continue
        if is_constant or is_named:
            values = {run: f"{trace.mean.max():.6g}" for run, trace in own.items()}
        elif all(map(_rate, own.values())):
            values = {run: f"{_rate(trace):.4g} a step" for run, trace in own.items()}
        else:
            continue
        if (is_shared(values) and len(own) > 1) or (is_named and is_constant):
            columns[name.metric] = values
            settings += [name] * is_constant
    return Inferred(*refined(given, columns), settings, identities)
