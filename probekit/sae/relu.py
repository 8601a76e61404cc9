"""Trains the paper's ReLU SAE: initial weights, epochs and the schedule, and the plain step."""

import math
from collections.abc import Callable
from statistics import fmean

import torch
from torch import Tensor

from probekit.execution.cores import cores
from probekit.execution.device import Replay, resident

from .model import SAE, Weights
from .relu_cpu import CpuStep
from .settings import Relu

# A gain smaller than this share doesn't count, as in torch's ReduceLROnPlateau.
SMALLEST_GAIN = 1e-4


def initial_weights(settings: Relu, width: int, generator: torch.Generator) -> Weights:
    def uniform(inputs: int) -> Tensor:
        xavier = math.sqrt(6 / (width + settings.features))
        bound = xavier if settings.init == "xavier" else inputs**-0.5
        return torch.empty(settings.features, width).uniform_(-bound, bound, generator=generator)

    encoder, decoder = uniform(width), uniform(settings.features)
    return Weights(encoder, torch.zeros(settings.features), decoder, torch.zeros(width))


class AutogradStep:
    """One step in plain torch: the path for GPUs, and the reference for `CpuStep`."""

    def __init__(self, weights: Weights, settings: Relu, device: torch.device) -> None:
        self.settings = settings
        self.weights = Weights(*(tensor.to(device, copy=True) for tensor in weights))
        matrices = self.weights.encoder, self.weights.decoder
        self.trained = [w.requires_grad_() for w in (self.weights if settings.biases else matrices)]
        self.optimizer = torch.optim.AdamW(
            self.trained, weight_decay=settings.decay, fused=True, capturable=device.type == "cuda"
        )
        self.replay = Replay[Tensor](device)

    def __call__(self, x: Tensor, rate: float) -> Tensor:
        """The loss stays on the device, since reading it would wait for the step."""
        return self.replay(self._step, x, rate)

    @torch.enable_grad()
    def _step(self, x: Tensor, rate: Tensor | float) -> Tensor:
        sae = SAE(self.weights)
        codes = sae.encode(x)
        loss = (sae.decode(codes) - x).square().mean() + self.settings.l1 * codes.mean()
        self.optimizer.zero_grad()
        torch.autograd.backward(loss)
        if self.settings.clip is not None:
            torch.nn.utils.clip_grad_norm_(self.trained, self.settings.clip)
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        return loss.detach()


def train_relu(
    x: Tensor, settings: Relu, seed: int, device: torch.device, on_steps: Callable[[int], None]
) -> SAE:
    generator = torch.Generator().manual_seed(seed)
    weights = initial_weights(settings, x.shape[1], generator)
    rate, best, stale = settings.rate, math.inf, 0
    x = resident(x, device)
    with cores(device) as lent:
        on_cpu = device.type == "cpu"
        step = (
            CpuStep(weights, settings, lent) if on_cpu else AutogradStep(weights, settings, device)
        )
        for _ in range(settings.epochs):
            losses: list[Tensor | float] = []
            order = torch.randperm(len(x), generator=generator).to(x.device)
            for rows in order.split(settings.batch_size):
                losses.append(step(x[rows], rate))
                on_steps(1)
            loss = fmean(map(float, losses))
            best, stale = (loss, 0) if loss < best * (1 - SMALLEST_GAIN) else (best, stale + 1)
            if settings.patience is not None and stale > settings.patience:
                rate, stale = rate / 2, 0
    return SAE(Weights(*(tensor.detach().to("cpu", copy=True) for tensor in step.weights)))
