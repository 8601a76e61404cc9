"""Trains the default SAE: TopK (Gao et al., 2024), with unit decoder rows and Adam.

- Activations are centred, and scaled to unit variance per dimension on average. The trained SAE
  has both folded into its biases.
- Features start at samples, which puts them where the data is, even when its rank is low.
- A feature that stops firing has its bias raised until it fires, and so learns, again. An
  auxiliary loss would cost a second decoder pass. Restarting it at a sample's error would wreck the
  fit on low-rank activations, where it then outbids the trained features everywhere.
"""

import math
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from probekit.errors import ProbekitError
from probekit.kernels import Cores, cores

from .model import SAE, Weights
from .settings import TopK
from .topk_cpu import CpuStep

CACHED_FLOATS = 2**18
RATE_TIMES_ROOT_WIDTH = 0.05
WARM_UP_SHARE, COOL_DOWN_SHARE = 0.03, 0.4
# A feature is dead if it is silent while an average one would have fired this many times.
SILENT_FIRINGS = 50
SHORTEST_WINDOW = 20
REVIVE_UNTIL_SHARE = 0.9


class AutogradStep:
    """One step in plain torch: the path for GPUs, and the reference for `CpuStep`."""

    def __init__(self, weights: Weights, k: int, device: torch.device) -> None:
        self.k, self.device = k, device
        self.weights = Weights(*(w.to(device, copy=True).requires_grad_() for w in weights))
        self.optimizer = torch.optim.Adam(self.weights, fused=True)
        self.fired = torch.zeros(len(weights.encoder), dtype=torch.bool, device=device)

    def __call__(self, x: Tensor, rate: float) -> None:
        x = x.to(self.device)
        encoder, encoder_bias, decoder, decoder_bias = self.weights
        with torch.enable_grad():
            scores = F.linear(x, encoder, encoder_bias)
            values, features = scores.topk(self.k, sorted=False)
            codes = torch.zeros_like(scores).scatter(-1, features, values.relu())
            error = codes @ decoder + decoder_bias - x
            self.optimizer.zero_grad()
            torch.autograd.backward(error.square().sum() / len(x))
        with torch.no_grad():
            assert decoder.grad is not None
            decoder.grad -= (decoder.grad * decoder).sum(1, keepdim=True) * decoder
            self.optimizer.param_groups[0]["lr"] = rate
            self.optimizer.step()
            decoder /= decoder.norm(dim=1, keepdim=True)
            self.fired |= (codes > 0).any(0)


def _centre_and_scale(x: Tensor, lent: Cores) -> tuple[Tensor, float]:
    chunks = x.split(max(1, CACHED_FLOATS // x.shape[1]))
    # Summing offsets from one sample keeps float32 accurate, and exact for a constant.
    offsets = lent.map(lambda chunk: (chunk - x[0]).sum(0), chunks)
    mean = x[0] + torch.stack(offsets).sum(0) / len(x)
    squares = lent.map(lambda chunk: (chunk - mean).square_().sum().item(), chunks)
    scale = math.sqrt(sum(squares) / x.numel())
    if scale == 0:
        raise ProbekitError(
            "the activations are the same for every sample, so there are no features to find; "
            "choose another site or pooling"
        )
    return mean, scale


def shuffled_batches(samples: int, size: int, generator: torch.Generator) -> Iterator[Tensor]:
    """Row numbers without end, reshuffled at each pass. All batches have one size."""
    size = min(size, samples)
    while True:
        yield from torch.randperm(samples, generator=generator)[: samples // size * size].split(
            size
        )


def _initial_weights(starts: Tensor, batch: Tensor, k: int, generator: torch.Generator) -> Weights:
    """Tied weights at `starts`, with the encoder scaled for the least error on `batch`."""
    # The noise parts features that start at one sample, and keeps them from memorising it.
    noise = torch.randn(starts.shape, generator=generator) * starts.shape[1] ** -0.5
    decoder = F.normalize(F.normalize(starts) + 0.5 * noise)
    zeros = torch.zeros(len(decoder)), torch.zeros(decoder.shape[1])
    tied = SAE(Weights(decoder, zeros[0], decoder, zeros[1]), k)
    guess = tied.decode(tied.encode(batch))
    gain = (guess * batch).sum() / guess.square().sum() if guess.any() else 1.0
    return Weights(decoder * gain, zeros[0], decoder, zeros[1])


@torch.no_grad()
def _revive(step: CpuStep | AutogradStep, batch: Tensor) -> None:
    """Raises each silent feature's bias until it would fire on `batch` at the average rate."""
    encoder, encoder_bias, _, _ = step.weights
    dead = ~step.fired
    if dead.any():
        scores = F.linear(batch.to(encoder.device), encoder, encoder_bias)
        shortfall = scores.topk(step.k).values[:, -1:].relu() - scores[:, dead]
        firings = min(len(batch), max(2, len(batch) * step.k // len(encoder)))
        encoder_bias[dead] += shortfall.topk(firings, dim=0, largest=False).values[-1].relu()
    step.fired.zero_()


def train_topk(
    x: Tensor, settings: TopK, seed: int, device: torch.device, on_step: Callable[[], None]
) -> SAE:
    generator = torch.Generator().manual_seed(seed)
    k, steps = settings.k, settings.steps
    peak = settings.rate or RATE_TIMES_ROOT_WIDTH * x.shape[1] ** -0.5
    firings_per_step = k * min(settings.batch_size, len(x)) / settings.features
    window = max(SHORTEST_WINDOW, math.ceil(SILENT_FIRINGS / firings_per_step))
    with cores(device) as lent:
        mean, scale = _centre_and_scale(x, lent)

        def scaled(rows: Tensor) -> Tensor:
            return x.index_select(0, rows).sub_(mean).div_(scale)

        batches = map(scaled, shuffled_batches(len(x), settings.batch_size, generator))
        starts = scaled(torch.randint(len(x), (settings.features,), generator=generator))
        weights = _initial_weights(starts, next(batches)[:64], k, generator)
        on_cpu = device.type == "cpu"
        step = CpuStep(weights, k, lent) if on_cpu else AutogradStep(weights, k, device)
        for number in range(1, steps + 1):
            warm, cool = number / WARM_UP_SHARE, (steps + 1 - number) / COOL_DOWN_SHARE
            batch = next(batches)
            step(batch, peak * min(warm, cool, steps) / steps)
            if number % window == 0 and number < REVIVE_UNTIL_SHARE * steps:
                _revive(step, batch)
            on_step()
        encoder, encoder_bias, decoder, bias = (
            w.detach().to("cpu", copy=True) for w in step.weights
        )
        unscaled = Weights(
            encoder, scale * (encoder_bias + encoder @ bias), decoder, mean + scale * bias
        )
    return SAE(unscaled, k)
