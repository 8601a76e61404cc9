"""The main path, from a recipe to a result.

recipe -> runs -> checkpoints -> samples -> SAE (x seeds) -> graph -> metrics -> one table
                       +-> capabilities and other signals ---------------------------^
one table -> statistics -> report
"""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
import torch

from probekit.cluster.pool import Cluster, joined
from probekit.cluster.settings import ClusterSettings, cluster_settings
from probekit.config.recipe import Recipe, RunSpec, load_recipe
from probekit.errors import Fault, ProbekitError, at
from probekit.execution.device import choose_device
from probekit.execution.progress import Progress
from probekit.files import PathLike
from probekit.forecast.held_out import fit_and_score
from probekit.measure.measuring import Measured, measure_run
from probekit.measure.opening import open_run
from probekit.measure.probing import SaeIndex
from probekit.report.record import record_of
from probekit.results import Evaluation, RunResult, check_folder_for
from probekit.stats.findings import find
from probekit.stats.table import MetricsTable
from probekit.store import Store


def _measure_member(
    recipe: Recipe, member: RunSpec, store: Store, is_first: bool, cluster: Cluster | None = None
) -> Measured | Fault:
    """In a study, a run with nothing usable is named and the rest go on."""
    with at(f'run "{member.name}"'):
        try:
            return measure_run(recipe, member, store, Progress(quiet=True), is_first, cluster)
        except Fault as fault:
            return fault


def _measure_study(
    recipe: Recipe, store: Store, device: torch.device, cluster: Cluster | None
) -> Iterator[Measured | Fault]:
    """A model that we train is small, so each core takes a run. The user's own may be large."""
    members = recipe.runs
    are_small = all(member.model.ref is None for member in members)
    if are_small:
        for member in {member.config: member for member in members}.values():
            open_run(recipe.on(str(device)), member, store)
    by_run = cluster and (are_small or len(members) >= cluster.slots)
    shared = recipe.on(cluster.device if cluster and by_run else str(device))
    calls = [(shared, member, store, member is members[0]) for member in members]
    if cluster and by_run:
        yield from cluster.map(_measure_member, calls)
    elif are_small and device.type == "cpu":
        workers = min(torch.get_num_threads(), len(members))
        with joblib.parallel_config("loky", inner_max_num_threads=1):
            parallel = joblib.Parallel(workers, return_as="generator", batch_size=1)
            yield from parallel(joblib.delayed(_measure_member)(*call) for call in calls)
    else:
        yield from (_measure_member(*call, cluster) for call in calls)


def _measure(
    recipe: Recipe, store: Store, device: torch.device, progress: Progress, cluster: Cluster | None
) -> list[Measured | Fault]:
    if recipe.settings.study is None:
        here = recipe.on(str(device))
        return [measure_run(here, recipe.runs[0], store, progress, True, cluster)]
    found = []
    with progress.bar(f"Study of {len(recipe.runs):,} runs", len(recipe.runs)) as bar:
        for each in _measure_study(recipe, store, device, cluster):
            found.append(each)
            bar.advance()
    return found


def _check_spacing(recipe: Recipe, runs: list[Measured]) -> None:
    """If runs stop when they emerge, checkpoints spaced by a run's length give its event away."""
    selections = [probe.checkpoints for probe in recipe.settings.probes.values()]
    selections += [member.model.checkpoints for member in recipe.runs]
    ends = {(each.metrics.configs[each.name], max(each.record["weights_sha256"])) for each in runs}
    if any(s.count or s.at_least for s in selections) and len(ends) > len(dict(ends)):
        raise ProbekitError(
            f"{recipe.source}: these runs end at different steps, so `count` and `at_least` would "
            "space their checkpoints by how long each lasts, which signals could pick up; "
            "choose checkpoints with `every` or `steps`, or end all runs with `last`"
        )


def _joined(runs: list[Measured], failed: list[Fault]) -> MetricsTable:
    parts = [each.metrics for each in runs]
    notes = [note for part in parts for note in part.notes] + [f"Left out: {f}" for f in failed]
    return MetricsTable(
        pd.concat([part.table for part in parts], ignore_index=True),
        {run: config for part in parts for run, config in part.configs.items()},
        {name: kind for part in parts for name, kind in part.kinds.items()},
        [fault for part in parts for fault in part.faults],
        list(dict.fromkeys(notes)),
        {name: why for part in parts for name, why in part.untested.items()},
        {name: error for part in parts for name, error in part.standard_errors.items()},
    )


def run_recipe(
    recipe: Recipe, out: Path, progress: Progress, ray: ClusterSettings | None = None
) -> RunResult:
    check_folder_for(recipe, out)
    store, stamp = Store(out / "store", is_shared=ray is not None), recipe.stamp(out)
    with at(recipe.source):
        # A cluster's GPUs are all left to its tasks.
        device = choose_device("cpu" if ray else recipe.settings.device)
    with joined(ray, store, recipe.settings.device) if ray else nullcontext() as cluster:
        found = _measure(recipe, store, device, progress, cluster)
    runs = [each for each in found if isinstance(each, Measured)]
    failed = [each for each in found if isinstance(each, Fault)]
    if not runs:
        raise failed[0]
    _check_spacing(recipe, runs)
    findings = find(_joined(runs, failed), recipe.settings.analysis)
    result = RunResult(
        findings,
        out,
        SaeIndex({each.name: each.jobs for each in runs}, device),
        runs[0].stories,
        recipe.settings.examples,
    )
    if (wanted := recipe.settings.forecast) is not None:
        progress.say("Fitting and scoring forecasters.")
        forecaster, scores = fit_and_score(findings.metrics, recipe.settings.analysis, wanted)
        result = replace(result, forecaster=forecaster, forecast=Evaluation(scores, out))
    # A fault may pass, so a run that met one is looked at afresh each time.
    is_final = not (failed or findings.metrics.faults) and all(each.is_stamped for each in runs)
    record = record_of(recipe, runs, cluster.device if cluster else device)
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
