"""`probekit.sites`: a model's hook sites and their widths."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from probekit.adapter import find_adapter
from probekit.config.recipe import load_recipe
from probekit.execution.device import choose_device
from probekit.files import PathLike
from probekit.store import Store


def sites(ref: PathLike, overrides: Mapping[str, Any] | None = None) -> dict[str, int]:
    """`ref` is a Hub id, a folder or a recipe file. No weights are downloaded."""
    if Path(ref).suffix.lower() in (".yaml", ".yml"):
        recipe = load_recipe(ref, None, overrides)
    else:
        recipe = load_recipe("checkpoints", ref, overrides)
    spec = recipe.runs[0]
    store = Store(recipe.folder(None) / "store")
    run = find_adapter(spec.adapter).open(spec.model, store, choose_device("cpu"))
    return dict(run.sites())
