"""Spreads work over this process's cores.

Work is cut into pieces that depend on the problem alone, each piece runs on one core, and results
are combined in order. So the number of cores changes the time and not the numbers.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController

Piece = TypeVar("Piece")
Output = TypeVar("Output")


class Cores:
    """Runs pieces of work on a pool of threads, or in place where there is none."""

    def __init__(self, pool: ThreadPoolExecutor | None = None) -> None:
        self._pool = pool

    @property
    def are_several(self) -> bool:
        return self._pool is not None

    def map(self, work: Callable[[Piece], Output], pieces: Iterable[Piece]) -> list[Output]:
        """The results of `work`, in the order of `pieces`."""
        return list(self._pool.map(work, pieces) if self._pool else map(work, pieces))


_thread = threading.local()
_libraries = ThreadpoolController()
CPU = torch.device("cpu")


def _enter_worker() -> None:
    _thread.is_worker = True
    torch.set_num_threads(1)


@contextmanager
def cores(device: torch.device = CPU) -> Iterator[Cores]:
    """Takes torch's share of the cores from the libraries and lends it out piece by piece.

    Inside a piece the cores are already taken, so a nested call runs its own pieces in place. So
    does work for a GPU, which gains nothing from threads.
    """
    if device.type != "cpu" or getattr(_thread, "is_worker", False):
        yield Cores()
        return
    count = torch.get_num_threads()
    pool = ThreadPoolExecutor(count, initializer=_enter_worker)
    try:
        with _libraries.limit(limits=1, user_api="blas"):
            torch.set_num_threads(1)
            yield Cores(pool if count > 1 else None)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(count)


def cores_for(pieces: int, device: torch.device) -> AbstractContextManager[Cores]:
    """A core to each piece wastes least. With too few for that, each takes all cores in turn."""
    return cores(device) if pieces >= torch.get_num_threads() else nullcontext(Cores())


def spans(length: int, size: int) -> list[slice]:
    """Cuts `range(length)` into the fewest near-equal slices of at most `size`."""
    count = -(-length // size)
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]
