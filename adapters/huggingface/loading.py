"""Builds and loads a transformers model. No tensor is ever left at a random value."""

import copy
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.utils import logging

from probekit.errors import Fault, ProbekitError, blaming

from ..state_dicts import read_state
from .snapshot import CODE, CONFIG, LORA_CONFIG, Snapshot

REMOTE_CLASSES = (
    "AutoModelForCausalLM",
    "AutoModelForSeq2SeqLM",
    "AutoModelForMaskedLM",
    "AutoModel",
)
HEADS = ("score.weight", "classifier.weight", "classifier.out_proj.weight")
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
        if (
            given.get("auto_map")
            and not trusted
            and given.get("model_type") not in transformers.CONFIG_MAPPING
        ):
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
    with torch.device("meta"), blaming("can't build the model", Fault), quietly():
        model: PreTrainedModel
        if remote := _remote_class(config, trusted):
            model = remote.from_config(config, trust_remote_code=True, dtype=torch.float32)
        elif lora_task in LORA_CLASSES:
            model = getattr(transformers, LORA_CLASSES[lora_task]).from_config(
                config, trust_remote_code=False, dtype=torch.float32
            )
        elif isinstance(saved, type) and issubclass(saved, PreTrainedModel):
            model = saved(config)
        # FSDP saves `FSDPLlamaForCausalLM`, which is no class, but still says which head it has.
        elif auto := getattr(transformers, f"AutoModelFor{name.rpartition('For')[2]}", None):
            model = auto.from_config(config, trust_remote_code=False, dtype=torch.float32)
        else:
            model = transformers.AutoModel.from_config(
                config, trust_remote_code=False, dtype=torch.float32
            )
    return model


def _check_whole(absent: list[str]) -> None:
    if absent:
        raise Fault(
            f"{len(absent):,} of its tensors, such as {min(absent)}, are missing, renamed or of "
            "the wrong shape, and would be random"
        )


def _load(
    kind: type[PreTrainedModel], config: PreTrainedConfig, folder: Path
) -> tuple[PreTrainedModel, list[str]]:
    """In float32: bfloat16 has a median error of 7.5% in Pythia-410M's layer 20."""
    with blaming("can't read the weights, which may be cut short", Fault), quietly():
        read: Any = kind.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    model, found = read
    return model, [*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])]


def load_model(
    kind: type[PreTrainedModel], config: PreTrainedConfig, folder: Path
) -> PreTrainedModel:
    model, absent = _load(kind, config, folder)
    _check_whole(absent)
    return model


def read_lora_config(snapshot: Snapshot) -> dict[str, Any]:
    folder = snapshot.folder_with([LORA_CONFIG])
    with blaming(f"can't read {LORA_CONFIG}", Fault):
        config = dict(json.loads((folder / LORA_CONFIG).read_bytes()))
    # PEFT imports whatever module `megatron_core` names.
    if config.get("peft_type") != "LORA" or config.get("megatron_config"):
        raise Fault(f"it is a {config.get('peft_type')} adapter, and only plain LoRA is read")
    return config


def load_lora(
    kind: type[PreTrainedModel], config: PreTrainedConfig, base: Path, weights: Path
) -> PreTrainedModel:
    """Merged into its base model, so that it has that model's sites."""
    try:
        import peft
    except ImportError:
        raise ProbekitError("LoRA checkpoints need PEFT: pip install peft") from None
    saved, config = read_state(weights), copy.deepcopy(config)
    # The adapter may bring a new head or a larger vocabulary, which only its tensors show.
    rows = {
        name.removeprefix("base_model.model.").replace(".base_layer", ""): len(t)
        for name, t in saved.items()
        if t.ndim
    }
    for head in rows.keys() & set(HEADS):
        config.num_labels = rows[head]
    model, absent = _load(kind, config, base)
    table = next(n for n, m in model.named_modules() if m is model.get_input_embeddings())
    if tokens := rows.get(f"{table}.weight"):
        model.resize_token_embeddings(tokens, mean_resizing=False)
    with blaming("can't apply the LoRA weights", Fault), warnings.catch_warnings(), quietly():
        warnings.simplefilter("ignore")
        adapted = peft.PeftModel.from_pretrained(model, str(weights.parent), torch_device="cpu")
        needed = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
        # A new head is missing from the base, and saved with the adapter.
        absent = [name for name in absent if f"base_model.model.{name}" not in saved]
        _check_whole(absent + [name for name in needed if name not in saved])
        merged: PreTrainedModel = adapted.merge_and_unload()
    return merged
