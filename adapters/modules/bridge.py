"""TransformerLens's own models: from a configuration, and state dicts of any version."""

import json
from pathlib import Path
from typing import Any

from torch import nn

from probekit.errors import Fault, at, blaming

from ..state_dicts import State, renamed_for
from . import hooked_transformer
from .settings import LensSettings

VERSION = 2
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
    from transformer_lens.config import TransformerBridgeConfig
    from transformer_lens.model_bridge import TransformerBridge

    with blaming("model.config: TransformerLens can't build this"), at("model.config"):
        hooked_transformer.check_settings(config)
        cfg: Any = TransformerBridgeConfig.from_dict(config)
        # The model reads this one, though `from_dict` drops it.
        cfg.rope_scaling = config.get("rope_scaling")
        return TransformerBridge.boot_native(cfg, device="cpu")


def _is_native(bridge: Any) -> bool:
    return type(bridge.original_model).__name__ == "NativeModel"


def absent_sites(bridge: Any) -> tuple[str, ...]:
    """The ends of the names of hook points that the model has only in name."""
    return (".hook_resid_mid",) if _is_native(bridge) and bridge.cfg.parallel_attn_mlp else ()


def load_bridge(bridge: Any, state: State, prefix: str | None = None) -> None:
    """A bridge has several names for a tensor, so its own strict loading does the checking."""
    state = renamed_for({hooked_transformer.MARK, *bridge.state_dict()}, state, prefix)
    is_older = hooked_transformer.MARK in state
    try:
        state = hooked_transformer.converted(bridge.cfg, state) if is_older else state
        bridge.load_state_dict(state, strict=True)
    except (RuntimeError, ValueError) as error:
        raise Fault(f"it doesn't fit the model: {' '.join(str(error).split())[:300]}") from error
    if not _is_native(bridge):
        return
    if is_older:
        hooked_transformer.check_settings(vars(bridge.cfg))
        hooked_transformer.reproduce(bridge)
    else:
        hooked_transformer.check_unambiguous(bridge.cfg)
    # The bridge holds `b_U` as a buffer, which would leave it out of the weights and their norm.
    head = bridge.unembed.original_component
    head.bias = nn.Parameter(head.bias)
