"""The TopK SAE's step in torch, for GPUs: one dense product, and the rest sparse, as on the CPU.

Gradients are summed by feature in a fixed order, not with atomic adds, so a seed gives one result.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from probekit.execution.device import Replay, tensor_cores

from .model import Weights
from .scaled import Scaled
from .select import top_k


class GpuSteps:
    """Takes (steps, batch size) row numbers and their rates, and updates `weights` and `fired`."""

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
