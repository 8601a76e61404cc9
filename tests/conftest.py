import os
from pathlib import Path

import pytest
import torch

import probekit


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("PROBEKIT_TEST_DATA")
    if not folder:
        pytest.skip("PROBEKIT_TEST_DATA doesn't name the folder of other people's data")
    return Path(folder).resolve()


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
