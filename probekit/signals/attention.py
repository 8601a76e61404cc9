"""What attention heads do: how widely they look, and whether they copy."""

import torch

from probekit.adapter import Inputs, Model

from . import Context, Signal

ENTROPY_TOKENS = 1024
REPEATED_SEQUENCES = 16


def attention_entropy(model: Model, context: Context) -> dict[str, float]:
    """In nats: on average, and in the sharpest head."""
    inputs = context.run.inputs(None)
    first = Inputs(*(part[: max(1, ENTROPY_TOKENS // inputs.tokens.shape[1])] for part in inputs))
    by_sequence = [
        torch.special.entr(pattern).sum(-1).mean(-1) for pattern in model.attention(first)
    ]
    by_head = torch.cat(by_sequence).mean(0)
    return {
        "attention_entropy": by_head.mean().item(),
        "least_attention_entropy": by_head.min().item(),
    }


def head_scores(model: Model, context: Context) -> dict[str, float]:
    """The strongest previous-token head and induction head, on a repeated random sequence.

    A head's score is its mean attention to the token before; or, in the second copy, to the token
    that followed this one in the first (Olsson et al., 2022).
    """
    inputs = Inputs(*(part[:REPEATED_SEQUENCES] for part in context.run.inputs("repeats")))
    patterns = (pattern for batch in model.attention(inputs) for pattern in batch)
    previous, induction = [], []
    for tokens, pattern in zip(inputs.tokens, patterns, strict=True):
        # (query, key): the token before the key is the query's, and came earlier.
        follows = torch.zeros(pattern.shape[1:], dtype=torch.bool)
        follows[:, 1:] = (tokens[:, None] == tokens).tril(-1)[:, :-1]
        previous.append(pattern.diagonal(-1, 1, 2).mean(-1))
        induction.append(pattern[:, follows].sum(-1) / follows.any(1).sum())
    return {
        "previous_token_score": torch.stack(previous).mean(0).max().item(),
        "induction_score": torch.stack(induction).mean(0).max().item(),
    }


SIGNALS = [
    Signal("attention_entropy", attention_entropy, needs="attention", depends_on="inputs"),
    Signal("head_scores", head_scores, needs="repeats", depends_on="inputs"),
]
