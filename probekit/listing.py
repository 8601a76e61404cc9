"""`probekit.sites`: a model's hook sites and their widths."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from probekit.adapter import find_adapter
from probekit.device import choose_device
from probekit.recipe import load_recipe
from probekit.store import Store


def sites(
    ref: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
) -> dict[str, int]:
    """`ref` is a Hub id, a folder or a recipe file. No weights are downloaded."""
    is_recipe = Path(ref).suffix.lower() in (".yaml", ".yml")
    recipe = (
        load_recipe(ref, None, overrides)
        if is_recipe
        else load_recipe("checkpoints", ref, overrides)
    )
    member = recipe.members[0]
    store = Store(recipe.folder(None) / "store")
    return dict(
        find_adapter(member.adapter).open(member.model, store, choose_device("cpu")).sites()
    )
