"""The main path, from a recipe to a result. `measure_run` calls each stage in turn.

resolve -> checkpoints -> capture -> screening -> SAEs -> graphs -> signals -> table
table -> statistics -> report
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from probekit.config.recipe import Recipe, RunSpec, load_recipe
from probekit.errors import Fault, ProbekitError, at
from probekit.execution.cores import CPU
from probekit.execution.executor import Executor, ProcessPool
from probekit.execution.progress import Progress
from probekit.execution.ray import ClusterSettings, cluster_settings, join_cluster
from probekit.files import PathLike
from probekit.forecast.held_out import fit_and_score
from probekit.report.record import recipe_record, run_record
from probekit.results import Evaluation, RunResult, check_folder_for
from probekit.stages.capture import capture_checkpoints
from probekit.stages.checkpoints import list_checkpoints
from probekit.stages.graph_timeline import graph_timelines
from probekit.stages.graphs import SaeIndex, measure_graphs
from probekit.stages.probes import SaeJob, plan_probes
from probekit.stages.resolve import recipe_device, resolve_run
from probekit.stages.saes import train_saes
from probekit.stages.screening import screen_checkpoints
from probekit.stages.signals import measure_signals
from probekit.stages.table import join_tables, tabulate
from probekit.stats.findings import compute_findings
from probekit.stats.table import MetricsTable
from probekit.store import Entry, Store


@dataclass(frozen=True)
class MeasuredRun:
    name: str
    metrics: MetricsTable
    jobs: dict[str, list[SaeJob]]
    timelines: dict[str, dict[str, Any]]
    """Both by probe."""
    record: dict[str, Any]
    sketches: dict[int, Entry]
    """By the step of each usable checkpoint."""
    is_stamped: bool
    """Whether its adapter's stamp covers all that it read."""


def measure_run(
    recipe: Recipe, spec: RunSpec, store: Store, executor: Executor, with_timelines: bool = False
) -> MeasuredRun:
    """Each stage needs all of the one before: a sink at any checkpoint is left out at every one,
    and some signals compare a checkpoint with its neighbour."""
    resolved = resolve_run(recipe, spec, store, executor.device)
    checkpoints = list_checkpoints(resolved, executor)
    captured = capture_checkpoints(resolved, checkpoints, executor)
    screened = screen_checkpoints(resolved, captured)
    probes = plan_probes(resolved, screened.usable, executor.progress)
    jobs = [job for probe in probes.values() for job in probe.jobs]
    train_saes(resolved, jobs, executor)
    rows = measure_graphs(jobs, executor)
    rows += measure_signals(resolved, jobs, executor)
    return MeasuredRun(
        resolved.name,
        tabulate(resolved, captured, screened, probes, rows),
        {name: probe.jobs for name, probe in probes.items()},
        graph_timelines(resolved, probes, executor.device) if with_timelines else {},
        run_record(resolved, [plan.checkpoint for plan in screened.usable]),
        {plan.step: plan.sketch for plan in screened.usable},
        resolved.run.is_stamped,
    )


def _measure_runs(
    recipe: Recipe, store: Store, first: str | None, specs: Sequence[RunSpec], executor: Executor
) -> Iterator[MeasuredRun | Fault]:
    """In a study, a run with nothing usable is named and the rest go on."""
    with executor.progress.bar(f"Study of {len(specs):,} runs", len(specs)) as bar:
        for spec in specs:
            with at(f'run "{spec.name}"'):
                try:
                    yield measure_run(recipe, spec, store, executor.quietly(), spec.name == first)
                except Fault as fault:
                    yield fault
            bar.advance()


def measure_study(recipe: Recipe, store: Store, executor: Executor) -> list[MeasuredRun | Fault]:
    """Each worker takes whole runs, unless they are the user's own and too few to go round."""
    specs = recipe.runs
    task = partial(_measure_runs, recipe.without_runs(), store, specs[0].name)
    if recipe.has_user_runs and len(specs) < executor.slots:
        return list(task(specs, executor))
    # A mistake in the last configuration shouldn't wait for all the others' training.
    for spec in {spec.config: spec for spec in specs if not spec.is_user_provided}.values():
        resolve_run(recipe, spec, store, executor.device)
    return list(executor.map(task, specs, f"Study of {len(specs):,} runs", most=1))


@contextmanager
def _executor(
    recipe: Recipe, store: Store, progress: Progress, ray: ClusterSettings | None
) -> Iterator[Executor]:
    if ray:
        # A cluster's GPUs are all left to its tasks.
        with join_cluster(ray, store, recipe.settings.device) as cluster:
            yield Executor(CPU, progress, cluster)
        return
    device, processes = recipe_device(recipe), min(torch.get_num_threads(), len(recipe.runs))
    # A model that we train is small, so each core can take a run. The user's own may be large.
    is_pooled = processes > 1 and device.type == "cpu" and not recipe.has_user_runs
    yield Executor(device, progress, ProcessPool(processes) if is_pooled else None)


def _check_spacing(recipe: Recipe, runs: list[MeasuredRun]) -> None:
    """If runs stop when they emerge, checkpoints spaced by a run's length give its event away."""
    selections = [probe.checkpoints for probe in recipe.settings.probes.values()]
    selections += [spec.model.checkpoints for spec in recipe.runs]
    ends = {(each.metrics.configs[each.name], max(each.sketches)) for each in runs}
    if any(s.count or s.at_least for s in selections) and len(ends) > len(dict(ends)):
        raise ProbekitError(
            f"{recipe.source}: these runs end at different steps, so `count` and `at_least` would "
            "space their checkpoints by how long each lasts, which signals could pick up; "
            "choose checkpoints with `every` or `steps`, or end all runs with `last`"
        )


def run_recipe(
    recipe: Recipe, out: Path, progress: Progress, ray: ClusterSettings | None = None
) -> RunResult:
    check_folder_for(recipe, out)
    settings, stamp = recipe.settings, recipe.stamp(out)
    store = Store(out / "store", is_shared=ray is not None)
    with _executor(recipe, store, progress, ray) as executor:
        if settings.study:
            measured = measure_study(recipe, store, executor)
        else:
            measured = [measure_run(recipe, recipe.runs[0], store, executor, with_timelines=True)]
    runs = [each for each in measured if isinstance(each, MeasuredRun)]
    failed = [each for each in measured if isinstance(each, Fault)]
    if not runs:
        raise failed[0]
    _check_spacing(recipe, runs)

    metrics = join_tables([each.metrics for each in runs], failed)
    findings = compute_findings(metrics, settings.analysis)
    saes = SaeIndex({each.name: each.jobs for each in runs}, executor.device)
    result = RunResult(findings, out, saes, runs[0].timelines, settings.examples)
    if settings.forecast is not None:
        progress.say("Fitting and scoring forecasters.")
        forecaster, scores = fit_and_score(findings.metrics, settings.analysis, settings.forecast)
        result = replace(result, forecaster=forecaster, forecast=Evaluation(scores, out))

    device = (executor.workers or executor).device
    record = recipe_record(recipe, {each.name: each.record for each in runs}, str(device))
    # A fault may pass, so a run that met one is looked at afresh each time.
    is_final = not (failed or findings.metrics.faults) and all(each.is_stamped for each in runs)
    result.write(record, stamp if is_final else None)
    return result


def run(
    recipe: PathLike | Mapping[str, Any],
    *,
    model: PathLike | None = None,
    out: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    progress: bool = True,
    ray: str | None = None,
    task_cpus: int | None = None,
    task_gpus: float | None = None,
) -> RunResult:
    """Runs or resumes a recipe: a path, the name of one that ships, or a mapping.

    `model` points it at other checkpoints, and `overrides` sets dotted keys, as `--set` does.
    `ray` is `local`, `auto` or a cluster's `HOST:PORT`.
    """
    loaded = load_recipe(recipe, model, overrides)
    settings = cluster_settings(ray, task_cpus, task_gpus)
    return run_recipe(loaded, loaded.folder(out), Progress(quiet=not progress), settings)
