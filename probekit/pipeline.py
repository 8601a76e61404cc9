"""The main path, from a recipe to a result.

recipe -> runs -> checkpoints -> samples -> SAE (x seeds) -> graph -> metrics -> one table
                       +-> capabilities and other signals ---------------------------^
one table -> statistics -> report
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
import torch

from probekit.device import choose_device
from probekit.errors import Fault, ProbekitError, at
from probekit.forecast.evaluation import Evaluation
from probekit.forecast.held_out import fit_and_score
from probekit.measuring import Measured, measure_run, open_run
from probekit.progress import Progress
from probekit.recipe import Member, Recipe, load_recipe
from probekit.record import record_of
from probekit.report.publish import check_folder
from probekit.run_result import RunResult
from probekit.stats.findings import Evidence, find
from probekit.store import Store

PathLike = str | os.PathLike[str]


def _measure_member(
    recipe: Recipe, member: Member, store: Store, is_first: bool
) -> Measured | Fault:
    """In a study, a run with nothing usable is named and the rest go on."""
    with at(f'run "{member.name}"'):
        try:
            return measure_run(recipe, member, store, Progress(quiet=True), is_first)
        except Fault as fault:
            return fault


def _measure_study(
    recipe: Recipe, store: Store, device: torch.device, progress: Progress
) -> Iterator[Measured | Fault]:
    # A model that we train is small, and a process to each core is the fastest way to train many.
    # The user's own may be large, so they are read one at a time.
    are_small = all(member.model.ref is None for member in recipe.members)
    workers = (
        min(torch.get_num_threads(), len(recipe.members))
        if are_small and device.type == "cpu"
        else 1
    )
    if are_small:
        for member in {member.config: member for member in recipe.members}.values():
            open_run(recipe, member, store)
    shared = recipe.without_members()
    tasks = (
        joblib.delayed(_measure_member)(shared, member, store, member is recipe.members[0])
        for member in recipe.members
    )
    with (
        joblib.parallel_config("loky", inner_max_num_threads=1),
        progress.bar(f"Study of {len(recipe.members):,} runs", len(recipe.members)) as bar,
    ):
        for each in joblib.Parallel(workers, return_as="generator", batch_size=1)(tasks):
            bar.advance()
            yield each


def _check_spacing(recipe: Recipe, runs: list[Measured]) -> None:
    """If runs stop when they emerge, checkpoints spaced by a run's length give its event away."""
    selections = [probe.checkpoints for probe in recipe.blocks.probes.values()]
    selections += [member.model.checkpoints for member in recipe.members]
    ends = {(each.evidence.configs[each.name], max(each.record["weights_sha256"])) for each in runs}
    if any(s.count or s.at_least for s in selections) and len(ends) > len(dict(ends)):
        raise ProbekitError(
            f"{recipe.source}: these runs end at different steps, so `count` and `at_least` would "
            "space their checkpoints by how long each lasts, which signals could pick up; "
            "choose checkpoints with `every` or `steps`, or end all runs with `last`"
        )


def _joined(runs: list[Measured], failed: list[Fault]) -> Evidence:
    parts = [each.evidence for each in runs]
    notes = [note for part in parts for note in part.notes] + [f"Left out: {f}" for f in failed]
    return Evidence(
        pd.concat([part.table for part in parts], ignore_index=True),
        {run: config for part in parts for run, config in part.configs.items()},
        {name: kind for part in parts for name, kind in part.kinds.items()},
        [fault for part in parts for fault in part.faults],
        list(dict.fromkeys(notes)),
    )


def run_recipe(recipe: Recipe, out: Path, progress: Progress) -> RunResult:
    check_folder(out)
    store = Store(out / "store")
    with at(recipe.source):
        device = choose_device(recipe.blocks.device)
    if recipe.blocks.study is None:
        found: list[Measured | Fault] = [
            measure_run(recipe, recipe.members[0], store, progress, with_stories=True)
        ]
    else:
        found = list(_measure_study(recipe, store, device, progress))
    runs, failed = (
        [e for e in found if isinstance(e, Measured)],
        [e for e in found if isinstance(e, Fault)],
    )
    if not runs:
        raise failed[0]
    _check_spacing(recipe, runs)
    findings = find(_joined(runs, failed), recipe.blocks.analysis)
    result = RunResult(
        findings,
        out,
        {each.name: each.jobs for each in runs},
        device,
        runs[0].stories,
        recipe.blocks.examples,
    )
    if (wanted := recipe.blocks.forecast) is not None:
        progress.say("Fitting and scoring forecasters.")
        forecaster, scores = fit_and_score(findings.evidence, recipe.blocks.analysis, wanted)
        result = replace(result, forecaster=forecaster, forecast=Evaluation(scores, out))
    result.write(record_of(recipe, runs, device))
    return result


def run(
    recipe: PathLike | Mapping[str, Any],
    *,
    model: PathLike | None = None,
    out: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> RunResult:
    """Runs or resumes a recipe: a path, the name of one that ships, or a mapping.

    `model` points it at other checkpoints, and `overrides` sets dotted keys, as `--set` does.
    """
    loaded = load_recipe(recipe, model, overrides)
    return run_recipe(loaded, loaded.folder(out), Progress(quiet=not progress))
