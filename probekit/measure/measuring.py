"""One run, from its checkpoints to its rows of the table."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from probekit.adapter import Checkpoint
from probekit.cluster.pool import Cluster
from probekit.config.recipe import Recipe, RunSpec
from probekit.errors import Fault, ProbekitError, at, blaming
from probekit.execution.progress import Progress
from probekit.outputs import RECORD_FILE
from probekit.signals import SIGNALS, measure_of
from probekit.stats.schema import COLUMNS, Name, resolve
from probekit.stats.table import LeftOut, MetricsTable
from probekit.store import Entry, Store, tensor_digest

from . import spreading
from .copies import repeats
from .faults import listed_faults
from .jobs import Job, Work, plan_work
from .opening import Opened, open_run, visit_all
from .probe_signals import signal_rows
from .probing import Row, graph_rows
from .sketches import breaks
from .story.telling import story_of
from .visits import Seen, Visit, plan_visits, sketch_of

MOST_STORIES = 3
# A foreign step 0 is the usual break in a series, and it takes this many checkpoints to see it.
FIRST_CHECKPOINTS = 3


@dataclass(frozen=True)
class Measured:
    name: str
    metrics: MetricsTable
    jobs: dict[str, list[Job]]
    """By probe."""
    record: dict[str, Any]
    stories: dict[str, dict[str, Any]]
    """By probe: its graph through training, for the page."""
    is_stamped: bool
    """Whether its adapter's stamp covers all that it read."""
    sketches: dict[int, Entry]
    """By step."""


class _Screened(NamedTuple):
    visits: list[Visit]
    """Of the sound checkpoints."""
    seen: dict[int, Seen]
    faults: dict[int, str]
    notes: list[str]


def _check_capability(opened: Opened, seen: Seen) -> None:
    if wanted := opened.recipe.settings.analysis.capability:
        names = [Name(probe, metric) for probe, each in seen.numbers for metric in each]
        with at(f"{opened.recipe.source}: analysis.capability"):
            resolve(wanted, names + (opened.log.names if opened.log else []))


def _check_loses_nothing(opened: Opened, checkpoints: Sequence[Checkpoint]) -> None:
    """A run that could be listed only in part must not replace the results of the whole."""
    out = opened.store.root.parent
    if opened.run.is_whole or not (out / RECORD_FILE).is_file():
        return
    with blaming(f"can't read {out / RECORD_FILE}"):
        record = json.loads((out / RECORD_FILE).read_bytes())
        measured = record.get("runs", {}).get(opened.name, record).get("weights_sha256", {})
    if lost := set(map(int, measured)) - {checkpoint.step for checkpoint in checkpoints}:
        raise ProbekitError(
            f"{out} holds results for steps of {opened.name} that can't be listed now, such as "
            f"{min(lost):,}, and is left as it is; check the network, or choose another --out"
        )


def _screened(opened: Opened, progress: Progress, cluster: Cluster | None) -> _Screened:
    if cluster and opened.run.pending():
        spreading.train_on(cluster, opened, progress)
    checkpoints = opened.run.checkpoints(progress)
    _check_loses_nothing(opened, checkpoints)
    faults = {checkpoint.step: checkpoint.fault for checkpoint in checkpoints if checkpoint.fault}
    listed = [checkpoint for checkpoint in checkpoints if not checkpoint.fault]
    visits = plan_visits(opened.placement, opened.run, listed, opened.store) if listed else []
    seen: dict[int, Seen] = {}
    for step, found in (
        spreading.visit_on(cluster, opened, visits, progress)
        if cluster
        else visit_all(opened, visits, progress)
    ):
        if isinstance(found, str):
            faults[step] = found
            continue
        if not seen:
            _check_capability(opened, found)
        seen[step] = found
    marks = {step: each.fingerprint for step, each in seen.items()}
    by_step = {visit.checkpoint.step: visit for visit in visits}
    sketch = functools.cache(lambda step: sketch_of(opened.run, by_step[step]))
    repeated, notes = repeats([each for each in listed if each.step in seen], marks, sketch)
    faults |= repeated
    if not (sound := [visit for visit in visits if visit.checkpoint.step not in faults]):
        raise Fault(listed_faults(opened.name, faults))
    if opened.is_given and len(sound) >= FIRST_CHECKPOINTS:
        at_hand = sound[:FIRST_CHECKPOINTS] + [visit for visit in sound if visit.sketch.done]
        notes += breaks({visit.checkpoint.step: sketch(visit.checkpoint.step) for visit in at_hand})
    return _Screened(sound, seen, dict(sorted(faults.items())), notes)


def _check_work(work: Work, progress: Progress) -> None:
    if not work.jobs:
        raise ProbekitError(
            f"probe {work.name}: the activations are the same for every sample, so there are no "
            "features to find; choose another site or pooling"
            if work.constant_steps
            else f"probe {work.name}: every checkpoint that it chose is faulty"
        )
    asked, found = work.placed.probe.checkpoints.at_least, len(work.steps)
    if asked and found < asked:
        progress.say(
            f"Probe {work.name} asks for {asked} checkpoints, but the run has only {found}."
        )


def _probed(
    opened: Opened, works: list[Work], progress: Progress, cluster: Cluster | None
) -> Mapping[str, list[Row]]:
    if cluster:
        return spreading.probe_on(cluster, works, opened.store, progress)
    return {
        work.name: graph_rows(work, opened.device, progress)
        + signal_rows(work, opened.store, opened.device, progress)
        for work in works
    }


def _evidence(
    opened: Opened, screened: _Screened, works: list[Work], probed: Mapping[str, list[Row]]
) -> MetricsTable:
    name, log = opened.name, opened.log
    rows = [
        Row(visit.checkpoint.step, probe, None, metric, value)
        for visit in screened.visits
        for probe, numbers in screened.seen[visit.checkpoint.step].numbers
        for metric, value in numbers.items()
    ]
    notes = [*opened.run.notes, *screened.notes, *(log.notes if log else ())]
    for work in works:
        rows += probed[work.name]
        if where := ", ".join(f"{step:,}" for step in work.constant_steps):
            notes.append(f"Probe {work.name} skips step {where}: every sample is the same there.")
    table = pd.DataFrame(rows, columns=Row._fields).astype({"seed": "Int64", "value": float})
    for signal in opened.placement.signals:
        if signal in SIGNALS and SIGNALS[signal].reads == "table":
            table = pd.concat([table, measure_of(signal)(table)], ignore_index=True)
    if log:
        table = pd.concat([table, log.table.astype({"probe": "str"})], ignore_index=True)
    return MetricsTable(
        table.assign(run=name)[list(COLUMNS)],
        {name: opened.member.config},
        dict(opened.run.capabilities),
        [LeftOut(name, step, reason) for step, reason in screened.faults.items()],
        notes,
        log.untested if log else {},
        log.standard_errors if log else {},
    )


def _record(opened: Opened, visits: Sequence[Visit]) -> dict[str, Any]:
    run, probes = opened.run, opened.placement.probes
    return {
        "sites": {name: placed.capture.site for name, placed in probes.items()},
        "data": dict(run.provenance()),
        "inputs_sha256": {
            name: tensor_digest(*run.inputs(placed.probe.inputs)) for name, placed in probes.items()
        },
        "weights_sha256": {v.checkpoint.step: v.checkpoint.weights_hash for v in visits},
    }


def measure_run(
    recipe: Recipe,
    member: RunSpec,
    store: Store,
    progress: Progress,
    with_stories: bool = False,
    cluster: Cluster | None = None,
) -> Measured:
    opened = open_run(recipe, member, store)
    store.root.mkdir(parents=True, exist_ok=True)
    screened = _screened(opened, progress, cluster)
    works = [
        plan_work(name, placed, screened.visits, store)
        for name, placed in opened.placement.probes.items()
    ]
    for work in works:
        _check_work(work, progress)
    probed = _probed(opened, works, progress, cluster)
    told = works[:: -(-len(works) // MOST_STORIES)] if with_stories and works else []
    return Measured(
        opened.name,
        _evidence(opened, screened, works, probed),
        {work.name: work.jobs for work in works},
        _record(opened, screened.visits),
        {work.name: story_of(opened.run, work.jobs, store, opened.device) for work in told},
        opened.run.is_stamped,
        {visit.checkpoint.step: visit.sketch for visit in screened.visits},
    )
