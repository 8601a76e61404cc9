"""The record of a result: what it takes to get it again, and to check that it is the same."""

import hashlib
import platform
from collections.abc import Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import pandas as pd

from probekit.stats.settings import Analysis
from probekit.store import tensor_digest

if TYPE_CHECKING:
    from probekit.adapter import Checkpoint
    from probekit.config.recipe import Recipe
    from probekit.stages.resolve import ResolvedRun

FORMAT = 1
STATISTICS = ("probekit-emergence", "numpy", "pandas", "scipy")
MODELS = ("numba", "scikit-learn", "torch", "transformer-lens", "transformers")


def _versions(*packages: str) -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in packages}


def run_record(resolved: "ResolvedRun", checkpoints: Sequence["Checkpoint"]) -> dict[str, Any]:
    run, probes = resolved.run, resolved.probes
    inputs = {name: run.inputs(probe.settings.inputs) for name, probe in probes.items()}
    return {
        "sites": {name: probe.capture.site for name, probe in probes.items()},
        "data": dict(run.provenance()),
        "inputs_sha256": {name: tensor_digest(*each) for name, each in inputs.items()},
        "weights_sha256": {each.step: each.weights_hash for each in checkpoints},
    }


def recipe_record(recipe: "Recipe", runs: dict[str, dict[str, Any]], device: str) -> dict[str, Any]:
    """The resolved recipe holds every seed. A study has each run's record under `runs`."""
    shared = {
        "format": FORMAT,
        "recipe": recipe.resolved(),
        "device": device,
        "versions": _versions(*STATISTICS, *MODELS),
    }
    return shared | ({"runs": runs} if recipe.settings.study else next(iter(runs.values())))


def analysis_record(settings: Analysis, table: pd.DataFrame) -> dict[str, Any]:
    numbers = b"".join(table[column].to_numpy().tobytes() for column in ("step", "value"))
    return {
        "format": FORMAT,
        "analysis": settings.model_dump(mode="json"),
        "versions": _versions(*STATISTICS),
        "data": {"values_sha256": hashlib.sha256(numbers).hexdigest()},
    }


def evaluation_record(forecaster: bytes) -> dict[str, Any]:
    versions = _versions(*STATISTICS, "scikit-learn")
    return {
        "format": FORMAT,
        "versions": versions,
        "forecaster_sha256": hashlib.sha256(forecaster).hexdigest(),
    }
