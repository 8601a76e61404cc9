"""`probekit.capture` for a Hub id, a folder or a live transformers model."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import PreTrainedModel

from probekit.adapter import Batch
from probekit.errors import ProbekitError, at

from ..language.batches import padded
from ..language.tokenizer import check_known, load_tokenizer
from .checkpoints import Snapshots, single_snapshot
from .model import HuggingFaceModel, check_reads_text, longest_input
from .series import CheckpointSeries
from .settings import HuggingFaceSettings
from .sites import Sites


def capture(
    model: Any, texts: Sequence[str], site: str, tokenizer: Any, device: torch.device
) -> Iterator[Batch] | None:
    series = None
    if isinstance(model, str | os.PathLike):
        ref = os.fspath(model)
        found = Snapshots(ref, {0: single_snapshot(ref)})
        series = CheckpointSeries(found, HuggingFaceSettings(ref=ref), None)
        model, tokenizer = series.skeleton, series.tokenizer if tokenizer is None else tokenizer
    # PEFT wraps the model, whose own layers hold the adapters.
    model = model.get_base_model() if hasattr(model, "get_base_model") else model
    if not isinstance(model, PreTrainedModel):
        return None
    check_reads_text(model)
    sites = Sites(model)
    HuggingFaceModel(model, sites).tap(site)
    if tokenizer is None:
        if not model.name_or_path:
            raise ProbekitError("this model wasn't loaded beside a tokenizer; pass tokenizer=")
        with at(f"{model.name_or_path} (or pass tokenizer=)"):
            tokenizer = load_tokenizer(model.name_or_path)
    check_known("\n".join(texts), tokenizer, "the texts")
    # Padded here, so that the tokenizer needs no padding token, and its padding side is moot.
    inputs = padded(tokenizer(texts, verbose=False)["input_ids"])
    longest, vocabulary = longest_input(model), model.config.get_text_config().vocab_size
    if longest and (length := inputs.tokens.shape[1]) > longest:
        raise ProbekitError(f"a sequence has {length:,} tokens, but the model takes {longest:,}")
    if inputs.tokens.max() >= vocabulary:
        raise ProbekitError(f"the tokenizer gives tokens beyond the model's {vocabulary:,}")
    if series is not None:
        loaded: Any = series.load(0)
        model = loaded.to(device)
    return HuggingFaceModel(model, sites).activations([site], inputs)
