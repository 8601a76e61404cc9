"""The tasks: every question, its answer, and the split into train and test.

To add one, write a function from the settings to a `Table`, and name it in `TASKS` and in
`Task.operation`.
"""

import itertools
import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .settings import Task


class Table(NamedTuple):
    questions: Tensor
    """(examples, symbols in a question), in a-major order."""
    answers: Tensor


class Examples(NamedTuple):
    tokens: Tensor
    """(examples, positions): the question, and then the token that the answer is read at."""
    answers: Tensor
    """(examples,)"""


def _modular(operation: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Task], Table]:
    def table(task: Task) -> Table:
        pairs = torch.cartesian_prod(*[torch.arange(task.modulus)] * 2)
        return Table(pairs, operation(*pairs.T) % task.modulus)

    return table


def _division(task: Task) -> Table:
    p = task.modulus
    pairs = torch.cartesian_prod(torch.arange(p), torch.arange(1, p))
    inverses = torch.tensor([0, *(pow(b, -1, p) for b in range(1, p))])
    return Table(pairs, pairs[:, 0] * inverses[pairs[:, 1]] % p)


def _permutation(task: Task) -> Table:
    """a after b, among the permutations of `size` things in lexicographic order."""
    number = {each: i for i, each in enumerate(itertools.permutations(range(task.size)))}
    answers = [number[tuple(a[i] for i in b)] for a in number for b in number]
    return Table(torch.cartesian_prod(*[torch.arange(len(number))] * 2), torch.tensor(answers))


def _parity(task: Task) -> Table:
    """Of the first `relevant` bits. The model has no way to tell that they are the first."""
    bits = torch.cartesian_prod(*[torch.arange(2)] * task.bits)
    return Table(bits, bits[:, : task.relevant].sum(1) % 2)


TASKS: dict[str, Callable[[Task], Table]] = {
    "addition": _modular(torch.add),
    "subtraction": _modular(torch.sub),
    "multiplication": _modular(torch.mul),
    "division": _division,
    "permutation": _permutation,
    "parity": _parity,
}


def shuffled_order(task: Task) -> Tensor:
    """Where each example of `all` stands in the task's table."""
    if task.shuffle == "numpy":
        return torch.from_numpy(np.random.RandomState(task.split_seed).permutation(task.examples))
    order = list(range(task.examples))
    random.Random(task.split_seed).shuffle(order)
    return torch.tensor(order)


def split(task: Task, last_token: int = 0) -> dict[str, Examples]:
    """`train`, `test` and `all`."""
    questions, answers = (part[shuffled_order(task)] for part in TASKS[task.operation](task))
    tokens = torch.column_stack([questions, torch.full_like(answers, last_token)])
    if task.random_labels:
        generator = torch.Generator().manual_seed(task.split_seed)
        answers = answers[torch.randperm(len(answers), generator=generator)]
    cut = task.train_examples
    parts = {"train": slice(cut), "test": slice(cut, None), "all": slice(None)}
    return {name: Examples(tokens[rows], answers[rows]) for name, rows in parts.items()}
