import json
import os
import re
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch

import probekit

# Imported during a test that replaces the drawing, it would keep the replacement for good.
import probekit.commands.report
from probekit.execution.device import choose_device


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("PROBEKIT_TEST_DATA")
    if not folder:
        pytest.skip("PROBEKIT_TEST_DATA doesn't name the folder of other people's data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def extending_examples():
    """The code blocks of docs/extending.md, by the file that each one's first line names."""
    page = (Path(__file__).parents[1] / "docs/extending.md").read_text("utf-8")
    blocks = re.findall(r"(?ms)^```(\w+)\n(?:# (\S+)\n)?(.*?)^```", page)
    return {name or language: code for language, name, code in blocks}


@pytest.fixture(scope="session")
def device():
    """A GPU if there is one. Without, the GPU's code runs on the CPU."""
    return choose_device("auto")


@pytest.fixture(scope="session")
def tiny_recipe():
    """Trains for 60 steps, and doesn't grok."""
    probe = {"site": "blocks.0.hook_resid_post", "samples": 120, "held_out": 40, "seeds": 2}
    return {
        "model": {
            "adapter": "grokking",
            "task": {"modulus": 13, "train_share": 0.3},
            "architecture": {"layers": 1, "width": 16, "heads": 2, "mlp_width": 32},
            "training": {"evaluate_every": 10, "checkpoint_every": 10, "clip": 1},
            "stop": {"max_steps": 60},
        },
        "probes": {
            "paper": probe
            | {
                "pooling": "mean",
                "sae": {"kind": "relu", "features": 48, "epochs": 3, "batch_size": 50},
                "graph": {"active_above": 0.01, "rule": {"kind": "cosine"}},
                "controls": ["shuffle"],
            },
            "sparse": probe
            | {"pooling": "last", "sae": {"features": 24, "k": 3, "steps": 30}, "graphml": True},
        },
        "device": "cpu",
    }


@pytest.fixture(scope="session")
def tiny_result(tiny_recipe, tmp_path_factory):
    return probekit.run(tiny_recipe, out=tmp_path_factory.mktemp("tiny"), progress=False)


@pytest.fixture(scope="session")
def tiny_language_model(tmp_path_factory):
    """A folder with a three-layer GPT-NeoX and a byte-level tokenizer."""
    import tokenizers
    import transformers

    folder = tmp_path_factory.mktemp("tiny-neox")
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    config = transformers.GPTNeoXConfig(
        vocab_size=256,
        hidden_size=32,
        num_hidden_layers=3,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=256,
        hidden_dropout=0.5,
    )
    torch.manual_seed(0)
    transformers.GPTNeoXForCausalLM(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def public_model():
    """Skips the test unless this model can be had from the Hub."""
    import huggingface_hub

    def fetch(ref):
        try:
            huggingface_hub.hf_hub_download(ref, "model.safetensors")
        except OSError as error:
            pytest.skip(f"{ref} can't be downloaded: {error}")

    return fetch


@pytest.fixture(scope="session")
def save_series(tiny_language_model):
    """Saves the tiny model at each step, with weights that move. Returns the folders by step."""
    import transformers

    def save(folder, steps, name="checkpoint-{}", moves=lambda name: True, **options):
        model = transformers.AutoModelForCausalLM.from_pretrained(tiny_language_model)
        tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_language_model)
        folders = {step: folder / name.format(step) for step in steps}
        for step, each in folders.items():
            generator = torch.Generator().manual_seed(step)
            for weight in (weight for key, weight in model.named_parameters() if moves(key)):
                weight.data += 0.02 * torch.randn(weight.shape, generator=generator)
            model.save_pretrained(each, **options)
            tokenizer.save_pretrained(each)
        return folders

    return save


@pytest.fixture(scope="session")
def run_checkpoints(tmp_path_factory):
    """The `checkpoints` recipe at a small size. A keyword's `__` stands for a dot."""
    small = {
        "model.text.characters": 4000,
        "model.context": 32,
        "model.scored_sequences": 2,
        "probes.sparse": {
            "samples": 200,
            "held_out": 20,
            "seeds": 1,
            "controls": [],
            "shrink_to_fit": True,
        },
        "probes.sparse.sae": {"features": 16, "k": 2, "steps": 5},
    }

    def run(ref, out=None, ray=None, **changes):
        changes = small | {key.replace("__", "."): value for key, value in changes.items()}
        out = out or tmp_path_factory.mktemp("out")
        return probekit.run(
            "checkpoints", model=ref, out=out, overrides=changes, ray=ray, progress=False
        )

    return run


@pytest.fixture(scope="session")
def finished_work():
    """Each whole file in an output folder's store, with the time at which it was written."""

    def list_in(out):
        files = (p for p in out.glob("store/*/[!.]*/[!.]*") if p.parent.suffix != ".partial")
        return {(path, path.stat().st_mtime_ns) for path in files if path.stem != "resume"}

    return list_in


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes longer than a tiny run, so only the tests about figures do it."""
    monkeypatch.setattr("probekit.results.BaseResult.figures", {})
    monkeypatch.setattr("probekit.results.drawn_files", lambda *_: {})


MODULE_CODE = """
import torch
from torch import nn

def build(width=12):
    model = nn.Sequential()
    model.embed = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Flatten(), nn.Linear(16, width))
    blocks = (nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(2))
    model.blocks = nn.Sequential(*blocks)
    model.drop = nn.Dropout(0.5)
    model.head = nn.Linear(width, 2)
    return model

def data():
    x = torch.randn(300, 1, 4, 4)
    return x, (x.sum((1, 2, 3)) > 0).long()
"""


@pytest.fixture(scope="session")
def torch_series(tmp_path_factory):
    """The `model` block for a small classifier's state dicts, saved as training loops do."""
    folder, code = tmp_path_factory.mktemp("classifier"), {}
    (folder / "mine.py").write_text(MODULE_CODE)
    exec(MODULE_CODE, code)
    for step in (2, 10, 100):
        torch.manual_seed(step)
        state = {f"_orig_mod.{k}": v for k, v in code["build"]().state_dict().items()}
        torch.save(
            {"model": state, "best": np.float64(1), "args": Namespace(rate=1)},
            folder / f"ckpt_{step}.pt",
        )
    return {
        "ref": str(folder),
        "factory": f"{folder}/mine.py:build",
        "data": f"{folder}/mine.py:data",
    }


@pytest.fixture(scope="session")
def lens_series(tmp_path_factory, tiny_language_model):
    """The `model` block for a TransformerLens model's state dicts."""
    from transformer_lens.model_bridge import TransformerBridge

    folder = tmp_path_factory.mktemp("lens")
    config = {"n_layers": 2, "d_model": 16, "d_head": 8, "n_heads": 2, "d_mlp": 24, "n_ctx": 40}
    config |= {"d_vocab": 256, "act_fn": "relu", "normalization_type": "LN"}
    (folder / "config.json").write_text(json.dumps(config))
    for step in (1, 5):
        bridge = TransformerBridge.boot_native(config | {"seed": step}, device="cpu")
        torch.save(bridge.state_dict(), folder / f"model_{step}.pth")
    return {"ref": str(folder), "tokenizer": str(tiny_language_model), "text": {"characters": 2000}}
