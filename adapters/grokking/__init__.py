"""The grokking transformers: trains one, or reads a folder of its checkpoints."""

from typing import TYPE_CHECKING

from probekit.adapter import Adapter, Run
from probekit.execution.freshness import stamp_of

from .settings import GrokkingSettings

if TYPE_CHECKING:
    import torch

    from probekit.store import Store


def _open(settings: GrokkingSettings, store: "Store", device: "torch.device") -> Run:
    from .run import GrokkingRun

    return GrokkingRun(settings, store, device)


ADAPTER = Adapter(
    GrokkingSettings,
    _open,
    seed_keys=("model.training.seed",),
    stamp=lambda settings: settings.ref and stamp_of(settings.ref),
)
