"""Capture, against transformers' own forward pass on a model cut off after the same layer.

The peer gets each of the usual batch sizes, in the given order and sorted by length, and its best.
"""

import copy
import pydoc_data.topics

import numpy as np
import torch
import transformers
from probekit.adapters.huggingface.model import HuggingFaceModel
from probekit.adapters.huggingface.sites import Sites
from probekit.adapters.language.batches import padded

import probekit

from .timing import Comparison, timed

MODELS = {"EleutherAI/pythia-70m": "layers", "openai-community/gpt2": "h"}
LAYER, REPEATS = 3, 3


def texts_of(lengths):
    words = " ".join(pydoc_data.topics.topics.values()).split()
    ends = np.cumsum(lengths)
    return [" ".join(words[end - length : end]) for length, end in zip(lengths, ends, strict=True)]


@torch.inference_mode()
def plain(model, tokenizer, texts, size):
    rows = []
    for start in range(0, len(texts), size):
        batch = tokenizer(texts[start : start + size], return_tensors="pt", padding=True)
        rows.append(model(**batch, use_cache=False).last_hidden_state[batch["attention_mask"] > 0])
    return torch.cat(rows)


def comparisons():
    random = np.random.default_rng(0)
    inputs = {
        "256 short texts": texts_of(random.integers(5, 12, 256)),
        "48 mixed texts": texts_of(random.lognormal(3.5, 1, 48).clip(2, 300).astype(int)),
    }
    site = f"blocks.{LAYER}.hook_resid_post"
    for ref, stack in MODELS.items():
        model = transformers.AutoModelForCausalLM.from_pretrained(ref, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(ref)
        tokenizer.pad_token = tokenizer.eos_token
        cut = copy.deepcopy(model.base_model)
        setattr(cut, stack, getattr(cut, stack)[: LAYER + 1])
        cut.ln_f = cut.final_layer_norm = torch.nn.Identity()
        for name, texts in inputs.items():
            work = f"Capture: {ref.partition('/')[2]}, {name}"
            ours, x = timed(
                lambda: probekit.capture(model, texts, site, tokenizer=tokenizer), REPEATS
            )
            ordered = sorted(texts, key=len)
            peers = [(texts, 1), (ordered, 8), (ordered, 32)]
            best = min(peers, key=lambda peer: timed(lambda: plain(cut, tokenizer, *peer))[0])
            theirs, y = timed(lambda: plain(cut, tokenizer, *best), REPEATS)
            peer = (
                f"transformers, {'sorted' if best[0] is ordered else 'unsorted'} batches of "
                f"{best[1]}"
            )
            yield Comparison(
                work,
                peer,
                ours,
                theirs,
                f"mean norm {x.norm(dim=1).mean():.4f}, {y.norm(dim=1).mean():.4f}",
            )
        reader, tokens = (
            HuggingFaceModel(model, Sites(model)),
            padded(tokenizer(texts)["input_ids"]),
        )
        four, one = (
            timed(lambda sites=sites: sum(1 for _ in reader.activations(sites, tokens)), REPEATS)[0]
            for sites in ([f"blocks.{n}.hook_resid_post" for n in range(LAYER + 1)], [site])
        )
        yield Comparison(
            f"Four sites of {ref.partition('/')[2]}", "our deepest site alone", four, one, ""
        )
