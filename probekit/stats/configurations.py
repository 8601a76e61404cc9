"""A study's configurations, from the columns of its log that only hold its settings.

Runs of different configurations differ in when they emerge and in most signals. Compared with each
other, any signal that tells the configuration would seem to tell the event.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from .schema import PLAIN_PROBE, Name, words_of
from .table import Trace, Traces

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
# They say when or where a run took place.
CIRCUMSTANCE_WORDS = {
    *("date", "time", "created", "started", "host", "hostname", "node", "gpu", "device", "user"),
    *("path", "dir", "output", "out"),
}
# They say how a run ended, which is known only afterwards.
OUTCOME_WORDS = {
    "final",
    "best",
    "last",
    "status",
    "state",
    "event",
    "emerged",
    "grokked",
    "converged",
}
SETTING = "a setting, the same all through a run"
# What tells the repeats of a configuration apart, in a run's name.
SEED = re.compile(r"(?<![a-z])(seed|s|trial|rep|run|version)[-_= ]?\d+(?![.\d])", re.IGNORECASE)
LAST_NUMBER = re.compile(r"(?<![.\d])\d+(?=\D*$)")


class Configurations(NamedTuple):
    configs: dict[str, str]
    """By run."""
    used: list[str]
    """The columns that split a configuration."""
    no_signals: dict[Name, str]
    """The columns of numbers that say nothing of the model, each with what it is."""


def _why_no_setting(column: str) -> str | None:
    if not OUTCOME_WORDS.isdisjoint(words := words_of(column)):
        return "it sums up a whole run"
    return (
        None
        if (IDENTITY_WORDS | CIRCUMSTANCE_WORDS).isdisjoint(words)
        else "it only tells runs apart"
    )


def is_hyperparameter(metric: str) -> bool:
    normalized = " ".join(word for word in words_of(metric) if not word.isdecimal())
    return any(f" {normalized}".endswith(f" {each}") for each in HYPERPARAMETERS)


def _rate(trace: Trace) -> float | None:
    """Of a curve that is a straight line, such as the count of tokens."""
    rates = np.diff(trace.mean) / np.diff(trace.steps)
    return float(rates[0]) if len(rates) > 2 and np.ptp(rates) <= 1e-6 * abs(rates[0]) else None


def _follows_length(traces: Collection[Trace]) -> bool:
    """Whether it is the same in all runs at the same share of their different lengths.

    If runs stop some time after they emerge, such a schedule gives the event away.
    """
    ends = np.array([trace.steps[-1] for trace in traces])
    if len(ends) < 3 or np.ptp(ends) <= 0.1 * ends.max():
        return False
    shares = np.linspace(0.2, 1, 5)
    values = [np.interp(shares * trace.steps[-1], trace.steps, trace.mean) for trace in traces]
    return bool(np.ptp(values, axis=0).max() < 0.02 * np.ptp(values))


def _refined(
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


def _is_shared(values: Mapping[str, str]) -> bool:
    """Whether runs have their values in common, as they do a setting's."""
    return len(set(values.values())) <= max(1, len(values) / 2)


def _from_names(runs: Collection[str]) -> dict[str, str]:
    """`wd0.1`, for `wd0.1/seed3`; or nothing, unless the names come in such groups."""
    pattern = SEED if all(map(SEED.search, runs)) else LAST_NUMBER
    configs = {
        run: re.sub(r"([-_/ ])[-_/ ]+", r"\1", pattern.sub("", run)).strip("-_/ ") for run in runs
    }
    return configs if _is_shared(configs) and len(set(configs.values())) > 1 else {}


def infer_configs(
    runs: Mapping[str, Traces],
    names: list[Name],
    given: Mapping[str, str],
    texts: Mapping[str, Mapping[str, str]],
) -> Configurations:
    """A constant is a setting if runs share its value, or if it is named like a hyperparameter.

    A schedule is known by its peak, and a count of tokens by its rate. A constant of another name,
    with a value for each run, may be a measure of the initial weights, so it stays a signal.
    `texts` has the settings that are not in the table, by name and run.
    """
    no_signals, columns = {}, {}
    for column, every in texts.items():
        values = {run: value for run, value in every.items() if run in runs}
        if (_is_shared(values) or is_hyperparameter(column)) and not _why_no_setting(column):
            columns[column] = values
    for name in (name for name in names if name.probe == PLAIN_PROBE):
        own = {run: traces[name] for run, traces in runs.items() if name in traces}
        is_constant = bool(own) and all(np.ptp(trace.mean) == 0 for trace in own.values())
        is_named = is_hyperparameter(name.metric)
        if is_constant and (why := _why_no_setting(name.metric)):
            no_signals[name] = why
            continue
        if _follows_length(own.values()):
            no_signals[name] = "it follows the length of each run"
            continue
        if is_constant or is_named:
            values = {run: f"{trace.mean.max():.6g}" for run, trace in own.items()}
        elif all(map(_rate, own.values())):
            values = {run: f"{_rate(trace):.4g} a step" for run, trace in own.items()}
        else:
            continue
        if (_is_shared(values) and len(own) > 1) or (is_named and is_constant):
            columns[name.metric] = values
            no_signals |= {name: SETTING} if is_constant else {}
    configs, used = _refined(given, columns)
    if not any(configs.values()) and (named := _from_names(runs)):
        return Configurations(named, ["their names"], no_signals)
    return Configurations(configs, used, no_signals)
