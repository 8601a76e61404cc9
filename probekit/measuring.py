"""One run, from its checkpoints to its rows of the table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd
import torch

from probekit.adapter import Run, find_adapter
from probekit.curves.reading import read_curves
from probekit.device import choose_device
from probekit.errors import Fault, ProbekitError, at
from probekit.faults import repeats
from probekit.jobs import Job, plan_work
from probekit.placing import Placement, place
from probekit.probing import Row, probe_rows
from probekit.progress import Progress
from probekit.recipe import Member, Recipe
from probekit.signals import SIGNALS, measure_of
from probekit.stats.findings import Evidence, LeftOut
from probekit.stats.settings import COLUMNS
from probekit.stats.table import Name, resolve
from probekit.store import Store, tensor_digest
from probekit.story import story_of
from probekit.visits import Seen, Visit, pay_visit, plan_visits

LISTED_FAULTS = 10
MOST_STORIES = 3
LOGGED = "logged/"


class Opened(NamedTuple):
    name: str
    run: Run
    placement: Placement
    log: Evidence | None
    """The user's own curves for it."""
    device: torch.device


@dataclass(frozen=True)
class Measured:
    name: str
    evidence: Evidence
    jobs: dict[str, list[Job]]
    """By probe."""
    record: dict[str, Any]
    stories: dict[str, dict[str, Any]]
    """By probe: its graph through training, for the page."""


def _log_of(recipe: Recipe, member: Member, run: Run) -> Evidence | None:
    if member.model.curve is None:
        return None
    with at(f"{recipe.source}: model.curve"):
        log = read_curves(member.model.curve, member.model.curve_step)
        table, names = log.table, list(log.runs)
        if len(names) > 1:
            if (name := member.name or run.name) not in names:
                raise ProbekitError(
                    f'it has {len(names)} runs, such as "{names[0]}", and none is "{name}"'
                )
            table = table[table["run"] == name]
    metrics = table["metric"].astype("str")
    table = table.assign(
        metric=metrics.mask(metrics.isin([*run.capabilities, "weight_norm"]), LOGGED + metrics)
    )
    return replace(log, table=table)


def open_run(recipe: Recipe, member: Member, store: Store) -> Opened:
    """Raises for all that the model can show to be wrong with the recipe."""
    with at(recipe.source):
        device = choose_device(recipe.blocks.device)
    run = find_adapter(member.adapter).open(member.model, store, device)
    log = _log_of(recipe, member, run)
    placement = place(recipe, run, log.names if log else [], device)
    return Opened(member.name or run.name, run, placement, log, device)


def _visit_all(
    opened: Opened, visits: Sequence[Visit], progress: Progress
) -> Iterator[tuple[int, Seen | str]]:
    """By step, what was seen; or else the fault."""
    run, todo = opened.run, [visit for visit in visits if not visit.done]
    rows = sum(c.sampling.needed for visit in todo for c in visit.missing.values())
    steps = {visit.checkpoint.step for visit in todo}
    with (
        run.fetching([visit.checkpoint for visit in todo]),
        progress.bar("Reading checkpoints", rows + len(todo)) as bar,
    ):
        for visit in visits:
            step = visit.checkpoint.step
            with at(f"{opened.name}, step {step:,}"):
                try:
                    seen: Seen | str = pay_visit(run, visit, bar.advance)
                except Fault as fault:
                    seen = str(fault)
            bar.advance(step in steps)
            yield step, seen


def _screened(
    recipe: Recipe, opened: Opened, store: Store, progress: Progress
) -> tuple[list[Visit], dict[int, Seen], dict[int, str], list[str]]:
    """The sound checkpoints' visits and what they saw, the others' faults, and notes."""
    checkpoints = opened.run.checkpoints(progress)
    faults = {checkpoint.step: checkpoint.fault for checkpoint in checkpoints if checkpoint.fault}
    listed = [checkpoint for checkpoint in checkpoints if not checkpoint.fault]
    visits = plan_visits(opened.placement, opened.run, listed, store) if listed else []
    seen: dict[int, Seen] = {}
    for step, found in _visit_all(opened, visits, progress):
        if isinstance(found, str):
            faults[step] = found
            continue
        if not seen and (wanted := recipe.blocks.analysis.capability):
            names = [Name(probe, metric) for probe, each in found.numbers for metric in each]
            with at(f"{recipe.source}: analysis.capability"):
                resolve(wanted, names + (opened.log.names if opened.log else []))
        seen[step] = found
    marks = {step: each.fingerprint for step, each in seen.items()}
    repeated, notes = repeats(
        [checkpoint for checkpoint in listed if checkpoint.step in seen], marks
    )
    faults |= repeated
    if not (sound := [visit for visit in visits if visit.checkpoint.step not in faults]):
        lines = [f"  step {step:,}: {faults[step]}" for step in sorted(faults)[:LISTED_FAULTS]]
        raise Fault("\n".join([f"{opened.name} has no usable checkpoint:", *lines]))
    return sound, seen, dict(sorted(faults.items())), notes


def measure_run(
    recipe: Recipe, member: Member, store: Store, progress: Progress, with_stories: bool = False
) -> Measured:
    name, run, placement, log, device = opened = open_run(recipe, member, store)
    store.root.mkdir(parents=True, exist_ok=True)
    visits, seen, faults, remarks = _screened(recipe, opened, store, progress)
    steps = [visit.checkpoint.step for visit in visits]
    rows = [
        Row(step, probe, None, metric, value)
        for step in steps
        for probe, numbers in seen[step].numbers
        for metric, value in numbers.items()
    ]
    notes, jobs = [*run.notes, *remarks, *(log.notes if log else ())], {}
    for label, placed in placement.probes.items():
        work = plan_work(placed, visits, store)
        asked, found = placed.probe.checkpoints.at_least, len({job.step for job in work.jobs})
        if asked and found < asked:
            progress.say(
                f"Probe {label} asks for {asked} checkpoints, but the run has only {found}."
            )
        rows += probe_rows(label, placed, work, store, device, progress)
        jobs[label] = work.jobs
        if work.constant_steps:
            where = ", ".join(f"{step:,}" for step in work.constant_steps)
            notes.append(f"Probe {label} skips step {where}: every sample is the same there.")
    table = pd.DataFrame(rows, columns=Row._fields).astype({"seed": "Int64", "value": float})
    for signal in placement.signals:
        if signal in SIGNALS and SIGNALS[signal].reads == "table":
            table = pd.concat([table, measure_of(signal)(table)], ignore_index=True)
    if log:
        table = pd.concat([table, log.table.astype({"probe": "str"})], ignore_index=True)
    evidence = Evidence(
        table.assign(run=name)[list(COLUMNS)],
        {name: member.config},
        dict(run.capabilities),
        [LeftOut(name, step, reason) for step, reason in faults.items()],
        notes,
    )
    record = {
        "sites": {label: placed.capture.site for label, placed in placement.probes.items()},
        "data": dict(run.provenance()),
        "inputs_sha256": {
            label: tensor_digest(*run.inputs(p.probe.inputs))
            for label, p in placement.probes.items()
        },
        "weights_sha256": {v.checkpoint.step: v.checkpoint.weights_hash for v in visits},
    }
    told = list(jobs)[:: -(-len(jobs) // MOST_STORIES)] if with_stories and jobs else []
    stories = {label: story_of(run, jobs[label], store, device) for label in told}
    return Measured(name, evidence, jobs, record, stories)
