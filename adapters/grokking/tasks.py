"""Arithmetic tasks: every pair `(a, b)`, its answer, and the split into train and test."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .settings import Task

POSITIONS = 3
OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"addition": torch.add}


class Examples(NamedTuple):
    tokens: Tensor
    """(pairs, 3): `a`, `b` and a constant 0."""
    answers: Tensor
    """(pairs,)"""


def split(task: Task) -> dict[str, Examples]:
    """`train`, `test` and `all`: a-major pairs, permuted by NumPy's legacy generator."""
    order = torch.from_numpy(np.random.RandomState(task.split_seed).permutation(task.modulus**2))
    a, b = order // task.modulus, order % task.modulus
    tokens = torch.stack([a, b, torch.zeros_like(a)], dim=1)
    answers = OPERATIONS[task.operation](a, b) % task.modulus
    cut = task.train_pairs
    parts = {"train": slice(cut), "test": slice(cut, None), "all": slice(None)}
    return {name: Examples(tokens[rows], answers[rows]) for name, rows in parts.items()}
