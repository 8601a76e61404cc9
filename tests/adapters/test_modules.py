import json
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import probekit
from probekit import ProbekitError
from probekit.stages.samples import read_samples
from probekit.usercode import load_function

pytestmark = pytest.mark.usefixtures("no_figures")


def as_changes(block):
    return {f"model__{key}": value for key, value in block.items() if key != "ref"}


def test_any_module_is_scored_and_probed_as_plain_torch_would(torch_series, run_checkpoints):
    result = run_checkpoints(
        torch_series["ref"],
        **as_changes(torch_series),
        probes__sparse__site=["embed.0", "blocks.1"],
        signals="all",
    )
    model = load_function(torch_series["factory"])().eval()
    state = torch.load(Path(torch_series["ref"], "ckpt_100.pt"), weights_only=False)["model"]
    model.load_state_dict({name.removeprefix("_orig_mod."): x for name, x in state.items()})
    torch.manual_seed(0)
    x, y = load_function(torch_series["data"])()
    last = result.metrics.query("step == 100 and probe in ('model', 'plain')").set_index("metric")[
        "value"
    ]
    assert last["accuracy"] == pytest.approx((model(x).argmax(1) == y).float().mean().item())
    assert last["loss"] == pytest.approx(F.cross_entropy(model(x), y).item())
    assert last["weight_norm"] == pytest.approx(
        torch.nn.utils.parameters_to_vector(model.parameters()).norm().item()
    )
    (jobs,) = result._saes.jobs.values()
    channels = model.embed[0](x).permute(0, 2, 3, 1).flatten(0, 2)
    torch.testing.assert_close(
        read_samples(jobs["sparse.embed.0"][-1].samples.entry).train, channels[:200]
    )
    torch.testing.assert_close(
        read_samples(jobs["sparse.blocks.1"][-1].samples.entry).train, model[:2](x)[:200]
    )


def test_a_state_dict_that_lacks_a_tensor_or_is_cut_short_is_left_out(
    torch_series, run_checkpoints, tmp_path
):
    folder = shutil.copytree(torch_series["ref"], tmp_path / "run")
    saved = torch.load(folder / "ckpt_2.pt", weights_only=False)
    del saved["model"]["_orig_mod.head.bias"]
    torch.save(saved, folder / "ckpt_2.pt")
    (folder / "ckpt_200.pt").write_bytes((folder / "ckpt_10.pt").read_bytes()[:900])
    torch.save(
        torch.load(folder / "ckpt_10.pt", weights_only=False) | {"step": 300},
        folder / "ckpt_300.pt",
    )
    # One other checkpoint can't show which of the two is the copy.
    expected = ["head.bias is absent", "those of step 300", "damaged", "those of step 10"]
    faults = [
        fault["reason"]
        for fault in run_checkpoints(folder, **as_changes(torch_series)).summary["faults"]
    ]
    for reason, words in zip(faults, expected, strict=True):
        assert words in reason


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model__factory": "no_such_module:f"}, "can't import no_such_module"),
        ({"model__factory": "torch:tensor"}, "torch:tensor failed"),
        ({"model__factory": "build"}, "file.py:function"),
        ({"model__arguments": {"width": 5}}, "no usable checkpoint"),
        ({"model__arguments": {"widht": 5}}, "unexpected keyword argument 'widht'"),
        ({"model__data": None}, "with no model.data"),
    ],
)
def test_a_wrong_factory_names_its_fault(torch_series, run_checkpoints, changes, message):
    with pytest.raises(ProbekitError, match=message):
        run_checkpoints(torch_series["ref"], **as_changes(torch_series) | changes)


def test_state_dicts_with_no_factory_say_what_is_needed(torch_series, run_checkpoints):
    with pytest.raises(ProbekitError, match=r"model\.factory"):
        run_checkpoints(torch_series["ref"])


def hooked_transformer_state(bridge):
    """The names and shapes that TransformerLens's versions before 4 saved."""
    state = {
        "embed.W_E": bridge.W_E,
        "pos_embed.W_pos": bridge.W_pos,
        "unembed.W_U": bridge.W_U,
        "unembed.b_U": bridge.b_U,
    }
    norms = {"ln_final": bridge.ln_final}
    for index, block in enumerate(bridge.blocks):
        norms |= {f"blocks.{index}.ln1": block.ln1, f"blocks.{index}.ln2": block.ln2}
        for part, names in ("attn", "QKVO"), ("mlp", ("in", "out")):
            for name in (f"{kind}_{each}" for kind in "Wb" for each in names):
                state[f"blocks.{index}.{part}.{name}"] = getattr(bridge, name)[index]
    state |= {
        f"{name}.{k}": x
        for name, norm in norms.items()
        for k, x in [("w", norm.weight), ("b", norm.bias)]
    }
    return {name: x.detach().clone() for name, x in state.items()}


def test_transformer_lens_state_dicts_old_and_new_are_one_series(
    lens_series, run_checkpoints, tmp_path
):
    from transformer_lens.model_bridge import TransformerBridge

    folder = shutil.copytree(lens_series["ref"], tmp_path / "run")
    new = run_checkpoints(folder, model__tokenizer=lens_series["tokenizer"], signals="all")
    bridge = TransformerBridge.boot_native(json.loads((folder / "config.json").read_text()))
    bridge.load_state_dict(torch.load(folder / "model_5.pth"))
    torch.save(hooked_transformer_state(bridge), folder / "model_5.pth")
    old = run_checkpoints(folder, model__tokenizer=lens_series["tokenizer"], signals="all")
    assert {"loss", "induction_score", "task_features"} <= set(
        old.metrics.query("step == 5")["metric"]
    )
    assert old.metrics["value"].tolist() == pytest.approx(
        new.metrics["value"].tolist(), nan_ok=True
    )
    assert probekit.sites(folder)["blocks.1.mlp.hook_post"] == 24


def test_the_users_function_can_be_the_capability(torch_series, run_checkpoints, tmp_path):
    code = tmp_path / "score.py"
    changes = as_changes(torch_series) | {
        "signals": [f"{code}:mine"],
        "analysis__capability": "mine",
        "out": tmp_path / "out",
    }
    for factor in 1, 2:
        code.write_text(
            f"def mine(model, step):\n    return {factor} * step + model.head.out_features"
        )
        result = run_checkpoints(torch_series["ref"], **changes)
        assert result.metrics.query("metric == 'mine'")["value"].tolist() == [
            factor * step + 2 for step in (2, 10, 100)
        ]
    assert result.summary["events"][0]["capability"] == "mine"
    for body, message in [
        ("1 / 0", "mine failed: division by zero"),
        ("'a'", "must return a number"),
        ("{'loss': 1}", "both named"),
        ("{'mien': 1}", "did you mean mien"),
    ]:
        code.write_text(f"def mine(model):\n    return {body}")
        with pytest.raises(ProbekitError, match=message):
            run_checkpoints(torch_series["ref"], **changes)


def test_a_module_that_takes_no_mask_is_never_shown_padding(tiny_language_model):
    import transformers

    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    model = torch.nn.Sequential(torch.nn.Embedding(256, 8), layer)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_language_model)
    alone, beside = (
        probekit.capture(model, texts, "1", tokenizer=tokenizer)
        for texts in (["hi"], ["hi", "hello"])
    )
    torch.testing.assert_close(alone, beside[:2])
