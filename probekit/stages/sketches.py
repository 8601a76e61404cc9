"""What is kept of a checkpoint's weights, so that only one model need be in memory at a time.

A fingerprint tells whether two checkpoints are the same. A sketch, which is the same few values of
each weight at every checkpoint, tells how far apart they are.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
import xxhash
from numpy.typing import NDArray

from probekit.errors import Fault
from probekit.files import write_atomically

Sketch = Mapping[str, NDArray[np.float32]]
"""By the weight's name."""
VERSION = 1
FILE = "sketch.safetensors"
VALUES, LEAST_OF_A_WEIGHT = 16_384, 32
# Correlations between two checkpoints' weights. That of unrelated ones is 0, give or take 0.01.
UNRELATED, RELATED = 0.04, 0.5


def fingerprint(module: torch.nn.Module) -> str:
    """A hash of the weights' values, whatever files they came in. They must be finite."""
    state = xxhash.xxh3_128()
    for name, parameter in module.named_parameters():
        values = parameter.detach().cpu().contiguous().view(-1)
        if len(values) and not all(end.isfinite() for end in values.aminmax()):
            raise Fault(f"{name} holds NaN or infinite values")
        state.update(values.view(torch.uint8).numpy().data)
    # Saved buffers, such as a batch norm's means, are part of the function. A mask may be infinite.
    for buffer in module.state_dict(keep_vars=True).values():
        is_buffer = torch.is_tensor(buffer) and not isinstance(buffer, torch.nn.Parameter)
        if is_buffer and buffer.is_floating_point():
            state.update(
                buffer.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data
            )
    return state.hexdigest()


def write_sketch(module: torch.nn.Module, folder: Path) -> None:
    weights = {name: each.detach().flatten() for name, each in module.named_parameters()}
    count, random = max(LEAST_OF_A_WEIGHT, VALUES // len(weights)), np.random.default_rng(0)
    sketch = {}
    for name, values in weights.items():
        places = torch.from_numpy(random.choice(len(values), min(count, len(values)), False))
        chosen = values[places.to(values.device)].cpu()
        sketch[name] = chosen.real.float().contiguous().numpy()
    write_atomically(folder / FILE, safetensors.numpy.save(sketch))


def read_sketch(folder: Path) -> Sketch:
    return safetensors.numpy.load_file(folder / FILE)


def _correlation(one: Sketch, other: Sketch) -> tuple[float, float]:
    """Of the weights that vary in both, each standardised; and its standard error."""
    products = [
        (a - a.mean()) * (b - b.mean()) / (a.std() * b.std())
        for a, b in (
            (one[name].astype(float), other[name].astype(float))
            for name in one.keys() & other.keys()
        )
        if len(a) == len(b) >= LEAST_OF_A_WEIGHT and a.std() and b.std()
    ]
    count = sum(map(len, products))
    return (float(np.concatenate(products).mean()), count**-0.5) if count else (1.0, 0.0)


def are_unrelated(one: Sketch, other: Sketch) -> bool:
    correlation, error = _correlation(one, other)
    return correlation < max(UNRELATED, 3 * error)


def breaks(sketches: Mapping[int, Sketch]) -> Iterator[str]:
    """A note for each checkpoint whose weights have nothing to do with those before it.

    Long training forgets its start too, so it takes a stretch nearby, as long, that doesn't.
    """
    spans = list(pairwise(sorted(sketches)))
    found = [_correlation(sketches[start], sketches[end]) for start, end in spans]
    for place, ((start, end), (own, error)) in enumerate(zip(spans, found, strict=True)):
        nearby = slice(max(0, place - 2), place + 3)
        if own < max(UNRELATED, 3 * error) and any(
            last - first >= end - start - 1 and other > RELATED
            for (first, last), (other, _) in zip(spans[nearby], found[nearby], strict=True)
        ):
            yield (
                f"Step {end:,} doesn't continue step {start:,}: their weights are unrelated, as if "
                "from different seeds. If they are, keep one run's steps with model.checkpoints."
            )
