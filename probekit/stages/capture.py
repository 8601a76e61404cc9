"""All that needs a checkpoint in memory, in one load: its scores, signals and activations."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from probekit.adapter import Checkpoint
from probekit.config.probe import Capture
from probekit.errors import Fault, ProbekitError, at
from probekit.execution.executor import Executor, PerProcess
from probekit.signals import Context, Signal
from probekit.stats.schema import MODEL_PROBE, PLAIN_PROBE, Name
from probekit.store import Entry, tensor_digest

from . import samples, sketches
from .resolve import ResolvedRun

VERSION = 2
LABEL = "Reading checkpoints"


class CheckpointPlan(NamedTuple):
    """What is wanted of one checkpoint, as entries of the store."""

    checkpoint: Checkpoint
    context: Context
    scores: Entry
    """Its fingerprint and its capabilities. It exists only for a checkpoint that loaded soundly."""
    signals: dict[Entry, Signal]
    probes: list[str]
    """Those that chose this checkpoint."""
    captures: dict[Capture, Entry]
    sketch: Entry
    """Made if the model is in memory anyway, and else only when it is asked for."""

    @property
    def step(self) -> int:
        return self.checkpoint.step

    @property
    def missing(self) -> dict[Entry, Capture]:
        return {entry: capture for capture, entry in self.captures.items() if not entry.done}

    @property
    def done(self) -> bool:
        return all(entry.done for entry in (self.scores, *self.signals, *self.captures.values()))


class CheckpointResult(NamedTuple):
    fingerprint: str
    values: list[tuple[Name, float]]


class Captured(NamedTuple):
    """Each by step."""

    plans: dict[int, CheckpointPlan]
    results: dict[int, CheckpointResult]
    faults: dict[int, str]


def plan_checkpoints(
    resolved: ResolvedRun, checkpoints: Sequence[Checkpoint]
) -> dict[int, CheckpointPlan]:
    """By step, for those that aren't already known to be faulty."""
    if not (usable := [checkpoint for checkpoint in checkpoints if not checkpoint.fault]):
        return {}
    run, store, last = resolved.run, resolved.store, usable[-1]
    identity, provenance = run.identity(), run.provenance()
    inputs_hash = functools.cache(lambda name: tensor_digest(*run.inputs(name)))
    wanted: dict[int, list[str]] = {checkpoint.step: [] for checkpoint in usable}
    for name, probe in resolved.probes.items():
        with at(f"probes.{name}.checkpoints"):
            for step in probe.settings.checkpoints.of(wanted):
                wanted[step].append(name)

    def key_of(signal: Signal, step: int) -> list[object]:
        key: list[object] = [signal.name, signal.version]
        if signal.depends_on == "task":
            # Its data is in every signal's key already, as the run's provenance.
            return key
        if signal.depends_on == "inputs":
            return [*key, inputs_hash(None)]
        others = {"weights": "", "step": step, "last_checkpoint": last.weights_hash}
        return [*key, others[signal.depends_on]]

    def plan(checkpoint: Checkpoint) -> CheckpointPlan:
        step, model = checkpoint.step, (checkpoint.weights_hash, checkpoint.configuration, identity)
        signals = {
            store.entry("signals", VERSION, model, provenance, key_of(signal, step)): signal
            for signal in resolved.signals
            if signal.reads == "model" and (checkpoint is last or not signal.last_only)
        }
        captures = {
            capture: store.entry(
                "samples", samples.VERSION, model, inputs_hash(capture.sampling.inputs), capture
            )
            for name in wanted[step]
            for capture in resolved.probes[name].captures
        }
        scores = store.entry("capabilities", VERSION, model, provenance)
        sketch = store.entry("sketches", sketches.VERSION, model)
        return CheckpointPlan(
            checkpoint, Context(run, step, last), scores, signals, wanted[step], captures, sketch
        )

    return {checkpoint.step: plan(checkpoint) for checkpoint in usable}


def process_checkpoint(
    plan: CheckpointPlan, with_sketch: bool, on_rows: Callable[[int], None]
) -> CheckpointResult:
    """Does what is not in the store yet, and loads the model at most once."""
    run = plan.context.run
    load = functools.cache(lambda: run.load(plan.checkpoint))

    def score() -> dict[str, Any]:
        fingerprint, scores = sketches.fingerprint(load().module), load().capabilities()
        if not all(map(math.isfinite, scores.values())):
            raise Fault("the model's outputs hold NaN or infinite values")
        return {"fingerprint": fingerprint, "capabilities": scores}

    def measure(signal: Signal) -> dict[str, float]:
        return dict(signal.measure(load(), plan.context))

    try:
        scored = plan.scores.values(score)
        values = [(Name(MODEL_PROBE, name), x) for name, x in scored["capabilities"].items()]
        # One pass serves all that read the same inputs in the same direction.
        passes: dict[tuple[str | None, bool], dict[Entry, Capture]] = {}
        for entry, each in plan.missing.items():
            passes.setdefault((each.sampling.inputs, each.of_gradients), {})[entry] = each
        for (inputs, _), requests in passes.items():
            samples.capture_samples(load(), run.inputs(inputs), requests, on_rows)
        for entry, signal in plan.signals.items():
            measured = entry.values(functools.partial(measure, signal))
            values += [(Name(signal.probe, name), x) for name, x in measured.items()]
        if with_sketch and load.cache_info().currsize:
            plan.sketch.ensure(lambda folder: sketches.write_sketch(load().module, folder))
    finally:
        load.cache_clear()
    names = [name.metric for name, _ in values if name.probe in (MODEL_PROBE, PLAIN_PROBE)]
    for name in names:
        if names.count(name) > 1:
            raise ProbekitError(f'two signals are both named "{name}"; rename your function\'s')
    return CheckpointResult(scored["fingerprint"], values)


def _plan_on_worker(
    run: PerProcess[ResolvedRun], checkpoints: Sequence[Checkpoint], device: torch.device
) -> tuple[ResolvedRun, dict[int, CheckpointPlan]]:
    """A plan holds the open run and the user's functions, which can't be sent."""
    resolved = run.make(device)
    return resolved, plan_checkpoints(resolved, checkpoints)


def _process_checkpoints(
    planned: PerProcess[tuple[ResolvedRun, dict[int, CheckpointPlan]]],
    steps: Sequence[int],
    executor: Executor,
) -> Iterator[tuple[int, CheckpointResult | Fault]]:
    resolved, plans = planned.on(executor)
    todo = {step: plans[step] for step in steps if not plans[step].done}
    rows = sum(each.sampling.needed for plan in todo.values() for each in plan.missing.values())
    with (
        resolved.run.fetching([plan.checkpoint for plan in todo.values()]),
        executor.progress.bar(LABEL, rows + len(todo)) as bar,
    ):
        for step in steps:
            result: CheckpointResult | Fault
            with at(f"{resolved.name}, step {step:,}"):
                try:
                    result = process_checkpoint(
                        plans[step], resolved.spec.is_user_provided, bar.advance
                    )
                except Fault as fault:
                    # A new one, whose traceback doesn't keep the model in memory.
                    result = Fault(str(fault))
            bar.advance(step in todo)
            yield step, result


def capture_checkpoints(
    resolved: ResolvedRun, checkpoints: Sequence[Checkpoint], executor: Executor
) -> Captured:
    plans = plan_checkpoints(resolved, checkpoints)
    faults = {checkpoint.step: checkpoint.fault for checkpoint in checkpoints if checkpoint.fault}
    results: dict[int, CheckpointResult] = {}
    replan = functools.partial(_plan_on_worker, resolved.per_process, checkpoints)
    task = functools.partial(_process_checkpoints, PerProcess(replan, (resolved, plans)))
    stored = [step for step, plan in plans.items() if plan.done]
    todo = sorted(plans.keys() - stored)
    for where, steps in (executor.here(), stored), (executor, todo):
        for step, result in where.map(task, steps, LABEL):
            if isinstance(result, Fault):
                faults[step] = str(result)
                continue
            if not results:
                resolved.check_capability([name for name, _ in result.values])
            results[step] = result
    return Captured(plans, dict(sorted(results.items())), faults)
