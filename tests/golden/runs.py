"""A small run for each adapter, whose store has the same keys on any machine.

So the weights, text and data come from NumPy's whole numbers, and not from training or from torch.
"""

import json

import numpy as np
import safetensors.torch
import torch

STEPS = 1, 2, 3
SIZES = {"samples": 120, "held_out": 40, "seeds": 2}
SPARSE = SIZES | {"sae": {"features": 24, "k": 3, "steps": 8, "batch_size": 60}}
PAPER = SIZES | {
    "sae": {"kind": "relu", "features": 32, "epochs": 2, "batch_size": 60},
    "graph": {"active_above": 0.01, "rule": {"kind": "cosine"}},
    "controls": ["shuffle"],
    "signals": [],
}
MODULE_CODE = """\
import numpy as np
import torch
from torch import nn

def build():
    return nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 12), nn.Linear(12, 2))

def data():
    x = torch.tensor(np.random.RandomState(0).randint(-64, 64, (200, 6)) / 64)
    return x, (x.sum(1) > 0).long()

def first_row(model):
    return model[0].weight[0].norm().item()
"""


def _save_series(module, path_of, metadata=None):
    random = np.random.RandomState(0)
    weights = dict.fromkeys(sorted(module.state_dict()), 0)
    for step in STEPS:
        state = module.state_dict()
        for name in weights:
            if state[name].is_floating_point():
                move = random.randint(-32, 33, state[name].shape) / (64 if step == 1 else 256)
                weights[name] = weights[name] + move
                state[name] = torch.tensor(weights[name], dtype=torch.float32)
        path_of(step).parent.mkdir(exist_ok=True)
        safetensors.torch.save_file(dict(state), path_of(step), metadata)


def _reading(folder):
    words = np.random.RandomState(0).choice(["red", "green", "cat", "sees", "a", "dog."], 900)
    (folder / "text.txt").write_text(" ".join(words))
    rows = [{"prompt": f"a {w} sees", "choices": [" cat", " dog"], "answer": 0} for w in "xyz"]
    (folder / "quiz.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return {
        "text": str(folder / "text.txt"),
        "tasks": {"quiz": str(folder / "quiz.jsonl")},
        "context": 24,
        "scored_sequences": 2,
    }


def _grokking_model(kind):
    architecture = {"kind": kind, "layers": 1, "width": 16, "heads": 2, "mlp_width": 32}
    return {"task": {"modulus": 13, "train_share": 0.3}, "architecture": architecture}


def _grokking(folder, kind):
    from probekit.adapters.grokking.model import build
    from probekit.adapters.grokking.settings import GrokkingSettings

    model = _grokking_model(kind)
    _save_series(build(GrokkingSettings(**model)), lambda step: folder / f"step_{step}.safetensors")
    site = {"site": "blocks.0.hook_resid_post"}
    return {
        "model": model | {"adapter": "grokking", "ref": str(folder)},
        "probes": {"sparse": SPARSE | site, "paper": PAPER | site | {"pooling": "mean"}},
    }


def _grokking_training(kind, **training):
    every = {"evaluate_every": 5, "checkpoint_every": 5, "rate": 0.02}
    own = {"adapter": "grokking", "training": every | training, "stop": {"max_steps": 10}}
    return {"model": _grokking_model(kind) | own, "signals": []}


def _huggingface(folder, tokenizer):
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(tokenizer)
    _save_series(model, lambda s: folder / f"checkpoint-{s}/model.safetensors", {"format": "pt"})
    sizes = "vocab_size hidden_size num_hidden_layers num_attention_heads intermediate_size"
    config = {name: getattr(model.config, name) for name in [*sizes.split(), "model_type"]}
    config["architectures"] = [type(model).__name__]
    for each in folder.glob("checkpoint-*"):
        transformers.AutoTokenizer.from_pretrained(tokenizer).save_pretrained(each)
        (each / "config.json").write_text(json.dumps(config))
    return {"model": {"ref": str(folder), **_reading(folder)}, "probes": {"sparse": SPARSE}}


def _huggingface_training(folder):
    sizes = {"vocabulary": 260, "layers": 1, "width": 16, "heads": 2, "mlp_width": 32}
    training = sizes | {"batch_size": 4, "rate": 0.1, "steps": 8, "checkpoint_every": 4}
    model = {"adapter": "huggingface", "training": training, **_reading(folder)}
    return {"model": model, "signals": []}


def _torch(folder):
    (folder / "mine.py").write_text(MODULE_CODE)
    exec(MODULE_CODE, code := {})
    _save_series(code["build"](), lambda step: folder / f"step_{step}.safetensors")
    named = {"factory": f"{folder}/mine.py:build", "data": f"{folder}/mine.py:data"}
    return {
        "model": {"ref": str(folder), **named},
        "probes": {"sparse": SPARSE | {"site": "2"}},
        "signals": ["all", f"{folder}/mine.py:first_row"],
    }


def _transformer_lens(folder, tokenizer):
    from transformer_lens.model_bridge import TransformerBridge

    config = {"n_layers": 2, "d_model": 16, "d_head": 8, "n_heads": 2, "d_mlp": 24, "n_ctx": 40}
    config |= {"d_vocab": 256, "act_fn": "relu", "normalization_type": "LN"}
    (folder / "config.json").write_text(json.dumps(config))
    bridge = TransformerBridge.boot_native(config, device="cpu")
    _save_series(bridge, lambda step: folder / f"step_{step}.safetensors")
    model = {"ref": str(folder), "tokenizer": str(tokenizer), **_reading(folder)}
    return {"model": model, "probes": {"sparse": SPARSE}}


RUNS = {
    "grokking": lambda folder, _: _grokking(folder, "encoder"),
    "grokking_one_layer": lambda folder, _: _grokking(folder, "one_layer"),
    "grokking_training": lambda *_: _grokking_training("encoder", clip=1),
    "grokking_one_layer_training": lambda *_: _grokking_training("one_layer"),
    "huggingface": _huggingface,
    "huggingface_training": lambda folder, _: _huggingface_training(folder),
    "torch": lambda folder, _: _torch(folder),
    "transformer_lens": _transformer_lens,
}
"""Each takes an empty folder and the tiny language model's, and gives a recipe."""
