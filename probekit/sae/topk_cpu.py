"""The TopK SAE's step on the CPU: one dense product, for the encoder, and the rest sparse.

A first pass goes by sample: select, decode, and take the error back to the k codes. A second goes
by feature: sum its gradient over the samples that it fired on, and apply Adam at once. No dense
code or gradient matrix is ever written.
"""

import numpy as np
import torch
from torch import Tensor

from probekit.kernels import Cores, Floats, Ints, kernel, spans

from .adam import State, Update, adam_row, initial_state, update_at
from .model import Weights

PIECE_SAMPLES = 256
PIECE_WEIGHTS = 2**18
LANES_PER_CODE = 4


@kernel
def _bound(peaks: Ints, k: int) -> np.int32:
    """A positive value that `k` or more of `peaks` reach, as high as a short bisection finds."""
    low = np.int32(0)
    for bit in range(30, 15, -1):
        trial, count = np.int32(low | (1 << bit)), np.int32(0)
        for lane in range(len(peaks)):
            count = np.int32(count + np.int32(peaks[lane] >= trial))
        low = trial if count >= k else low
    return max(low, np.int32(1))


@kernel
def select(scores: Floats, bias: Floats, features: Ints, values: Floats) -> None:
    """Each row's k largest positive `scores + bias`, which overwrites `scores`. Spare slots get 0.

    Columns are dealt into lanes. The k-th highest lane peak bounds the k-th highest score from
    below, so few lanes need a second look. Positive floats order as their bits do, and integer
    maxima vectorise.
    """
    width, k = scores.shape[1], features.shape[1]
    lanes = min(width, max(64, LANES_PER_CODE * k))
    bits = scores.view(np.int32)
    peaks = np.empty(lanes, np.int32)
    high_lanes, found = np.empty(lanes + 1, np.uint32), np.empty(width + 1, np.uint32)
    for n in range(len(scores)):
        for i in range(width):
            scores[n, i] += bias[i]
        peaks[:] = 0
        for start in range(0, width, lanes):
            for lane in range(min(lanes, width - start)):
                peaks[lane] = max(peaks[lane], bits[n, np.uint64(start + lane)])
        bound, high, count = _bound(peaks, k), 0, 0
        for lane in range(lanes):
            high_lanes[high] = lane
            high += peaks[lane] >= bound
        for index in range(high):
            for i in range(high_lanes[index], width, lanes):
                found[np.uint64(count)] = i
                count += bits[n, np.uint64(i)] >= bound
        for slot in range(k):
            features[n, slot] = found[slot] if slot < count else 0
            values[n, slot] = scores[n, found[slot]] if slot < count else 0
        for extra in range(k, count):
            weakest, lowest = 0, values[n, 0]
            for slot in range(1, k):
                if values[n, slot] < lowest:
                    weakest, lowest = slot, values[n, slot]
            if scores[n, found[extra]] > lowest:
                features[n, weakest], values[n, weakest] = found[extra], scores[n, found[extra]]


@kernel
def _decode(
    x: Floats, state: State, features: Ints, values: Floats, error: Floats, values_grad: Floats
) -> None:
    """Fills in the reconstruction's error, and its product with each active decoder row."""
    decoder, bias = state.decoder[0], state.decoder_bias[0, 0]
    for n in range(len(x)):
        for i in range(x.shape[1]):
            error[n, i] = bias[i] - x[n, i]
        for slot in range(features.shape[1]):
            feature, value = features[n, slot], values[n, slot]
            for i in range(x.shape[1]):
                error[n, i] += value * decoder[feature, i]
        for slot in range(features.shape[1]):
            feature, total = features[n, slot], np.float32(0)
            for i in range(x.shape[1]):
                total += error[n, i] * decoder[feature, i]
            values_grad[n, slot] = total


@kernel
def _by_feature(
    features: Ints, values: Floats, values_grad: Floats, count: int
) -> tuple[Ints, Ints, Floats]:
    """The firings by feature: where each feature's begin, their samples, and (value, grad)."""
    starts = np.zeros(count + 1, np.int64)
    for n in range(len(features)):
        for slot in range(features.shape[1]):
            starts[features[n, slot] + 1] += values[n, slot] > 0
    starts = np.cumsum(starts)
    ends = starts.copy()
    samples, terms = np.empty(starts[-1], np.uint32), np.empty((starts[-1], 2), np.float32)
    for n in range(len(features)):
        for slot in range(features.shape[1]):
            if values[n, slot] > 0:
                at = ends[features[n, slot]]
                samples[at], terms[at, 0], terms[at, 1] = n, values[n, slot], values_grad[n, slot]
                ends[features[n, slot]] += 1
    return starts, samples, terms


@kernel
def _move_features(
    first: int,
    stop: int,
    x: Floats,
    error: Floats,
    firings: tuple[Ints, Ints, Floats],
    state: State,
    update: Update,
    bias_grad: Floats,
) -> None:
    starts, samples, terms = firings
    width, encoder_state, decoder_state = x.shape[1], state.encoder, state.decoder
    encoder_grad, decoder_grad = np.empty((1, width), np.float32), np.empty((1, width), np.float32)
    for feature in range(first, stop):
        encoder_grad[:], decoder_grad[:] = 0, 0
        along, total = np.float32(0), np.float32(0)
        for at in range(starts[feature], starts[feature + 1]):
            n, value, value_grad = samples[at], terms[at, 0], terms[at, 1]
            along, total = along + value * value_grad, total + value_grad
            for i in range(width):
                encoder_grad[0, i] += value_grad * x[n, i]
            for i in range(width):
                decoder_grad[0, i] += value * error[n, i]
        bias_grad[0, feature] = total
        # A decoder row stays on the unit sphere, so its gradient loses the part along it.
        for i in range(width):
            decoder_grad[0, i] -= along * decoder_state[0, feature, i]
        adam_row(encoder_state, feature, encoder_grad, 0, update)
        adam_row(decoder_state, feature, decoder_grad, 0, update)
        squares = np.float32(0)
        for i in range(width):
            squares += decoder_state[0, feature, i] * decoder_state[0, feature, i]
        shrink = np.float32(1) / np.sqrt(squares)
        for i in range(width):
            decoder_state[0, feature, i] *= shrink


class CpuStep:
    """Takes a (batch, width) tensor and a rate, and updates `weights` and `fired`."""

    def __init__(self, weights: Weights, k: int, cores: Cores) -> None:
        self.k, self.cores, self.count = k, cores, 0
        self.state, self.weights = initial_state(weights)
        features, width = weights.encoder.shape
        self.feature_spans = spans(features, max(1, PIECE_WEIGHTS // width))
        self.fired = torch.zeros(features, dtype=torch.bool)

    def __call__(self, batch: Tensor, rate: float) -> None:
        x, state = batch.numpy(), self.state
        features = np.empty((len(x), self.k), np.uint32)
        values, values_grad = np.empty((2, len(x), self.k), np.float32)
        error = np.empty_like(x)

        def forward(rows: slice) -> None:
            scores = x[rows] @ state.encoder[0].T
            select(scores, state.encoder_bias[0, 0], features[rows], values[rows])
            _decode(x[rows], state, features[rows], values[rows], error[rows], values_grad[rows])

        self.cores.map(forward, spans(len(x), min(PIECE_SAMPLES, -(-len(x) // 2))))
        firings = _by_feature(features, values, values_grad, len(self.fired))
        self.fired.numpy()[np.diff(firings[0]) > 0] = True
        self.count += 1
        update = update_at(self.count, rate, grad_scale=2 / len(x))
        bias_grad = np.empty((1, len(self.fired)), np.float32)

        def move(rows: slice) -> None:
            _move_features(rows.start, rows.stop, x, error, firings, state, update, bias_grad)

        self.cores.map(move, self.feature_spans)
        adam_row(state.encoder_bias, 0, bias_grad, 0, update)
        adam_row(state.decoder_bias, 0, error.sum(0, keepdims=True), 0, update)
