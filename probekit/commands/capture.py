"""`probekit.capture`: activations for some texts, with no recipe and no store."""

from collections.abc import Iterable
from typing import Any, get_args

import torch

from probekit.adapter import adapter_names, find_adapter
from probekit.config.probe import Pooling
from probekit.errors import ProbekitError, suggestion
from probekit.execution.device import choose_device
from probekit.stages.samples import pool


def capture(
    model: Any,
    texts: str | Iterable[str],
    site: str,
    *,
    tokenizer: Any = None,
    pooling: Pooling = "token",
    drop_sinks: bool = False,
    device: str | torch.device = "auto",
) -> torch.Tensor:
    """A (tokens, width) float32 tensor: each text's tokens in turn, without padding.

    `model` is a Hub id, a folder or a live model. A live model runs on its own device and in its
    own precision, and is left as it was; pass its `tokenizer` unless it was loaded beside one.
    With `pooling` of `mean`, `max` or `last`, there is a row for each text instead.
    `drop_sinks` leaves out first positions and other attention sinks, as the default probe does.
    """
    texts = [texts] if isinstance(texts, str) else list(texts)
    if not texts or not all(isinstance(text, str) for text in texts):
        raise ProbekitError("capture needs at least one text, and each must be a string")
    if pooling not in get_args(Pooling):
        raise ProbekitError(f'no pooling "{pooling}"; {suggestion(pooling, get_args(Pooling))}')
    for name in adapter_names():
        read = find_adapter(name).capture
        batches = read(model, texts, site, tokenizer, choose_device(device)) if read else None
        if batches is not None:
            pooled = (pool(batch, site, pooling, drop_sinks) for batch in batches)
            return torch.cat([rows[~sinks] if sinks.any() else rows for rows, sinks in pooled])
    raise ProbekitError(f"no adapter reads text with a {type(model).__name__}")
