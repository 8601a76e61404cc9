"""Jobs that resume each other, each with a file, a folder or a column of its own."""

import itertools
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from probekit.errors import ProbekitError, at

from .log import RESTARTED, Part, ReadNotes
from .parts import (
    ROUNDING,
    UNNAMED,
    differ_in_setup,
    disagree,
    merged,
    note_joined,
    shared_curves,
    tokens_of,
)
from .restarts import check_not_lost

# Beside other runs, a job must start within this many logging intervals of the one that it resumes.
LONGEST_GAP = 3
# Its curves go on from the other's if they move by at most this many times their recent changes.
LARGEST_JUMP, RECENT = 3, 5
JOB_WORD = re.compile(r"\D*\d+|resumed?|continued?|cont|restart(ed)?")


class Span(NamedTuple):
    start: float
    end: float
    interval: float
    """Between its first two steps; 0 if it has only one."""


@dataclass
class Chain:
    """A run so far."""

    jobs: list[Part]
    run: Part
    span: Span
    place: int
    """Of its first job, among all the parts."""
    tokens: frozenset[str]
    """Of its latest job."""


def _span(part: Part) -> Span:
    opening = np.unique(np.concatenate([curve.steps[:2] for curve in part.curves]))[:2]
    return Span(opening[0], max(curve.steps[-1] for curve in part.curves), np.ptp(opening))


def _jump(earlier: Part, later: Part) -> float:
    """How far the curves move where `later` takes over, in units of their recent changes."""
    jumps = []
    for a, b in shared_curves(earlier, later):
        before = a.values[: max(1, int(np.searchsorted(a.steps, b.steps[0], "right")))][-RECENT:]
        changes = abs(np.append(np.diff(before), np.diff(b.values[:RECENT])))
        usual = changes.max(initial=0) + ROUNDING * abs(before[-1])
        jumps.append(abs(b.values[0] - before[-1]) / max(usual, 1e-12))
    return float(np.quantile(jumps, 0.75, method="higher"))


def _may_resume(job: Part, span: Span, chain: Chain, is_alone: bool) -> bool:
    first, last, interval = chain.span
    if (
        span.start < (first + last) / 2
        and job.label != chain.jobs[-1].label
        and disagree(chain.run, job)
    ):
        return False
    # The capability may jump just where the jobs meet, so where they can, steps and names decide.
    is_next = span.start >= last and span.interval > 0
    is_next &= all(JOB_WORD.fullmatch(token) for token in tokens_of(job) ^ chain.tokens)
    if (is_alone and is_next) or (job.label and job.label == chain.jobs[-1].label):
        return True
    is_near = span.start - last <= LONGEST_GAP * (span.interval or interval)
    goes_further = span.end > last or (is_alone and span.end < last)
    return is_near and goes_further and _jump(chain.run, job) <= LARGEST_JUMP


def _resumed(job: Part, span: Span, chains: list[Chain]) -> Chain | None:
    """Of the runs that it may resume, the nearest by name, and then by its curves."""
    tokens, by_distance = tokens_of(job), defaultdict(list)
    for chain in chains:
        # A fresh run logs first within about one interval of step 0.
        if span.start > max(chain.span.start, span.interval or chain.span.interval):
            by_distance[len(tokens ^ chain.tokens)].append(chain)

    def is_alike(chain: Chain) -> bool:
        return bool(shared_curves(chain.run, job)) and not differ_in_setup(chain.run, job)

    is_alone = (
        len(list(itertools.islice(filter(is_alike, itertools.chain(*by_distance.values())), 2)))
        == 1
    )
    for distance in sorted(by_distance):
        earlier = list(filter(is_alike, by_distance[distance]))
        if earlier and not distance and UNNAMED.search(job.place) and span.interval:
            return earlier[-1]
        fitting = (chain for chain in earlier if _may_resume(job, span, chain, is_alone))
        nearest = sorted(((_jump(each.run, job), each) for each in fitting), key=itemgetter(0))[:2]
        if len(nearest) == 2 and nearest[1][0] <= max(LARGEST_JUMP * nearest[0][0], 1):
            rivals = " or ".join(f'"{chain.jobs[-1].name}"' for _, chain in nearest)
            raise ProbekitError(
                f'"{job.name}" starts at step {span.start:,.10g}, and could resume {rivals}; '
                "name the jobs of one run alike, as in seed0-job1 and seed0-job2"
            )
        if nearest:
            return nearest[0][1]
    return None


def with_jobs_joined(parts: list[Part], notes: ReadNotes) -> list[Part]:
    """Where two jobs overlap, the earlier's steps were abandoned."""
    spans = [_span(part) for part in parts]
    first = min(span.start for span in spans)
    # Folders that a writer named are in order of time. Other jobs are put in order of their steps.
    starts = [0 if UNNAMED.search(p.place) else s.start for p, s in zip(parts, spans, strict=True)]
    chains: list[Chain] = []
    for place in np.argsort(starts, kind="stable").tolist():
        job, span = parts[place], spans[place]
        is_late = span.start > max(first, span.interval) and not job.is_whole
        if (chain := _resumed(job, span, chains) if is_late else None) is None:
            chains.append(Chain([job], job, span, place, tokens_of(job)))
            continue
        kept = [curve.at(curve.steps < span.start) for curve in chain.run.curves]
        steps = np.unique(np.concatenate([curve.steps for curve in chain.run.curves]))
        with at(f"{chain.jobs[-1].name}, resumed by {job.name}"):
            check_not_lost(steps, span.start, span.end)
        notes.add_displaced(RESTARTED, chain.jobs[-1], steps[steps >= span.start])
        curves = [curve._replace(fails_at=None) for curve in kept if len(curve.steps)]
        chain.run = merged(replace(chain.run, curves=curves), job)
        chain.span, chain.tokens = chain.span._replace(end=span.end), tokens_of(job)
        chain.jobs.append(job)
    note_joined(notes, "each resumes the one before", (chain.jobs for chain in chains))
    return [chain.run for chain in sorted(chains, key=lambda chain: chain.place)]
