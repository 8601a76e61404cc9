"""Trains whichever SAE the settings name."""

import operator
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from probekit.config.settings import validated
from probekit.errors import ProbekitError
from probekit.execution.device import choose_device

from .model import SAE
from .relu import train_relu
from .settings import Relu, TopK
from .topk import train_topk

VERSION = 1
_DEFAULT = TopK()


def _finite(x: Tensor) -> bool:
    return bool(x.amin().isfinite() and x.amax().isfinite())


def train(
    x: Tensor,
    settings: TopK | Relu,
    seed: int,
    device: torch.device,
    on_steps: Callable[[int], None] = lambda _: None,
) -> SAE:
    """`x` is (samples, width) float32 on the CPU. It may be mapped from disk."""
    if isinstance(settings, TopK):
        sae = train_topk(x, settings, seed, device, on_steps)
    else:
        sae = train_relu(x, settings, seed, device, on_steps)
    if not all(map(_finite, sae.weights)):
        raise ProbekitError("the SAE's training diverged; lower its rate")
    return sae


def train_sae(
    x: Tensor | ArrayLike,
    features: int = _DEFAULT.features,
    k: int = _DEFAULT.k,
    steps: int = _DEFAULT.steps,
    batch_size: int = _DEFAULT.batch_size,
    seed: int = 0,
    *,
    rate: float | None = None,
    device: str | torch.device = "auto",
) -> SAE:
    """Trains a TopK SAE on (samples, width) activations. The same seed gives the same SAE."""
    given = {"features": features, "k": k, "steps": steps, "batch_size": batch_size, "rate": rate}
    settings = validated(TopK, given, "train_sae")
    samples = torch.as_tensor(x if isinstance(x, Tensor) else np.ascontiguousarray(x))
    samples = samples.detach().to("cpu", torch.float32)
    if samples.ndim != 2 or len(samples) < 2 or samples.shape[1] == 0:
        raise ProbekitError(
            f"train_sae needs (samples, width) with two samples or more, not {tuple(samples.shape)}"
        )
    if not _finite(samples):
        raise ProbekitError("train_sae: the activations hold NaN or infinite values")
    return train(samples, settings, operator.index(seed), choose_device(device))
