"""What the hand-written CPU paths share: how kernels compile, and how work spreads over cores.

Work is cut into pieces that depend on the problem alone, each piece runs on one core, and results
are combined in order. So the number of cores changes the time and not the numbers.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
import torch
from numba.extending import intrinsic
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Floats = NDArray[np.float32]
Ints = NDArray[np.integer[Any]]
Function = TypeVar("Function", bound=Callable[..., Any])
Piece = TypeVar("Piece")
Result = TypeVar("Result")


def kernel(function: Function) -> Function:
    """Compiles `function`. Sums may be reordered; NaN and infinity keep their meaning."""
    flags = {"reassoc", "contract", "nsz", "arcp"}
    compiled = numba.njit(nogil=True, fastmath=flags, error_model="numpy")(function)
    # Numba raises if it has nowhere to write. Each process then compiles for itself.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


def instruction(definition: Callable[..., Any]) -> Callable[..., Any]:
    """A Numba intrinsic: a few LLVM instructions that kernels call like a function."""
    return cast(Callable[..., Any], intrinsic(definition))


class Cores:
    """Runs pieces of work on a pool of threads, or in place where there is none."""

    def __init__(self, pool: ThreadPoolExecutor | None = None) -> None:
        self._pool = pool

    @property
    def are_several(self) -> bool:
        return self._pool is not None

    def map(self, work: Callable[[Piece], Result], pieces: Iterable[Piece]) -> list[Result]:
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
