"""The main path, from a recipe to a result.

recipe -> adapter -> checkpoints -> samples -> SAE (x seeds) -> graph -> metrics -> one table
                          +-> capabilities --------------------------------------^
one table -> statistics -> report
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch

from probekit.adapter import Run
from probekit.device import choose_device
from probekit.errors import at
from probekit.estimate import Estimate, estimate
from probekit.kernels import Cores, cores
from probekit.plan import Job, Plan, Visit, capability_of, check, make_plan
from probekit.progress import Progress
from probekit.recipe import Recipe, load_recipe
from probekit.record import record_of
from probekit.report.publish import check_folder
from probekit.result import Result
from probekit.stages import probe_metrics, visit_checkpoint
from probekit.stats.findings import Capability, find
from probekit.stats.settings import COLUMNS, GAUSSIAN, MODEL_PROBE
from probekit.store import Store

PathLike = str | os.PathLike[str]


class Row(NamedTuple):
    step: int
    probe: str
    seed: int | None
    metric: str
    value: float


def _open(recipe: Recipe, out: Path) -> tuple[Run, Store, torch.device]:
    check_folder(out)
    store = Store(out / "store")
    with at(recipe.source):
        device = choose_device(recipe.blocks.device)
    series = recipe.adapter.open(recipe.model, store, device)
    check(recipe, series)
    return series, store, device


def _capture(series: Run, visits: list[Visit], progress: Progress) -> Iterator[Row]:
    rows = sum(sampling.needed for visit in visits for sampling in visit.missing.values())
    with progress.bar("Capturing activations", rows) as bar:
        for visit in visits:
            step = visit.checkpoint.step
            with at(f"{series.name}, step {step:,}"):
                scores = visit_checkpoint(series, visit, bar.advance)
            yield from (Row(step, MODEL_PROBE, None, *score) for score in scores.items())


def _probe(name: str, jobs: list[Job], device: torch.device, progress: Progress) -> Iterator[Row]:
    asked, found = jobs[0].probe.checkpoints.at_least, len({job.step for job in jobs})
    if asked and found < asked:
        progress.say(f"Probe {name} asks for {asked} checkpoints, but the run has only {found}.")
    todo = {job.metrics for job in jobs if not job.metrics.done}
    untrained = {job.sae for job in jobs if job.metrics in todo and not job.sae.done}
    steps = jobs[0].probe.sae.step_count(jobs[0].probe.samples)

    def work(job: Job) -> dict[str, float]:
        with at(f"probe {name}, step {job.step:,}"):
            metrics = probe_metrics(job, device, bar.advance)
        bar.advance(job.metrics in todo)
        return metrics

    # A core to each SAE wastes least. With too few SAEs for that, each takes all cores in turn.
    side_by_side = len(todo) >= torch.get_num_threads()
    with (
        cores(device) if side_by_side else nullcontext(Cores()) as lent,
        progress.bar(f"Probing with {name}", steps * len(untrained) + len(todo)) as bar,
    ):
        results = lent.map(work, jobs)
    for job, metrics in zip(jobs, results, strict=True):
        prefix = GAUSSIAN if job.is_gaussian else ""
        yield from (Row(job.step, name, job.seed, prefix + m, v) for m, v in metrics.items())


def _capability(recipe: Recipe, series: Run, plan: Plan) -> Capability | None:
    name = capability_of(recipe, series)
    return None if name is None else Capability(name, series.capabilities[name], plan.event_steps)


def run_recipe(recipe: Recipe, out: Path, progress: Progress) -> Result:
    series, store, device = _open(recipe, out)
    store.root.mkdir(parents=True, exist_ok=True)
    plan = make_plan(recipe, series, series.checkpoints(progress), store)
    rows = list(_capture(series, plan.visits, progress))
    for name, jobs in plan.jobs.items():
        rows += _probe(name, jobs, device, progress)
    table = pd.DataFrame(rows).assign(run=series.name).astype({"seed": "Int64"})[list(COLUMNS)]
    findings = find(table, _capability(recipe, series, plan), recipe.blocks.analysis)
    result = Result(out, table, findings, plan.jobs, device)
    result.write(record_of(recipe, series, plan, device))
    return result


def estimate_recipe(recipe: Recipe, out: Path) -> Estimate:
    series, store, _ = _open(recipe, out)
    return estimate(recipe, series, store)


def run(
    recipe: PathLike | Mapping[str, Any],
    *,
    model: PathLike | None = None,
    out: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Result:
    """Runs or resumes a recipe: a path, the name of one that ships, or a mapping.

    `model` points it at other checkpoints, and `overrides` sets dotted keys, as `--set` does.
    """
    loaded = load_recipe(recipe, model, overrides)
    return run_recipe(loaded, loaded.folder(out), Progress(quiet=not progress))
