"""Runs of a study that are not independent: copies of one run, and forks from one start."""

from collections.abc import Iterator

import numpy as np

from .schema import Name
from .table import Steps, Traces, Values

POINTS, START_POINTS, BLOCK = 128, 16, 1000
# Two noisy scores don't turn alike this often by chance, nor two whole runs change alike.
FEWEST_TURNS, FEWEST_START_TURNS, FEWEST_CHANGES = 8, 5, 12
MOST_DECIMALS, SINGLE_PRECISION = 7, 2e-7


def _rounding(values: Values) -> Values:
    """How far each row may be from the same numbers, saved with more digits."""
    known = np.nan_to_num(values)
    size = abs(known).max(1, initial=0)
    reach: Values = SINGLE_PRECISION * size
    for decimals in range(MOST_DECIMALS, 1, -1):
        is_round = abs(known - known.round(decimals)).max(1, initial=0) <= 1e-12 * size
        reach = np.where(is_round, np.maximum(reach, 0.501 * 10.0**-decimals), reach)
    return reach


def _at(runs: list[Traces], name: Name, steps: Steps) -> Values:
    """(runs, steps), with NaN where a run has no value at that very step."""
    found = np.full((len(runs), len(steps)), np.nan)
    for row, traces in enumerate(runs):
        if (trace := traces.get(name)) is not None:
            rows = np.searchsorted(trace.steps, steps).clip(max=len(trace.steps) - 1)
            found[row] = np.where(trace.steps[rows] == steps, trace.mean[rows], np.nan)
    return found


def _moves(values: Values, reach: Values, must_turn: bool) -> Values:
    """1 where a row changes by more than its rounding, or where it also changes direction."""
    moves = np.zeros(values.shape)
    for row, own in enumerate(values):
        known = np.flatnonzero(np.isfinite(own))
        changes = np.diff(own[known])
        signs = np.sign(changes) * (abs(changes) > 2 * reach[row])
        moves[row, known[1:]] = signs * np.roll(signs, 1) < 0 if must_turn else signs != 0
    return moves


def _alike(values: Values, reach: Values, moves: Values, fewest: int) -> Iterator[tuple[int, int]]:
    """Pairs of rows that agree wherever both have a value, and move `fewest` times there."""
    present = np.isfinite(values).astype(float)
    known = np.nan_to_num(values)
    for start in range(0, len(values), BLOCK):
        rows = slice(start, start + BLOCK)
        sizes = known[rows] ** 2 @ present.T + present[rows] @ known.T**2
        allowed = np.maximum.outer(reach[rows], reach) ** 2 * (present[rows] @ present.T)
        is_near = sizes - 2 * known[rows] @ known.T <= allowed + 1e-14 * sizes
        for first, second in np.argwhere(
            np.triu(is_near & (moves[rows] @ moves.T >= fewest), start + 1)
        ):
            if (
                np.nanmax(abs(values[start + first] - values[second]))
                <= reach[[start + first, second]].max()
            ):
                yield start + first, second


def _shared_steps(runs: list[Traces], name: Name) -> Steps:
    steps, counts = np.unique(np.concatenate([t[name].steps for t in runs]), return_counts=True)
    shared: Steps = steps[counts > 1]
    return shared


def _agree(first: Traces, second: Traces) -> int:
    """How often their curves change, if all that both have are the same; and otherwise 0."""
    changes = 0
    for name in first.keys() & second.keys():
        pair = _at([first, second], name, np.intersect1d(first[name].steps, second[name].steps))
        if abs(pair[0] - pair[1]).max(initial=0) > _rounding(pair).max():
            return 0
        changes += int(np.count_nonzero(np.diff(pair[0])))
    return changes


def _originals(pairs: list[tuple[int, int]], order: list[int]) -> dict[int, int]:
    """Each run that is paired with one before it in `order`, and the first such."""
    rank = {run: place for place, run in enumerate(order)}
    found: dict[int, int] = {}
    for first, second in sorted(sorted(rank[run] for run in pair) for pair in pairs):
        found.setdefault(order[second], found.get(order[first], order[first]))
    return found


def copies_of(runs: dict[str, Traces], target: Name) -> dict[str, str]:
    """Each run that repeats another, with that other. Of two, the longer is the original.

    A copy may be cut short, thinned or rounded. If the capability is noisy it is proof enough,
    since other signals, such as an SAE's, may have been measured afresh.
    """
    names, every = list(runs), list(runs.values())
    steps = _shared_steps(every, target)
    values = _at(every, target, steps[:: max(1, len(steps) // POINTS)])
    reach = _rounding(values)
    pairs = list(_alike(values, reach, _moves(values, reach, must_turn=True), FEWEST_TURNS))
    smooth = set(_alike(values, reach, _moves(values, reach, must_turn=False), 1)) - set(pairs)
    pairs += [(a, b) for a, b in smooth if _agree(every[a], every[b]) >= FEWEST_CHANGES]
    order = sorted(range(len(every)), key=lambda run: -len(every[run][target].steps))
    return {names[copy]: names[first] for copy, first in sorted(_originals(pairs, order).items())}


def forks_of(runs: list[Traces], target: Name) -> dict[int, int]:
    """By place, each run whose capability starts just as another's does, with the first of them."""
    values = _at(runs, target, _shared_steps(runs, target)[:START_POINTS])
    reach = _rounding(values)
    pairs = _alike(values, reach, _moves(values, reach, must_turn=True), FEWEST_START_TURNS)
    found = _originals(list(pairs), list(range(len(runs))))
    return found | {first: first for first in found.values()}
