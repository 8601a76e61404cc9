"""What a reader is given, and what it gives back: curves as they were logged."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from probekit.errors import ProbekitError, blaming, listed
from probekit.stats.table import Values

MAX_VALUES = 100_000_000
MAX_CURVES = 2_000_000
MAX_METRICS = 5000
MAX_BYTES = 2 * 10**9
ENCODING = "utf-8-sig"
RESTARTED = "Training went back to an earlier step, so the abandoned values are left out"
NO_STEPS = "The log has no steps, so its values are counted from 0."
PACKED = (".gz", ".zip", ".bz2", ".xz", ".zst")


class NotALog(ProbekitError):
    """In a folder, such a file is named and left out. Given alone, it is an error."""


class Logged(NamedTuple):
    """One metric, in the order in which it was written."""

    metric: str
    steps: Values
    values: Values
    """NaN where the log has nothing, and infinite where it says NaN or infinity."""
    probe: str | None = None
    seed: int | None = None
    fails_at: float | None = None
    """Once it is in order: the step from which it has only NaN or infinity."""

    def at(self, rows: np.ndarray | slice) -> "Logged":
        return self._replace(steps=self.steps[rows], values=self.values[rows])


@dataclass
class Part:
    """A run, or as much of one as a file or a column holds."""

    curves: list[Logged]
    label: str = ""
    """What the log itself calls the run."""
    place: str = ""
    """Its file or folder, within the folder that was given."""
    config: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    """Words that stay the same all through it, such as the optimizer's name."""
    is_whole: bool = False
    """Whether its reader knows that it continues no other part."""

    @property
    def name(self) -> str:
        return "/".join(filter(None, [self.place, self.label]))


@dataclass
class ReadNotes:
    """How a log was read. Readers add to these, so that nothing is left out without a word."""

    general: list[str] = field(default_factory=list)
    untested: dict[str, str] = field(default_factory=dict)
    """Columns that are no curves, each with the reason."""
    unread: dict[str, str] = field(default_factory=dict)
    """Files that are no logs, each with the reason."""
    failing: dict[str, bool] = field(default_factory=dict)
    """The metrics that are NaN or infinite somewhere, in order."""
    displaced: dict[str, list[str]] = field(default_factory=dict)
    """Why values gave way to others for the same steps, and where."""
    standard_errors: dict[str, float] = field(default_factory=dict)
    own_tables: list[Path] = field(default_factory=list)
    """The tables of probekit's own that were read."""

    def add(self, *notes: str) -> None:
        self.general += notes

    def add_displaced(self, why: str, part: Part, steps: Values) -> None:
        if len(steps):
            first, last = (f"{step:,.10g}" for step in (steps.min(), steps.max()))
            where = f"step {first}" if first == last else f"steps {first} to {last}"
            self.displaced.setdefault(why, []).append(where + f" of {part.name}" * bool(part.name))

    def sentences(self) -> list[str]:
        notes, by_reason = list(self.general), defaultdict(list)
        if self.failing:
            notes.append(
                f"Values that are NaN or infinite are left out of {listed(self.failing, 5)}."
            )
        for what, places in self.displaced.items():
            notes.append(f"{what}: {listed(places, 3)}.")
        for name, why in self.unread.items():
            by_reason[why].append(name)
        notes += [f"Left out ({why}): {listed(names, 5)}." for why, names in by_reason.items()]
        return list(dict.fromkeys(notes))


@dataclass
class LogFile:
    path: Path
    name: PurePath
    """Its path within the folder that was given."""
    step: str | None
    """The step column that the user named."""
    notes: ReadNotes

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @property
    def folder(self) -> str:
        return "/".join(self.name.parent.parts)

    def text(self) -> str:
        try:
            return self.path.read_text(ENCODING)
        except UnicodeError:
            advice = "unpack it" if self.suffix in PACKED else "save it as UTF-8"
            raise ProbekitError(f"it is not UTF-8 text; {advice}") from None

    @cached_property
    def json(self) -> Any:
        with blaming(f"{self.path.name} is not valid JSON", NotALog):
            return json.loads(self.path.read_text(ENCODING))


def as_logged(values: Iterable[float]) -> Values:
    """Of values that were all written down, so that a NaN is no mere gap."""
    numbers = np.array(values, np.float64)
    return np.where(np.isfinite(numbers), numbers, np.inf)


def gathered(points: Iterable[tuple[str, int, float]]) -> list[Logged]:
    """From (metric, step, value), one at a time."""
    found: dict[str, tuple[list[int], list[float]]] = {}
    for metric, step, value in points:
        if (curve := found.get(metric)) is None:
            curve = found[metric] = [], []
        curve[0].append(step)
        curve[1].append(value)
    return [
        Logged(metric, np.array(steps, np.float64), as_logged(values))
        for metric, (steps, values) in found.items()
    ]


def splits_told_apart(curves: list[tuple[str, Logged]]) -> list[Logged]:
    """Each comes with its split, which goes before its name if the metric has several."""
    kept = [(split, curve) for split, curve in curves if np.isfinite(curve.values).any()]
    splits = Counter(metric for metric, _ in {(curve.metric, split) for split, curve in kept})
    return [
        curve._replace(metric=f"{split}/{curve.metric}")
        if split and splits[curve.metric] > 1
        else curve
        for split, curve in kept
    ]
