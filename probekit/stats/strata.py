"""The groups of runs within which the many-run test compares them."""

from collections import defaultdict

import numpy as np

from .copies import forks_of
from .outcomes import Outcome
from .schema import Name
from .table import Traces

# Runs are on different schedules if one is evaluated this many times as often as the next.
OTHER_SCHEDULE = 1.3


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
