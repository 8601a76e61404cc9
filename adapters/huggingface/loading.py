"""Builds and loads a transformers model. No tensor is ever left at a random value."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import torch
import transformers
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.utils import logging

from probekit.errors import Fault, blaming

from ..state_dicts import State, read_state, renamed_for
from .snapshot import CODE, CONFIG, Snapshot

REMOTE_CLASSES = (
    "AutoModelForCausalLM",
    "AutoModelForSeq2SeqLM",
    "AutoModelForMaskedLM",
    "AutoModel",
)
LORA_CLASSES = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
}


@contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' bars and reports, which would come for every checkpoint."""
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def read_config(snapshot: Snapshot, trusted: bool) -> PreTrainedConfig:
    if CONFIG not in snapshot.sizes:
        raise Fault("it has no config.json")
    folder = snapshot.folder_with(snapshot.matching([CONFIG, *(CODE if trusted else ())]))
    with blaming("can't read the configuration", Fault), quietly():
        given = json.loads((folder / CONFIG).read_bytes())
        is_untrusted = given.get("auto_map") and not trusted
        if is_untrusted and given.get("model_type") not in transformers.CONFIG_MAPPING:
            raise Fault(
                "it needs its own custom code; to run that, set model.trust_remote_code=true"
            )
        config: PreTrainedConfig = transformers.AutoConfig.from_pretrained(
            folder, trust_remote_code=trusted
        )
    # A name like `someone/kernel` here would be fetched and run.
    if "/" in str(config._attn_implementation) and not trusted:
        config._attn_implementation = None
    return config


def _remote_class(config: PreTrainedConfig, trusted: bool) -> Any:
    offered = getattr(config, "auto_map", None) or {} if trusted else {}
    return next((getattr(transformers, name) for name in REMOTE_CLASSES if name in offered), None)


def skeleton_of(
    config: PreTrainedConfig, trusted: bool, lora_task: str | None = None
) -> PreTrainedModel:
    """The saved class, with no weights. A LoRA's task decides its base model's head."""
    name = (config.architectures or [""])[0]
    saved: Any = getattr(transformers, name, None)
    remote = _remote_class(config, trusted)
    # FSDP saves `FSDPLlamaForCausalLM`, which is no class, but still says which head it has.
    auto = LORA_CLASSES.get(lora_task or "", f"AutoModelFor{name.rpartition('For')[2]}")
    is_known = isinstance(saved, type) and issubclass(saved, PreTrainedModel)
    with torch.device("meta"), blaming("can't build the model", Fault), quietly():
        if is_known and not remote and lora_task not in LORA_CLASSES:
            return cast(PreTrainedModel, saved(config))
        kind = remote or getattr(transformers, auto, transformers.AutoModel)
        model = kind.from_config(config, trust_remote_code=bool(remote), dtype=torch.float32)
    return cast(PreTrainedModel, model)


def check_whole(absent: list[str]) -> None:
    if absent:
        raise Fault(
            f"{len(absent):,} of its tensors, such as {min(absent)}, are missing, renamed or of "
            "the wrong shape, and would be random"
        )


def load_parts(
    kind: type[PreTrainedModel], config: PreTrainedConfig, source: Path | State
) -> tuple[PreTrainedModel, list[str]]:
    """The model, and the tensors that `source` lacks.

    In float32: bfloat16 has a median error of 7.5% in Pythia-410M's layer 20.
    """
    folder, state = (source, None) if isinstance(source, Path) else (None, source)
    with blaming("can't read the weights, which may be cut short", Fault), quietly():
        read: Any = kind.from_pretrained(
            folder,
            config=config,
            state_dict=state,
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    model, found = read
    return model, [*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])]


def load_model(
    skeleton: PreTrainedModel, config: PreTrainedConfig, folder: Path, shards: Iterable[str]
) -> PreTrainedModel:
    model, absent = load_parts(type(skeleton), config, folder)
    if absent:
        # It may have been saved from inside a wrapper, such as that of `torch.compile`.
        del model
        state = {k: v for shard in shards for k, v in read_state(folder / shard).items()}
        model, absent = load_parts(
            type(skeleton), config, renamed_for(skeleton.state_dict(), state)
        )
    check_whole(absent)
    return model
