"""Sets as rows of bits. One popcount intersects 64 members, which is what dense graphs need."""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from probekit.kernels import Doubles, Floats, Ints, instruction, kernel

Bits = NDArray[np.uint64]


@instruction
def _popcount(typing_context: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), emit


@kernel
def pack(starts: Ints, members: Ints, universe: int) -> Bits:
    """The rows of a CSR pattern, as bits."""
    bits = np.zeros((len(starts) - 1, (universe + 63) // 64), np.uint64)
    for row in range(len(bits)):
        for at in range(starts[row], starts[row + 1]):
            member = np.uint64(members[at])
            bits[row, member >> np.uint64(6)] |= np.uint64(1) << (member & np.uint64(63))
    return bits


@kernel
def shared(bits: Bits, a: int, b: int) -> int:
    """How many members rows `a` and `b` have in common."""
    count = 0
    for word in range(bits.shape[1]):
        count += _popcount(bits[np.uint64(a), word] & bits[np.uint64(b), word])
    return count


@kernel
def later_counts(bits: Bits, start: int, stop: int) -> Doubles:
    """Rows `start` to `stop` against all rows from `start` on; zero on and below the diagonal."""
    counts = np.zeros((stop - start, len(bits) - start))
    for a in range(start, stop):
        for b in range(a + 1, len(bits)):
            counts[a - start, np.uint64(b - start)] = shared(bits, a, b)
    return counts


@kernel
def compress(weights: Doubles, first_column: int) -> tuple[Floats, Ints, Ints]:
    """The positive entries of `weights`, as CSR arrays."""
    values, columns = np.empty(weights.size + 1, np.float32), np.empty(weights.size + 1, np.int32)
    starts, count = np.zeros(len(weights) + 1, np.int32), 0
    for row in range(len(weights)):
        for column in range(weights.shape[1]):
            values[np.uint64(count)] = weights[row, column]
            columns[np.uint64(count)] = first_column + column
            count += weights[row, column] > 0
        starts[row + 1] = count
    return values[:count].copy(), columns[:count].copy(), starts
