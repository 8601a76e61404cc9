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

from .adamw import AdamTerms, SaeState, adamw_row, initial_state, terms_at, terms_in
from .quantized import Packed, beats_floats, empty_packed, pack, scores_of
from .top_k import select

# This many samples' scores are still in the cache when their top k are picked.
CACHED_SAMPLES = 48
PIECE_SAMPLES = 256
PIECE_WEIGHTS = 2**18

Source = tuple[Floats, Floats, np.float32]
"""The samples, their mean and their scale."""


class Activations(NamedTuple):
    """What the first pass leaves for the second. Each has a row for each sample of the batch."""

    x: Floats
    error: Floats
    features: Ints
    values: Floats
    values_grad: Floats


class CodesByFeature(NamedTuple):
    """A batch's codes, by feature."""

    starts: Ints
    samples: Ints
    pairs: Floats
    """(codes, 2): the code, and its gradient."""


@kernel
def _decode(first: int, stop: int, state: SaeState, batch: Activations) -> None:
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
    state: SaeState,
    packed: Packed,
    batch: Activations,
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


def _forward_in_floats(
    own: slice, source: Source, rows: Ints, state: SaeState, batch: Activations
) -> None:
    """`_forward` with the product left to BLAS."""
    samples, mean, scale = source
    batch.x[own] = (samples[rows[own]] - mean) / scale
    scores = batch.x[own] @ state.encoder[0].T
    scores += state.encoder_bias[0]
    select(scores, batch.features[own], batch.values[own])
    _decode(own.start, own.stop, state, batch)


@kernel
def _by_feature(batch: Activations, count: int) -> CodesByFeature:
    _, _, features, values, values_grad = batch
    starts = np.zeros(count + 1, np.int64)
    for n in range(len(features)):
        for slot in range(features.shape[1]):
            starts[features[n, slot] + 1] += values[n, slot] > 0
    starts = np.cumsum(starts)
    ends = starts.copy()
    samples, pairs = np.empty(starts[-1], np.uint32), np.empty((starts[-1], 2), np.float32)
    for n in range(len(features)):
        for slot in range(features.shape[1]):
            if values[n, slot] > 0:
                at = ends[features[n, slot]]
                samples[at], pairs[at, 0], pairs[at, 1] = n, values[n, slot], values_grad[n, slot]
                ends[features[n, slot]] += 1
    return CodesByFeature(starts, samples, pairs)


@kernel
def _move_features(
    first: int,
    stop: int,
    batch: Activations,
    codes: CodesByFeature,
    state: SaeState,
    packed: Packed | None,
    terms: AdamTerms,
) -> None:
    x, error = batch.x, batch.error
    starts, samples, pairs = codes
    width, encoder_state, decoder_state = x.shape[1], state.encoder, state.decoder
    encoder_grad, decoder_grad = np.empty((1, width), np.float32), np.empty((1, width), np.float32)
    for feature in range(first, stop):
        encoder_grad[:], decoder_grad[:] = 0, 0
        along = np.float32(0)
        for at in range(starts[feature], starts[feature + 1]):
            n, value, value_grad = samples[at], pairs[at, 0], pairs[at, 1]
            along += value * value_grad
            for i in range(width):
                encoder_grad[0, i] += value_grad * x[n, i]
            for i in range(width):
                decoder_grad[0, i] += value * error[n, i]
        # A decoder row stays on the unit sphere, so its gradient loses the part along it.
        for i in range(width):
            decoder_grad[0, i] -= along * decoder_state[0, feature, i]
        adamw_row(encoder_state, feature, encoder_grad, 0, terms)
        adamw_row(decoder_state, feature, decoder_grad, 0, terms)
        squares = np.float32(0)
        for i in range(width):
            squares += decoder_state[0, feature, i] * decoder_state[0, feature, i]
        shrink = np.float32(1) / np.sqrt(squares)
        for i in range(width):
            decoder_state[0, feature, i] *= shrink
    if packed is not None:
        pack(encoder_state[0], first, stop, packed)


@kernel
def _move_biases(
    batch: Activations, codes: CodesByFeature, state: SaeState, terms: AdamTerms, fired: Ints
) -> None:
    starts, _, pairs = codes
    encoder_grad = np.zeros((1, len(fired)), np.float32)
    for feature in range(len(fired)):
        fired[feature] |= starts[feature + 1] > starts[feature]
        for at in range(starts[feature], starts[feature + 1]):
            encoder_grad[0, feature] += pairs[at, 1]
    error = batch.error
    decoder_grad = np.zeros((1, error.shape[1]), np.float32)
    for n in range(len(error)):
        for i in range(error.shape[1]):
            decoder_grad[0, i] += error[n, i]
    adamw_row(state.encoder_bias, 0, encoder_grad, 0, terms)
    adamw_row(state.decoder_bias, 0, decoder_grad, 0, terms)


@kernel
def _steps_on_one_core(
    source: Source,
    batches: Ints,
    schedule: Floats,
    state: SaeState,
    packed: Packed,
    batch: Activations,
    fired: Ints,
) -> None:
    """In one call, or many threads would spend their time waiting for the interpreter."""
    for step in range(len(batches)):
        terms = terms_in(schedule, step)
        _forward(0, batches.shape[1], source, batches[step], state, packed, batch)
        codes = _by_feature(batch, len(fired))
        _move_features(0, len(fired), batch, codes, state, packed, terms)
        _move_biases(batch, codes, state, terms, fired)


class CpuSteps:
    """Takes (steps, batch size) row numbers and their rates, and updates `weights` and `fired`."""

    def __init__(
        self,
        weights: Sequence[Tensor],
        k: int,
        x: tuple[Tensor, Tensor, float],
        batch_size: int,
        cores: Cores,
    ) -> None:
        samples, mean, scale = x
        self.cores, self.count = cores, 0
        self.source = samples.contiguous().numpy(), mean.numpy(), np.float32(scale)
        self.state, self.weights = initial_state(weights)
        _, features, width = self.state.encoder.shape
        self.packed = empty_packed(features, width) if beats_floats() else None
        if self.packed:
            pack(self.state.encoder[0], 0, features, self.packed)
        inputs, error = np.empty((2, batch_size, width), np.float32)
        values, values_grad = np.empty((2, batch_size, k), np.float32)
        chosen = np.empty((batch_size, k), np.uint32)
        self.batch = Activations(inputs, error, chosen, values, values_grad)
        self.sample_spans = spans(batch_size, min(PIECE_SAMPLES, -(-batch_size // 2)))
        self.feature_spans = spans(features, max(1, PIECE_WEIGHTS // width))
        self.fired = torch.zeros(features, dtype=torch.bool)

    def __call__(self, batches: Tensor, rates: Sequence[float]) -> None:
        scale, numbers = 2 / batches.shape[1], enumerate(rates, self.count + 1)
        schedule = [terms_at(number, rate, grad_scale=scale) for number, rate in numbers]
        self.count += len(schedule)
        if self.cores.are_several or not self.packed:
            for rows, terms in zip(batches.numpy(), schedule, strict=True):
                self._step_in_pieces(rows, terms)
            return
        arrays = self.state, self.packed, self.batch, self.fired.numpy()
        _steps_on_one_core(self.source, batches.numpy(), np.array(schedule), *arrays)

    def _step_in_pieces(self, rows: Ints, terms: AdamTerms) -> None:
        state, packed, batch = self.state, self.packed, self.batch

        def forward(own: slice) -> None:
            if packed:
                _forward(own.start, own.stop, self.source, rows, state, packed, batch)
            else:
                _forward_in_floats(own, self.source, rows, state, batch)

        self.cores.map(forward, self.sample_spans)
        codes = _by_feature(batch, len(self.fired))
        self.cores.map(
            lambda own: _move_features(own.start, own.stop, batch, codes, state, packed, terms),
            self.feature_spans,
        )
        _move_biases(batch, codes, state, terms, self.fired.numpy())
