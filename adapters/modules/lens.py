"""TransformerLens's own models: from a configuration, and state dicts of any version."""

import json
from pathlib import Path
from typing import Any

from torch import nn

from probekit.errors import Fault, blaming

from ..state_dicts import State
from .settings import LensSettings

# Where and how it ran, and how its weights began: all are decided here.
OVERRIDDEN = (
    "device",
    "dtype",
    "n_devices",
    "architecture",
    "original_architecture",
    "init_weights",
)


def is_bridge(module: nn.Module) -> bool:
    return any(kind.__name__ == "TransformerBridge" for kind in type(module).__mro__)


def read_config(settings: LensSettings) -> dict[str, Any]:
    given = settings.config or str(Path(settings.ref or "", "config.json"))
    with blaming("model.config: can't read it"):
        config = (
            json.loads(Path(given).expanduser().read_bytes()) if isinstance(given, str) else given
        )
        return {key: value for key, value in config.items() if key not in OVERRIDDEN}


def build(config: dict[str, Any]) -> nn.Module:
    from transformer_lens.model_bridge import TransformerBridge

    with blaming("model.config: TransformerLens can't build this"):
        return TransformerBridge.boot_native(dict(config), device="cpu")


def load_bridge(bridge: Any, state: State) -> None:
    """A bridge has several names for a tensor, so its own strict loading does the checking."""
    from transformer_lens.utilities.tl_checkpoint_conversion import convert_tl_checkpoint

    try:
        if "embed.W_E" in state:
            state = convert_tl_checkpoint(state, bridge.cfg)
        bridge.load_state_dict(state, strict=True)
    except (RuntimeError, ValueError) as error:
        raise Fault(f"it doesn't fit the model: {' '.join(str(error).split())[:300]}") from error
