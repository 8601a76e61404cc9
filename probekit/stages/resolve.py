"""Resolves a recipe against a model, before any long work: its probes' sites, and its signals."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch

from probekit.adapter import Model, Run, find_adapter
from probekit.config.probe import ALL_SIGNALS, Capture, Probe
from probekit.config.recipe import Recipe, RunSpec
from probekit.config.sites import check_site, matching_sites, middle_site
from probekit.curves.reading import read_curves
from probekit.errors import ProbekitError, at, blaming, suggestion
from probekit.execution.device import choose_device
from probekit.execution.executor import PerProcess
from probekit.sae import lens
from probekit.sae.settings import Pretrained, SaeLens
from probekit.signals import Context, Signal, registered_signals
from probekit.stats.schema import MODEL_PROBE, Name, match_name
from probekit.stats.table import MetricsTable
from probekit.store import Store
from probekit.usercode import load_function

from .samples import most_samples

LOGGED = "logged/"


class ResolvedProbe(NamedTuple):
    settings: Probe
    """With one site, and sample counts that the inputs can give."""
    capture: Capture
    signals: list[Signal]
    pretrained: lens.LensSAE | None

    @property
    def captures(self) -> list[Capture]:
        """The activations; and then their gradients, if a signal needs them."""
        backward = any(signal.needs == "gradients" for signal in self.signals)
        return [self.capture] + [self.capture._replace(of_gradients=True)] * backward


@dataclass(frozen=True)
class ResolvedRun:
    recipe: Recipe
    spec: RunSpec
    store: Store
    run: Run
    probes: dict[str, ResolvedProbe]
    signals: list[Signal]
    log: MetricsTable | None
    """The user's own curves for it."""

    @property
    def name(self) -> str:
        return self.spec.name or self.run.name

    @property
    def per_process(self) -> "PerProcess[ResolvedRun]":
        return PerProcess(partial(resolve_run, self.recipe, self.spec, self.store), self)

    def check_capability(self, measured: list[Name]) -> None:
        if wanted := self.recipe.settings.analysis.capability:
            with at(f"{self.recipe.source}: analysis.capability"):
                if not (known := measured + (self.log.names if self.log else [])):
                    raise ProbekitError(
                        f'no "{wanted}"; this model has none, so give a curve or a function'
                    )
                match_name(wanted, known)


def recipe_device(recipe: Recipe) -> torch.device:
    with at(recipe.source):
        return choose_device(recipe.settings.device)


def signals_by_name(run: Run) -> dict[str, list[Signal]]:
    """All that a recipe can name, or none for one that this model can't give."""
    named: dict[str, list[Signal]] = {}
    for signal in *registered_signals(), *run.signals:
        if signal.part_of is None and signal.name in named:
            raise ProbekitError(f'two signals are both named "{signal.name}"')
        own = named.setdefault(signal.part_of or signal.name, [])
        if signal.needs is None or signal.needs in run.offers:
            own.append(signal)
    return named


def _named_signals(asked: Iterable[str], run: Run) -> list[Signal]:
    known, chosen = signals_by_name(run), list[str]()
    for name in asked:
        if name != ALL_SIGNALS and name not in known:
            raise ProbekitError(f'no signal "{name}"; {suggestion(name, [ALL_SIGNALS, *known])}')
        if name != ALL_SIGNALS and not known[name]:
            raise ProbekitError(f"this model can't give {name}")
        chosen += known if name == ALL_SIGNALS else [name]
    return [signal for name in dict.fromkeys(chosen) for signal in known[name]]


def _users_signal(path: str) -> Signal:
    function, name = load_function(path), path.rpartition(":")[2]

    def measure(model: Model, context: Context) -> dict[str, float]:
        offered = function.wanted(step=context.step, tokenizer=context.run.tokenizer)
        given = function(model.module, **offered)
        named = given if isinstance(given, Mapping) else {name: given}
        with blaming(f"{path} must return a number, or a dict of them"):
            return {str(metric): float(value) for metric, value in named.items()}

    return Signal(name, measure, version=function.source_hash, depends_on="step")


def _sites(name: str, given: str | tuple[str, ...], run: Run) -> dict[str, str]:
    """By the name of the probe at each."""
    if isinstance(given, tuple):
        return {
            f"{name}.{site}": site for each in given for site in _sites(name, each, run).values()
        }
    if "*" in given:
        found = matching_sites(given, [*run.sites(), *run.module_paths()])
        return {f"{name}.{part}": site for part, site in found.items()}
    check_site(given, run.sites(), run.module_paths())
    return {name: given}


def _sized(probe: Probe, site: str, run: Run) -> Probe:
    probe = probe.model_copy(
        update={"site": site, "drop_sinks": probe.drop_sinks and run.has_sinks}
    )
    with at("inputs"):
        most = most_samples(run.inputs(probe.inputs), probe, run.positions(site))
    if most >= probe.needed:
        return probe
    held_out = max(2, most * probe.held_out // probe.needed)
    if not probe.shrink_to_fit or most - held_out < 2:
        raise ProbekitError(
            f"samples: with those held out it needs {probe.needed:,}, but the inputs give "
            f"{most:,}; ask for fewer, or give more data"
        )
    return probe.model_copy(
        update={"samples": most - held_out, "held_out": held_out, "spread_over": None}
    )


def _probes(
    name: str, probe: Probe, signals: list[Signal], run: Run, device: torch.device
) -> Iterator[tuple[str, ResolvedProbe]]:
    pretrained = None
    if isinstance(probe.sae, Pretrained):
        with at("sae"):
            pretrained = lens.load_pretrained(probe.sae, device)
        # It is the same for any seed.
        sae = probe.sae.model_copy(update={"centre": pretrained.centre})
        probe = probe.model_copy(update={"sae": sae, "seeds": probe.seeds[:1]})
    with at("site"):
        given = probe.site or (pretrained and pretrained.site) or middle_site(run.sites())
        sites = _sites(name, given, run)
    if probe.signals is not None:
        with at("signals"):
            signals = _named_signals(probe.signals, run)
    own = [signal for signal in signals if signal.is_of_probe]
    for label, site in sites.items():
        with at("sae"):
            if pretrained:
                pretrained.check_fits(site, run.sites().get(site))
            if isinstance(probe.sae, SaeLens):
                lens.training_config(probe.sae, run.sites().get(site, 1), device)
        sized = _sized(probe, site, run)
        yield label, ResolvedProbe(sized, Capture(site, sized.sampling), own, pretrained)


def _log_of(recipe: Recipe, spec: RunSpec, run: Run) -> MetricsTable | None:
    if spec.model.curve is None:
        return None
    with at(f"{recipe.source}: model.curve"):
        log = read_curves(spec.model.curve, spec.model.curve_step)
        table, names = log.table, list(log.runs)
        if len(names) > 1:
            if (name := spec.name or run.name) not in names:
                raise ProbekitError(
                    f'it has {len(names)} runs, such as "{names[0]}", and none is "{name}"'
                )
            table = table[table["run"] == name]
        table = table[table["step"].between(*spec.model.checkpoints.bounds)]
        if table.empty:
            raise ProbekitError("it has no step in the range of model.checkpoints")
    metrics = table["metric"].astype("str")
    table = table.assign(
        metric=metrics.mask(metrics.isin([*run.capabilities, "weight_norm"]), LOGGED + metrics)
    )
    return replace(log, table=table)


def resolve_run(recipe: Recipe, spec: RunSpec, store: Store, device: torch.device) -> ResolvedRun:
    """Raises for all that the model can show to be wrong with the recipe."""
    settings = recipe.settings
    run = find_adapter(spec.adapter).open(spec.model, store, device)
    log = _log_of(recipe, spec, run)
    functions = [name for name in settings.signals if ":" in name]
    with at(f"{recipe.source}: signals"):
        signals = _named_signals((name for name in settings.signals if ":" not in name), run)
        signals += map(_users_signal, functions)
    probes: dict[str, ResolvedProbe] = {}
    for name, probe in settings.probes.items():
        with at(f"{recipe.source}: probes.{name}", joint="."):
            probes.update(_probes(name, probe, signals, run, device))
    resolved = ResolvedRun(recipe, spec, store, run, probes, signals, log)
    # A function's names are known only once it has run.
    if not functions:
        resolved.check_capability([Name(MODEL_PROBE, name) for name in run.capabilities])
    name = settings.analysis.capability or next(iter(run.capabilities), "")
    level = settings.analysis.threshold.level
    if run.capabilities.get(name) == "accuracy" and level is not None and not 0 < level <= 1:
        raise ProbekitError(f"{recipe.source}: analysis.threshold.level: {name} runs from 0 to 1")
    return resolved
