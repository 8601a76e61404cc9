"""The record of a run: what it takes to run it again, and to check that it is the same."""

import platform
from importlib.metadata import version
from typing import Any

import torch

from probekit.adapter import Run
from probekit.plan import Plan
from probekit.recipe import Recipe

FORMAT = 1
PACKAGES = (
    "probekit-emergence",
    "numba",
    "numpy",
    "pandas",
    "scikit-learn",
    "scipy",
    "torch",
    "transformer-lens",
    "transformers",
)


def record_of(recipe: Recipe, run: Run, plan: Plan, device: torch.device) -> dict[str, Any]:
    """The resolved recipe holds every seed."""
    return {
        "format": FORMAT,
        "recipe": recipe.resolved(),
        "device": str(device),
        "versions": {"python": platform.python_version()} | {p: version(p) for p in PACKAGES},
        "data": dict(run.provenance()),
        "inputs_sha256": plan.input_hashes,
        "weights_sha256": {v.checkpoint.step: v.checkpoint.weights_hash for v in plan.visits},
    }
