"""The full-batch gradient of a one- or two-layer model on the CPU, in 43% of the arithmetic.

- The first layer sees only 2p + 1 distinct (position, token) entries, so its queries, keys, values
  and output projection become small tables, and attention a look-up.
- Only the last position is read, so the last layer computes no other. Its one query is carried
  back through the key weights, and positions are mixed before the value weights, not after.
- Examples go through in shards that stay in the cache, one to a core.

Each layer returns its output and a function that takes the output's gradient to the input's. The
tests hold the result to autograd on `GrokkingTransformer`.
"""

from collections.abc import Callable
from typing import cast

import numpy as np
import torch
from torch import Tensor

from probekit.execution.cores import Cores, spans
from probekit.kernels import Floats, Ints

from ..architectures import POSITIONS, EncoderAttention, GrokkingTransformer
from ..tasks import Examples
from . import operations as ops

MAX_LAYERS = 2
SHARD_EXAMPLES = 256
TABLES = ("residual", "scores", "values")


class _Shard:
    """Some examples, and the gradient that they contribute."""

    def __init__(self, entries: Ints, answers: Ints, layers: int, weight: float) -> None:
        self.answers, self.layers, self.weight = answers, layers, weight
        asking = entries if layers > 1 else entries[:, -1:]
        self.queries = asking.flatten()
        self.keys = entries.repeat(asking.shape[1], axis=0)
        self.weights: dict[str, Floats] = {}
        self.grads: dict[str, Floats] = {}
        self.tape: list[Callable[[Floats], Floats]] = []

    def gradients(self, weights: dict[str, Floats]) -> dict[str, Floats]:
        self.weights, self.grads = weights, {}
        x = self._after_attention(self._table_attention(), "blocks.0")
        if self.layers > 1:
            x = self._after_attention(self._last_attention(x, "blocks.1.attn"), "blocks.1")
        grad = self._linear(x, "unembed")
        ops.loss_gradient(grad, self.answers, self.weight)
        grad = self._linear_backward(grad, x, "unembed")
        while self.tape:
            grad = self.tape.pop()(grad)
        return self.grads

    def _zero_grad(self, name: str) -> Floats:
        self.grads[name] = np.zeros_like(self.weights[name])
        return self.grads[name]

    def _linear(self, x: Floats, name: str) -> Floats:
        output = x @ self.weights[f"{name}.weight"].T
        output += self.weights[f"{name}.bias"]
        return output

    def _linear_backward(self, grad: Floats, x: Floats, name: str) -> Floats:
        self.grads[f"{name}.weight"] = grad.T @ x
        self.grads[f"{name}.bias"] = np.ones(len(grad), np.float32) @ grad
        return grad @ self.weights[f"{name}.weight"]

    def _after_attention(self, x: Floats, block: str) -> Floats:
        return self._norm(self._mlp(self._norm(x, f"{block}.ln1"), f"{block}.mlp"), f"{block}.ln2")

    def _norm(self, x: Floats, name: str) -> Floats:
        gain = self.weights[f"{name}.weight"]
        output, scales = ops.layer_norm(x, gain, self.weights[f"{name}.bias"])

        def backward(grad: Floats) -> Floats:
            grads = self._zero_grad(f"{name}.weight"), self._zero_grad(f"{name}.bias")
            ops.layer_norm_backward(grad, x, scales, gain, *grads)
            return grad

        self.tape.append(backward)
        return output

    def _mlp(self, x: Floats, name: str) -> Floats:
        up = self.weights[f"{name}.up.weight"]
        hidden = x @ up.T
        slope = ops.gelu(hidden, self.weights[f"{name}.up.bias"])
        output = self._linear(hidden, f"{name}.down")
        output += x

        def backward(grad: Floats) -> Floats:
            hidden_grad = self._linear_backward(grad, hidden, f"{name}.down")
            ops.gelu_backward(hidden_grad, slope, self._zero_grad(f"{name}.up.bias"))
            self.grads[f"{name}.up.weight"] = hidden_grad.T @ x
            grad += hidden_grad @ up
            return grad

        self.tape.append(backward)
        return output

    def _table_attention(self) -> Floats:
        residual, scores, values = (self.weights[name] for name in TABLES)
        output, pattern = ops.table_attention(self.queries, self.keys, residual, scores, values)

        def backward(grad: Floats) -> Floats:
            grads = map(self._zero_grad, TABLES)
            ops.table_attention_backward(grad, self.queries, self.keys, pattern, values, *grads)
            return grad

        self.tape.append(backward)
        return output

    def _last_attention(self, x: Floats, name: str) -> Floats:
        heads, width = self.weights["values"].shape[1:]
        x = x.reshape(-1, POSITIONS, width)
        last, scale = x[:, -1], np.float32((width // heads) ** -0.5)
        w_query, w_key, w_value = self.weights[f"{name}.qkv.weight"].reshape(3, heads, -1, width)
        # The key bias adds the same to every score, so it has neither effect nor gradient.
        b_query, _, b_value = self.weights[f"{name}.qkv.bias"].reshape(3, width)

        def by_head(rows: Floats) -> Floats:
            return rows.reshape(len(rows), heads, -1).swapaxes(0, 1)

        def joined(parts: Floats) -> Floats:
            return parts.swapaxes(0, 1).reshape(-1, width)

        query = by_head((last @ w_query.reshape(width, width).T + b_query) * scale)
        folded = query @ w_key
        mixed, pattern = ops.last_attention(folded, x)
        attended = joined(mixed @ w_value.mT) + b_value
        output = self._linear(attended, f"{name}.out")
        output += last

        def backward(grad: Floats) -> Floats:
            value_grad = self._linear_backward(grad, attended, f"{name}.out")
            mixed_grad = by_head(value_grad) @ w_value
            folded_grad, x_grad = ops.last_attention_backward(mixed_grad, folded, x, pattern)
            query_grad = joined(folded_grad @ w_key.mT) * scale
            parts = query_grad.T @ last, query.mT @ folded_grad, by_head(value_grad).mT @ mixed
            self.grads[f"{name}.qkv.weight"] = np.vstack([g.reshape(width, width) for g in parts])
            biases = query_grad.sum(0), np.zeros(width, np.float32), value_grad.sum(0)
            self.grads[f"{name}.qkv.bias"] = np.concatenate(biases)
            x_grad[:, -1] += grad + query_grad @ w_query.reshape(width, width)
            return x_grad.reshape(-1, width)

        self.tape.append(backward)
        return output


class FastGradient:
    """Calling it does what `cross_entropy(model(tokens), answers).backward()` would."""

    def __init__(self, model: GrokkingTransformer, examples: Examples, cores: Cores) -> None:
        self.model, self.cores = model, cores
        vocabulary = model.embed.num_embeddings
        coded = examples.tokens + vocabulary * torch.arange(POSITIONS)
        distinct, entries = coded.unique(return_inverse=True)
        self.positions, self.tokens = distinct // vocabulary, distinct % vocabulary
        answers, layers = examples.answers.numpy(), model.shape.layers
        self.shards = [
            _Shard(entries[rows].numpy(), answers[rows], layers, 1 / len(answers))
            for rows in spans(len(answers), SHARD_EXAMPLES)
        ]
        self.parameters: dict[str, Tensor] = dict(model.named_parameters())

    def _tables(self) -> dict[str, Tensor]:
        attention = cast(EncoderAttention, self.model.blocks[0].attn)
        x = self.model.embed(self.tokens) + self.model.pos_embed(self.positions)
        q, k, v = attention.qkv(x).unflatten(-1, (3, attention.heads, -1)).permute(1, 2, 0, 3)
        scores = (q * q.shape[-1] ** -0.5 @ k.mT).permute(1, 2, 0)
        values = (v @ attention.out.weight.T.unflatten(0, (attention.heads, -1))).transpose(0, 1)
        tables = x + attention.out.bias, scores.contiguous(), values.contiguous()
        return dict(zip(TABLES, tables, strict=True))

    def __call__(self) -> None:
        tensors = self.parameters | self._tables()
        weights = {name: tensor.detach().numpy() for name, tensor in tensors.items()}
        total, *others = self.cores.map(lambda shard: shard.gradients(weights), self.shards)
        for grads in others:
            for name, grad in grads.items():
                total[name] += grad
        # Autograd carries the tables' gradients on to the weights behind them.
        grad_tensors = [torch.from_numpy(grad) for grad in total.values()]
        torch.autograd.backward([tensors[name] for name in total], grad_tensors)
