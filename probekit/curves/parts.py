"""Compares and merges the parts of a log. Here each part's curves are in order."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from probekit.errors import listed
from probekit.stats.configurations import is_hyperparameter
from probekit.stats.schema import words_of

from .log import Logged, Part, ReadNotes

# What a writer calls its folder when given no name. It makes a new one at each restart.
UNNAMED = re.compile(r"(?:^|(?<=/))(?:[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_[^/]*|version_\d+)")
TOKEN = re.compile(r"[^\W\d_]+(?:[-_= ]?\d+(?:\.\d+)?)?|\d+(?:\.\d+)?")
# One run may be saved twice, in single precision or with few decimals.
ROUNDING = 1e-3
MOST_NAMED = 4
SETUP_WORDS = ("seed", "model", "optimizer")


def tokens_of(part: Part) -> frozenset[str]:
    """The words of its name, each with the number that follows it."""
    found = TOKEN.findall(UNNAMED.sub("", part.name).lower())
    return frozenset(re.sub(r"[-_= ]", "", token) for token in found)


def numbered_tokens(part: Part) -> dict[str, str]:
    """By word, as `seed` for `seed3`."""
    return {token.rstrip("0123456789."): token for token in tokens_of(part) if token[-1].isdigit()}


def clash(mine: Mapping[str, object], theirs: Mapping[str, object]) -> bool:
    return any(mine[name] != theirs[name] for name in mine.keys() & theirs.keys())


def by_metric(part: Part) -> dict[object, Logged]:
    return {(curve.metric, curve.probe, curve.seed): curve for curve in part.curves}


def shared_curves(first: Part, second: Part) -> list[tuple[Logged, Logged]]:
    theirs = by_metric(second)
    return [(curve, theirs[key]) for key, curve in by_metric(first).items() if key in theirs]


def _setup(part: Part) -> dict[str, object]:
    """Its configuration, and each seed or hyperparameter in its name or in a constant column."""
    # A learning rate may be constant within each job, and still follow a schedule.
    curves = (c for c in part.curves if not {"lr", "rate"} & {*words_of(c.metric)})
    constants = {c.metric: c.values[0] for c in curves if len(c.steps) > 1 and not np.ptp(c.values)}
    given = {
        name: own
        for name, own in (numbered_tokens(part) | constants | part.settings).items()
        if name in SETUP_WORDS or is_hyperparameter(name)
    }
    return given | ({"config": part.config} if part.config else {})


def differ_in_setup(first: Part, second: Part) -> bool:
    return clash(_setup(first), _setup(second))


def disagree(first: Part, second: Part) -> bool:
    """Whether they differ in how they were set up, or in a value at the same step."""
    for a, b in shared_curves(first, second):
        _, mine, theirs = np.intersect1d(a.steps, b.steps, assume_unique=True, return_indices=True)
        if not np.allclose(a.values[mine], b.values[theirs], ROUNDING, ROUNDING * a.values.std()):
            return True
    return differ_in_setup(first, second)


def merged(first: Part, second: Part) -> Part:
    """Under the first's name. Where both have a step, the first's value counts."""
    curves = by_metric(first)
    for key, curve in by_metric(second).items():
        if (earlier := curves.get(key)) is not None:
            steps, rows = np.unique(np.append(earlier.steps, curve.steps), return_index=True)
            values = np.append(earlier.values, curve.values)[rows]
            curve = curve._replace(steps=steps, values=values)
        curves[key] = curve
    config, settings = first.config or second.config, second.settings | first.settings
    return replace(first, curves=list(curves.values()), config=config, settings=settings)


def note_joined(notes: ReadNotes, how: str, groups: Iterable[list[Part]]) -> None:
    names = [
        " + ".join(part.name or "." for part in group[:MOST_NAMED])
        + f" + {len(group) - MOST_NAMED:,} more" * (len(group) > MOST_NAMED)
        for group in groups
        if len(group) > 1
    ]
    if names:
        notes.add(f"Read as one run, since {how}: {listed(names, 3)}.")
