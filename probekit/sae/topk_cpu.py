"""The TopK SAE's step on the CPU: one dense product, for the encoder, and the rest sparse.

A first pass goes by sample: select, decode, and take the error back to the k codes. A second goes
by feature: sum its gradient over the samples that it fired on, and apply Adam at once. No dense
code or gradient matrix is ever written.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probekit.execution.cores import Cores, spans
from probekit.kernels import Floats, Ints, kernel

from .adam import State, Update, adam_row, initial_state, update_at
from .model import Weights
from .scaled import Scaled
from .scores import Packed, empty_packed, pack, scores_of
from .select import select

# This many samples' scores are still in the cache when their top k are picked.
CACHED_SAMPLES = 48
PIECE_SAMPLES = 256
PIECE_WEIGHTS = 2**18

Source = tuple[Floats, Floats, np.float32]
"""The samples, their mean and their scale."""


class Pass(NamedTuple):
    """What the first pass leaves for the second. Each has a row for each sample of the batch."""

    x: Floats
    error: Floats
    features: Ints
    values: Floats
    values_grad: Floats


class Firings(NamedTuple):
    """A batch's codes, by feature."""

    starts: Ints
    samples: Ints
    terms: Floats
    """(firings, 2): the code, and its gradient."""


@kernel
def _decode(first: int, stop: int, state: State, batch: Pass) -> None:
    """Fills in the reconstruction's error, and its product with each active decoder row."""
    x, error, features, values, values_grad = batch
    decoder, bias = state.decoder[0], state.decoder_bias[0, 0]
    for n in range(np.uint64(first), np.uint64(stop)):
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
def _forward(
    first: int,
    stop: int,
    source: Source,
    rows: Ints,
    state: State,
    packed: Packed,
    batch: Pass,
) -> None:
    samples, mean, scale = source
    x = batch.x
    for start in range(first, stop, CACHED_SAMPLES):
        end = min(stop, start + CACHED_SAMPLES)
        for n in range(np.uint64(start), np.uint64(end)):
            row = np.uint64(rows[n])
            for i in range(x.shape[1]):
                x[n, i] = (samples[row, i] - mean[i]) / scale
        scores = scores_of(x[start:end], packed, state.encoder_bias[0, 0])
        select(scores, batch.features[start:end], batch.values[start:end])
        _decode(start, end, state, batch)


@kernel
def _by_feature(batch: Pass, count: int) -> Firings:
    _, _, features, values, values_grad = batch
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
    return Firings(starts, samples, terms)


@kernel
def _move_features(
    first: int,
    stop: int,
    batch: Pass,
    firings: Firings,
    state: State,
    packed: Packed,
    update: Update,
) -> None:
    x, error = batch.x, batch.error
    starts, samples, terms = firings
    width, encoder_state, decoder_state = x.shape[1], state.encoder, state.decoder
    encoder_grad, decoder_grad = np.empty((1, width), np.float32), np.empty((1, width), np.float32)
    for feature in range(first, stop):
        encoder_grad[:], decoder_grad[:] = 0, 0
        along = np.float32(0)
        for at in range(starts[feature], starts[feature + 1]):
            n, value, value_grad = samples[at], terms[at, 0], terms[at, 1]
            along += value * value_grad
            for i in range(width):
                encoder_grad[0, i] += value_grad * x[n, i]
            for i in range(width):
                decoder_grad[0, i] += value * error[n, i]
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
    pack(encoder_state[0], first, stop, packed)


@kernel
def _move_biases(batch: Pass, firings: Firings, state: State, update: Update, fired: Ints) -> None:
    starts, _, terms = firings
    encoder_grad = np.zeros((1, len(fired)), np.float32)
    for feature in range(len(fired)):
        fired[feature] |= starts[feature + 1] > starts[feature]
        for at in range(starts[feature], starts[feature + 1]):
            encoder_grad[0, feature] += terms[at, 1]
    error = batch.error
    decoder_grad = np.zeros((1, error.shape[1]), np.float32)
    for n in range(len(error)):
        for i in range(error.shape[1]):
            decoder_grad[0, i] += error[n, i]
    adam_row(state.encoder_bias, 0, encoder_grad, 0, update)
    adam_row(state.decoder_bias, 0, decoder_grad, 0, update)


@kernel
def _steps_on_one_core(
    source: Source,
    batches: Ints,
    updates: Floats,
    state: State,
    packed: Packed,
    batch: Pass,
    fired: Ints,
) -> None:
    """In one call, or many threads would spend their time waiting for the interpreter."""
    for step in range(len(batches)):
        update = Update(updates[step, 0], updates[step, 1], updates[step, 2], updates[step, 3])
        _forward(0, batches.shape[1], source, batches[step], state, packed, batch)
        firings = _by_feature(batch, len(fired))
        _move_features(0, len(fired), batch, firings, state, packed, update)
        _move_biases(batch, firings, state, update, fired)


class CpuSteps:
    """Takes (steps, batch size) row numbers and their rates, and updates `weights` and `fired`."""

    def __init__(self, weights: Weights, k: int, x: Scaled, batch_size: int, cores: Cores) -> None:
        self.cores, self.count = cores, 0
        self.source = x.samples.contiguous().numpy(), x.mean.numpy(), np.float32(x.scale)
        self.state, self.weights = initial_state(weights)
        features, width = weights.encoder.shape
        self.packed = empty_packed(features, width)
        pack(self.state.encoder[0], 0, features, self.packed)
        inputs, error = np.empty((2, batch_size, width), np.float32)
        values, values_grad = np.empty((2, batch_size, k), np.float32)
        self.batch = Pass(inputs, error, np.empty((batch_size, k), np.uint32), values, values_grad)
        self.sample_spans = spans(batch_size, min(PIECE_SAMPLES, -(-batch_size // 2)))
        self.feature_spans = spans(features, max(1, PIECE_WEIGHTS // width))
        self.fired = torch.zeros(features, dtype=torch.bool)

    def __call__(self, batches: Tensor, rates: Sequence[float]) -> None:
        scale, numbers = 2 / batches.shape[1], enumerate(rates, self.count + 1)
        updates = [update_at(number, rate, grad_scale=scale) for number, rate in numbers]
        self.count += len(updates)
        if self.cores.are_several:
            for rows, update in zip(batches.numpy(), updates, strict=True):
                self._step_on_all_cores(rows, update)
            return
        arrays = self.state, self.packed, self.batch, self.fired.numpy()
        _steps_on_one_core(self.source, batches.numpy(), np.array(updates), *arrays)

    def _step_on_all_cores(self, rows: Ints, update: Update) -> None:
        state, packed, batch = self.state, self.packed, self.batch
        self.cores.map(
            lambda own: _forward(own.start, own.stop, self.source, rows, state, packed, batch),
            self.sample_spans,
        )
        firings = _by_feature(batch, len(self.fired))
        self.cores.map(
            lambda own: _move_features(own.start, own.stop, batch, firings, state, packed, update),
            self.feature_spans,
        )
        _move_biases(batch, firings, state, update, self.fired.numpy())
