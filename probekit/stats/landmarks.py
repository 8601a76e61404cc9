"""Where the many-run test looks: at landmark steps, among the runs that are still waiting.

Runs are only ever compared at one step and within one configuration, so a signal that tells the
time or the configuration has nothing to show.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .outcomes import Outcome
from .table import Steps, Values

LANDMARKS = (0.25, 0.5, 0.75, 1.0)
"""As shares of a configuration's horizon."""
GONE_BY_HORIZON = 1 / 3
WINDOWS = 48
# In units of the time from a quarter of the rise to half of it.
RISES_AHEAD = 4


class Cell(NamedTuple):
    """Runs of one configuration that are still waiting at one step."""

    runs: Steps
    step: float
    score: Values
    """Centred. Higher for a run that emerges later."""


class Look(NamedTuple):
    """One comparison, pooled over cells. Each array has a row for each run of each cell."""

    landmark: float | None
    """A share of the horizon; None for the look at who emerges next."""
    cells: Steps
    runs: Steps
    steps: Values
    score: Values


def surely_later(times: Values, emerged: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """[i, j]: run j emerged while run i was still waiting."""
    later: NDArray[np.bool_] = emerged & (
        (times[:, None] > times) | ((times[:, None] == times) & ~emerged[:, None])
    )
    return later


def _gehan_scores(times: Values, emerged: NDArray[np.bool_]) -> Values:
    """The runs that surely emerge sooner, less those surely later. Uncensored, it is the rank."""
    # At one time, an event comes before a censoring.
    order = 2 * times + ~emerged
    sooner = np.searchsorted(np.sort(order[emerged]), order)
    later = emerged * (len(times) - np.searchsorted(np.sort(order), order, side="right"))
    scores: Values = (sooner - later) / len(times)
    return scores


def _look(landmark: float | None, cells: list[Cell]) -> Iterator[Look]:
    if cells := [cell for cell in cells if cell.score.any()]:
        sizes = [len(cell.runs) for cell in cells]
        yield Look(
            landmark,
            np.repeat(np.arange(len(cells)), sizes),
            np.concatenate([cell.runs for cell in cells]),
            np.repeat([cell.step for cell in cells], sizes),
            np.concatenate([cell.score for cell in cells]),
        )


def looks(outcomes: list[Outcome]) -> list[Look]:
    """One at each landmark, against the time left; and one at who emerges next.

    The last finds a signal that moves only shortly before each run's own event. Its windows don't
    overlap, so its cells can be permuted independently, as in the log-rank test.
    """
    time, rises, start = (
        np.array([getattr(o, key) for o in outcomes], float) for key in ("time", "rises", "start")
    )
    emerged = np.array([outcome.emerged for outcome in outcomes])
    waits_until = np.minimum(rises, time)
    leaves = np.where(emerged, waits_until, np.inf)

    def waiting(members: Steps, step: float) -> Steps:
        still: Steps = members[(start[members] <= step) & (waits_until[members] > step)]
        return still

    configs: dict[str, list[int]] = defaultdict(list)
    for index, outcome in enumerate(outcomes):
        configs[outcome.config].append(index)
    cells: dict[float | None, list[Cell]] = {landmark: [] for landmark in (*LANDMARKS, None)}
    for members in map(np.array, configs.values()):
        if not emerged[members].any():
            continue
        first = np.median(start[members])
        gone = waits_until[members][emerged[members]]
        # Half a step back, so that the runs that leave at the horizon are still there.
        horizon = np.quantile(gone, GONE_BY_HORIZON, method="lower") - 0.5
        for landmark in LANDMARKS:
            step = first + landmark * (horizon - first)
            if len(runs := waiting(members, step)):
                cells[landmark].append(Cell(runs, step, _gehan_scores(time[runs], emerged[runs])))
        # A run is "next" in the last window before it starts to rise. Its signals are read about
        # one rise earlier, or the foot of a curve that rises with it would count as a lead.
        gap = RISES_AHEAD * max(0, np.median(time[members][emerged[members]] - gone))
        edges = np.unique(np.quantile(gone, np.arange(WINDOWS) / WINDOWS, method="lower")) - 0.5
        for step, end in pairwise([*edges, gone.max()]):
            runs = waiting(members, step)
            if len(runs := runs[start[runs] <= step - gap]):
                is_next = leaves[runs] <= end
                cells[None].append(Cell(runs, step - gap, is_next.mean() - is_next))
    return [look for landmark, found in cells.items() for look in _look(landmark, found)]
