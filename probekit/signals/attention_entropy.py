"""How widely heads spread their attention, in nats: on average, and in the sharpest head."""

import torch

from probekit.adapter import Inputs, Model, Run

TOKENS = 1024


def measure(model: Model, run: Run) -> dict[str, float]:
    inputs = run.inputs(None)
    first = Inputs(*(part[: max(1, TOKENS // inputs.tokens.shape[1])] for part in inputs))
    by_sequence = [
        torch.special.entr(pattern).sum(-1).mean(-1) for pattern in model.attention(first)
    ]
    by_head = torch.cat(by_sequence).mean(0)
    return {
        "attention_entropy": by_head.mean().item(),
        "least_attention_entropy": by_head.min().item(),
    }
