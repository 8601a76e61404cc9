"""`--dry-run`: the work, disk and downloads that a recipe still has ahead."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from rich.filesize import decimal

from probekit.adapter import Checkpoint
from probekit.config.recipe import Recipe
from probekit.execution.progress import QUIET
from probekit.results import check_folder_for
from probekit.sae.settings import Pretrained
from probekit.stages.capture import plan_checkpoints
from probekit.stages.probes import plan_probe
from probekit.stages.resolve import ResolvedRun, recipe_device, resolve_run
from probekit.store import Entry, Store

FLOAT_BYTES = 4


@dataclass
class Estimate:
    training_steps: int = 0
    checkpoints: int = 0
    """To load."""
    saes: Counter[str] = field(default_factory=Counter)
    """To train, by probe, with the Gaussian control's."""
    graphs: Counter[str] = field(default_factory=Counter)
    disk_bytes: int = 0
    download_bytes: int = 0
    remarks: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = []
        if self.training_steps:
            lines.append(
                f"Training: up to {self.training_steps:,} steps. "
                "The figures below are for runs that take them all."
            )
        lines.append(f"Checkpoints to load: {self.checkpoints:,}")
        for name, count in self.saes.items():
            lines.append(
                f"Probe {name}: {count:,} SAEs to train, {self.graphs[name]:,} graphs to measure"
            )
        lines.append(
            f"Disk: {decimal(self.disk_bytes)} more in the output folder, besides downloads"
        )
        lines.append(
            f"Downloads: {decimal(self.download_bytes) if self.download_bytes else 'none'}"
        )
        return "\n".join([*lines, *dict.fromkeys(self.remarks)])


def _add(ahead: Estimate, resolved: ResolvedRun) -> None:
    run = resolved.run
    if pending := run.pending():
        checkpoints = [Checkpoint(step, str(step)) for step in pending.steps]
        ahead.training_steps += pending.training_steps
        ahead.disk_bytes += pending.disk_bytes
    else:
        checkpoints = list(run.checkpoints(QUIET))
    ahead.remarks += run.notes
    ahead.remarks += [
        f"Faulty: {resolved.name}, step {c.step:,}: {c.fault}" for c in checkpoints if c.fault
    ]
    plans = plan_checkpoints(resolved, checkpoints).values()
    todo = [plan.checkpoint for plan in plans if not plan.done]
    ahead.checkpoints += len(todo)
    ahead.download_bytes += sum(checkpoint.download_bytes for checkpoint in todo)
    widths = run.sites()
    floats: dict[Entry, int] = {}
    for name, (probe, capture, _, _) in resolved.probes.items():
        jobs = plan_probe(resolved, name, plans).jobs
        unmeasured = [job for job in jobs if not job.metrics.done]
        # A raw module path has no known width before the model runs; the widest site stands in.
        width = widths.get(capture.site, max(widths.values(), default=0))
        sets = [each for job in unmeasured for each in (job.samples, job.gradients) if each]
        floats |= {each.entry: (probe.samples + probe.held_out) * width for each in sets}
        untrained = set()
        if not isinstance(probe.sae, Pretrained):
            untrained = {job.sae for job in jobs if not job.sae.done}
            floats |= dict.fromkeys(untrained, probe.sae.features * (2 * width + 1) + width)
        ahead.saes[name] += len(untrained)
        ahead.graphs[name] += len({job.metrics for job in unmeasured})
    ahead.disk_bytes += FLOAT_BYTES * sum(
        count for entry, count in floats.items() if not entry.done
    )


def estimate_recipe(recipe: Recipe, out: Path) -> Estimate:
    """Writes nothing. Checkpoints that don't exist yet are counted as all new work."""
    check_folder_for(recipe, out)
    ahead, store = Estimate(), Store(out / "store")
    for spec in recipe.runs:
        _add(ahead, resolve_run(recipe, spec, store, recipe_device(recipe)))
    return ahead
