"""Trains the paper's ReLU SAE: initial weights, epochs, the schedule, and the step."""

import math
from collections.abc import Callable
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from probekit.execution.cores import Cores, cores, spans
from probekit.execution.device import Replay, resident
from probekit.kernels.adamw import adamw_row, initial_state, terms_at
from probekit.kernels.relu_sae import TILE_FEATURES, Tile

from .model import SAE, Weights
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


class CpuStep:
    """Takes a (batch, width) array and a rate, updates `weights`, and returns the loss."""

    def __init__(self, weights: Weights, settings: Relu, cores: Cores) -> None:
        self.settings, self.cores, self.count = settings, cores, 0
        self.state, self.weights = initial_state(weights)
        tiles = spans(settings.features, TILE_FEATURES)
        self.tiles = [Tile(self.state, rows, settings.batch_size) for rows in tiles]

    def __call__(self, batch: Tensor, rate: float) -> float:
        x, settings, state = batch.numpy(), self.settings, self.state
        error, code_total = state.decoder_bias[0] - x, 0.0
        for part, total in self.cores.map(lambda tile: tile.forward(x), self.tiles):
            error += part
            code_total += total
        penalty = np.float32(settings.l1 / (len(x) * settings.features))
        loss = float(np.vdot(error, error)) / error.size + float(penalty) * code_total

        grad = error * np.float32(2 / error.size)
        bias_grad = np.zeros((1, settings.features), np.float32)
        squares = self.cores.map(lambda t: t.backward(x, grad, penalty, bias_grad[0]), self.tiles)
        biases = [(state.encoder_bias, bias_grad), (state.decoder_bias, grad.sum(0, keepdims=True))]
        biases = biases if settings.biases else []
        norm = math.sqrt(sum(squares) + sum(float(np.vdot(g, g)) for _, g in biases))

        self.count += 1
        scale = 1.0 if settings.clip is None else min(1.0, settings.clip / (norm + 1e-6))
        terms = terms_at(self.count, rate, settings.decay, scale)
        self.cores.map(lambda tile: tile.move(terms), self.tiles)
        for bias, gradient in biases:
            adamw_row(bias, 0, gradient, 0, terms)
        return float(loss)


def train_relu(
    x: Tensor, settings: Relu, seed: int, device: torch.device, on_steps: Callable[[int], None]
) -> SAE:
    generator = torch.Generator().manual_seed(seed)
    weights = initial_weights(settings, x.shape[1], generator)
    rate, best, stale = settings.rate, math.inf, 0
    x = resident(x, device)
    with cores(device) as pool:
        on_cpu = device.type == "cpu"
        step = (
            CpuStep(weights, settings, pool) if on_cpu else AutogradStep(weights, settings, device)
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
