"""Matrix products that skip masked entries.

`multiply` beats the dense product even when half are left. Its right operand is taken in pieces of
BLOCK rows by PANEL columns, which fit the first-level cache. One word of mask picks rows of a
piece, and their sum is held in vector registers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from probekit.kernels import Floats, instruction, kernel, operands, pointer

BLOCK, PANEL = 64, 64
CACHE_LINE_FLOATS = 16

Masks = NDArray[np.uint64]
"""(blocks, rows). Bit i of `masks[b, r]` keeps the entry in row r and column b * BLOCK + i."""


@instruction
def _add_rows(
    typing: Any, out: Any, left: Any, piece: Any, mask: Any, row: Any, first: Any, inner: Any
) -> Any:
    """out[row, first:] += Σ left[row, inner + i] · piece[i] over the bits i of a non-zero mask.

    Numba's own loops would store the sum after every term, which halves the speed.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), PANEL)
        out, left, piece, mask, row, first, inner = operands(context, builder, signature, arguments)
        target, piece = (
            pointer(builder, out, [row, first], vector),
            pointer(builder, piece, [], vector),
        )
        remaining = cgutils.alloca_once_value(builder, mask)
        total = cgutils.alloca_once_value(builder, vector(None))
        loop, done = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(loop)
        with builder.goto_block(loop):
            bits = builder.load(remaining)
            index = builder.cttz(bits, cgutils.true_bit)
            column = builder.add(inner, index)
            factor = builder.load(pointer(builder, left, [row, column], ir.FloatType()))
            lane = builder.insert_element(vector(None), factor, cgutils.int32_t(0))
            spread = builder.shuffle_vector(lane, lane, ir.VectorType(cgutils.int32_t, PANEL)(None))
            entries = builder.load(builder.gep(piece, [index]), align=4)
            term = builder.fmul(spread, entries, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
            bits = builder.and_(bits, builder.sub(bits, bits.type(1)))
            builder.store(bits, remaining)
            builder.cbranch(cgutils.is_not_null(builder, bits), loop, done)
        builder.position_at_end(done)
        builder.store(
            builder.fadd(builder.load(target, align=4), builder.load(total)), target, align=4
        )

    return types.void(out, left, piece, types.uint64, *[types.intp] * 3), emit


@kernel
def multiply(left: Floats, masks: Masks, right: Floats, out: Floats) -> None:
    """`out = (left where masks) @ right`. `out` is contiguous, and whole panels wide."""
    room = np.zeros(BLOCK * PANEL + CACHE_LINE_FLOATS, np.float32)
    piece = room[-np.int64(room.ctypes.data) // 4 % CACHE_LINE_FLOATS :]
    out[:] = 0
    for first in range(0, right.shape[1], PANEL):
        for block in range(len(masks)):
            for row in range(min(BLOCK, len(right) - block * BLOCK)):
                source = np.uint64(block * BLOCK + row)
                for i in range(min(PANEL, right.shape[1] - first)):
                    piece[np.uint64(row * PANEL + i)] = right[source, np.uint64(first + i)]
            for row in range(len(out)):
                if masks[block, row]:
                    _add_rows(out, left, piece, masks[block, row], row, first, block * BLOCK)


@instruction
def _lowest_bit(typing: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.uint64(types.uint64), emit


@kernel
def masked_dots(left: Floats, right: Floats, masks: Masks) -> Floats:
    """`left @ right.T` where `masks` keeps an entry, and 0 elsewhere. It pays when few are kept."""
    out = np.zeros((len(left), len(right)), np.float32)
    for block in range(len(masks)):
        for row in range(len(left)):
            mask = masks[block, row]
            while mask:
                column, total = np.uint64(block * BLOCK) + _lowest_bit(mask), np.float32(0)
                for i in range(left.shape[1]):
                    total += left[row, i] * right[column, i]
                out[row, column] = total
                mask &= mask - np.uint64(1)
    return out
