"""All that needs a checkpoint in memory: named as entries of the store, and done in one load."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from probekit.adapter import Checkpoint, Model, OwnSignal, Run
from probekit.config.probe import Capture
from probekit.errors import Fault, ProbekitError, at, blaming
from probekit.signals import SIGNALS, measure_of
from probekit.stats.schema import MODEL_PROBE, PLAIN_PROBE
from probekit.store import Entry, Store, tensor_digest
from probekit.usercode import UserFunction

from . import samples, sketches
from .faults import fingerprint
from .placing import Placement

VERSION = 2


class Visit(NamedTuple):
    checkpoint: Checkpoint
    inspection: Entry
    """Its fingerprint and its capabilities. It exists only for a checkpoint that loaded soundly."""
    readings: dict[Entry, OwnSignal]
    captures: dict[Capture, Entry]
    sketch: Entry
    """Made if the model is in memory anyway, and else only when it is asked for."""

    @property
    def missing(self) -> dict[Entry, Capture]:
        return {entry: capture for capture, entry in self.captures.items() if not entry.done}

    @property
    def done(self) -> bool:
        entries = self.inspection, *self.readings, *self.captures.values()
        return all(entry.done for entry in entries)


class Seen(NamedTuple):
    fingerprint: str
    numbers: list[tuple[str, dict[str, float]]]
    """Each with its `probe`."""


def _of_function(function: UserFunction, run: Run, step: int) -> OwnSignal:
    def measure(model: Model) -> dict[str, float]:
        given = function(model.module, **function.wanted(step=step, tokenizer=run.tokenizer))
        named = given if isinstance(given, Mapping) else {function.name.rpartition(":")[2]: given}
        with blaming(f"{function.name} must return a number, or a dict of them"):
            return {str(name): float(value) for name, value in named.items()}

    return OwnSignal(measure, (function.name.rpartition(":")[2], function.source_hash, step))


def _of_signal(name: str, run: Run, inputs_hash: str) -> OwnSignal:
    return OwnSignal(
        lambda model: measure_of(name)(model, run), (name, SIGNALS[name].version, inputs_hash)
    )


def plan_visits(
    placement: Placement, run: Run, checkpoints: Sequence[Checkpoint], store: Store
) -> list[Visit]:
    identity, provenance = run.identity(), run.provenance()
    inputs_hash = functools.cache(lambda name: tensor_digest(*run.inputs(name)))
    signals: list[OwnSignal] = []
    for name in placement.signals:
        if name not in SIGNALS:
            signals += run.own_signal(name, checkpoints)
        elif SIGNALS[name].reads == "model":
            signals.append(_of_signal(name, run, inputs_hash(None) if SIGNALS[name].needs else ""))
    wanted: dict[int, list[Capture]] = {checkpoint.step: [] for checkpoint in checkpoints}
    for name, placed in placement.probes.items():
        with at(f"probes.{name}.checkpoints"):
            for step in placed.probe.checkpoints.of(wanted):
                wanted[step] += placed.captures
    visits = []
    for checkpoint in checkpoints:
        model = checkpoint.weights_hash, checkpoint.configuration, identity
        own = [each for each in signals if not each.last_only or checkpoint is checkpoints[-1]]
        own += [_of_function(function, run, checkpoint.step) for function in placement.functions]
        readings = {store.entry("signals", VERSION, model, provenance, s.key): s for s in own}
        captures = {
            capture: store.entry(
                "samples", samples.VERSION, model, inputs_hash(capture.sampling.inputs), capture
            )
            for capture in wanted[checkpoint.step]
        }
        inspection = store.entry("capabilities", VERSION, model, provenance)
        sketch = store.entry("sketches", sketches.VERSION, model)
        visits.append(Visit(checkpoint, inspection, readings, captures, sketch))
    return visits


def _passes(missing: dict[Entry, Capture]) -> Iterator[tuple[str | None, dict[Entry, Capture]]]:
    """One pass serves all that read the same inputs in the same direction."""
    for name, backward in dict.fromkeys(
        (c.sampling.inputs, c.of_gradients) for c in missing.values()
    ):
        yield (
            name,
            {
                e: c
                for e, c in missing.items()
                if (c.sampling.inputs, c.of_gradients) == (name, backward)
            },
        )


def sketch_of(run: Run, visit: Visit) -> sketches.Sketch:
    def build(folder: Path) -> None:
        with run.fetching([visit.checkpoint]):
            sketches.write_sketch(run.load(visit.checkpoint).module, folder)

    return sketches.read_sketch(visit.sketch.ensure(build))


def pay_visit(run: Run, visit: Visit, on_rows: Callable[[int], None], with_sketch: bool) -> Seen:
    """Does what is not in the store yet, and loads the model at most once."""
    load = functools.cache(lambda: run.load(visit.checkpoint))

    def inspect() -> dict[str, Any]:
        mark, scores = fingerprint(load().module), load().capabilities()
        if not all(map(math.isfinite, scores.values())):
            raise Fault("the model's outputs hold NaN or infinite values")
        return {"fingerprint": mark, "capabilities": scores}

    try:
        inspected = visit.inspection.values(inspect)
        for name, requests in _passes(visit.missing):
            samples.capture_samples(load(), run.inputs(name), requests, on_rows)
        numbers = [(MODEL_PROBE, inspected["capabilities"])]
        for entry, signal in visit.readings.items():
            numbers.append((signal.probe, entry.values(lambda s=signal: s.measure(load()))))  # type: ignore[misc]
        if with_sketch and load.cache_info().currsize:
            visit.sketch.ensure(lambda folder: sketches.write_sketch(load().module, folder))
    finally:
        load.cache_clear()
    names = [
        name for probe, each in numbers if probe in (MODEL_PROBE, PLAIN_PROBE) for name in each
    ]
    for name in names:
        if names.count(name) > 1:
            raise ProbekitError(f'two signals are both named "{name}"; rename your function\'s')
    return Seen(inspected["fingerprint"], numbers)
