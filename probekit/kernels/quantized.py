"""The encoder's product for training on the CPU, in 16-bit integers.

x86 multiplies and adds twice as many of them in an instruction as it does floats. Each row is
scaled to a length of `LENGTH`, so no sum overflows, and a score is off by about 1e-5 of the two
rows' lengths. That is as close as a GPU's TF32. A trained SAE's codes are computed in float32.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from probekit.kernels import Floats, Ints, compiles_for, instruction, kernel, operands, pointer

LENGTH = 32_000
# The sums of a tile fill AVX2's registers.
TILE_SAMPLES, TILE_FEATURES = 6, 16


class Packed(NamedTuple):
    """An encoder, as the product reads it."""

    pairs: Ints
    """(tiles, width / 2, TILE_FEATURES). Each int32 holds two neighbouring entries of a row."""
    units: Floats
    """For each feature, what 1 stands for."""


def beats_floats() -> bool:
    """Narrower integer vectors, and other architectures', lose to the float product of BLAS."""
    return compiles_for("avx2")


def empty_packed(features: int, width: int) -> Packed:
    tiles = -(-features // TILE_FEATURES)
    pairs = np.zeros((tiles, (width + 1) // 2, TILE_FEATURES), np.int32)
    return Packed(pairs, np.zeros(tiles * TILE_FEATURES, np.float32))


@kernel
def _round_row(rows: Floats, row: int, out: Ints, out_row: int) -> np.float32:
    """Returns what 1 stands for."""
    squares = np.float32(0)
    for i in range(rows.shape[1]):
        squares += rows[row, i] * rows[row, i]
    unit = np.sqrt(squares) / np.float32(LENGTH)
    factor = np.float32(1) / unit if unit > 0 else np.float32(0)
    for i in range(rows.shape[1]):
        out[out_row, i] = np.int32(np.rint(rows[row, i] * factor))
    return np.float32(unit)


@kernel
def pack(encoder: Floats, first: int, stop: int, packed: Packed) -> None:
    """Brings `packed` up to date with some rows of `encoder`."""
    pairs, units = packed
    row = np.zeros((1, 2 * pairs.shape[1]), np.int16)
    paired = row.view(np.int32)
    for feature in range(first, stop):
        units[feature] = _round_row(encoder, feature, row, 0)
        tile, column = np.uint64(feature // TILE_FEATURES), np.uint64(feature % TILE_FEATURES)
        for pair in range(pairs.shape[1]):
            pairs[tile, pair, column] = paired[0, pair]


@instruction
def _tile(typing: Any, rows: Any, first: Any, pairs: Any, tile: Any, out: Any) -> Any:
    """Fills in `out` for the samples from `first` and the features of `tile`, all contiguous."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word, size = cgutils.int32_t, TILE_FEATURES
        words, halves = ir.VectorType(word, size), ir.VectorType(ir.IntType(16), 2 * size)
        floats, wide = ir.VectorType(ir.FloatType(), size), ir.VectorType(word, 2 * size)
        rows, first, pairs, tile, out = operands(context, builder, signature, arguments)
        zero, column = first.type(0), builder.mul(tile, tile.type(size))
        count, stride = (builder.extract_value(array.shape, 1) for array in (pairs, out))
        rows = pointer(builder, rows, [first, zero], word)
        columns = pointer(builder, pairs, [tile, zero, zero], halves)
        out = pointer(builder, out, [first, column], ir.FloatType())
        sums = [cgutils.alloca_once_value(builder, words(None)) for _ in range(TILE_SAMPLES)]
        with cgutils.for_range(builder, count) as loop:
            right = builder.sext(builder.load(builder.gep(columns, [loop.index]), align=4), wide)
            for row, total in enumerate(sums):
                at = builder.add(builder.mul(count, count.type(row)), loop.index)
                lane = builder.insert_element(
                    words(None), builder.load(builder.gep(rows, [at])), word(0)
                )
                left = builder.bitcast(builder.shuffle_vector(lane, lane, words(None)), halves)
                # LLVM makes one `pmaddwd` of products that are added to their neighbours.
                products = builder.mul(builder.sext(left, wide), right)
                even, odd = (
                    builder.shuffle_vector(products, products, words([*range(i, 2 * size, 2)]))
                    for i in (0, 1)
                )
                builder.store(builder.add(builder.load(total), builder.add(even, odd)), total)
        for row, total in enumerate(sums):
            place = builder.gep(out, [builder.mul(stride, stride.type(row))])
            value = builder.sitofp(builder.load(total), floats)
            builder.store(value, builder.bitcast(place, floats.as_pointer()), align=4)

    return types.void(rows, types.intp, pairs, types.intp, out), emit


@kernel
def scores_of(x: Floats, packed: Packed, bias: Floats) -> Floats:
    """`x @ encoder.T + bias`, with columns of zeros up to a whole tile."""
    pairs, units = packed
    tiled = -(-len(x) // TILE_SAMPLES) * TILE_SAMPLES
    rows = np.zeros((tiled, 2 * pairs.shape[1]), np.int16)
    row_units = np.empty(len(x), np.float32)
    for n in range(len(x)):
        row_units[n] = _round_row(x, n, rows, n)
    scores = np.empty((tiled, len(units)), np.float32)
    for tile in range(len(pairs)):
        for n in range(0, tiled, TILE_SAMPLES):
            _tile(rows, n, pairs, tile, scores)
    for n in range(len(x)):
        unit = row_units[n]
        for feature in range(len(bias)):
            scores[n, feature] = scores[n, feature] * unit * units[feature] + bias[feature]
    return scores[: len(x)]
