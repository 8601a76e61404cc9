"""The strongest previous-token head and induction head, on random tokens that are said twice.

A head's score is its mean attention to the token before; or, in the second saying, to the token
that followed this one in the first (Olsson et al., 2022).
"""

import torch

from probekit.adapter import Inputs, Model, Run

SEQUENCES = 16


def measure(model: Model, run: Run) -> dict[str, float]:
    inputs = Inputs(*(part[:SEQUENCES] for part in run.inputs("repeats")))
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
