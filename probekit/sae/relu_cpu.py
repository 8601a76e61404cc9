"""The ReLU SAE's step on the CPU: five matrix products and little else.

Features go through in tiles that stay in the cache. One that fires nowhere in the batch has no
gradient, so it is left out of four of the five products.
"""

import math

import numpy as np
from torch import Tensor

from probekit.kernels import Cores, Floats, Ints, kernel, spans

from .adam import State, Update, adam_row, initial_state, update_at
from .model import Weights
from .settings import Relu

TILE_FEATURES = 1024


@kernel
def _fire(codes: Floats, bias: Floats) -> tuple[Ints, float]:
    """Applies bias and ReLU to (features, batch) scores, moving the rows that fire to the top.

    Returns the features of those rows, and the sum of all codes.
    """
    firing = np.empty(len(codes), np.int64)
    count, total = 0, 0.0
    for feature in range(len(codes)):
        row_total, shift = np.float32(0), bias[feature]
        for n in range(codes.shape[1]):
            value = codes[feature, n] + shift
            value = np.float32(0) if value < 0 else value
            codes[feature, n] = value
            row_total += value
        if row_total != 0:
            if count < feature:
                for n in range(codes.shape[1]):
                    codes[count, n] = codes[feature, n]
            firing[count] = feature
            count, total = count + 1, total + row_total
    return firing[:count], total


@kernel
def _through_relu(grad: Floats, codes: Floats, penalty: np.float32) -> Floats:
    """Adds the L1 term and masks `grad`, in place. Returns each row's sum: the bias's gradient."""
    sums = np.empty(len(grad), np.float32)
    for row in range(len(grad)):
        total = np.float32(0)
        for n in range(grad.shape[1]):
            value = grad[row, n] + penalty
            value = value if codes[row, n] > 0 else np.float32(0)
            grad[row, n] = value
            total += value
        sums[row] = total
    return sums


@kernel
def _adam_tile(state: Floats, start: int, stop: int, firing: Ints, grads: Floats, update: Update) -> None:
    """`grads` has rows for the `firing` features only. The others still move, by momentum."""
    nothing = np.zeros((1, state.shape[2]), np.float32)
    slot = 0
    for row in range(start, stop):
        if slot < len(firing) and firing[slot] == row - start:
            adam_row(state, row, grads, slot, update)
            slot += 1
        else:
            adam_row(state, row, nothing, 0, update)


class _Tile:
    """A span of features, with buffers that every step reuses."""

    def __init__(self, state: State, rows: slice, batch_size: int) -> None:
        self.state, self.rows = state, rows
        self.size, width = rows.stop - rows.start, state.encoder.shape[2]
        self.buffers = np.empty((2, self.size * batch_size), np.float32)
        self.encoder_grad, self.decoder_grad = np.empty((2, self.size, width), np.float32)

    def _buffer(self, which: int, rows: int, columns: int) -> Floats:
        return self.buffers[which, : rows * columns].reshape(rows, columns)

    def forward(self, x: Floats) -> tuple[Floats, float]:
        """This tile's part of the reconstruction, and the sum of its codes."""
        scores = self._buffer(0, self.size, len(x))
        np.matmul(self.state.encoder[0, self.rows], x.T, out=scores)
        self.firing, total = _fire(scores, self.state.encoder_bias[0, 0, self.rows])
        self.codes = scores[: len(self.firing)]
        # The gathered rows live in the gradient's buffer until the gradient replaces them.
        self.decoder = self.decoder_grad[: len(self.firing)]
        self.state.decoder[0, self.rows].take(self.firing, 0, self.decoder, "clip")
        return self.codes.T @ self.decoder, total

    def backward(self, x: Floats, grad: Floats, penalty: np.float32, bias_grad: Floats) -> float:
        """Fills in this tile's gradients. Returns the squared norm of the two matrices'."""
        count = len(self.firing)
        codes_grad = np.matmul(self.decoder, grad.T, out=self._buffer(1, count, len(x)))
        bias_grad[self.rows][self.firing] = _through_relu(codes_grad, self.codes, penalty)
        encoder_grad = np.matmul(codes_grad, x, out=self.encoder_grad[:count])
        decoder_grad = np.matmul(self.codes, grad, out=self.decoder_grad[:count])
        return float(np.vdot(encoder_grad, encoder_grad) + np.vdot(decoder_grad, decoder_grad))

    def move(self, update: Update) -> None:
        span = self.rows.start, self.rows.stop
        _adam_tile(self.state.encoder, *span, self.firing, self.encoder_grad, update)
        _adam_tile(self.state.decoder, *span, self.firing, self.decoder_grad, update)


class CpuStep:
    """Takes a (batch, width) array and a rate, updates `weights`, and returns the loss."""

    def __init__(self, weights: Weights, settings: Relu, cores: Cores) -> None:
        self.settings, self.cores, self.count = settings, cores, 0
        self.state, self.weights = initial_state(weights)
        tiles = spans(settings.features, TILE_FEATURES)
        self.tiles = [_Tile(self.state, rows, settings.batch_size) for rows in tiles]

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
        update = update_at(self.count, rate, settings.decay, scale)
        self.cores.map(lambda tile: tile.move(update), self.tiles)
        for bias, gradient in biases:
            adam_row(bias, 0, gradient, 0, update)
        return loss
