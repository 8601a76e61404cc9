"""The hook interface on a transformers model that is in memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from transformers import PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from probekit.adapter import Batch, Inputs
from probekit.errors import ProbekitError
from probekit.hooks import Tap, read_sites

BATCH_TOKENS = 1024


def named_taps(model: PreTrainedModel) -> dict[str, Tap]:
    """The residual stream around each block. The last block's is before the final norm."""
    if model.config.is_encoder_decoder:
        raise ProbekitError(
            f"{type(model).__name__} is an encoder-decoder, which probekit can't read"
        )
    depth = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    stacks = [m for m in model.modules() if isinstance(m, nn.ModuleList) and len(m) == depth]
    # A list inside a block, of experts say, is harmless. A second stack would make names a guess.
    inner = set(stacks[0].modules()) if stacks else set()
    if not stacks or not inner.issuperset(stacks):
        return {}
    return {
        f"blocks.{index}.hook_resid_{place}": Tap(block, reads_input=place == "pre")
        for index, block in enumerate(stacks[0])
        for place in ("pre", "post")
    }


def module_paths(model: PreTrainedModel) -> list[str]:
    return [name for name, m in model.named_modules() if name and not isinstance(m, nn.ModuleList)]


def predicts_next_token(model: PreTrainedModel) -> bool:
    return type(model).__name__ in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()


def check_fits(model: PreTrainedModel, inputs: Inputs) -> None:
    config, length = model.config.get_text_config(), inputs.tokens.shape[1]
    longest = getattr(config, "max_position_embeddings", None)
    if longest and 0 < longest < length:
        raise ProbekitError(f"a sequence has {length:,} tokens, but the model takes {longest:,}")
    if inputs.tokens.max() >= config.vocab_size:
        raise ProbekitError(f"the tokenizer gives tokens beyond the model's {config.vocab_size:,}")


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """Turns dropout off, and puts each module's own mode back afterwards."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


def _batches(inputs: Inputs) -> Iterator[Inputs]:
    """Consecutive sequences, cut to the longest among them. Padding is on the right."""
    lengths, start, longest = inputs.mask.sum(1).tolist(), 0, 0
    for stop, length in enumerate(lengths, start=1):
        longest = max(longest, length)
        if stop == len(lengths) or (stop + 1 - start) * max(longest, lengths[stop]) > BATCH_TOKENS:
            if longest:
                yield Inputs(*(part[start:stop, :longest] for part in inputs))
            start, longest = stop, 0


class HuggingFaceModel:
    def __init__(self, module: PreTrainedModel, scored: Inputs | None = None) -> None:
        self.module, self.scored = module, scored

    def _forward(self, batch: Inputs) -> Any:
        tokens, mask = (part.to(self.module.device) for part in batch)
        no_cache = {"use_cache": False} if hasattr(self.module.config, "use_cache") else {}
        with _evaluating(self.module):
            return self.module(input_ids=tokens, attention_mask=mask.long(), **no_cache)

    def activations(self, sites: Sequence[str], inputs: Inputs) -> Iterator[Batch]:
        named = named_taps(self.module)
        taps = {site: named.get(site) or Tap(self.module.get_submodule(site)) for site in sites}
        for batch in _batches(inputs):
            yield Batch(read_sites(taps, partial(self._forward, batch)), batch.mask)

    @torch.no_grad()
    def capabilities(self) -> dict[str, float]:
        if self.scored is None:
            return {}
        losses: list[torch.Tensor] = []
        hits = []
        for batch in _batches(self.scored):
            logits, following = self._forward(batch).logits[:, :-1].cpu(), batch.tokens[:, 1:]
            losses += map(F.cross_entropy, logits, following)
            hits.append(logits.argmax(-1) == following)
        return {
            "next_token_acc": torch.cat(hits).double().mean().item(),
            "loss": torch.stack(losses).double().mean().item(),
        }
