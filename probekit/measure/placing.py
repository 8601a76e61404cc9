"""A recipe checked against a model, before any long work: its probes' sites, and its signals."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch

from probekit.adapter import Run
from probekit.config.probe import Capture, Probe
from probekit.config.recipe import Recipe
from probekit.config.sites import check_site, matching_sites, middle_site
from probekit.errors import ProbekitError, at, suggestion
from probekit.sae import lens
from probekit.sae.settings import Pretrained, SaeLens
from probekit.signals import ALL, SIGNALS
from probekit.stats.schema import MODEL_PROBE, Name, resolve
from probekit.usercode import UserFunction, load_function

from .samples import most_samples


class Placed(NamedTuple):
    probe: Probe
    """With one site, and sample counts that the inputs can give."""
    capture: Capture
    signals: list[str]
    pretrained: lens.LensSAE | None

    @property
    def captures(self) -> list[Capture]:
        """The activations; and then their gradients, if a signal needs them."""
        backward = any(SIGNALS[name].needs == "gradients" for name in self.signals)
        return [self.capture] + [self.capture._replace(of_gradients=True)] * backward


@dataclass(frozen=True)
class Placement:
    probes: dict[str, Placed]
    signals: list[str]
    """From `SIGNALS`, and the adapter's own."""
    functions: list[UserFunction]


def offered_signals(run: Run) -> list[str]:
    known = [*SIGNALS, *run.own_signals]
    return [n for n in known if n not in SIGNALS or SIGNALS[n].needs in (None, *run.offers)]


def _signals(asked: Iterable[str], run: Run) -> list[str]:
    known, fitting = [*SIGNALS, *run.own_signals], offered_signals(run)
    chosen = []
    for name in asked:
        if name != ALL and name not in known:
            raise ProbekitError(f'no signal "{name}"; {suggestion(name, [ALL, *known])}')
        if name != ALL and name not in fitting:
            raise ProbekitError(f"this model can't give {name}")
        chosen += fitting if name == ALL else [name]
    return list(dict.fromkeys(chosen))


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


def _placed(
    name: str, probe: Probe, signals: list[str], run: Run, device: torch.device
) -> Iterator[tuple[str, Placed]]:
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
            signals = _signals(probe.signals, run)
    own = [
        each
        for each in signals
        if each in SIGNALS and SIGNALS[each].reads in ("samples", "features")
    ]
    for label, site in sites.items():
        with at("sae"):
            if pretrained:
                pretrained.check_fits(site, run.sites().get(site))
            if isinstance(probe.sae, SaeLens):
                lens.training_config(probe.sae, run.sites().get(site, 1), device)
        sized = _sized(probe, site, run)
        yield label, Placed(sized, Capture(site, sized.sampling), own, pretrained)


def _check_capability(recipe: Recipe, run: Run, placement: Placement, logged: list[Name]) -> None:
    analysis = recipe.settings.analysis
    name = analysis.capability or next(iter(run.capabilities), None)
    level = analysis.threshold.level
    # A function's names are known once it has run, and a signal's once it is measured.
    if name is not None and not placement.functions:
        with at("analysis.capability"):
            if not (known := [Name(MODEL_PROBE, each) for each in run.capabilities] + logged):
                raise ProbekitError(
                    f'no "{name}"; this model has none, so give a curve or a function'
                )
            resolve(name, known)
    if run.capabilities.get(name or "") == "accuracy" and level is not None and not 0 < level <= 1:
        raise ProbekitError(f"analysis.threshold.level: {name} runs from 0 to 1")


def place(recipe: Recipe, run: Run, logged: list[Name], device: torch.device) -> Placement:
    """`logged` has the names of the user's own curves."""
    asked = recipe.settings.signals
    with at(f"{recipe.source}: signals"):
        signals = _signals((name for name in asked if ":" not in name), run)
        functions = [load_function(name) for name in asked if ":" in name]
    probes: dict[str, Placed] = {}
    for name, probe in recipe.settings.probes.items():
        with at(f"{recipe.source}: probes.{name}", joint="."):
            probes.update(_placed(name, probe, signals, run, device))
    placement = Placement(probes, signals, functions)
    with at(recipe.source):
        _check_capability(recipe, run, placement, logged)
    return placement
