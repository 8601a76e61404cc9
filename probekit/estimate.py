"""`--dry-run`: the work, disk and downloads that a run still has ahead."""

from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from probekit.adapter import Checkpoint, Pending, Run
from probekit.plan import make_plan
from probekit.progress import Progress
from probekit.recipe import Recipe
from probekit.store import Entry, Store

FLOAT_BYTES = 4


@dataclass(frozen=True)
class Estimate:
    pending: Pending | None
    checkpoints: int
    """To load."""
    saes: dict[str, int]
    """To train, by probe, with the Gaussian control's."""
    graphs: dict[str, int]
    disk_bytes: int

    def __str__(self) -> str:
        pending = self.pending or Pending(0)
        lines = []
        if pending.training_steps:
            lines.append(
                f"Training: up to {pending.training_steps:,} steps. "
                "The figures below are for a run that takes them all."
            )
        lines.append(f"Checkpoints to load: {self.checkpoints:,}")
        for name, count in self.saes.items():
            lines.append(
                f"Probe {name}: {count:,} SAEs to train, {self.graphs[name]:,} graphs to measure"
            )
        lines.append(
            f"Disk: {decimal(self.disk_bytes + pending.disk_bytes)} more in the output folder"
        )
        lines.append(
            f"Downloads: {decimal(pending.download_bytes) if pending.download_bytes else 'none'}"
        )
        return "\n".join(lines)


def estimate(recipe: Recipe, run: Run, store: Store) -> Estimate:
    """Writes nothing. Checkpoints that don't exist yet are counted as all new work."""
    if pending := run.pending():
        checkpoints = [Checkpoint(step, Path(), str(step)) for step in range(pending.checkpoints)]
    else:
        checkpoints = list(run.checkpoints(Progress(quiet=True)))
    plan = make_plan(recipe, run, checkpoints, store)
    widths = run.sites()
    floats: dict[Entry, int] = {}
    saes, graphs = {}, {}
    for name, jobs in plan.jobs.items():
        probe = jobs[0].probe
        # A raw module path has no known width before the model runs; the widest site stands in.
        width = widths.get(probe.site, max(widths.values(), default=0))
        todo = [job for job in jobs if not job.metrics.done]
        floats |= {job.samples: (probe.samples + probe.held_out) * width for job in todo}
        floats |= {job.sae: probe.sae.features * (2 * width + 1) + width for job in todo}
        saes[name], graphs[name] = sum(not job.sae.done for job in todo), len(todo)
    loads = sum(bool(visit.missing) or not visit.capabilities.done for visit in plan.visits)
    disk_bytes = FLOAT_BYTES * sum(count for entry, count in floats.items() if not entry.done)
    return Estimate(pending, loads, saes, graphs, disk_bytes)
