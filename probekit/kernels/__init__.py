"""Hand-written CPU kernels, and how they compile."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.integer[Any]]
Function = TypeVar("Function", bound=Callable[..., Any])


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
