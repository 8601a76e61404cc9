"""Makes TransformerLens 4's own model compute what its older `HookedTransformer` did.

Version 4 takes the older settings, and its model then ignores many of them. Those that can be
reproduced are applied here, as versions 2.16 and 3.9 define them. The rest are refused.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch

from probekit.errors import Fault, ProbekitError

from ..state_dicts import State

MARK = "embed.W_E"
"""A name that only a `HookedTransformer`'s state dict has."""
# Each setting with the value at which it changes nothing.
REPRODUCED = {
    "parallel_attn_mlp": False,
    "use_local_attn": False,
    "use_attn_scale": True,
    "scale_attn_by_inverse_layer_idx": False,
}
REFUSED = {
    **dict.fromkeys(
        ("use_qk_norm", "post_embedding_ln", "use_normalization_before_and_after"), False
    ),
    **dict.fromkeys(("use_NTK_by_parts_rope", "use_yarn_rope", "use_dynamic_ntk_rope"), False),
    **dict.fromkeys(("use_logn_attn", "use_attention_sinks", "load_in_4bit"), False),
    **dict.fromkeys(("num_experts", "clip_qkv", "rotary_base_local", "quantization_method"), None),
    **dict.fromkeys(("per_layer_head_dim", "per_layer_num_key_value_heads"), None),
    "scale_embedding": False,
    "rotary_scaling_factor": 1,
}
# Tables that follow from the settings.
ROTARY_TABLES = (".rotary_sin", ".rotary_cos")


def _changed(settings: Mapping[str, Any], neutral: Mapping[str, Any]) -> list[str]:
    return [name for name, value in neutral.items() if settings.get(name) not in (None, value)]


def check_settings(settings: Mapping[str, Any]) -> None:
    for name in _changed(settings, REFUSED):
        raise ProbekitError(
            f"TransformerLens 4 builds no model with {name}={settings[name]}, and would ignore it; "
            "name a function that builds the model in model.factory"
        )
    kinds = settings.get("attn_types") or ()
    if settings.get("use_local_attn") and not (
        settings.get("window_size")
        and len(kinds) >= settings["n_layers"]
        and set(kinds) <= {"local", "global"}
    ):
        raise ProbekitError(
            "use_local_attn needs window_size, and local or global for each layer in attn_types"
        )


def _paired(cfg: Any, state: State) -> State:
    """Version 4 rotates adjacent dimensions of a head together, and not those half apart."""
    size = cfg.rotary_dim or cfg.d_head
    order = torch.cat([torch.arange(size).view(2, -1).T.flatten(), torch.arange(size, cfg.d_head)])
    return {
        name: x[..., order] if name.endswith(("_Q", "_K")) and x.shape[-1] == cfg.d_head else x
        for name, x in state.items()
    }


def converted(cfg: Any, state: State) -> State:
    from transformer_lens.utilities.tl_checkpoint_conversion import convert_tl_checkpoint

    if cfg.positional_embedding_type == "rotary":
        state = {name: x for name, x in state.items() if not name.endswith(ROTARY_TABLES)}
        state = state if cfg.rotary_adjacent_pairs else _paired(cfg, state)
    return convert_tl_checkpoint(state, cfg)


def _make_parallel(block: Any) -> None:
    """The MLP reads the stream as attention did, before attention adds to it."""
    kept: dict[str, Any] = {}
    block.ln1.register_forward_pre_hook(lambda _, inputs: kept.update(stream=inputs))
    block.ln2.register_forward_pre_hook(lambda *_: kept.pop("stream"))


def reproduce(bridge: Any) -> None:
    cfg = bridge.cfg
    for layer, block in enumerate(bridge.blocks):
        attention = block.attn.original_component
        scale = cfg.attn_scale if cfg.attn_scale > 0 else math.sqrt(cfg.d_head)
        attention.scale = scale if cfg.use_attn_scale else 1.0
        if cfg.scale_attn_by_inverse_layer_idx:
            attention.scale *= layer + 1
        if cfg.use_local_attn and cfg.attn_types[layer] == "local":
            attention.causal_mask |= torch.ones_like(attention.causal_mask).tril(-cfg.window_size)
        if cfg.parallel_attn_mlp and not cfg.attn_only:
            _make_parallel(block)


def check_unambiguous(cfg: Any) -> None:
    """For a state dict with version 4's names, which may have been trained so or converted."""
    for name in _changed(vars(cfg), REPRODUCED):
        raise Fault(
            f"it was saved by TransformerLens 4, which ignores {name}={getattr(cfg, name)}; "
            "remove that setting if version 4 trained it, or else use the unconverted checkpoints"
        )
