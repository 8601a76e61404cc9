"""AdamW for the CPU trainers, a row at a time, so that it fuses with the gradient's own loop."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probekit.kernels import Floats, kernel

from .model import Weights

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
# An idle feature's moments decay for ever. They are cut to zero before they become slow denormals.
NEGLIGIBLE = 1e-30


class Update(NamedTuple):
    """What is the same for every weight at one step."""

    step_size: np.float32
    root_correction: np.float32
    kept: np.float32
    """What weight decay leaves."""
    grad_scale: np.float32


def update_at(step: int, rate: float, decay: float = 0, grad_scale: float = 1) -> Update:
    """The terms of `torch.optim.AdamW` at `step`, counted from 1."""
    terms = rate / (1 - BETA1**step), (1 - BETA2**step) ** -0.5, 1 - rate * decay, grad_scale
    return Update(*map(np.float32, terms))


class State(NamedTuple):
    """Each is (3, rows, columns): the weights and their two moments. A bias is one row."""

    encoder: Floats
    encoder_bias: Floats
    decoder: Floats
    decoder_bias: Floats


def initial_state(weights: Weights) -> tuple[State, Weights]:
    """The optimizer's state, and the weights as tensors that share its memory."""

    def with_moments(tensor: Tensor) -> Floats:
        state = np.zeros((3, *torch.atleast_2d(tensor).shape), np.float32)
        state[0] = tensor.numpy()
        return state

    state = State(*map(with_moments, weights))
    views = (torch.from_numpy(s[0]).view(w.shape) for s, w in zip(state, weights, strict=True))
    return state, Weights(*views)


@kernel
def adam_row(state: Floats, row: int, grads: Floats, grad_row: int, update: Update) -> None:
    """Moves one row of `state` along one row of `grads`."""
    for i in range(state.shape[2]):
        grad = grads[grad_row, i] * update.grad_scale
        mean = np.float32(BETA1) * state[1, row, i] + np.float32(1 - BETA1) * grad
        square = np.float32(BETA2) * state[2, row, i] + np.float32(1 - BETA2) * grad * grad
        state[1, row, i] = mean if abs(mean) > np.float32(NEGLIGIBLE) else np.float32(0)
        state[2, row, i] = square if square > np.float32(NEGLIGIBLE) else np.float32(0)
        spread = np.sqrt(square) * update.root_correction + np.float32(EPSILON)
        state[0, row, i] = state[0, row, i] * update.kept - update.step_size * mean / spread
