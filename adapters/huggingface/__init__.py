"""Hugging Face models: a Hub repository's revisions, a folder of checkpoints, or one model."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from probekit.adapter import Adapter, Batch, Run

from .settings import HuggingFaceSettings
from .stamp import stamp

if TYPE_CHECKING:
    import torch

    from probekit.store import Store


def _open(settings: HuggingFaceSettings, store: "Store", device: "torch.device") -> Run:
    from .run import HuggingFaceRun

    return HuggingFaceRun(settings, store, device)


def _capture(
    model: Any, texts: Sequence[str], site: str, tokenizer: Any, device: "torch.device"
) -> Iterator[Batch] | None:
    from .capture import capture

    return capture(model, texts, site, tokenizer, device)


ADAPTER = Adapter(
    HuggingFaceSettings,
    _open,
    _capture,
    claim=lambda given: bool(given.get("ref") or "training" in given),
    seed_keys=("model.training.seed",),
    stamp=stamp,
)
