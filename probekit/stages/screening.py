"""Leaves out the checkpoints that are faulty or that copy another, and notes a break in the run."""

import functools
from pathlib import Path
from typing import NamedTuple

from probekit.errors import no_usable_checkpoint

from .capture import Captured, CheckpointPlan
from .copies import repeats
from .resolve import ResolvedRun
from .sketches import Sketch, breaks, read_sketch, write_sketch

# A foreign step 0 is the usual break in a series, and it takes this many checkpoints to see it.
FIRST_CHECKPOINTS = 3


class Screened(NamedTuple):
    usable: list[CheckpointPlan]
    faults: dict[int, str]
    """By step."""
    notes: list[str]


def screen_checkpoints(resolved: ResolvedRun, captured: Captured) -> Screened:
    run, plans = resolved.run, captured.plans

    @functools.cache
    def sketch_at(step: int) -> Sketch:
        def build(folder: Path) -> None:
            with run.fetching([plans[step].checkpoint]):
                write_sketch(run.load(plans[step].checkpoint).module, folder)

        return read_sketch(plans[step].sketch.ensure(build))

    fingerprints = {step: result.fingerprint for step, result in captured.results.items()}
    loaded = [plans[step].checkpoint for step in captured.results]
    copies, notes = repeats(loaded, fingerprints, sketch_at)
    faults = dict(sorted((captured.faults | copies).items()))
    if not (usable := [plan for step, plan in plans.items() if step not in faults]):
        raise no_usable_checkpoint(resolved.name, faults)
    if resolved.spec.is_user_provided and len(usable) >= FIRST_CHECKPOINTS:
        at_hand = usable[:FIRST_CHECKPOINTS] + [plan for plan in usable if plan.sketch.done]
        notes += breaks({plan.step: sketch_at(plan.step) for plan in at_hand})
    return Screened(usable, faults, notes)
