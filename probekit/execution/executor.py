"""One executor maps every stage over its items: in this process, in a pool, or on Ray.

A stage hands it a task: a function that takes some items and an executor, and yields answers.
Here, the task gets all the items. Elsewhere, each worker gets a few, and an executor of its own.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, TypeVar

import joblib
import torch

from .cores import spans
from .device import choose_device
from .progress import QUIET, Progress

Item = TypeVar("Item")
Answer = TypeVar("Answer")
Task = Callable[[Sequence[Item], "Executor"], Iterable[Answer]]
# A task on a GPU starts a new process, which a few checkpoints together pay for.
MOST_ITEMS = 8
TASKS_PER_SLOT = 2


class Workers(Protocol):
    """Other processes, which share the store: a `ProcessPool` or a `RayCluster`."""

    @property
    def slots(self) -> int:
        """How many tasks can run at once."""

    @property
    def device(self) -> str: ...

    def map(
        self, work: Callable[..., Answer], calls: Sequence[tuple[object, ...]]
    ) -> Iterator[Answer]:
        """`work(*call)` for each, in order."""


@dataclass(frozen=True)
class ProcessPool:
    """A process for each of this machine's cores."""

    slots: int
    device: str = "cpu"

    def map(
        self, work: Callable[..., Answer], calls: Sequence[tuple[object, ...]]
    ) -> Iterator[Answer]:
        with joblib.parallel_config("loky", inner_max_num_threads=1):
            parallel = joblib.Parallel(self.slots, return_as="generator", batch_size=1)
            yield from parallel(joblib.delayed(work)(*call) for call in calls)


def _on_worker(task: Task[Item, Answer], items: Sequence[Item], device: str) -> list[Answer]:
    return list(task(items, Executor(choose_device(device))))


@dataclass(frozen=True)
class Executor:
    device: torch.device
    """This process's."""
    progress: Progress = QUIET
    workers: Workers | None = None

    @property
    def slots(self) -> int:
        return self.workers.slots if self.workers else 1

    def here(self) -> "Executor":
        """For work that isn't worth sending anywhere."""
        return replace(self, workers=None)

    def quietly(self) -> "Executor":
        return replace(self, progress=QUIET)

    def map(
        self, task: Task[Item, Answer], items: Sequence[Item], label: str, most: int = MOST_ITEMS
    ) -> Iterator[Answer]:
        """The task's answers, in the order of `items`. A worker gets at `most` so many at once."""
        if not items:
            return
        if self.workers is None:
            yield from task(items, self)
            return
        size = max(1, min(most, len(items) // (TASKS_PER_SLOT * self.slots)))
        calls = [(task, items[span], self.workers.device) for span in spans(len(items), size)]
        with self.progress.bar(label, len(calls)) as bar:
            for answers in self.workers.map(_on_worker, calls):
                bar.advance()
                yield from answers

    def run(
        self,
        task: Callable[[Sequence[Item], "Executor"], object],
        items: Sequence[Item],
        label: str,
    ) -> None:
        """For a task that only fills the store."""
        list(self.map(lambda some, executor: [task(some, executor)], items, label))


@dataclass(frozen=True)
class PerProcess(Generic[Answer]):
    """A value that can't be sent to a worker, such as an open run. A worker makes its own."""

    make: Callable[[torch.device], Answer]
    made: Answer | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, (self.make,)

    def on(self, executor: Executor) -> Answer:
        return self.make(executor.device) if self.made is None else self.made
