"""What every reader gives: curves as they were logged."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from probekit.stats.table import Steps, Values, words_of

MAX_VALUES = 100_000_000
MAX_CURVES = 2_000_000
MAX_METRICS = 5000
MAX_BYTES = 2 * 10**9
# They say how far or how fast training went, and nothing of the model.
BOOKKEEPING = {
    *("epoch", "epochs", "runtime", "timestamp", "time", "wall time", "walltime", "relative time"),
    *("total flos", "samples per second", "steps per second", "num input tokens seen", "index"),
    *("step", "steps", "global step", "unnamed 0", "hp metric", "train runtime"),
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
    without_split = words[1:] if words[:1] in (["train"], ["eval"]) else words
    return " ".join(words) in BOOKKEEPING or " ".join(without_split) in BOOKKEEPING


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
