"""Which runs the many-run test compares, and when: the risk sets at each landmark step.

Runs are only ever compared at one step and within one stratum, so a signal that tells the time or
the configuration has nothing to show.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .copies import forks_of
from .outcomes import Outcome
from .schema import Name
from .table import Steps, Traces, Values

LANDMARKS = (0.25, 0.5, 0.75, 1.0)
"""As shares of a configuration's horizon."""
GONE_BY_HORIZON = 1 / 3
WINDOWS = 48
# In units of the time from a quarter of the rise to half of it.
RISES_AHEAD = 4
# Runs are on different schedules if one is evaluated this many times as often as the next.
OTHER_SCHEDULE = 1.3


class RiskSet(NamedTuple):
    """Runs of one stratum that are still waiting at one step."""

    runs: Steps
    step: float
    score: Values
    """Centred. Higher for a run that emerges later."""


class RiskPool(NamedTuple):
    """Risk sets that are pooled in one test. Each array has a row for each run of each set."""

    landmark: float | None
    """A share of the horizon; None for the test of who emerges next."""
    sets: Steps
    """The number of the row's risk set."""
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


def _pooled(landmark: float | None, sets: list[RiskSet]) -> Iterator[RiskPool]:
    if sets := [each for each in sets if each.score.any()]:
        sizes = [len(each.runs) for each in sets]
        yield RiskPool(
            landmark,
            np.repeat(np.arange(len(sets)), sizes),
            np.concatenate([each.runs for each in sets]),
            np.repeat([each.step for each in sets], sizes),
            np.concatenate([each.score for each in sets]),
        )


def risk_pools(outcomes: list[Outcome]) -> list[RiskPool]:
    """One at each landmark, against the time left; and one at who emerges next.

    The last finds a signal that moves only shortly before each run's own event. Its windows don't
    overlap, so its risk sets can be permuted independently, as in the log-rank test.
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
    sets: dict[float | None, list[RiskSet]] = {landmark: [] for landmark in (*LANDMARKS, None)}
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
                sets[landmark].append(RiskSet(runs, step, _gehan_scores(time[runs], emerged[runs])))
        # A run is "next" in the last window before it starts to rise. Its signals are read about
        # one rise earlier, or the foot of a curve that rises with it would count as a lead.
        gap = RISES_AHEAD * max(0, np.median(time[members][emerged[members]] - gone))
        edges = np.unique(np.quantile(gone, np.arange(WINDOWS) / WINDOWS, method="lower")) - 0.5
        for step, end in pairwise([*edges, gone.max()]):
            runs = waiting(members, step)
            if len(runs := runs[start[runs] <= step - gap]):
                is_next = leaves[runs] <= end
                sets[None].append(RiskSet(runs, step - gap, is_next.mean() - is_next))
    return [pool for landmark, found in sets.items() for pool in _pooled(landmark, found)]


def stratified(runs: list[Traces], outcomes: list[Outcome], target: Name) -> list[Outcome]:
    """With each configuration split by how often its runs were evaluated, and by shared starts.

    A run that is seldom evaluated is seen to rise late, and its signals are older. Forks of one run
    are alike in both their signals and their events. Either would pass for a lead.
    """
    forks, groups = forks_of(runs, target), defaultdict(list)
    for place, outcome in enumerate(outcomes):
        groups[outcome.config, forks.get(place)].append(place)
    found = list(outcomes)
    for key, members in groups.items():
        # Only up to the first rise, since a run's later schedule may depend on its outcome.
        until = min(min(outcomes[each].rises, outcomes[each].time) for each in members)
        logged = [runs[each][target].steps for each in members]
        gaps = np.array([np.diff(s[: max(2, np.searchsorted(s, until))]).mean() for s in logged])
        ordered = np.sort(gaps)
        edges = ordered[1:][ordered[1:] > OTHER_SCHEDULE * ordered[:-1]]
        for each, schedule in zip(members, np.searchsorted(edges, gaps, "right"), strict=True):
            found[each] = outcomes[each]._replace(config=repr((*key, int(schedule))))
    return found
