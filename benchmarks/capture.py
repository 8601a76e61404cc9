"""Capture, against the time that its matrix products would take at the machine's measured rate.

That rate is the best of a large float32 product. Only real tokens count as work, not padding. The
models have their published shapes and random weights, which cost the same.
"""

import numpy as np
import torch
import transformers
from probekit.adapters.huggingface.model import HuggingFaceModel
from probekit.adapters.huggingface.sites import Sites
from probekit.adapters.language.batches import padded

from .timing import DEVICE, Comparison, timed

LAYERS, REPEATS = 4, 3
SMALL = {"vocab_size": 1000, "num_hidden_layers": LAYERS, "bos_token_id": 0, "eos_token_id": 0}
MODELS = {
    "Pythia-70M": transformers.GPTNeoXConfig(
        hidden_size=512, num_attention_heads=8, intermediate_size=2048, **SMALL
    ),
    "Pythia-410M": transformers.GPTNeoXConfig(
        hidden_size=1024, num_attention_heads=16, intermediate_size=4096, **SMALL
    ),
    "GPT-2": transformers.GPT2Config(**SMALL),
    "SmolLM2-135M": transformers.LlamaConfig(
        hidden_size=576,
        num_attention_heads=9,
        num_key_value_heads=3,
        intermediate_size=1536,
        **SMALL,
    ),
}


def product_rate():
    size = 2048 if DEVICE.type == "cpu" else 8192
    a, b = torch.randn(2, size, size, device=DEVICE)
    return 2 * size**3 / min(timed(lambda: a @ b.T)[0] for _ in range(10))


def operations(model, lengths):
    """Of the blocks' weight matrices, and of causal attention's two products."""
    matrices = sum(
        w.numel() for name, w in model.named_parameters() if w.ndim == 2 and ".0." in name
    )
    attention = 2 * model.config.hidden_size * np.square(lengths).sum()
    return LAYERS * (2 * matrices * lengths.sum() + attention)


def comparisons():
    random, scale = np.random.default_rng(0), 1 if DEVICE.type == "cpu" else 32
    inputs = {
        "sequences of 128": np.full(32 * scale, 128),
        "mixed lengths": random.lognormal(3.5, 1, 48 * scale).clip(2, 400).astype(int),
    }
    sites = [f"blocks.{layer}.hook_resid_post" for layer in (1, LAYERS - 1)]
    for name, config in MODELS.items():
        model = transformers.AutoModelForCausalLM.from_config(config).to(DEVICE).eval()
        reader = HuggingFaceModel(model, Sites(model))
        for kind, lengths in inputs.items():
            tokens = padded([random.integers(1000, size=n).tolist() for n in lengths])
            rate = product_rate()
            seconds, _ = timed(lambda: sum(1 for _ in reader.activations(sites, tokens)), REPEATS)
            least = operations(model, lengths) / rate
            work = f"Capture: {name}, {lengths.sum():,} tokens in {kind}"
            peer = f"{rate / 1e9:,.0f} GFLOP/s"
            yield Comparison(work, peer, seconds, least, f"{least / seconds:.0%} of that rate")
