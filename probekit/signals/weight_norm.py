"""The Euclidean norm of all the weights."""

import math

from probekit.adapter import Model, Run

# Float32 sums of squares stay accurate over this many values.
CHUNK = 2**16


def measure(model: Model, run: Run) -> dict[str, float]:
    chunks = (
        chunk
        for weight in model.module.parameters()
        for chunk in weight.detach().flatten().split(CHUNK)
    )
    return {"weight_norm": math.sqrt(sum(chunk.float().square().sum().item() for chunk in chunks))}
