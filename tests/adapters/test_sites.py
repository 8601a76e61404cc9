"""Sites of real models, against what plain transformers computes for one text at a time."""

import pytest
import torch
import transformers

import probekit

TEXTS = ["Hi", "The quick brown fox jumps over the lazy dog, twice.", "def f(x):\n    return x"]
# The list of blocks, and within a block: attention's last projection, the MLP's first and its last.
MODELS = {
    "openai-community/gpt2": ("transformer.h", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"),
    "EleutherAI/pythia-70m": (
        "gpt_neox.layers",
        "attention.dense",
        "mlp.dense_h_to_4h",
        "mlp.dense_4h_to_h",
    ),
    "HuggingFaceTB/SmolLM2-135M-Instruct": (
        "model.layers",
        "self_attn.o_proj",
        "mlp.gate_proj",
        "mlp.down_proj",
    ),
    "google-bert/bert-base-uncased": (
        "bert.encoder.layer",
        "attention.output.dense",
        "intermediate.dense",
        "output.dense",
    ),
    "google-t5/t5-small": (
        "encoder.block",
        "layer.0.SelfAttention.o",
        "layer.1.DenseReluDense.wi",
        "layer.1.DenseReluDense.wo",
    ),
}


def load(ref):
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(ref).architectures[0])
    tokenizer = transformers.AutoTokenizer.from_pretrained(ref, padding_side="left")
    return kind.from_pretrained(ref, dtype=torch.float32), tokenizer


@torch.no_grad()
def plain_outputs(model, tokenizer):
    for text in TEXTS:
        ids = tokenizer(text, return_tensors="pt")["input_ids"]
        labels = {"labels": ids} if model.config.is_encoder_decoder else {}
        yield model(input_ids=ids, output_hidden_states=True, **labels)


def assert_same(got, expected):
    assert got.shape == expected.shape
    assert ((got - expected).norm(dim=1) / expected.norm(dim=1)).max() < 1e-3


@pytest.mark.parametrize("ref", MODELS)
def test_residual_attention_and_mlp_sites_of_a_real_model(ref, public_model):
    public_model(ref)
    (model, tokenizer), (stack, *parts) = load(ref), MODELS[ref]
    seen = {part: [] for part in parts}
    hooks = [
        model.get_submodule(f"{stack}.2.{part}").register_forward_hook(
            lambda _, args, output, part=part: seen[part].append((args[0][0], output[0]))
        )
        for part in parts
    ]
    outputs = list(plain_outputs(model, tokenizer))
    for hook in hooks:
        hook.remove()
    key = "encoder_hidden_states" if model.config.is_encoder_decoder else "hidden_states"
    states = [torch.cat([output[key][layer][0] for output in outputs]) for layer in (2, 3, -1)]
    (_, attention), (before_mlp, pre), (post, mlp) = (
        map(torch.cat, zip(*seen[part], strict=True)) for part in parts
    )
    expected = {
        "hook_resid_pre": states[0],
        "hook_attn_out": attention,
        "hook_resid_mid": before_mlp if "bert" in ref else states[0] + attention,
        "mlp.hook_pre": pre,
        "mlp.hook_post": post,
        "hook_mlp_out": mlp,
        "hook_resid_post": states[1],
    }
    # Pythia's attention and MLP run side by side, and TransformerLens lists no middle for T5.
    if "pythia" in ref or "t5" in ref:
        del expected["hook_resid_mid"]
    prefix = "encoder_blocks" if model.config.is_encoder_decoder else "blocks"
    listed, keys = probekit.sites(ref), list(model.state_dict())
    own = {site: width for site, width in listed.items() if site.startswith(f"{prefix}.2.")}
    assert own == {f"{prefix}.2.{name}": x.shape[1] for name, x in expected.items()}
    for site, x in zip(own, expected.values(), strict=True):
        assert_same(probekit.capture(model, TEXTS, site, tokenizer=tokenizer), x)

    site = f"{prefix}.{len(model.get_submodule(stack)) - 1}.hook_resid_post"
    last = probekit.capture(model, TEXTS, site, tokenizer=tokenizer)
    owner = model.get_submodule(stack.rpartition(".")[0])
    norms = [
        getattr(owner, name)
        for name in ("ln_f", "final_layer_norm", "norm")
        if hasattr(owner, name)
    ]
    assert len(norms) == ("bert" not in ref)
    assert_same(norms[0](last) if norms else last, states[2])
    assert (list(model.state_dict()), tokenizer.padding_side) == (keys, "left")
    if model.config.is_encoder_decoder:
        decoded = torch.cat([output.decoder_hidden_states[3][0] for output in outputs])
        assert_same(probekit.capture(ref, TEXTS, "decoder_blocks.2.hook_resid_post"), decoded)


@pytest.mark.parametrize(
    "config",
    [
        transformers.OPTConfig(ffn_dim=20, word_embed_proj_dim=16),
        transformers.Olmo2Config(intermediate_size=20, num_key_value_heads=2, eos_token_id=0),
        transformers.Gemma2Config(intermediate_size=20, num_key_value_heads=2, head_dim=8),
        transformers.Phi3Config(intermediate_size=20, num_key_value_heads=2, pad_token_id=0),
        transformers.BloomConfig(),
    ],
    ids=lambda config: config.model_type,
)
def test_attention_and_the_mlp_add_up_to_a_blocks_change(config, tiny_language_model):
    config.update(
        {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 256}
    )
    config.update({"layer_types": config.layer_types[:2]} if hasattr(config, "layer_types") else {})
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_language_model)
    pre, attention, mid, mlp, post = (
        probekit.capture(model, TEXTS, f"blocks.1.hook_{name}", tokenizer=tokenizer)
        for name in ("resid_pre", "attn_out", "resid_mid", "mlp_out", "resid_post")
    )
    torch.testing.assert_close(pre + attention, mid)
    torch.testing.assert_close(mid + mlp, post)


def test_a_live_bridge_gives_its_own_cache_and_is_left_as_it_was(public_model):
    from transformer_lens.model_bridge import TransformerBridge

    public_model("EleutherAI/pythia-70m")
    bridge, site = (
        TransformerBridge.boot_transformers("EleutherAI/pythia-70m", device="cpu"),
        "blocks.2.hook_mlp_out",
    )
    expected = torch.cat([bridge.run_with_cache(text)[1][site][0] for text in TEXTS])
    before = [len(module._forward_hooks) for module in bridge.modules()]
    assert_same(probekit.capture(bridge, TEXTS, site), expected)
    assert [len(module._forward_hooks) for module in bridge.modules()] == before


@pytest.mark.parametrize("pooling", ["mean", "max", "last"])
def test_pooling_gives_a_row_for_each_text(tiny_language_model, pooling):
    site = "blocks.1.hook_resid_post"
    alone = [probekit.capture(tiny_language_model, text, site) for text in TEXTS]
    rows = [{"mean": x.mean(0), "max": x.amax(0), "last": x[-1]}[pooling] for x in alone]
    torch.testing.assert_close(
        probekit.capture(tiny_language_model, TEXTS, site, pooling=pooling), torch.stack(rows)
    )
