"""The hook interface on a transformers model that is in memory."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel
from transformers.models.auto import modeling_auto

from probekit.adapter import Inputs
from probekit.config.sites import check_site
from probekit.errors import ProbekitError
from probekit.hooks import Tap

from ..language.evaluation import Evaluator, Objective
from ..language.model import LanguageModel
from .sites import Sites


def objective_of(model: PreTrainedModel) -> Objective | None:
    name = type(model).__name__
    if model.config.is_encoder_decoder:
        return "seq2seq" if model.can_generate() else None
    if name in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES.values():
        return "masked"
    is_causal = name in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()
    return "causal" if is_causal or name.endswith("ForCausalLM") else None


def longest_input(model: PreTrainedModel) -> int | None:
    longest = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 0
    # RoBERTa counts positions from past its padding token.
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    unused = 0 if getattr(table, "padding_idx", None) is None else table.padding_idx + 1  # type: ignore[union-attr]
    return longest - unused if longest > 0 else None


def check_reads_text(model: PreTrainedModel) -> None:
    if "input_ids" not in inspect.signature(model.forward).parameters:
        raise ProbekitError(
            f"{type(model).__name__} doesn't read text; use model.factory and model.data for it"
        )


class HuggingFaceModel(LanguageModel):
    module: PreTrainedModel

    def __init__(
        self, module: PreTrainedModel, sites: Sites, evaluator: Evaluator | None = None
    ) -> None:
        self.module, self.sites, self.evaluator = module, sites, evaluator

    def tap(self, site: str) -> Tap:
        if (place := self.sites.place(site)) is None:
            check_site(site, self.sites.named, self.sites.module_paths)
        assert place is not None
        return place.tap(self.module)

    def forward(self, inputs: Inputs, targets: Inputs | None = None, **options: Any) -> Any:
        """An encoder-decoder is teacher-forced on `targets`, or else on the inputs themselves."""
        config, device = self.module.config, self.module.device
        given = {"input_ids": inputs.tokens, "attention_mask": inputs.mask.long()}
        if config.is_encoder_decoder:
            starts = (
                getattr(config, name, None) for name in ("decoder_start_token_id", "pad_token_id")
            )
            start = next((token for token in starts if token is not None), 0)
            tokens, mask = targets or inputs
            given["decoder_input_ids"] = F.pad(tokens[:, :-1], (1, 0), value=start)
            given["decoder_attention_mask"] = mask.long()
        options |= {"use_cache": False} if hasattr(config, "use_cache") else {}
        return self.module(**{name: tensor.to(device) for name, tensor in given.items()}, **options)

    def logits(self, inputs: Inputs, targets: Inputs | None = None) -> Tensor:
        logits: Tensor = self.forward(inputs, targets)[0]
        return logits

    @torch.no_grad()
    def attention(self, inputs: Inputs) -> Iterator[Tensor]:
        """Of an encoder-decoder, the encoder's. A sequence at a time, since patterns are large."""
        fused = self.module.config._attn_implementation
        self.module.set_attn_implementation("eager")
        try:
            for tokens, mask in zip(*(part.split(1) for part in inputs), strict=True):
                output = self.forward(
                    Inputs(tokens, mask), output_attentions=True, return_dict=True
                )
                patterns = output.get("attentions") or output.get("encoder_attentions")
                if not patterns:
                    raise ProbekitError(
                        "this model gives no attention patterns; drop the signals that read them"
                    )
                yield (
                    torch.cat([each for each in patterns if each is not None], dim=1).float().cpu()
                )
        finally:
            self.module.set_attn_implementation(fused)
