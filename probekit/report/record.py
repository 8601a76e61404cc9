"""The record of a result: what it takes to get it again, and to check that it is the same."""

import hashlib
import platform
from collections.abc import Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import pandas as pd

from probekit.stats.settings import Analysis

if TYPE_CHECKING:
    from probekit.config.recipe import Recipe
    from probekit.measure.measuring import Measured

FORMAT = 1
STATISTICS = ("probekit-emergence", "numpy", "pandas", "scipy")
MODELS = ("numba", "scikit-learn", "torch", "transformer-lens", "transformers")


def _versions(*packages: str) -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in packages}


def record_of(recipe: "Recipe", runs: Sequence["Measured"], device: object) -> dict[str, Any]:
    """The resolved recipe holds every seed. A study has each run's hashes under `runs`."""
    shared = {
        "format": FORMAT,
        "recipe": recipe.resolved(),
        "device": str(device),
        "versions": _versions(*STATISTICS, *MODELS),
    }
    if recipe.settings.study is None:
        return shared | runs[0].record
    return shared | {"runs": {each.name: each.record for each in runs}}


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
