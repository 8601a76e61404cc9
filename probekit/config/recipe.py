"""Reads a recipe: YAML, then `--set` and `--model`, then validation. Imports no torch."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import field_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from probekit.adapter import SeriesSettings, adapter_names, claimant, find_adapter
from probekit.config.probe import Probe, SignalNames
from probekit.config.settings import Settings, validated
from probekit.config.study import Study
from probekit.errors import ProbekitError, at, suggestion
from probekit.execution.freshness import CannotTell, stamp_of
from probekit.files import PathLike
from probekit.sae.settings import Pretrained
from probekit.stats.schema import RESERVED_PROBES
from probekit.stats.settings import Analysis, Forecast
from probekit.store import digest
from probekit.usercode import hash_unrun

MAX_BYTES = 100_000
MAX_DEPTH = 20


class RecipeSettings(Settings):
    """The top level of a recipe."""

    model: dict[str, Any]
    """An adapter's settings; and `adapter`, unless they show which it is."""
    study: Study | None = None
    probes: dict[str, Probe] = {}
    signals: SignalNames = ("weight_norm", "effective_rank", "cka")
    analysis: Analysis = Analysis()
    forecast: Forecast | None = None
    examples: bool = True
    """Whether the results have excerpts of the text that the model read."""
    device: str = "auto"

    @field_validator("probes", mode="before")
    @classmethod
    def _drop_null_probes(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return {} if given is None else given
        return {name: probe for name, probe in given.items() if probe is not None}

    @field_validator("probes")
    @classmethod
    def _names_suit_files(cls, probes: dict[str, Probe]) -> dict[str, Probe]:
        for name in probes:
            if name in RESERVED_PROBES or not re.fullmatch(r"[a-z][a-z0-9_-]{0,63}", name):
                raise ValueError(
                    f'"{name}" can\'t name a probe: start with a letter, use only a-z, 0-9, _ '
                    f"and -, and avoid {', '.join(RESERVED_PROBES)}"
                )
        return probes


class RunSpec(NamedTuple):
    """One of a recipe's runs."""

    adapter: str
    model: SeriesSettings
    name: str | None = None
    """By default, the adapter names it."""
    config: str = ""

    @property
    def is_user_provided(self) -> bool:
        """Whether the checkpoints are the user's, and not ones that we train."""
        return self.model.ref is not None


@dataclass(frozen=True)
class Recipe:
    source: str
    """What errors call it."""
    label: str
    settings: RecipeSettings
    runs: list[RunSpec]

    @property
    def has_user_runs(self) -> bool:
        return any(spec.is_user_provided for spec in self.runs)

    def without_runs(self) -> "Recipe":
        """For a worker, which is sent its own run beside it."""
        return replace(self, runs=[], settings=self.settings.model_copy(update={"study": None}))

    def stamp(self, out: Path) -> str | None:
        """It changes with any setting, and with any file that one names. None if it can't tell."""
        code = [hash_unrun(name) for name in self.settings.signals if ":" in name]
        if None in code:
            return None
        named = [
            probe.sae.source
            for probe in self.settings.probes.values()
            if isinstance(probe.sae, Pretrained)
        ]
        named += [spec.model.curve for spec in self.runs if spec.model.curve]
        try:
            models = [find_adapter(spec.adapter).stamp(spec.model) for spec in self.runs]
            stamps = [stamp_of(path) for path in named]
        except CannotTell:
            return None
        # The order of probes and of runs shows in the results, and `digest` would ignore it.
        return digest(json.dumps(self.resolved()), str(out), models, stamps, code)

    def folder(self, out: PathLike | None) -> Path:
        """`out`, or by default `runs/<recipe>`, with the name of any `--model` added."""
        return Path("runs", self.label) if out is None else Path(out).expanduser()

    def resolved(self) -> dict[str, Any]:
        """Every setting, defaults included, as a recipe that runs."""
        settings, (adapter, model, *_) = self.settings.model_dump(mode="json"), self.runs[0]
        if self.settings.study is not None:
            return settings
        return settings | {"model": {"adapter": adapter} | model.model_dump(mode="json")}


def parse_yaml(text: str | bytes, source: str) -> Any:
    """YAML 1.2, where `1e-3` is a number. It builds plain values only, and refuses repeats."""
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        return yaml.load(text)
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{source}: line {mark.line + 1}" if mark else source
        raise ProbekitError(f"{place}: {getattr(error, 'problem', None) or error}") from None


def shipped_recipes() -> dict[str, Path]:
    return {file.stem: file for file in sorted(Path(str(files("probekit.recipes"))).glob("*.yaml"))}


def _read(recipe: PathLike) -> tuple[str, Any]:
    path = Path(recipe).expanduser()
    if not path.is_file():
        shipped = shipped_recipes()
        name = os.fspath(recipe).removesuffix(".yaml")
        if name not in shipped:
            hint = suggestion(path.stem, sorted(shipped))
            raise ProbekitError(f'"{recipe}" is neither a file nor a recipe that ships; {hint}')
        path = shipped[name]
    if path.stat().st_size > MAX_BYTES:
        raise ProbekitError(f"{path.name}: a recipe may have at most {MAX_BYTES:,} bytes")
    return path.name, parse_yaml(path.read_bytes(), path.name)


def _with(block: Any, keys: list[str], value: Any, dotted: str) -> Any:
    """A copy of `block` with one value replaced. Copying keeps YAML aliases from changing too."""
    if not keys:
        return value
    if block is not None and not isinstance(block, Mapping):
        raise ProbekitError(f'can\'t set {dotted}: what holds "{keys[0]}" is a value, not a block')
    block = dict(block or {})
    if value is None and dotted == f"probes.{keys[0]}" and len(keys) == 1 and keys[0] not in block:
        raise ProbekitError(f'no probe "{keys[0]}" to drop; {suggestion(keys[0], block)}')
    return block | {keys[0]: _with(block.get(keys[0]), keys[1:], value, dotted)}


def _changed(given: Any, changes: Mapping[str, Any]) -> Any:
    for dotted, value in changes.items():
        given = _with(given, dotted.split(".", MAX_DEPTH), value, dotted)
    return given


def _adapter_name(model: Mapping[str, Any], source: str) -> str:
    with at(source):
        name = model.get("adapter") or claimant(model)
    with at(f"{source}: model.adapter"):
        if not isinstance(name, str):
            raise ProbekitError(f"name one of {', '.join(adapter_names())}")
        find_adapter(name)
    return name


def _run_spec(model: Mapping[str, Any], source: str) -> RunSpec:
    name = _adapter_name(model, source)
    given = {key: value for key, value in model.items() if key != "adapter"}
    return RunSpec(name, validated(find_adapter(name).settings, given, source, "model"))


def _run_specs(settings: RecipeSettings, source: str) -> list[RunSpec]:
    if settings.study is None:
        return [_run_spec(settings.model, source)]
    seed_keys = (
        () if settings.study.runs else find_adapter(_adapter_name(settings.model, source)).seed_keys
    )
    runs = []
    with at(f"{source}: study"):
        for name, config, changes in settings.study.variants(seed_keys):
            model = _changed({"model": settings.model}, changes)["model"]
            runs.append(_run_spec(model, f'run "{name}"')._replace(name=name, config=config))
    return runs


def _check_forecast(forecast: Forecast, runs: list[RunSpec], source: str) -> None:
    if len(runs) == 1:
        raise ProbekitError(f"{source}: forecast: it needs a study of many runs")
    configs = dict.fromkeys(spec.config for spec in runs)
    for group, names in forecast.hold_out.items():
        for name in set(names) - configs.keys():
            raise ProbekitError(
                f'{source}: forecast.hold_out.{group}: no configuration "{name}"; '
                f"{suggestion(name, configs)}"
            )


def load_recipe(
    recipe: PathLike | Mapping[str, Any],
    model: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Recipe:
    """From a path, the name of a recipe that ships, or a mapping. `overrides` has dotted keys."""
    source, given = ("recipe", recipe) if isinstance(recipe, Mapping) else _read(recipe)
    changes = dict(overrides or {}) | ({} if model is None else {"model.ref": os.fspath(model)})
    with at(source):
        given = _changed(given, changes)
    settings = validated(RecipeSettings, given, source)
    if model is not None and settings.study is not None:
        raise ProbekitError(f"{source} is a study, so --model can't name its runs; set study.runs")
    label = Path(source).stem + ("" if model is None else f"-{Path(model).absolute().name}")
    runs = _run_specs(settings, source)
    if settings.forecast is not None:
        _check_forecast(settings.forecast, runs, source)
    return Recipe(source, label, settings, runs)
