"""`probekit.capture` for a Hub id, a folder or a live transformers model."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from probekit.adapter import Batch, Inputs
from probekit.errors import ProbekitError
from probekit.hooks import check_site

from .model import HuggingFaceModel, check_fits, module_paths, named_taps
from .source import Source


def _padded(texts: Sequence[str], tokenizer: Any) -> Inputs:
    """Padded here, so that the tokenizer needs no padding token and stays as it is."""
    rows = [
        torch.tensor(ids, dtype=torch.long) for ids in tokenizer(texts, verbose=False)["input_ids"]
    ]
    tokens, lengths = pad_sequence(rows, batch_first=True), torch.tensor([len(row) for row in rows])
    if not lengths.any():
        raise ProbekitError("the texts have no tokens")
    return Inputs(tokens, torch.arange(tokens.shape[1]) < lengths[:, None])


def capture(
    model: Any, texts: Sequence[str], site: str, tokenizer: Any, device: torch.device
) -> Iterator[Batch] | None:
    if isinstance(model, str | os.PathLike):
        source = Source(os.fspath(model))
        shape = source.skeleton
    elif isinstance(model, PreTrainedModel):
        source, shape = None, model
        if tokenizer is None and not model.name_or_path:
            raise ProbekitError("this model wasn't loaded beside a tokenizer; pass tokenizer=")
    else:
        return None
    check_site(site, named_taps(shape), module_paths(shape))
    if tokenizer is None:
        tokenizer = (source or Source(str(shape.name_or_path))).tokenizer
    inputs = _padded(texts, tokenizer)
    check_fits(shape, inputs)
    return HuggingFaceModel(source.load(device) if source else shape).activations([site], inputs)
