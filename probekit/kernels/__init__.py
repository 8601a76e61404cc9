"""Hand-written CPU kernels, and how they compile. Tests hold each to torch, SciPy or networkx.

Numba's cache watches only a kernel's own file. After editing one that another file's kernels call,
delete `__pycache__` there.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.types import Array
from numba.extending import intrinsic
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.integer[Any]]
Doubles = NDArray[np.float64]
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
    """A Numba intrinsic: a few LLVM instructions that kernels call like a function.

    Pass it arrays, never their addresses: Numba frees an array after its last use, and a use of
    its address doesn't count. An array that is passed lives until the call returns.
    """
    return cast(Callable[..., Any], intrinsic(definition))


def operands(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """An instruction's arguments, with each array as its `data`, `shape` and `strides`."""
    return [
        context.make_array(kind)(context, builder, value) if isinstance(kind, Array) else value
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def pointer(builder: Any, array: Any, indices: list[Any], kind: Any) -> Any:
    """To `array[indices]`, read as the LLVM type `kind`. It is valid inside its instruction."""
    at = builder.bitcast(array.data, cgutils.voidptr_t)
    for axis, index in enumerate(indices):
        at = builder.gep(at, [builder.mul(index, builder.extract_value(array.strides, axis))])
    return builder.bitcast(at, kind.as_pointer())


def compiles_for(extension: str) -> bool:
    """Whether kernels may use an extension such as `avx2`. Numba turns some off that a CPU has."""
    _, _, extensions = cpu_target.target_context.codegen().magic_tuple()
    return f"+{extension}" in extensions.split(",")
