"""State dicts of any torch module, or of a TransformerLens model."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probekit.adapter import Adapter, Batch, Run

from .settings import LensSettings, ModuleSettings

if TYPE_CHECKING:
    import torch

    from probekit.store import Store

# Above the Hugging Face adapter's, which takes any `ref`.
SURE = 2


def _open(settings: ModuleSettings, store: "Store", device: "torch.device") -> Run:
    from .run import ModuleRun

    return ModuleRun(settings, device)


def _capture(
    model: Any, texts: Sequence[str], site: str, tokenizer: Any, device: "torch.device"
) -> Iterator[Batch] | None:
    from .model import capture

    return capture(model, texts, site, tokenizer)


def _has_lens_config(given: Mapping[str, Any]) -> int:
    # Whichever adapter gets an unreadable folder says what is wrong with it.
    with suppress(OSError, ValueError, TypeError):
        config = json.loads(Path(str(given.get("ref")), "config.json").expanduser().read_bytes())
        if "d_head" in config and "n_ctx" in config and "model_type" not in config:
            return SURE
    return SURE * ("config" in given)


TORCH = Adapter(
    ModuleSettings, _open, _capture, claim=lambda given: (SURE + 1) * ("factory" in given)
)
TRANSFORMER_LENS = Adapter(LensSettings, _open, claim=_has_lens_config)
