"""Checkpoints of TransformerLens's older `HookedTransformer`, under each of its settings."""

import json

import numpy as np
import pytest
import torch
from probekit.adapters.modules.run import ModuleRun
from probekit.adapters.modules.settings import LensSettings

from probekit import ProbekitError
from probekit.execution.cores import CPU
from probekit.execution.progress import Progress

pytestmark = pytest.mark.usefixtures("no_figures")
CONFIG = {"n_layers": 2, "d_model": 16, "n_heads": 2, "d_head": 8, "d_mlp": 24, "d_vocab": 256}
CONFIG |= {"n_ctx": 40, "act_fn": "relu", "normalization_type": "LN"}
TOKENS = torch.arange(3, 250, 21)[None]
LOCAL = {"use_local_attn": True, "window_size": 3, "attn_types": ["global", "local"]}
ROTARY = {"positional_embedding_type": "rotary"}
# With the last position's first logits, as transformer-lens 2.16.1 gives them for `older_state`.
SETTINGS = [
    ({}, [-2.7381, -1.3242, 2.4396]),
    ({"parallel_attn_mlp": True}, [-2.7111, -1.4343, 2.4274]),
    (LOCAL, [-2.7039, -1.2416, 2.4603]),
    ({"use_attn_scale": False}, [-2.7823, -1.3577, 2.5228]),
    ({"attn_scale": 5.0, "scale_attn_by_inverse_layer_idx": True}, [-2.6808, -1.2661, 2.3145]),
    (ROTARY, [-1.8749, 0.4421, -0.0793]),
    (ROTARY | {"rotary_dim": 4, "rotary_base": 100}, [-1.7757, -0.0804, -0.1537]),
    (ROTARY | {"rotary_adjacent_pairs": True}, [-1.9143, 0.7195, -0.0315]),
    ({"positional_embedding_type": "shortformer"}, [-2.6215, -1.2723, 2.4346]),
    ({"attn_scores_soft_cap": 1.0, "output_logits_soft_cap": 2.0}, [-1.7311, -1.147, 1.6153]),
]


def older_state(settings):
    shapes = {"embed.W_E": (256, 16), "unembed.W_U": (16, 256), "unembed.b_U": (256,)}
    shapes |= {"ln_final.w": (16,), "ln_final.b": (16,)}
    block = {"attn.W_O": (2, 8, 16), "mlp.W_in": (16, 24), "mlp.b_in": (24,), "mlp.W_out": (24, 16)}
    block |= dict.fromkeys(["ln1.w", "ln1.b", "ln2.w", "ln2.b", "attn.b_O", "mlp.b_out"], (16,))
    for part in "QKV":
        block |= {f"attn.W_{part}": (2, 16, 8), f"attn.b_{part}": (2, 8)}
    if settings.get("positional_embedding_type") != "rotary":
        shapes["pos_embed.W_pos"] = (40, 16)
    shapes |= {f"blocks.{n}.{name}": shape for n in range(2) for name, shape in block.items()}
    random = np.random.RandomState(0)
    return {name: torch.tensor(random.normal(0, 0.5, s)).float() for name, s in shapes.items()}


def opened(folder, tokenizer, settings, state):
    (folder / "config.json").write_text(json.dumps(CONFIG | settings))
    torch.save(state, folder / "step_1.pt")
    run = ModuleRun(LensSettings(ref=str(folder), tokenizer=str(tokenizer)), CPU)
    return run, run.load(run.checkpoints(Progress(quiet=True))[0]).module


@pytest.mark.parametrize(("settings", "logits"), SETTINGS)
def test_logits_are_those_of_the_version_that_wrote_the_checkpoint(
    tmp_path, tiny_language_model, settings, logits
):
    state = {f"model._orig_mod.{name}": x for name, x in older_state(settings).items()}
    run, module = opened(tmp_path, tiny_language_model, settings, state)
    assert module(TOKENS)[0, -1, :3].tolist() == pytest.approx(logits, abs=2e-4)
    assert ("blocks.0.hook_resid_mid" in run.sites()) != ("parallel_attn_mlp" in settings)


@pytest.mark.parametrize(
    "settings", [{"use_qk_norm": True}, {"use_yarn_rope": True}, {"use_local_attn": True}]
)
def test_a_setting_that_cant_be_reproduced_is_refused(tmp_path, tiny_language_model, settings):
    with pytest.raises(ProbekitError, match=next(iter(settings))):
        opened(tmp_path, tiny_language_model, settings, older_state(settings))


def test_an_older_setting_on_a_converted_checkpoint_is_ambiguous(tmp_path, tiny_language_model):
    converted = opened(tmp_path, tiny_language_model, {}, older_state({}))[1].state_dict()
    with pytest.raises(ProbekitError, match="ignores parallel_attn_mlp=True"):
        opened(tmp_path, tiny_language_model, {"parallel_attn_mlp": True}, converted)


def test_the_unembeddings_bias_is_one_of_the_weights(
    tmp_path, tiny_language_model, run_checkpoints
):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    state, norms = older_state({}), []
    for step in 1, 2:
        state["unembed.b_U"][3] = 50 * step
        torch.save(state, tmp_path / f"step_{step}.pt")
        norms.append(torch.cat([x.flatten() for x in state.values()]).norm().item())
    result = run_checkpoints(tmp_path, model__tokenizer=str(tiny_language_model))
    found = result.metrics.query("metric == 'weight_norm'")["value"]
    assert found.tolist() == pytest.approx(norms)
