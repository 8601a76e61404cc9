"""The one-layer model's whole training step, compiled, on one core.

A position holds few distinct tokens, and the query is always that of `=`. So all that is linear in
a token is computed once for each (position, token) slot: its attention score, and what each head
would write from it to the neurons and the logits. An example only mixes its slots' rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from probekit.kernels import Floats, Ints, kernel
from probekit.kernels.adamw import Betas, adamw, terms_at, terms_in

from ..architectures import OneLayerTransformer
from ..tasks import Examples
from .operations import loss_gradient

f32 = np.float32
CHUNK = 128


class Slots(NamedTuple):
    """The last slot is that of `=`."""

    tokens: Ints
    positions: Ints
    of_examples: Ints
    """(examples, positions − 1)"""
    answers: Ints


class OneLayerWeights(NamedTuple):
    """In the order of the model's parameters, each as a matrix."""

    embed: Floats
    position: Floats
    key: Floats
    query: Floats
    value: Floats
    mix: Floats
    up: Floats
    up_bias: Floats
    down: Floats
    down_bias: Floats
    unembed: Floats


def slots_of(examples: Examples) -> Slots:
    tokens = examples.tokens.numpy()
    span = tokens.max() + 1
    used, slots = np.unique(tokens + span * np.arange(tokens.shape[1]), return_inverse=True)
    questions = np.ascontiguousarray(slots.reshape(tokens.shape)[:, :-1])
    return Slots(used % span, used // span, questions, examples.answers.numpy())


def as_weights(tensors: Sequence[torch.Tensor]) -> OneLayerWeights:
    """Views that share the tensors' memory."""
    return OneLayerWeights(*(t.detach().view(-1, t.shape[-1]).numpy() for t in tensors))


@kernel
def _attend(scores: Floats, slots: Ints, pattern: Floats) -> None:
    """Fills (examples, heads, positions − 1). What is left of 1 goes to `=`."""
    for head in range(len(scores)):
        for n in range(len(slots)):
            top = scores[head, -1]
            for p in range(slots.shape[1]):
                top = max(top, scores[head, slots[n, p]])
            total = np.exp(scores[head, -1] - top)
            for p in range(slots.shape[1]):
                pattern[n, head, p] = np.exp(scores[head, slots[n, p]] - top)
                total += pattern[n, head, p]
            for p in range(slots.shape[1]):
                pattern[n, head, p] /= total


@kernel
def _mix_rows(table: Floats, base: Floats, slots: Ints, pattern: Floats, out: Floats) -> None:
    """Two positions to a pass, which halves the writes."""
    count = slots.shape[1]
    for n in range(len(slots)):
        row = out[n]
        for i in range(len(row)):
            row[i] = base[i]
        for head in range(len(table)):
            for p in range(0, count, 2):
                other = min(p + 1, count - 1)
                a, b = pattern[n, head, p], pattern[n, head, other] * f32(other - p)
                first, second = table[head, slots[n, p]], table[head, slots[n, other]]
                for i in range(len(row)):
                    row[i] += a * first[i] + b * second[i]


@kernel
def _mix_rows_backward(
    table: Floats, slots: Ints, pattern: Floats, grad: Floats, d_table: Floats, d_scores: Floats
) -> None:
    d_pattern = np.empty(slots.shape[1], f32)
    for head in range(len(table)):
        for n in range(len(slots)):
            row, mean = grad[n], f32(0)
            for p in range(slots.shape[1]):
                share, total = pattern[n, head, p], f32(0)
                source, target = table[head, slots[n, p]], d_table[head, slots[n, p]]
                for i in range(len(row)):
                    total += source[i] * row[i]
                    target[i] += share * row[i]
                d_pattern[p] = total
                mean += share * total
            for p in range(slots.shape[1]):
                change = pattern[n, head, p] * (d_pattern[p] - mean)
                d_scores[head, slots[n, p]] += change
                d_scores[head, -1] -= change


@kernel
def _through_examples(
    slots: Slots, scores: Floats, table: Floats, base: Floats, to_logits: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """The gradients of the last four arguments. A mixed row is the neurons, then the logits."""
    neurons, classes = to_logits.shape
    d_scores, d_table = np.zeros_like(scores), np.zeros_like(table)
    d_base, d_to_logits = np.zeros_like(base), np.zeros_like(to_logits)
    for start in range(0, len(slots.answers), CHUNK):
        own = slots.of_examples[start : start + CHUNK]
        pattern = np.empty((len(own), len(scores), own.shape[1]), f32)
        mixed, hidden = np.empty((len(own), len(base)), f32), np.empty((len(own), neurons), f32)
        _attend(scores, own, pattern)
        _mix_rows(table, base, own, pattern, mixed)
        for n in range(len(own)):
            for i in range(neurons):
                hidden[n, i] = max(mixed[n, i], f32(0))
        logits = hidden @ to_logits
        for n in range(len(own)):
            direct = mixed[n, neurons:]
            for i in range(classes):
                logits[n, i] += direct[i]
        answers = slots.answers[start : start + CHUNK]
        loss_gradient(logits, answers, 1 / len(slots.answers))
        for n in range(len(own)):
            # p − 1 rounds to 0 in float32 once the loss is under 1e-7, which causes loss spikes.
            logits[n, answers[n]] = others = f32(0)
            for i in range(classes):
                others += logits[n, i]
            logits[n, answers[n]] = -others
        d_to_logits += hidden.T @ logits
        d_hidden = logits @ to_logits.T
        for n in range(len(own)):
            direct = mixed[n, neurons:]
            for i in range(neurons):
                mixed[n, i] = d_hidden[n, i] if hidden[n, i] > 0 else f32(0)
            for i in range(classes):
                direct[i] = logits[n, i]
            for i in range(len(base)):
                d_base[i] += mixed[n, i]
        _mix_rows_backward(table, own, pattern, mixed, d_table, d_scores)
    return d_scores, d_table, d_base, d_to_logits


@kernel
def gradient(w: OneLayerWeights, slots: Slots, heads: int) -> OneLayerWeights:
    """Of the mean cross-entropy."""
    width, neurons = w.down.shape
    size, count = width // heads, len(slots.tokens)
    x = np.empty((count, width), f32)
    for slot in range(count):
        for i in range(width):
            x[slot, i] = w.embed[i, slots.tokens[slot]] + w.position[slots.positions[slot], i]
    query = (w.query @ x[-1]) * f32(size**-0.5)
    by_head = np.zeros((heads, width), f32)
    for i in range(width):
        by_head[i // size, i] = query[i]
    asked = by_head @ w.key
    scores = asked @ x.T
    # The shares sum to 1, so each row of the table is taken relative to that of `=`.
    values = w.value @ x.T
    last_value = values[:, -1].copy()
    for i in range(width):
        for slot in range(count):
            values[i, slot] -= last_value[i]
    readers = np.vstack((w.up, w.unembed.T.copy()))
    written, resting = w.mix.T @ readers.T, x[-1] + w.mix @ last_value
    table = np.empty((heads, count, len(readers)), f32)
    for head in range(heads):
        np.dot(
            values[head * size : (head + 1) * size].T,
            written[head * size : (head + 1) * size],
            table[head],
        )
    base = readers @ resting + np.concatenate((w.up_bias[0], w.down_bias[0] @ w.unembed))

    d_scores, d_table, d_base, d_to_logits = _through_examples(
        slots, scores, table, base, w.down.T @ w.unembed
    )

    d_values, d_written = np.empty_like(values), np.empty_like(written)
    for head in range(heads):
        start, stop = head * size, (head + 1) * size
        np.dot(written[start:stop], d_table[head].T, d_values[start:stop])
        np.dot(values[start:stop], d_table[head], d_written[start:stop])
    d_resting = d_base @ readers
    d_readers = d_written.T @ w.mix.T + np.outer(d_base, resting)
    d_mix = readers.T @ d_written.T + np.outer(d_resting, last_value)
    d_values[:, -1] = d_resting @ w.mix - d_values.sum(1)
    d_asked = d_scores @ x
    d_by_head = d_asked @ w.key.T
    d_query = np.empty(width, f32)
    for i in range(width):
        d_query[i] = d_by_head[i // size, i] * f32(size**-0.5)
    d_x = d_values.T @ w.value + d_scores.T @ asked
    d_x[-1] += d_resting + d_query @ w.query
    d_embed, d_position = np.zeros_like(w.embed), np.zeros_like(w.position)
    for slot in range(count):
        for i in range(width):
            d_embed[i, slots.tokens[slot]] += d_x[slot, i]
            d_position[slots.positions[slot], i] += d_x[slot, i]
    d_logits = d_base[neurons:]
    return OneLayerWeights(
        d_embed,
        d_position,
        by_head.T @ d_asked,
        np.outer(d_query, x[-1]),
        d_values @ x,
        d_mix,
        d_readers[:neurons],
        d_base[:neurons].reshape(1, -1),
        w.unembed @ d_to_logits.T,
        (w.unembed @ d_logits).reshape(1, -1),
        w.down @ d_to_logits + d_readers[neurons:].T.copy() + np.outer(w.down_bias[0], d_logits),
    )


@kernel
def _train(
    state: tuple[OneLayerWeights, OneLayerWeights, OneLayerWeights],
    slots: Slots,
    heads: int,
    schedule: Floats,
    betas: Betas,
) -> None:
    """AdamW on the weights and their two moments, for each row of `schedule`."""
    for step in range(len(schedule)):
        terms, grads = terms_in(schedule, step), gradient(state[0], slots, heads)
        for part in range(len(grads)):
            grad, weight = grads[part].ravel(), state[0][part].ravel()
            mean, square = state[1][part].ravel(), state[2][part].ravel()
            for i in range(len(grad)):
                weight[i], mean[i], square[i] = adamw(
                    weight[i], mean[i], square[i], grad[i], terms, betas
                )


class FastSteps:
    """Steps that move the model's weights and the optimizer's moments in place."""

    def __init__(
        self, model: OneLayerTransformer, optimizer: torch.optim.AdamW, examples: Examples
    ) -> None:
        self.heads, self.slots = model.shape.heads, slots_of(examples)
        self.betas = optimizer.param_groups[0]["betas"]
        parameters = list(model.parameters())
        self.moments = [optimizer.state[parameter] for parameter in parameters]
        for parameter, own in zip(parameters, self.moments, strict=True):
            own.setdefault("step", torch.zeros(()))
            for name in "exp_avg", "exp_avg_sq":
                own.setdefault(name, torch.zeros_like(parameter))
        means, squares = ([own[name] for own in self.moments] for name in ("exp_avg", "exp_avg_sq"))
        self.state = as_weights(parameters), as_weights(means), as_weights(squares)

    def __call__(self, done: int, schedule: NDArray[np.float64]) -> None:
        """`schedule` has the rate and the decay of each step after the `done` so far."""
        numbered = enumerate(schedule.tolist(), done + 1)
        terms = [terms_at(step, rate, decay, betas=self.betas) for step, (rate, decay) in numbered]
        # Dead neurons decay into denormals, which are a hundred times slower.
        torch.set_flush_denormal(True)
        try:
            _train(self.state, self.slots, self.heads, np.array(terms), self.betas)
        finally:
            torch.set_flush_denormal(False)
        for own in self.moments:
            own["step"].fill_(done + len(schedule))
