"""AdamW (Loshchilov and Hutter, 2019), as `torch.optim.AdamW` has it, for the compiled trainers.

It goes a weight or a row at a time, so that it fuses with the gradient's own loop.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probekit.kernels import Floats, kernel

f32 = np.float32
Betas = tuple[float, float]
BETAS, EPSILON = (0.9, 0.999), 1e-8
# An idle feature's moments decay for ever. They are cut to zero before they become slow denormals.
NEGLIGIBLE = 1e-30


class AdamTerms(NamedTuple):
    """What is the same for every weight at one step."""

    step_size: f32
    root_correction: f32
    kept: f32
    """What weight decay leaves."""
    grad_scale: f32


def terms_at(
    step: int, rate: float, decay: float = 0, grad_scale: float = 1, betas: Betas = BETAS
) -> AdamTerms:
    """`step` counts from 1."""
    size, correction = rate / (1 - betas[0] ** step), (1 - betas[1] ** step) ** -0.5
    return AdamTerms(f32(size), f32(correction), f32(1 - rate * decay), f32(grad_scale))


@kernel
def terms_in(schedule: Floats, row: int) -> AdamTerms:
    """A compiled loop over steps takes their terms as the rows of an array."""
    return AdamTerms(schedule[row, 0], schedule[row, 1], schedule[row, 2], schedule[row, 3])


@kernel
def adamw(
    weight: f32, mean: f32, square: f32, grad: f32, terms: AdamTerms, betas: Betas
) -> tuple[f32, f32, f32]:
    """A weight and its two moments, after one step."""
    mean = f32(betas[0]) * mean + f32(1 - betas[0]) * grad
    square = f32(betas[1]) * square + f32(1 - betas[1]) * grad * grad
    spread = np.sqrt(square) * terms.root_correction + f32(EPSILON)
    return weight * terms.kept - terms.step_size * mean / spread, mean, square


@kernel
def adamw_row(state: Floats, row: int, grads: Floats, grad_row: int, terms: AdamTerms) -> None:
    """Moves one row of one of an `SaeState`'s arrays along one row of `grads`."""
    for i in range(state.shape[2]):
        grad = grads[grad_row, i] * terms.grad_scale
        state[0, row, i], mean, square = adamw(
            state[0, row, i], state[1, row, i], state[2, row, i], grad, terms, BETAS
        )
        state[1, row, i] = mean if abs(mean) > f32(NEGLIGIBLE) else f32(0)
        state[2, row, i] = square if square > f32(NEGLIGIBLE) else f32(0)


class SaeState(NamedTuple):
    """Each is (3, rows, columns): the weights and their two moments. A bias is one row."""

    encoder: Floats
    encoder_bias: Floats
    decoder: Floats
    decoder_bias: Floats


def initial_state(weights: Iterable[Tensor]) -> tuple[SaeState, list[Tensor]]:
    """The optimizer's state, and the weights as tensors that share its memory."""
    arrays, views = [], []
    for tensor in weights:
        state = np.zeros((3, *torch.atleast_2d(tensor).shape), f32)
        state[0] = tensor.numpy()
        arrays.append(state)
        views.append(torch.from_numpy(state[0]).view(tensor.shape))
    return SaeState(*arrays), views
