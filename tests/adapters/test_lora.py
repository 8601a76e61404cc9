"""LoRA checkpoints, against the logits of the unmerged PEFT model that saved them."""

import json

import peft
import pytest
import safetensors.torch
import torch
import transformers
from probekit.adapters.huggingface.checkpoints import find_snapshots
from probekit.adapters.huggingface.series import CheckpointSeries
from probekit.adapters.huggingface.settings import HuggingFaceSettings
from probekit.adapters.huggingface.sites import Sites

from probekit import ProbekitError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TOKENS = torch.arange(0, 60, 3)[None]


@pytest.fixture(scope="module")
def tied_base(tmp_path_factory):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "vocab_size": 64}
    config = transformers.LlamaConfig(
        **sizes, num_attention_heads=2, tie_word_embeddings=True, initializer_range=0.2
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder := tmp_path_factory.mktemp("base"))
    return folder


def trained(base, folder, **options):
    config = peft.LoraConfig(
        **{"r": 2, "task_type": "CAUSAL_LM", "target_modules": ["v_proj"]} | options
    )
    torch.manual_seed(0)
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), config)
    for weight in filter(lambda weight: weight.requires_grad, model.parameters()):
        weight.data += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model.eval()(TOKENS).logits


def series_in(folder):
    settings = HuggingFaceSettings(ref=str(folder))
    return CheckpointSeries(find_snapshots(str(folder), settings), settings, None)


@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": ["lm_head"]},
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["embed_tokens", "lm_head"], "use_dora": True},
        {"target_modules": ["embed_tokens", "v_proj"], "ensure_weight_tying": True},
        {"layer_replication": [[0, 2], [0, 2]]},
        {"modules_to_save": ["lm_head", "input_layernorm"]},
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
        {"trainable_token_indices": [3, 9]},
        {"target_modules": "all-linear", "use_rslora": True, "rank_pattern": {"q_proj": 4}},
        {"target_modules": [], "target_parameters": ["lm_head.weight"]},
        {"init_lora_weights": "pissa", "target_modules": ["v_proj", "up_proj"]},
        {"init_lora_weights": "olora"},
    ],
    ids=str,
)
def test_the_merged_model_gives_pefts_own_logits(tied_base, tmp_path, options):
    expected = trained(tied_base, tmp_path / "checkpoint-1", **options)
    logits = series_in(tmp_path).load(1)(TOKENS).logits
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=1e-4)


def test_replicated_layers_have_their_own_sites(tied_base, tmp_path):
    trained(tied_base, tmp_path / "checkpoint-1", layer_replication=[[0, 2], [1, 2]])
    assert list(Sites(series_in(tmp_path).skeleton).residual)[-1] == "blocks.2.hook_resid_post"


def test_an_adapter_saved_from_a_compiled_model_loads(tied_base, tmp_path):
    expected = trained(tied_base, tmp_path / "checkpoint-1")
    file = tmp_path / "checkpoint-1/adapter_model.safetensors"
    state = safetensors.torch.load(file.read_bytes())
    safetensors.torch.save_file({f"_orig_mod.{name}": x for name, x in state.items()}, file)
    torch.testing.assert_close(series_in(tmp_path).load(1)(TOKENS).logits, expected)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"alora_invocation_tokens": [3]}, "aLoRA"),
        ({"use_tomorrows_trick": True}, "doesn't know its setting use_tomorrows_trick"),
        ({"init_lora_weights": "lora_ga"}, "changed the base model"),
        ({"layers_to_transform": [0]}, "has no place"),
    ],
)
def test_an_adapter_that_cant_be_matched_is_refused(tied_base, tmp_path, setting, message):
    trained(tied_base, tmp_path / "checkpoint-1")
    file = tmp_path / "checkpoint-1/adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | setting))
    with pytest.raises(ProbekitError, match=message):
        series_in(tmp_path).load(1)
