"""Nanda et al.'s progress measures, for a one-layer model that adds or subtracts mod p.

Frequency k stands for w = 2πk/p, from 1 to p // 2. A grokked model's logits are a sum of
cos(w(a + b − c)) over a few key frequencies.
"""

import math
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from .architectures import OneLayerTransformer
from .circuit import last_neurons
from .model import logits_of
from .settings import Task
from .tasks import Examples

OPERATIONS = ("addition", "subtraction")
KEY_SHARE = 0.25
# The paper counts a neuron as explained above this share of its variance.
EXPLAINED = 0.85


def cyclic_order(task: Task) -> list[int] | None:
    """The symbols, in an order in which the task is addition or subtraction, if there is one.

    For products and quotients mod a prime, that is as the powers of a primitive root, without 0.
    """
    p = task.modulus
    if task.operation in OPERATIONS:
        return list(range(p))
    for root in range(2, p) if task.operation in ("multiplication", "division") else ():
        if len(set(powers := [pow(root, n, p) for n in range(p - 1)]) - {0}) == p - 1:
            return powers
    return None


def waves(modulus: int) -> Tensor:
    """(frequencies, 2, modulus): each one's cosine and sine, at unit length."""
    k, x = torch.arange(1, modulus // 2 + 1).double(), torch.arange(modulus).double()
    angles = 2 * math.pi / modulus * k[:, None] * x
    pairs = torch.stack([angles.cos(), angles.sin()], dim=1)
    # At k = p/2 the sine is zero but for rounding.
    return F.normalize(pairs * (pairs.abs() > 1e-9), dim=-1)


def gini(values: Tensor) -> float:
    """Σᵢ Σⱼ |xᵢ − xⱼ| / (2n Σᵢ xᵢ): 0 if all are equal, and near 1 if one holds everything."""
    ordered, n = values.flatten().sort().values, values.numel()
    return (((2 * torch.arange(1, n + 1) - n - 1) * ordered).sum() / (n * ordered.sum())).item()


def frequency_norms(by_symbol: Tensor, modulus: int) -> Tensor:
    """The norm of each frequency's cosine and sine, in a matrix with a row for each symbol."""
    components = waves(modulus) @ by_symbol[:modulus].detach().cpu().double()
    return components.square().sum((1, 2)).sqrt()


def key_frequencies(model: OneLayerTransformer, modulus: int) -> list[int]:
    """Those whose norm in the neuron-to-logit map is at least a quarter of the largest."""
    norms = frequency_norms(model.neuron_logit_map, modulus)
    return [int(index) + 1 for index in (norms >= KEY_SHARE * norms.max()).nonzero()]


class Circuit:
    """One checkpoint on all pairs, seen through some key frequencies."""

    def __init__(
        self, model: OneLayerTransformer, task: Task, pairs: Examples, keys: list[int]
    ) -> None:
        self.model, self.task, self.keys = model, task, keys
        self.tokens, self.answers = pairs
        self.modulus = task.modulus
        self.waves = waves(task.modulus)
        a, b = pairs.tokens[:, 0], pairs.tokens[:, 1]
        self.results = (a + b if task.operation == "addition" else a - b) % task.modulus

    @cached_property
    def logits(self) -> Tensor:
        return logits_of(self.model, self.tokens)[:, : self.modulus]

    def _by_result(self, x: Tensor) -> Tensor:
        """The mean row for each value of a + b. Its waves are those of cos and sin of w(a + b)."""
        return x.new_zeros(self.modulus, x.shape[1]).index_add_(0, self.results, x) / self.modulus

    @cached_property
    def _mean_logits(self) -> Tensor:
        return self._by_result(self.logits)

    def _projected(self, frequencies: list[int]) -> Tensor:
        """The logits' projection on those frequencies, as a row for each value of a + b."""
        basis = self.waves[torch.tensor(frequencies) - 1].flatten(0, 1)
        return basis.T @ (basis @ self._mean_logits)

    def restricted_loss(self) -> float:
        """On all pairs, with only the key frequencies and each class's mean logit."""
        kept = self._projected(self.keys) + self._mean_logits.mean(0)
        return -kept.log_softmax(-1)[self.results, self.answers].mean().item()

    def loss_without(self, frequencies: list[int], rows: slice = slice(None)) -> float:
        removed = self._projected(frequencies)[self.results[rows]]
        return F.cross_entropy(self.logits[rows] - removed, self.answers[rows]).item()

    def excluded_loss(self) -> float:
        """On the training pairs, without the key frequencies."""
        return self.loss_without(self.keys, slice(self.task.train_examples))

    @cached_property
    def neurons(self) -> Tensor:
        """(pairs, neurons), centred."""
        x = last_neurons(self.model, self.tokens)
        return x - x.mean(0)

    def single_frequency_neurons(self) -> float:
        """The share of neurons that a polynomial of degree 2 in one frequency's waves explains."""
        p, x = self.modulus, self.neurons
        grid = x.new_zeros(p, p, x.shape[1]).index_put_((self.tokens[:, 0], self.tokens[:, 1]), x)
        # Each frequency's basis is the constant, the cosine and the sine, in a times in b.
        basis = torch.cat([torch.full((len(self.waves), 1, p), p**-0.5), self.waves.float()], dim=1)
        over_a = (basis.flatten(0, 1) @ grid.flatten(1)).view(len(basis), 3, p, -1)
        explained = (basis[:, None] @ over_a).square().sum((1, 2)).amax(0)
        return (explained > EXPLAINED * x.square().sum(0)).double().mean().item()

    def trig_variance_explained(self) -> Tensor:
        """(keys, 2): how far what the logits read of the neurons is cos or sin of w(a + b)."""
        basis = self.waves[torch.tensor(self.keys) - 1].flatten(0, 1)
        directions = basis @ self.model.neuron_logit_map[: self.modulus].detach().cpu().double()
        read, ideal = self.neurons.double() @ directions.T, basis.T[self.results]
        return (F.cosine_similarity(read, ideal, dim=0) ** 2).view(-1, 2)
