"""Opens one of a recipe's runs, and goes through its checkpoints."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from probekit.adapter import Run, find_adapter
from probekit.config.recipe import Recipe, RunSpec
from probekit.curves.reading import read_curves
from probekit.errors import Fault, ProbekitError, at
from probekit.execution.device import choose_device
from probekit.execution.progress import Progress
from probekit.stats.table import MetricsTable
from probekit.store import Store

from .placing import Placement, place
from .visits import Seen, Visit, pay_visit

LOGGED = "logged/"


class Opened(NamedTuple):
    recipe: Recipe
    member: RunSpec
    store: Store
    run: Run
    placement: Placement
    log: MetricsTable | None
    """The user's own curves for it."""
    device: torch.device

    @property
    def name(self) -> str:
        return self.member.name or self.run.name

    @property
    def is_given(self) -> bool:
        """Whether the checkpoints are the user's. Those that we train can't be mixed up."""
        return self.member.model.ref is not None


def _log_of(recipe: Recipe, member: RunSpec, run: Run) -> MetricsTable | None:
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
        table = table[table["step"].between(*member.model.checkpoints.bounds)]
        if table.empty:
            raise ProbekitError("it has no step in the range of model.checkpoints")
    metrics = table["metric"].astype("str")
    table = table.assign(
        metric=metrics.mask(metrics.isin([*run.capabilities, "weight_norm"]), LOGGED + metrics)
    )
    return replace(log, table=table)


def open_run(recipe: Recipe, member: RunSpec, store: Store) -> Opened:
    """Raises for all that the model can show to be wrong with the recipe."""
    with at(recipe.source):
        device = choose_device(recipe.settings.device)
    run = find_adapter(member.adapter).open(member.model, store, device)
    log = _log_of(recipe, member, run)
    placement = place(recipe, run, log.names if log else [], device)
    return Opened(recipe, member, store, run, placement, log, device)


def visit_all(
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
                    seen: Seen | str = pay_visit(run, visit, bar.advance, opened.is_given)
                except Fault as fault:
                    seen = str(fault)
            bar.advance(step in steps)
            yield step, seen
