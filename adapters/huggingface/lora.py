"""A LoRA checkpoint, merged into its base model so that it has that model's sites.

The merged model is held to PEFT's own, unmerged output, whatever the adapter's options.
"""

import copy
import dataclasses
import json
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from probekit.errors import Fault, ProbekitError, blaming

from ..state_dicts import WRAPPERS, read_state, without
from .loading import check_whole, load_parts, quietly, skeleton_of
from .snapshot import LORA_CONFIG, Snapshot

VERSION = 2
HEADS = ("score.weight", "classifier.weight", "classifier.out_proj.weight")
# These change the base model's weights by the training data, which the adapter doesn't record.
STARTS_FROM_DATA = ("lora_ga", "corda", "astra")
TRIAL_TOKENS = 8
# Of the largest output. Rounding gives about a thousandth of this.
MERGE_TOLERANCE = 2e-3


def _peft() -> Any:
    try:
        import peft
    except ImportError:
        raise ProbekitError("LoRA checkpoints need PEFT: pip install peft") from None
    return peft


def read_lora_config(snapshot: Snapshot) -> dict[str, Any]:
    folder = snapshot.folder_with([LORA_CONFIG])
    with blaming(f"can't read {LORA_CONFIG}", Fault):
        config = dict(json.loads((folder / LORA_CONFIG).read_bytes()))
    # PEFT imports whatever module `megatron_core` names.
    if config.get("peft_type") != "LORA" or config.get("megatron_config"):
        raise Fault(f"it is a {config.get('peft_type')} adapter, and only plain LoRA is read")
    if (start := config.get("init_lora_weights")) in STARTS_FROM_DATA:
        raise Fault(
            f"its init_lora_weights={start} changed the base model; save it as a plain LoRA, "
            "with PEFT's path_initial_model_for_weight_conversion"
        )
    return config


def _check_known(lora: dict[str, Any]) -> None:
    """PEFT drops the settings of its later versions, with only a warning."""
    known = {field.name for field in dataclasses.fields(_peft().LoraConfig)}
    if unknown := [key for key, value in lora.items() if value and key not in known]:
        raise Fault(
            f"this version of PEFT doesn't know its setting {unknown[0]}; run pip install -U peft, "
            f"or remove it from {LORA_CONFIG} if it doesn't change the model"
        )


def lora_skeleton(config: PreTrainedConfig, trusted: bool, lora: dict[str, Any]) -> PreTrainedModel:
    skeleton = skeleton_of(copy.deepcopy(config), trusted, lora.get("task_type"))
    if layers := lora.get("layer_replication"):
        with blaming("can't apply its layer_replication", Fault):
            _peft().tuners.tuners_utils.replicate_layers(skeleton, layers)
    return skeleton


def _untie(model: torch.nn.Module) -> None:
    """Merging writes into a layer's weights, which a tied head or a replicated layer shares."""
    uses = Counter(each.data_ptr() for _, each in model.named_parameters(remove_duplicate=False))
    for layer in model.modules():
        if isinstance(layer, _peft().tuners.tuners_utils.BaseTunerLayer):
            base = layer.get_base_layer()
            for name, weight in list(base.named_parameters(recurse=False)):
                if uses[weight.data_ptr()] > 1:
                    setattr(base, name, torch.nn.Parameter(weight.detach().clone(), False))


@torch.no_grad()
def _trial_output(model: PreTrainedModel) -> torch.Tensor:
    last = model.config.get_text_config().vocab_size - 1
    given = {"input_ids": torch.linspace(0, last, TRIAL_TOKENS).long()[None]}
    if model.config.is_encoder_decoder:
        given["decoder_input_ids"] = given["input_ids"]
    cache = {"use_cache": False} if hasattr(model.config, "use_cache") else {}
    output: torch.Tensor = model.eval()(**given, **cache)[0]
    return output


def _merged(adapted: Any) -> PreTrainedModel:
    expected = _trial_output(adapted.get_base_model())
    _untie(adapted)
    merged: PreTrainedModel = adapted.merge_and_unload()
    error = (_trial_output(merged) - expected).abs().max() / expected.abs().max()
    if error > MERGE_TOLERANCE:
        raise Fault(
            f"merged into its base model, its output is {error:.1%} off PEFT's own; "
            "LoRA with these options can't be read"
        )
    return merged


def load_lora(
    kind: type[PreTrainedModel], config: PreTrainedConfig, base: Path, weights: Path
) -> PreTrainedModel:
    peft, written, config = _peft(), read_state(weights), copy.deepcopy(config)
    _check_known(json.loads(weights.with_name(LORA_CONFIG).read_bytes()))
    saved = {without(name, WRAPPERS): tensor for name, tensor in written.items()}
    # The adapter may bring a new head or a larger vocabulary, which only its tensors show.
    rows = {
        name.removeprefix("base_model.model.").replace(".base_layer", ""): len(t)
        for name, t in saved.items()
        if t.ndim
    }
    for head in rows.keys() & set(HEADS):
        config.num_labels = rows[head]
    model, absent = load_parts(kind, config, base)
    table = next(n for n, m in model.named_modules() if m is model.get_input_embeddings())
    if tokens := rows.get(f"{table}.weight"):
        model.resize_token_embeddings(tokens, mean_resizing=False)
    with blaming("can't apply the LoRA weights", Fault), warnings.catch_warnings(), quietly():
        warnings.simplefilter("ignore")
        adapted = peft.PeftModel.from_pretrained(model, str(weights.parent), torch_device="cpu")
        # Again, for the names that a wrapper hid, and to learn of tensors that have no place.
        unused = peft.set_peft_model_state_dict(adapted, dict(saved)).unexpected_keys
        needed = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
        # A new head is missing from the base, and saved with the adapter.
        absent = [name for name in absent if f"base_model.model.{name}" not in saved]
        check_whole(absent + [name for name in needed if name not in saved])
        if lost := [name for name in unused if "lora_" in name]:
            raise Fault(f"its tensor {min(lost)} has no place in the model of {LORA_CONFIG}")
        return _merged(adapted)
