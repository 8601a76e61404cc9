"""`probekit.capture` for a live TransformerLens model, or any module that reads tokens."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import nn

from probekit.adapter import Batch
from probekit.config.sites import check_site
from probekit.errors import ProbekitError

from ..language.batches import padded
from ..language.tokenizer import check_known
from .lens import is_bridge
from .model import TextModule, candidates


def capture(model: Any, texts: Sequence[str], site: str, tokenizer: Any) -> Iterator[Batch] | None:
    if not isinstance(model, nn.Module):
        return None
    check_site(site, candidates(model), ())
    if tokenizer is not None:
        check_known("\n".join(texts), tokenizer, "the texts")
        tokens = tokenizer(texts, verbose=False)["input_ids"]
    elif is_bridge(model) and model.tokenizer is not None:
        # As `run_with_cache` would, with the start token if the bridge is set to add one.
        bridge: Any = model
        tokens = [bridge.to_tokens(text, truncate=False)[0].tolist() for text in texts]
    else:
        raise ProbekitError("this model has no tokenizer; pass tokenizer=")
    return TextModule(model).activations([site], padded(tokens))
