"""Reads a recipe: YAML, then `--set` and `--model`, then validation. Imports no torch."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from probekit.adapter import Adapter, adapter_names, find_adapter
from probekit.errors import ProbekitError, at, suggestion
from probekit.probe import Probe
from probekit.settings import Settings, validated
from probekit.stats.settings import MODEL_PROBE, Analysis

MAX_BYTES = 100_000
MAX_DEPTH = 20


class Blocks(Settings):
    """The top level of a recipe."""

    model: dict[str, Any]
    """`adapter`, and that adapter's own settings."""
    probes: dict[str, Probe] = Field(min_length=1)
    analysis: Analysis = Analysis()
    device: str = "auto"

    @field_validator("probes", mode="before")
    @classmethod
    def _drop_null_probes(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return {name: probe for name, probe in given.items() if probe is not None}

    @field_validator("probes")
    @classmethod
    def _names_suit_files(cls, probes: dict[str, Probe]) -> dict[str, Probe]:
        for name in probes:
            if name == MODEL_PROBE or not re.fullmatch(r"[a-z][a-z0-9_-]{0,63}", name):
                raise ValueError(
                    f'"{name}" can\'t name a probe: start with a letter, use only a-z, 0-9, _ '
                    f'and -, and avoid "{MODEL_PROBE}"'
                )
        return probes


@dataclass(frozen=True)
class Recipe:
    source: str
    """What errors call it."""
    label: str
    blocks: Blocks
    adapter: Adapter
    model: Settings

    def folder(self, out: str | os.PathLike[str] | None) -> Path:
        """`out`, or by default `runs/<recipe>`, with the name of any `--model` added."""
        return Path("runs", self.label) if out is None else Path(out).expanduser()

    def resolved(self) -> dict[str, Any]:
        """Every setting, defaults included, as a recipe that runs."""
        model = {"adapter": self.blocks.model["adapter"]} | self.model.model_dump(mode="json")
        return self.blocks.model_dump(mode="json") | {"model": model}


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


def _read(recipe: str | os.PathLike[str]) -> tuple[str, Any]:
    path = Path(recipe).expanduser()
    if not path.is_file():
        shipped = {file.stem: file for file in Path(str(files("probekit.recipes"))).glob("*.yaml")}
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


def load_recipe(
    recipe: str | os.PathLike[str] | Mapping[str, Any],
    model: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Recipe:
    """From a path, the name of a recipe that ships, or a mapping. `overrides` has dotted keys."""
    source, given = ("recipe", recipe) if isinstance(recipe, Mapping) else _read(recipe)
    changes = dict(overrides or {}) | ({} if model is None else {"model.ref": os.fspath(model)})
    for dotted, value in changes.items():
        with at(source):
            given = _with(given, dotted.split(".", MAX_DEPTH), value, dotted)
    blocks = validated(Blocks, given, source)
    settings = dict(blocks.model)
    with at(f"{source}: model.adapter"):
        name = settings.pop("adapter", None)
        if not isinstance(name, str):
            raise ProbekitError(f"name one of {', '.join(adapter_names())}")
        adapter = find_adapter(name)
    label = Path(source).stem + ("" if model is None else f"-{Path(model).absolute().name}")
    return Recipe(
        source, label, blocks, adapter, validated(adapter.settings, settings, source, "model")
    )
