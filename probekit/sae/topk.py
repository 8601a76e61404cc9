"""Trains the default SAE: TopK (Gao et al., 2024), with unit decoder rows and Adam.

- Activations are centred, and scaled to unit variance per dimension on average. The trained SAE
  has both folded into its biases.
- Features start at samples, which puts them where the data is, even when its rank is low.
- A feature that stops firing has its bias raised until it fires, and so learns, again. An
  auxiliary loss would cost a second decoder pass. Restarting it at a sample's error would wreck the
  fit on low-rank activations, where it then outbids the trained features everywhere.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from probekit.errors import ProbekitError
from probekit.execution.cores import Cores, cores, spans
from probekit.execution.device import Replay, resident, tensor_cores
from probekit.kernels.top_k import top_k
from probekit.kernels.topk_sae import CpuSteps

from .model import SAE, Weights
from .settings import TopK

RATE_TIMES_ROOT_WIDTH = 0.05
WARM_UP_SHARE, COOL_DOWN_SHARE = 0.03, 0.4
# A feature is dead if it is silent while an average one would have fired this many times.
SILENT_FIRINGS = 50
SHORTEST_WINDOW = 20
REVIVE_UNTIL_SHARE = 0.9
CACHED_FLOATS = 2**18


class Scaled(NamedTuple):
    """Samples as the SAE trains on them: centred, and of unit variance on average."""

    samples: Tensor
    """(samples, width), as they were captured. They may be mapped from disk."""
    mean: Tensor
    scale: float

    @classmethod
    def of(cls, x: Tensor, pool: Cores) -> Self:
        chunks = x.split(max(1, CACHED_FLOATS // x.shape[1]))
        # Summing offsets from one sample keeps float32 accurate, and exact for a constant.
        offsets = pool.map(lambda chunk: (chunk - x[0]).sum(0), chunks)
        mean = x[0] + torch.stack(offsets).sum(0) / len(x)
        squares = pool.map(lambda chunk: (chunk - mean).square_().sum(), chunks)
        scale = math.sqrt(sum(torch.stack(squares).tolist()) / x.numel())
        if scale == 0:
            raise ProbekitError(
                "the activations are the same for every sample, so there are no features to find; "
                "choose another site or pooling"
            )
        return cls(x, mean, scale)

    def rows(self, numbers: Tensor) -> Tensor:
        chosen = self.samples.index_select(0, numbers.to(self.samples.device))
        return chosen.sub_(self.mean).div_(self.scale)


class GpuSteps:
    """What `CpuSteps` does, in torch.

    Gradients are summed by feature in a fixed order, not by atomic adds, so a seed gives one SAE.
    """

    def __init__(self, weights: Weights, k: int, x: Scaled, device: torch.device) -> None:
        self.k, self.x = k, x
        self.weights = Weights(*(w.to(device, copy=True) for w in weights))
        self.optimizer = torch.optim.Adam(
            self.weights, fused=True, capturable=device.type == "cuda"
        )
        self.numbers = torch.arange(len(weights.encoder), dtype=torch.int32, device=device)
        self.fired = torch.zeros(len(self.numbers), dtype=torch.bool, device=device)
        self.is_resident = x.samples.device.type == device.type
        self.replay = Replay[None](device)

    def __call__(self, batches: Tensor, rates: Sequence[float]) -> None:
        for rows, rate in zip(batches, rates, strict=True):
            self.replay(self._step, rows if self.is_resident else self.x.rows(rows), rate)

    def _step(self, batch: Tensor, rate: Tensor | float) -> None:
        x = self.x.rows(batch) if self.is_resident else batch
        encoder, encoder_bias, decoder, decoder_bias = self.weights
        with tensor_cores():
            values, features = top_k(F.linear(x, encoder, encoder_bias), self.k)
        active = decoder[features]
        error = torch.baddbmm((decoder_bias - x)[:, None], values[:, None], active)[:, 0]
        error *= 2 / len(x)
        values_grad = (active @ error[:, :, None])[:, :, 0] * (values > 0)

        ordered, order = features.flatten().int().sort(stable=True)
        samples, starts = order // self.k, torch.searchsorted(ordered, self.numbers)

        def by_feature(rows: Tensor, factors: Tensor) -> Tensor:
            weights = factors.flatten()[order]
            return F.embedding_bag(samples, rows, starts, mode="sum", per_sample_weights=weights)

        encoder.grad, decoder.grad = by_feature(x, values_grad), by_feature(error, values)
        encoder_bias.grad = by_feature(x.new_ones(len(x), 1), values_grad)[:, 0]
        decoder_bias.grad = error.sum(0)
        self.fired |= decoder.grad.any(1)
        # A decoder row stays on the unit sphere, so its gradient loses the part along it.
        decoder.grad.addcmul_(
            torch.linalg.vecdot(decoder.grad, decoder)[:, None], decoder, value=-1
        )
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        decoder /= decoder.norm(dim=1, keepdim=True)


def shuffled_batches(x: Tensor, size: int, generator: torch.Generator) -> Iterator[Tensor]:
    """Row numbers of `x` without end, reshuffled at each pass. All batches have one size."""
    size = min(size, len(x))
    while True:
        order = torch.randperm(len(x), generator=generator).to(x.device)
        yield from order[: len(x) // size * size].split(size)


def _initial_weights(starts: Tensor, batch: Tensor, k: int, generator: torch.Generator) -> Weights:
    """Tied weights at `starts`, with the encoder scaled for the least error on `batch`."""
    # The noise parts features that start at one sample, and keeps them from memorising it.
    noise = torch.randn(starts.shape, generator=generator).to(starts) * starts.shape[1] ** -0.5
    decoder = F.normalize(F.normalize(starts) + 0.5 * noise)
    zeros = decoder.new_zeros(len(decoder)), decoder.new_zeros(decoder.shape[1])
    tied = SAE(Weights(decoder, zeros[0], decoder, zeros[1]), k)
    guess = tied.reconstruct(batch)
    gain = (guess * batch).sum() / guess.square().sum() if guess.any() else 1.0
    return Weights(decoder * gain, zeros[0], decoder, zeros[1])


@torch.no_grad()
def _revive(trainer: CpuSteps | GpuSteps, batch: Tensor, k: int) -> None:
    """Raises each silent feature's bias until it would fire on `batch` at the average rate."""
    encoder, encoder_bias, _, _ = trainer.weights
    dead = ~trainer.fired
    if dead.any():
        scores = F.linear(batch.to(encoder.device), encoder, encoder_bias)
        shortfall = top_k(scores, k)[0].amin(1, keepdim=True) - scores[:, dead]
        firings = min(len(batch), max(2, len(batch) * k // len(encoder)))
        encoder_bias[dead] += shortfall.topk(firings, dim=0, largest=False).values[-1].relu()
    trainer.fired.zero_()


def _rate_share(number: int, steps: int) -> float:
    return min(number / WARM_UP_SHARE, (steps + 1 - number) / COOL_DOWN_SHARE, steps) / steps


def _stretches(steps: int, window: int) -> Iterator[range]:
    """The steps' numbers, from 1, in short stretches. Each window ends one."""
    for first in range(1, steps + 1, window):
        numbers = range(first, min(first + window, steps + 1))
        yield from (numbers[span] for span in spans(len(numbers), SHORTEST_WINDOW))


def train_topk(
    x: Tensor, settings: TopK, seed: int, device: torch.device, on_steps: Callable[[int], None]
) -> SAE:
    generator = torch.Generator().manual_seed(seed)
    k, steps = settings.k, settings.steps
    peak = settings.rate or RATE_TIMES_ROOT_WIDTH * x.shape[1] ** -0.5
    batch_size = min(settings.batch_size, len(x))
    window = max(SHORTEST_WINDOW, math.ceil(SILENT_FIRINGS / (k * batch_size / settings.features)))
    with cores(device) as pool:
        scaled = Scaled.of(resident(x, device), pool)
        batches = shuffled_batches(scaled.samples, batch_size, generator)
        starts = scaled.rows(torch.randint(len(x), (settings.features,), generator=generator))
        weights = _initial_weights(starts, scaled.rows(next(batches)[:64]), k, generator)
        trainer = (
            CpuSteps(weights, k, scaled, batch_size, pool)
            if device.type == "cpu"
            else GpuSteps(weights, k, scaled, device)
        )
        for numbers in _stretches(steps, window):
            rows = torch.stack([next(batches) for _ in numbers])
            trainer(rows, [peak * _rate_share(number, steps) for number in numbers])
            if numbers[-1] % window == 0 and numbers[-1] < REVIVE_UNTIL_SHARE * steps:
                _revive(trainer, scaled.rows(rows[-1]), k)
            on_steps(len(numbers))
        encoder, encoder_bias, decoder, bias = (w.to("cpu", copy=True) for w in trainer.weights)
        mean, scale = scaled.mean.cpu(), scaled.scale
        unscaled = Weights(
            encoder, scale * (encoder_bias + encoder @ bias), decoder, mean + scale * bias
        )
    return SAE(unscaled, k)
