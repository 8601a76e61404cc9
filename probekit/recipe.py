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
from probekit.errors import ProbekitError, at, suggestion
from probekit.files import PathLike
from probekit.probe import Probe
from probekit.sae.settings import Pretrained
from probekit.settings import Settings, validated
from probekit.signals import DEFAULT, SignalNames
from probekit.stamps import CannotTell, stamp_of
from probekit.stats.settings import RESERVED_PROBES, Analysis, Forecast
from probekit.store import digest
from probekit.study import Study
from probekit.usercode import hash_unrun

MAX_BYTES = 100_000
MAX_DEPTH = 20


class Blocks(Settings):
    """The top level of a recipe."""

    model: dict[str, Any]
    """An adapter's settings; and `adapter`, unless they show which it is."""
    study: Study | None = None
    probes: dict[str, Probe] = {}
    signals: SignalNames = DEFAULT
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


class Member(NamedTuple):
    """One of a recipe's runs."""

    adapter: str
    model: SeriesSettings
    name: str | None = None
    """By default, the adapter names it."""
    config: str = ""
    seed: int | None = None


@dataclass(frozen=True)
class Recipe:
    source: str
    """What errors call it."""
    label: str
    blocks: Blocks
    members: list[Member]

    def on(self, device: str) -> "Recipe":
        """For a worker, which gets its own member beside it."""
        blocks = self.blocks.model_copy(update={"study": None, "device": device})
        return replace(self, members=[], blocks=blocks)

    def stamp(self, out: Path) -> str | None:
        """It changes with any setting, and with any file that one names. None if it can't tell."""
        code = [hash_unrun(name) for name in self.blocks.signals if ":" in name]
        if None in code:
            return None
        named = [
            probe.sae.source
            for probe in self.blocks.probes.values()
            if isinstance(probe.sae, Pretrained)
        ]
        named += [member.model.curve for member in self.members if member.model.curve]
        try:
            models = [find_adapter(member.adapter).stamp(member.model) for member in self.members]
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
        blocks, (adapter, model, *_) = self.blocks.model_dump(mode="json"), self.members[0]
        if self.blocks.study is not None:
            return blocks
        return blocks | {"model": {"adapter": adapter} | model.model_dump(mode="json")}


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


def _member(model: Mapping[str, Any], source: str) -> Member:
    name = _adapter_name(model, source)
    settings = {key: value for key, value in model.items() if key != "adapter"}
    return Member(name, validated(find_adapter(name).settings, settings, source, "model"))


def _members(blocks: Blocks, source: str) -> list[Member]:
    if blocks.study is None:
        return [_member(blocks.model, source)]
    seed_keys = (
        () if blocks.study.runs else find_adapter(_adapter_name(blocks.model, source)).seed_keys
    )
    members = []
    with at(f"{source}: study"):
        for name, config, changes, seed in blocks.study.variants(seed_keys):
            model = _changed({"model": blocks.model}, changes)["model"]
            members.append(
                _member(model, f'run "{name}"')._replace(name=name, config=config, seed=seed)
            )
    return members


def _check_forecast(forecast: Forecast, members: list[Member], source: str) -> None:
    if len(members) == 1:
        raise ProbekitError(f"{source}: forecast: it needs a study of many runs")
    configs = dict.fromkeys(member.config for member in members)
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
    blocks = validated(Blocks, given, source)
    if model is not None and blocks.study is not None:
        raise ProbekitError(f"{source} is a study, so --model can't name its runs; set study.runs")
    label = Path(source).stem + ("" if model is None else f"-{Path(model).absolute().name}")
    members = _members(blocks, source)
    if blocks.forecast is not None:
        _check_forecast(blocks.forecast, members, source)
    return Recipe(source, label, blocks, members)
