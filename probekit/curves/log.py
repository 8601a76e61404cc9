"""What every reader gives: curves as they were logged. And how they become the tidy table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from probekit.errors import ProbekitError
from probekit.stats.findings import Evidence
from probekit.stats.settings import MODEL_PROBE, PLAIN_PROBE
from probekit.stats.table import Steps, Values, is_loss, words_of

MAX_VALUES = 100_000_000
MAX_CURVES = 2_000_000
MAX_METRICS = 5000
MAX_BYTES = 2 * 10**9
# They say how far or how fast training went, and nothing of the model.
BOOKKEEPING = {
    *("epoch", "epochs", "runtime", "timestamp", "time", "wall time", "walltime", "relative time"),
    *("total flos", "samples per second", "steps per second", "num input tokens seen", "index"),
    *("step", "steps", "global step", "unnamed 0", "train runtime"),
}


class Logged(NamedTuple):
    """One metric of one run, in the order in which it was written."""

    run: str
    metric: str
    steps: Steps
    values: Values
    probe: str | None = None
    seed: int | None = None


@dataclass
class Log:
    curves: list[Logged] = field(default_factory=list)
    configs: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def extend(self, other: "Log") -> None:
        self.curves += other.curves
        self.configs |= other.configs
        self.notes += other.notes


def is_bookkeeping(metric: str) -> bool:
    words = words_of(metric.rpartition("/")[2])
    return (
        " ".join(words[words[:1] in (["train"], ["eval"]) :]) in BOOKKEEPING
        or " ".join(words) in BOOKKEEPING
    )


def gathered(points: Iterable[tuple[str, str, int, float]]) -> Iterator[Logged]:
    """From (run, metric, step, value), one at a time."""
    found: dict[tuple[str, str], tuple[list[int], list[float]]] = {}
    for run, metric, step, value in points:
        if (curve := found.get((run, metric))) is None:
            curve = found[run, metric] = [], []
        curve[0].append(step)
        curve[1].append(value)
    for (run, metric), (steps, values) in found.items():
        if not is_bookkeeping(metric):
            yield Logged(run, metric, np.array(steps, np.int64), np.array(values, np.float64))


def _in_order(curve: Logged) -> tuple[Logged, bool]:
    """One value for each step, ascending; and whether a restart replaced some."""
    known = np.isfinite(curve.values)
    steps, values = curve.steps[known], curve.values[known]
    moves = np.sign(np.diff(steps))
    if moves.sum() < 0:
        steps, values, moves = steps[::-1], values[::-1], -moves
    if (moves > 0).all():
        return curve._replace(steps=steps, values=values), False
    order = np.argsort(steps, kind="stable")
    repeated = np.diff(steps[order]) == 0
    clashes = np.unique(steps[order][1:][repeated & (np.diff(values[order]) != 0)])
    kept = order[np.append(~repeated, True)]
    if len(clashes):
        # After a restart, steps run on from an earlier one. Any other repeat has no clear winner.
        twice = repeated.sum() >= len(kept) > 2 and len(clashes) > len(kept) / 2
        if twice or (moves < 0).sum() > max(2, len(moves) / 4):
            raise ProbekitError(
                f'"{curve.metric}" has several values at step {clashes[0]:,} and others, in no '
                "order that a restart explains; if these are several runs, add a run column"
            )
        later = np.append(np.minimum.accumulate(steps[::-1])[::-1][1:], np.iinfo(np.int64).max)
        kept = np.flatnonzero(steps < later)
    return curve._replace(steps=steps[kept], values=values[kept]), bool(len(clashes))


def evidence_of(log: Log) -> Evidence:
    metrics = {curve.metric for curve in log.curves}
    for count, limit, what in (
        (len(metrics), MAX_METRICS, "metrics"),
        (len(log.curves), MAX_CURVES, "curves"),
        (sum(len(curve.steps) for curve in log.curves), MAX_VALUES, "values"),
    ):
        if count > limit:
            raise ProbekitError(f"there are {count:,} {what}, and the limit is {limit:,}")
    ordered = [_in_order(curve) for curve in log.curves]
    curves, notes = [curve for curve, _ in ordered if len(curve.steps)], list(log.notes)
    if not curves:
        raise ProbekitError("there are no numbers to analyse")
    if any(restarted for _, restarted in ordered):
        notes.append("Some steps were logged again, as after a restart; the later values are used.")
    sizes = [len(curve.steps) for curve in curves]
    probes = {metric: MODEL_PROBE if is_loss(metric) else PLAIN_PROBE for metric in metrics}

    def repeated(labels: list[str]) -> pd.Categorical:
        codes, names = pd.factorize(np.array(labels, object))
        return pd.Categorical.from_codes(np.repeat(codes.astype(np.int32), sizes), pd.Index(names))

    seeds = pd.array([curve.seed for curve in curves], "Int64")
    columns = {
        "run": repeated([curve.run for curve in curves]),
        "step": np.concatenate([curve.steps for curve in curves]),
        "probe": repeated([curve.probe or probes[curve.metric] for curve in curves]),
        "seed": seeds.repeat(sizes),
        "metric": repeated([curve.metric for curve in curves]),
        "value": np.concatenate([curve.values for curve in curves]),
    }
    return Evidence(
        pd.DataFrame(columns, copy=False), log.configs, notes=list(dict.fromkeys(notes))
    )
