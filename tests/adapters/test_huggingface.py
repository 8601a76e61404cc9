import json
import shutil
import socket

import huggingface_hub
import pytest
import safetensors.torch
import torch
import transformers

import probekit
from probekit import ProbekitError

TEXTS = ["The quick brown fox.\nIt jumps.", "def f(x):\n    return x + 1\n" * 2, "Hi"]
SITE = "blocks.1.hook_resid_post"


def plain_hidden_states(ref, layer):
    model = transformers.AutoModelForCausalLM.from_pretrained(ref, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(ref)
    with torch.no_grad():
        outputs = [
            model(**tokenizer(t, return_tensors="pt"), output_hidden_states=True) for t in TEXTS
        ]
    return model, torch.cat([output.hidden_states[layer][0] for output in outputs])


@pytest.fixture
def recipe(tiny_language_model):
    model = {"ref": str(tiny_language_model), "text": {"characters": 8000}, "context": 32}
    probe = {"site": SITE, "samples": 600, "held_out": 50, "seeds": 2, "graph": {"communities": 3}}
    return {
        "model": {"adapter": "huggingface"} | model,
        "probes": {"sparse": probe | {"sae": {"features": 32, "k": 4, "steps": 30}}},
    }


@pytest.fixture
def folder(tiny_language_model, tmp_path):
    return shutil.copytree(tiny_language_model, tmp_path / "model")


def edit_weights(folder, change):
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    change(weights)
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})


def test_real_pythia_equals_plain_transformers_and_its_sinks_are_found(public_model):
    ref, site = "EleutherAI/pythia-410m", "blocks.20.hook_resid_post"
    public_model(ref)
    model, expected = plain_hidden_states(ref, 21)
    captured = probekit.capture(ref, TEXTS, site=site, device="cpu")
    assert ((captured - expected).norm(dim=1) / expected.norm(dim=1)).max() < 1e-4
    norms, kept = expected.norm(dim=1), probekit.capture(model, TEXTS, site=site, drop_sinks=True)
    ordinary = norms < 5 * norms.median()
    assert (~ordinary).sum() > len(TEXTS)
    assert len(kept) == ordinary.sum()


def test_mixed_lengths_equal_plain_transformers(tiny_language_model):
    _, expected = plain_hidden_states(tiny_language_model, 2)
    captured = probekit.capture(tiny_language_model, [*TEXTS, ""] * 20, site=SITE)
    torch.testing.assert_close(captured, expected.repeat(20, 1))


def test_the_last_site_is_before_the_final_norm(tiny_language_model):
    model, normed = plain_hidden_states(tiny_language_model, 3)
    captured = probekit.capture(model, TEXTS, site="blocks.2.hook_resid_post")
    assert not torch.allclose(captured, normed, atol=0.1)
    torch.testing.assert_close(model.gpt_neox.final_layer_norm(captured), normed)


def test_a_live_model_is_read_without_dropout_and_left_as_it_was(tiny_language_model):
    model, expected = plain_hidden_states(tiny_language_model, 2)
    model.train().gpt_neox.layers[0].eval()
    before = [module.training for module in model.modules()]
    torch.testing.assert_close(probekit.capture(model, TEXTS, site=SITE), expected)
    assert [module.training for module in model.modules()] == before


def test_one_checkpoint_cannot_be_judged_and_its_text_is_recorded(recipe, tmp_path):
    result = probekit.run(recipe, out=tmp_path, progress=False)
    assert result.verdict == "cannot_tell"
    assert "With one checkpoint, emergence can't be judged" in str(result)
    assert (tmp_path / "figures/sparse_graph.png").exists()
    loss = result.metrics.query("metric == 'loss'")["value"].item()
    assert loss == pytest.approx(torch.tensor(256.0).log().item(), abs=0.1)

    first = json.loads((tmp_path / "record.json").read_text())["data"]["text_sha256"]
    (tmp_path / "mine.txt").write_text("Some words of my own, at length.\n" * 50)
    other = probekit.run(recipe, out=tmp_path, overrides={"model.text": str(tmp_path / "mine.txt")})
    assert json.loads((tmp_path / "record.json").read_text())["data"]["text_sha256"] != first
    assert not torch.equal(
        other.sae("sparse").weights.decoder, result.sae("sparse").weights.decoder
    )


def test_nan_weights_are_an_error_and_are_not_stored(recipe, folder, tmp_path):
    edit_weights(folder, lambda w: w["gpt_neox.layers.0.mlp.dense_4h_to_h.bias"].fill_(torch.nan))
    with pytest.raises(
        ProbekitError, match=r"no usable checkpoint:\n  step 0: gpt_neox.* holds NaN"
    ):
        probekit.run(recipe, model=folder, out=tmp_path / "out", progress=False)
    assert not list((tmp_path / "out").rglob("*.safetensors"))


def test_a_missing_tensor_is_never_made_up(folder):
    edit_weights(folder, lambda weights: weights.pop("gpt_neox.layers.0.mlp.dense_4h_to_h.weight"))
    with pytest.raises(ProbekitError, match=r"dense_4h_to_h\.weight"):
        probekit.capture(folder, TEXTS, site=SITE)


@pytest.mark.parametrize(
    ("pattern", "content", "message"),
    [
        ("model.safetensors", b"cut short", "can't read the weights"),
        ("model.safetensors", None, "no weights"),
        ("config.json", b"{", "can't read the configuration"),
        ("config.json", None, "no config.json"),
        ("tokenizer*", None, "tokenizer"),
    ],
)
def test_a_broken_folder_names_its_fault(folder, pattern, content, message):
    for file in folder.glob(pattern):
        file.unlink() if content is None else file.write_bytes(content)
    with pytest.raises(ProbekitError, match=message):
        probekit.capture(folder, TEXTS, site=SITE)


def test_a_folders_own_code_is_not_run(folder):
    (folder / "mine.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    config = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ProbekitError, match="custom code"):
        probekit.capture(folder, TEXTS, site=SITE)
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("site", "message"),
    [
        ("blocks.3.hook_resid_post", "this model has blocks 0 to 2"),
        ("blocks.1.hook_resid_psot", f"did you mean {SITE}"),
        ("gpt_neox.rotary_emb", "not \\(sequences, positions, width\\)"),
    ],
)
def test_a_bad_site_says_what_there_is(tiny_language_model, site, message):
    with pytest.raises(ProbekitError, match=message):
        probekit.capture(tiny_language_model, TEXTS, site=site)


def test_a_text_longer_than_the_model_takes_is_refused(tiny_language_model):
    with pytest.raises(ProbekitError, match="300 tokens, but the model takes 256"):
        probekit.capture(tiny_language_model, "x" * 300, site=SITE)


def test_no_network_is_a_clear_error(monkeypatch, tmp_path):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        monkeypatch.setattr(
            huggingface_hub.constants, "ENDPOINT", f"http://127.0.0.1:{refusing.getsockname()[1]}"
        )
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
        with pytest.raises(ProbekitError, match=r"Hub can't be reached.*Connection refused"):
            probekit.sites("someone/some-model")
