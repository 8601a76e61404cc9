"""Weights, or shards of them, that several steps hold: at which step they belong, if any.

The earliest holder need not be the true one: Pythia-2.8B's early revisions serve its final weights.
Training takes weights further apart the more steps lie between them, so a copy's distances to the
checkpoints around each holder show where it came from.
"""

from bisect import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist, squareform

from probekit.adapter import Checkpoint

from .sketches import Sketch

Distances = NDArray[np.float64]
"""Squared, between each two of a copy's neighbours, in order, and then the copy itself."""
# A shard that stays for this long, at either end of the series, may hold frozen layers.
FROZEN_CHECKPOINTS = 3
# A warm-up starts at a learning rate of 0, and half precision rounds away the next few updates.
WARM_UP_STEPS = 10
NEIGHBOURS = 3
# Distances that differ by less than this share are a tie.
TIE = 0.2
# A step is the true one if every other misfits this many times as much, and by more than noise.
CLEARLY_WORSE, NOISE = 2.0, 0.003
SLOWINGS, DECAYS = np.linspace(0.05, 1.5, 30), np.linspace(1, 4, 31)
ENDS, GROWTHS = (1, 1.1, 1.3), np.linspace(0.5, 2, 16)


class Place(NamedTuple):
    """Where a copy belongs."""

    possible: list[int]
    """The holders that lie between the right two neighbours."""
    step: int | None
    """The one of them that clearly fits best."""


def _gaps(distances: Distances) -> NDArray[np.bool_]:
    """Whether the copy may go before each neighbour, or after the last: by the shortest path."""
    own, between = distances[-1, :-1], np.diagonal(distances[:-1, :-1], 1)
    detours = np.concatenate([own[:1], own[:-1] + own[1:] - between, own[-1:]])
    scale = min(own.min(), distances[:-1, :-1].max())
    return np.asarray(detours <= detours.min() + TIE * scale)


def _usual_courses(steps: Sequence[int]) -> Distances:
    """Distances that training may give: |w(s) − w(t)|^growth, with a row for each w and growth.

    Growth is 1 for a random walk and 2 for a straight path. For a share x of the steps, w is x^a,
    as training slows by itself, or (end − x)^b, as its learning rate decays.
    """
    shares = np.array(steps, float) / max(steps)
    decays = [(end - shares) ** DECAYS[:, None] for end in ENDS]
    times = np.concatenate([shares ** SLOWINGS[:, None], *decays])
    first, second = np.triu_indices(len(steps), 1)
    return np.concatenate([np.abs(times[:, first] - times[:, second]) ** g for g in GROWTHS])


def _misfit(distances: Distances, expected: Distances) -> float:
    """The mean squared error of their logarithms, at any scale, for the best row of `expected`."""
    tiny = np.finfo(float).tiny
    return float((np.log(distances + tiny) - np.log(expected + tiny)).var(-1).min())


def _nearest(step: int, steps: Sequence[int]) -> range:
    """The places in `steps` of those around `step`."""
    place = bisect(steps, step)
    start = max(0, min(place - NEIGHBOURS, len(steps) - NEIGHBOURS - 1))
    return range(start, min(len(steps), max(place + NEIGHBOURS, NEIGHBOURS + 1)))


def _place(holders: list[int], others: list[int], sketch_of: Callable[[int], Sketch]) -> Place:
    def around(steps: list[int]) -> list[int]:
        return sorted({others[place] for step in steps for place in _nearest(step, others)})

    def distances(steps: list[int], names: list[str]) -> Distances:
        points = [np.concatenate([[0.0], *(sketch_of(s)[name] for name in names)]) for s in steps]
        return pdist(np.array(points), "sqeuclidean")

    if len(neighbours := around(holders)) < 2:
        return Place(holders, None)
    sizes = [{(name, len(x)) for name, x in sketch_of(s).items()} for s in neighbours + holders]
    names = sorted(name for name, _ in set.intersection(*sizes))
    # Of a shard, these are its own weights, and any frozen ones, which add no distance.
    copied = [
        name for name in names if len({sketch_of(step)[name].tobytes() for step in holders}) == 1
    ]
    moving = [name for name in names if name not in copied]
    gaps = _gaps(squareform(distances([*neighbours, holders[0]], copied)))
    possible = [step for step in holders if gaps[bisect(neighbours, step)]]
    if len(possible) < 2:
        return Place(possible, next(iter(possible), None))

    def misfit(step: int) -> float:
        # A checkpoint's other shards show how far training really went.
        steps = [*around(possible), step]
        expected = distances(steps, moving)[None] if moving else _usual_courses(steps)
        return _misfit(distances(steps, copied), expected)

    (best, step), (second, _), *_ = sorted((misfit(step), step) for step in possible)
    return Place(possible, step if second > CLEARLY_WORSE * best + NOISE else None)


def _groups(marks: Mapping[int, str]) -> list[list[int]]:
    """The steps that share a mark."""
    holders: dict[str, list[int]] = {}
    for step, mark in marks.items():
        holders.setdefault(mark, []).append(step)
    return [steps for steps in holders.values() if len(steps) > 1]


def _places(
    groups: list[list[int]], steps: Iterable[int], sketch_of: Callable[[int], Sketch]
) -> list[Place]:
    """Other copies are neighbours too: at their earliest steps, and then where they were found."""
    single = set(steps).difference(*groups)
    places = [Place(holders, holders[0]) for holders in groups]
    for _ in range(min(2, len(groups))):
        for number, holders in enumerate(groups):
            placed = {each.step for each in places if each.step is not None}
            places[number] = _place(holders, sorted((single | placed) - set(holders)), sketch_of)
    return places


def _warm_up(holders: list[int], place: Place, steps: list[int]) -> list[int]:
    """The holders that a warm-up left as they were at step 0."""
    if 0 not in place.possible:
        return []
    still = list(takewhile(lambda step: step in holders and step <= WARM_UP_STEPS, steps))
    # With no neighbours to go by, more copies than a warm-up makes may be of anything.
    return still if len(still) > 1 and (still == holders or len(holders) < len(steps)) else []


def _is_frozen(holders: list[int], place: Place, steps: list[int]) -> bool:
    count = len(holders)
    if count < min(FROZEN_CHECKPOINTS, len(steps)) or place.possible != holders:
        return False
    return holders == steps[:count] or (
        holders == steps[-count:] and place.step in (None, holders[0])
    )


def _faults(what: str, holders: list[int], place: Place, kept: list[int]) -> dict[int, str]:
    if kept:
        return {
            step: f"{what} of step {kept[0]:,}, which fits its neighbours better"
            for step in holders
            if step not in kept
        }
    why = (
        "the other checkpoints don't show which is the copy"
        if place.possible
        else "neither fits its neighbours"
    )
    return {step: f"{what} of step {holders[step == holders[0]]:,}, and {why}" for step in holders}


def repeats(
    checkpoints: Sequence[Checkpoint],
    fingerprints: Mapping[int, str],
    sketch_of: Callable[[int], Sketch],
) -> tuple[dict[int, str], list[str]]:
    """By step, the checkpoints whose weights, or a shard, are another step's; and notes."""
    faults: dict[int, str] = {}
    notes: list[str] = []
    unchanged: set[int] = set()
    steps = [checkpoint.step for checkpoint in checkpoints]
    groups = _groups({step: fingerprints[step] for step in steps})
    for holders, place in zip(groups, _places(groups, steps, sketch_of), strict=True):
        if kept := _warm_up(holders, place, steps):
            unchanged.update(kept[1:])
            notes.append(
                f"Step {kept[-1]:,} equals step 0, as under a warm-up that starts at a learning "
                "rate of 0."
            )
        kept = kept or [step for step in holders if step == place.step]
        faults |= _faults("its weights repeat those", holders, place, kept)
    hashes: dict[str, dict[int, str]] = {}
    for checkpoint in checkpoints:
        if checkpoint.step not in faults.keys() | unchanged:
            for name, mark in checkpoint.shards:
                hashes.setdefault(name, {})[checkpoint.step] = mark
    for name, marks in hashes.items():
        steps, groups = list(marks), _groups(marks)
        for holders, place in zip(groups, _places(groups, steps, sketch_of), strict=True):
            if not _is_frozen(holders, place, steps):
                kept = _warm_up(holders, place, steps) or [s for s in holders if s == place.step]
                faults |= _faults(f"its shard {name} repeats that", holders, place, kept)
            elif holders[0] != steps[0]:
                notes.append(
                    f"{name} stops changing at step {holders[0]:,}, and is taken for frozen "
                    "layers. If none were frozen, end the series there with model.checkpoints.last."
                )
    return faults, notes
