"""Where TransformerLens's site names are in a transformers model, which is never changed.

The residual stream is found from the model's structure, so it works for any stack of blocks. The
sites inside a block come from TransformerLens's own table of architectures.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.models.auto import modeling_auto

from probekit.hooks import Tap

INNER_SITES = (
    "hook_attn_out",
    "hook_cross_attn_out",
    "hook_resid_mid",
    "mlp.hook_pre",
    "mlp.hook_post",
    "hook_mlp_out",
)
# A bare or fine-tuned model has the blocks of its language model, which is what the table lists.
LANGUAGE_MODELS = (
    modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
)


class SitePath(NamedTuple):
    """A `Tap` by the paths of its modules, so that it holds for every checkpoint."""

    path: str
    reads_input: bool = False
    unless_after: str | None = None
    width: int = 0

    def tap(self, model: nn.Module) -> Tap:
        other = None if self.unless_after is None else model.get_submodule(self.unless_after)
        return Tap(model.get_submodule(self.path), self.reads_input, other)


def _stacks(model: PreTrainedModel) -> dict[str, str]:
    """The path of each list of blocks: the largest list in the encoder, and in the decoder."""
    parts: dict[str, Any] = {"blocks": model}
    if model.config.is_encoder_decoder:
        parts = {"encoder_blocks": model.get_encoder(), "decoder_blocks": model.get_decoder()}
    elif model.config.get_text_config() is not model.config:
        parts = {"blocks": model.get_decoder()}
    depth = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    paths, found = {module: path for path, module in model.named_modules()}, {}
    for name, part in parts.items():
        lists = [m for m in part.modules() if isinstance(m, nn.ModuleList) and len(m)]
        lists = [m for m in lists if len(parts) > 1 or len(m) == depth]
        # A list inside a block, of experts say, is harmless. A second stack would be a guess.
        if lists and set(lists[0].modules()).issuperset(lists):
            found[name] = paths[lists[0]]
    return found


def _component_mapping(model: PreTrainedModel) -> dict[str, Any]:
    from transformer_lens.factories.architecture_adapter_factory import (
        SUPPORTED_ARCHITECTURES,
        ArchitectureAdapterFactory,
    )
    from transformer_lens.model_bridge.sources._bridge_builder import build_bridge_config_from_hf

    config = model.config
    names = [type(model).__name__, *(each.get(config.model_type) for each in LANGUAGE_MODELS)]
    for name in names:
        if name in SUPPORTED_ARCHITECTURES:
            described = build_bridge_config_from_hf(config, name, name, torch.float32)
            adapter = ArchitectureAdapterFactory.select_architecture_adapter(described)
            return dict(adapter.component_mapping or {})
    return {}


def _resolve_alias(block: Any, alias: object) -> tuple[str, bool] | None:
    """From an alias like `mlp.out.hook_in` to a path in the block, and whether it is an input."""
    *keys, end = str(alias).split(".")
    names = []
    for key in keys:
        if (block := block.submodules.get(key)) is None:
            return None
        names += [block.name] if block.name else []
    return (".".join(names), end == "hook_in") if names and end in ("hook_in", "hook_out") else None


def _inner_paths(block: Any) -> Iterator[tuple[str, SitePath]]:
    aliases = dict(block.hook_aliases)
    if (mlp := block.submodules.get("mlp")) is not None:
        aliases |= {f"mlp.{name}": f"mlp.{alias}" for name, alias in mlp.hook_aliases.items()}
    attention, norm = _resolve_alias(block, "attn.hook_out"), _resolve_alias(block, "ln1.hook_out")
    # BERT's attention module goes on to add the residual and normalise.
    if attention and norm and norm[0].startswith(f"{attention[0]}."):
        aliases["hook_attn_out"] = "attn.o.hook_out"
    first = _resolve_alias(block, "mlp.in.hook_in")
    for site in INNER_SITES:
        if not (found := _resolve_alias(block, aliases.get(site))):
            continue
        if site != "hook_resid_mid":
            yield site, SitePath(*found)
        elif first and "cross_attn" not in block.submodules:
            # Where the norm comes after the MLP, the stream between the two halves is its input.
            yield site, SitePath(*found, unless_after=first[0])


class Sites:
    def __init__(self, model: PreTrainedModel) -> None:
        self._model, self._stacks = model, _stacks(model)
        self._modules = dict(model.named_modules())
        self._width = getattr(model.config.get_text_config(), "hidden_size", 0)

    def _blocks(self) -> Iterator[tuple[str, str, str]]:
        """Each block's stack, site prefix and path."""
        for stack, path in self._stacks.items():
            for index, (name, _) in enumerate(self._modules[path].named_children()):
                yield stack, f"{stack}.{index}", f"{path}.{name}"

    @cached_property
    def residual(self) -> dict[str, SitePath]:
        """Around each block. The last block's is before the final norm."""
        return {
            f"{prefix}.hook_resid_{end}": SitePath(path, end == "pre", width=self._width)
            for _, prefix, path in self._blocks()
            for end in ("pre", "post")
        }

    def _in_block(self, site: str, inner: SitePath, block: str) -> SitePath | None:
        path, other = (each and f"{block}.{each}" for each in (inner.path, inner.unless_after))
        if (module := self._modules.get(path or "")) is None:
            return None
        # `nx` and `nf` are the sizes of GPT-2's own linear layer.
        sizes = ("in_features", "nx") if inner.reads_input else ("out_features", "nf")
        width = next((getattr(module, size) for size in sizes if hasattr(module, size)), None)
        width = width if site.startswith("mlp.") else self._width
        other = other if other in self._modules else None
        return SitePath(str(path), inner.reads_input, other, width) if width else None

    @cached_property
    def named(self) -> dict[str, SitePath]:
        """In the order of the forward pass."""
        table, found = _component_mapping(self._model), dict[str, SitePath]()
        inner = {
            stack: list(_inner_paths(table[stack])) if stack in table else []
            for stack in self._stacks
        }
        for stack, prefix, path in self._blocks():
            own = {
                site: placed
                for site, place in inner[stack]
                if (placed := self._in_block(site, place, path))
            }
            # A fused gate and up-projection is not the pre-activation.
            pre, post = own.get("mlp.hook_pre"), own.get("mlp.hook_post")
            if pre and not (post and post.width == pre.width):
                del own["mlp.hook_pre"]
            first, last = (f"{prefix}.hook_resid_{end}" for end in ("pre", "post"))
            found |= {first: self.residual[first]} | {f"{prefix}.{k}": v for k, v in own.items()}
            found[last] = self.residual[last]
        return found

    @cached_property
    def module_paths(self) -> list[str]:
        return [
            path for path, m in self._modules.items() if path and not isinstance(m, nn.ModuleList)
        ]

    def place(self, site: str) -> SitePath | None:
        """Only a site inside a block needs TransformerLens, which takes seconds to import."""
        if site in self.residual:
            return self.residual[site]
        return SitePath(site) if site in self.module_paths else self.named.get(site)
