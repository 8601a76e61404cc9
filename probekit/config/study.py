"""The `study` block of a recipe: many runs, as changes to its `model` block."""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import JsonValue, model_validator

from probekit.config.settings import Seeds, Settings
from probekit.errors import ProbekitError

MAX_RUNS = 100_000


class Series(Settings):
    """One of the user's own runs. A plain string stands for `ref`."""

    short_forms = ({"type": "string"},)

    ref: str
    name: str | None = None
    config: str = ""
    """Runs that differ only by chance share a configuration."""
    curve: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _string_is_ref(cls, given: Any) -> Any:
        return {"ref": given} if isinstance(given, str) else given


class Config(Settings):
    set: dict[str, JsonValue] = {}
    """Dotted keys under `model.`, and their values."""
    seeds: Seeds | None = None
    """Instead of the study's."""


class Variant(NamedTuple):
    name: str
    config: str
    changes: dict[str, Any]


class Study(Settings):
    runs: tuple[Series, ...] = ()
    """The user's own series. Or else every configuration is trained with every seed."""
    configs: dict[str, Config] = {}
    """By name. Each is crossed with `grid`."""
    grid: dict[str, tuple[JsonValue, ...]] = {}
    """Dotted keys under `model.`, and the values that each takes."""
    seeds: Seeds | None = None
    seed_keys: tuple[str, ...] | None = None
    """What a seed sets. By default, the adapter's training seed."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.runs) == bool(self.configs or self.grid or self.seeds):
            raise ValueError("give either runs, or some of configs, grid and seeds")
        keys = [
            *self.grid,
            *(self.seed_keys or ()),
            *(k for c in self.configs.values() for k in c.set),
        ]
        for key in keys:
            if not key.startswith("model."):
                raise ValueError(f'runs differ only under "model.", and "{key}" is not there')
        if not all(self.grid.values()):
            raise ValueError("a key of the grid has no values")
        return self

    def _own_series(self) -> Iterator[Variant]:
        short = [Path(series.ref).name for series in self.runs]
        for series, name in zip(self.runs, short, strict=True):
            label = series.name or (name if short.count(name) == 1 else series.ref)
            changes = {"model.ref": series.ref}
            if series.curve:
                changes["model.curve"] = series.curve
            yield Variant(label, series.config, changes)

    def _trained(self, seed_keys: Sequence[str]) -> Iterator[Variant]:
        for name, config in (self.configs or {"": Config()}).items():
            seeds = config.seeds or self.seeds
            if seeds and not seed_keys:
                raise ProbekitError("this model has no seed to set; name one in seed_keys")
            for values in itertools.product(*self.grid.values()):
                point = dict(zip(self.grid, values, strict=True))
                parts = (
                    f"{key.rpartition('.')[2]}={v if isinstance(v, str) else json.dumps(v)}"
                    for key, v in point.items()
                )
                label = " ".join([name, *parts]).strip()
                for seed in seeds or [None]:
                    seeded = {} if seed is None else dict.fromkeys(seed_keys, seed)
                    run = label if seed is None else f"{label} seed {seed}".strip()
                    yield Variant(run, label, config.set | point | seeded)

    def variants(self, seed_keys: Sequence[str]) -> list[Variant]:
        every = self._own_series() if self.runs else self._trained(self.seed_keys or seed_keys)
        found: dict[str, Variant] = {}
        for variant in every:
            if found.setdefault(variant.name, variant) is not variant:
                raise ProbekitError(f'two runs are both "{variant.name}"')
            if len(found) > MAX_RUNS:
                raise ProbekitError(f"a study may have at most {MAX_RUNS:,} runs")
        return list(found.values())
