"""The compiled loops of the fast training step: all that is not a matrix product."""

import numpy as np

from probekit.kernels import Floats, Ints, kernel

f32 = np.float32
NORM_EPSILON = 1e-5
# Probabilities below e^-40 change no float32 sum, and their products would be slow denormals.
LOWEST_EXPONENT = -40.0


@kernel
def _exp(x: np.float32) -> np.float32:
    """e^x for x <= 0, to float32 precision, in a form that vectorises."""
    x = max(x, f32(LOWEST_EXPONENT))
    power = np.int32(x * f32(1.4426950408889634) - f32(0.5))
    r = x - f32(power) * f32(0.6931471805599453)
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * tail)))
    return f32(series * np.int32((power + np.int32(127)) << np.int32(23)).view(np.float32))


@kernel
def _softmax_rows(x: Floats) -> None:
    """In place. One flat pass takes the exponentials, since rows may be too short to vectorise."""
    rows, width = x.shape
    for row in range(rows):
        top = x[row, 0]
        for i in range(1, width):
            top = max(top, x[row, i])
        for i in range(width):
            x[row, i] -= top
    flat = x.reshape(-1)
    for i in range(len(flat)):
        flat[i] = _exp(flat[i])
    for row in range(rows):
        total = f32(0)
        for i in range(width):
            total += x[row, i]
        for i in range(width):
            x[row, i] /= total


@kernel
def _softmax_backward(pattern: Floats, grad: Floats) -> None:
    """Turns the gradient of each row of probabilities into that of its scores, in place."""
    for row in range(len(grad)):
        mean = f32(0)
        for i in range(grad.shape[1]):
            mean += pattern[row, i] * grad[row, i]
        for i in range(grad.shape[1]):
            grad[row, i] = pattern[row, i] * (grad[row, i] - mean)


@kernel
def loss_gradient(logits: Floats, answers: Ints, weight: float) -> None:
    """Replaces logits by `weight` times the gradient of their cross-entropy."""
    _softmax_rows(logits)
    for row in range(len(logits)):
        logits[row, answers[row]] -= f32(1)
        for i in range(logits.shape[1]):
            logits[row, i] *= f32(weight)


@kernel
def gelu(x: Floats, bias: Floats) -> Floats:
    """Replaces `x` by GELU(x + bias) and returns the slope there.

    The normal tail is Abramowitz and Stegun's 7.1.26 (error under 1e-7). It shares its
    exponential with the density, which the slope needs.
    """
    slope = np.empty_like(x)
    for row in range(len(x)):
        for i in range(x.shape[1]):
            value = x[row, i] + bias[i]
            bell = _exp(f32(-0.5) * value * value)
            t = f32(1) / (f32(1) + f32(0.3275911 * 0.7071067811865476) * abs(value))
            inner = f32(1.421413741) + t * (f32(-1.453152027) + t * f32(1.061405429))
            tail = f32(0.5) * bell * t * (f32(0.254829592) + t * (f32(-0.284496736) + t * inner))
            below = f32(1) - tail if value > 0 else tail
            x[row, i] = value * below
            slope[row, i] = below + value * bell * f32(0.3989422804014327)
    return slope


@kernel
def gelu_backward(grad: Floats, slope: Floats, bias_grad: Floats) -> None:
    for row in range(len(grad)):
        for i in range(grad.shape[1]):
            grad[row, i] *= slope[row, i]
            bias_grad[i] += grad[row, i]


@kernel
def layer_norm(x: Floats, gain: Floats, shift: Floats) -> tuple[Floats, Floats]:
    """Standardises `x` in place. Returns the layer's output and each row's 1 / deviation."""
    rows, width = x.shape
    output = np.empty_like(x)
    scales = np.empty(rows, np.float32)
    for row in range(rows):
        mean = f32(0)
        for i in range(width):
            mean += x[row, i]
        mean /= f32(width)
        squares = f32(0)
        for i in range(width):
            squares += (x[row, i] - mean) * (x[row, i] - mean)
        scale = f32(1) / np.sqrt(squares / f32(width) + f32(NORM_EPSILON))
        scales[row] = scale
        for i in range(width):
            x[row, i] = (x[row, i] - mean) * scale
            output[row, i] = x[row, i] * gain[i] + shift[i]
    return output, scales


@kernel
def layer_norm_backward(
    grad: Floats, unit: Floats, scales: Floats, gain: Floats, gain_grad: Floats, shift_grad: Floats
) -> None:
    """Turns the output's gradient into the input's, in place. `unit` is the standardised input."""
    rows, width = grad.shape
    for row in range(rows):
        mean, along = f32(0), f32(0)
        for i in range(width):
            mean += grad[row, i] * gain[i]
            along += grad[row, i] * gain[i] * unit[row, i]
        for i in range(width):
            gain_grad[i] += grad[row, i] * unit[row, i]
            shift_grad[i] += grad[row, i]
        mean, along, scale = mean / f32(width), along / f32(width), scales[row]
        for i in range(width):
            grad[row, i] = scale * (grad[row, i] * gain[i] - mean - along * unit[row, i])


@kernel
def table_attention(
    queries: Ints, keys: Ints, residual: Floats, scores: Floats, values: Floats
) -> tuple[Floats, Floats]:
    """Attention plus residual, by look-up in tables over the distinct (position, token) entries.

    `queries` (n,) and `keys` (n, 3) name entries. `residual` is (entries, width), `scores` is
    (entries, entries, heads) and `values`, already projected out, is (entries, heads, width).
    Returns the (n, width) output and the (n * heads, 3) pattern.
    """
    _, heads, width = values.shape
    pattern = np.empty((len(queries) * heads, 3), np.float32)
    for n in range(len(queries)):
        for head in range(heads):
            for key in range(3):
                pattern[n * heads + head, key] = scores[queries[n], keys[n, key], head]
    _softmax_rows(pattern)
    output = np.empty((len(queries), width), np.float32)
    for n in range(len(queries)):
        query, a, b, c = queries[n], keys[n, 0], keys[n, 1], keys[n, 2]
        for i in range(width):
            output[n, i] = residual[query, i]
        for head in range(heads):
            row = n * heads + head
            pa, pb, pc = pattern[row, 0], pattern[row, 1], pattern[row, 2]
            for i in range(width):
                output[n, i] += (
                    pa * values[a, head, i] + pb * values[b, head, i] + pc * values[c, head, i]
                )
    return output, pattern


@kernel
def table_attention_backward(
    grad: Floats,
    queries: Ints,
    keys: Ints,
    pattern: Floats,
    values: Floats,
    residual_grad: Floats,
    scores_grad: Floats,
    values_grad: Floats,
) -> None:
    _, heads, width = values.shape
    pattern_grad = np.empty_like(pattern)
    for n in range(len(queries)):
        query = queries[n]
        for i in range(width):
            residual_grad[query, i] += grad[n, i]
        for key in range(3):
            entry = keys[n, key]
            for head in range(heads):
                weight, total = pattern[n * heads + head, key], f32(0)
                for i in range(width):
                    total += grad[n, i] * values[entry, head, i]
                    values_grad[entry, head, i] += weight * grad[n, i]
                pattern_grad[n * heads + head, key] = total
    _softmax_backward(pattern, pattern_grad)
    for n in range(len(queries)):
        for head in range(heads):
            for key in range(3):
                scores_grad[queries[n], keys[n, key], head] += pattern_grad[n * heads + head, key]


@kernel
def _dots(vectors: Floats, x: Floats) -> Floats:
    """(heads, n, width) against each example's (n, 3, width) positions: (heads * n, 3)."""
    heads, count, width = vectors.shape
    dots = np.empty((heads * count, 3), np.float32)
    for n in range(count):
        for head in range(heads):
            a, b, c = f32(0), f32(0), f32(0)
            for i in range(width):
                a += vectors[head, n, i] * x[n, 0, i]
                b += vectors[head, n, i] * x[n, 1, i]
                c += vectors[head, n, i] * x[n, 2, i]
            row = head * count + n
            dots[row, 0], dots[row, 1], dots[row, 2] = a, b, c
    return dots


@kernel
def _mixtures(weights: Floats, x: Floats) -> Floats:
    """(heads * n, 3) weights over each example's (n, 3, width) positions: (heads, n, width)."""
    count, _, width = x.shape
    mixed = np.empty((len(weights) // count, count, width), np.float32)
    for n in range(count):
        for head in range(len(mixed)):
            row = head * count + n
            a, b, c = weights[row, 0], weights[row, 1], weights[row, 2]
            for i in range(width):
                mixed[head, n, i] = a * x[n, 0, i] + b * x[n, 1, i] + c * x[n, 2, i]
    return mixed


@kernel
def last_attention(folded: Floats, x: Floats) -> tuple[Floats, Floats]:
    """Each head's mixture of the raw positions `x`, and the pattern.

    `folded` is each head's query times its key weights.
    """
    pattern = _dots(folded, x)
    _softmax_rows(pattern)
    return _mixtures(pattern, x), pattern


@kernel
def last_attention_backward(
    grad: Floats, folded: Floats, x: Floats, pattern: Floats
) -> tuple[Floats, Floats]:
    """The gradients of `folded` and of `x`."""
    scores_grad = _dots(grad, x)
    _softmax_backward(pattern, scores_grad)
    heads, count, width = folded.shape
    x_grad = np.zeros_like(x)
    for n in range(count):
        for head in range(heads):
            for key in range(3):
                as_value, as_key = (
                    pattern[head * count + n, key],
                    scores_grad[head * count + n, key],
                )
                for i in range(width):
                    x_grad[n, key, i] += as_value * grad[head, n, i] + as_key * folded[head, n, i]
    return _mixtures(scores_grad, x), x_grad
