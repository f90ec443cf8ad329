"""Inputs as one byte each, and the sums of samples' statistics in each bin."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dpic.learn.fit.criteria import LANES, kernel
from dpic.learn.fit.threads import spread

BINS = 256
_EDGE_SAMPLES = 16_384
_CHUNK = 32_768


def bin_inputs(obs: np.ndarray) -> np.ndarray:
    """The bin of each value. Bins are in order, and hold about equally many of an input's distinct values.

    NaN counts as infinity, since both go right at every split.
    """
    few = len(obs) <= _EDGE_SAMPLES
    sample = obs if few else obs[np.sort(np.random.default_rng(0).integers(len(obs), size=_EDGE_SAMPLES))]
    edges = np.full((obs.shape[1], BINS), np.inf, obs.dtype)
    for index, column in enumerate(sample.T):
        distinct = np.unique(np.fmin(column, np.inf))
        if len(distinct) >= BINS:
            distinct = distinct[np.arange(1, BINS) * len(distinct) // BINS]
        edges[index, : len(distinct)] = distinct
    codes = np.empty(obs.shape, np.uint8)
    chunks = [slice(start, start + _CHUNK) for start in range(0, len(obs), _CHUNK)]
    spread(lambda rows: _encode(obs[rows], edges, codes[rows]), chunks, work=obs.size)
    return codes


@kernel
def _encode(obs: np.ndarray, edges: np.ndarray, codes: np.ndarray) -> None:
    """`codes[row, input]` gets the number of `edges[input]` below the value, by a search without branches."""
    rows, inputs = obs.shape
    for start in range(0, rows, 64):  # one input's edges stay in the cache for a tile of rows
        for index in range(inputs):
            for row in range(np.uint64(start), np.uint64(min(start + 64, rows))):
                value = obs[row, index] if obs[row, index] < np.inf else np.float32(np.inf)
                code = np.uint64(0)
                for level in range(8):
                    step = np.uint64(BINS // 2 >> level)
                    code += step * np.uint64(edges[index, code + step - np.uint64(1)] < value)
                codes[row, index] = code


@intrinsic  # type: ignore[untyped-decorator]
def _add_lanes(context: Any, sums: Any, to: Any, stats: Any, at: Any) -> Any:
    """`sums.flat[to : to + LANES] += stats.flat[at : at + LANES]` as one vector operation.

    Numba leaves so short a loop scalar, at a third of the speed.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def vector_at(position: int, element: Any) -> Any:
            array = context.make_array(signature.args[position])(context, builder, arguments[position])
            address = builder.gep(array.data, [arguments[position + 1]])
            return builder.bitcast(address, ir.VectorType(element, LANES).as_pointer())

        target, source = vector_at(0, ir.DoubleType()), vector_at(2, ir.FloatType())
        old = builder.load(target, align=8)
        new = builder.fadd(old, builder.fpext(builder.load(source, align=4), old.type))
        builder.store(new, target, align=8)

    return types.void(sums, types.intp, stats, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(context: Any, values: Any, at: Any) -> Any:
    """Start loading `values.flat[at]` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        address = builder.bitcast(builder.gep(array.data, [arguments[1]]), cgutils.voidptr_t)
        hints = [cgutils.int32_t(hint) for hint in (0, 3, 1)]  # to be read, soon, as data
        shape = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *hints)])
        builder.call(
            cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0"), [address, *hints]
        )

    return types.void(values, types.intp), generate


@kernel
def add_samples(codes: np.ndarray, stats: np.ndarray, rows: np.ndarray, first: int, sums: np.ndarray) -> None:
    """Add `stats[row]`, for each of `rows`, to `sums[i, codes[row, first + i]]`, for every i.

    `stats` is float32 and `sums` float64, both contiguous and a multiple of `LANES` wide.
    """
    inputs, bins, width = sums.shape
    for position in range(len(rows)):
        row, ahead = rows[position], rows[min(position + 8, len(rows) - 1)]  # a leaf's rows lie far apart
        _prefetch(codes, ahead * codes.shape[1] + first)
        _prefetch(codes, ahead * codes.shape[1] + first + inputs - 1)
        _prefetch(stats, ahead * width)
        _prefetch(stats, ahead * width + width - 1)
        for lane in range(0, width, LANES):
            for index in range(inputs):
                code = codes[np.uint64(row), np.uint64(first + index)]
                _add_lanes(sums, (index * bins + code) * width + lane, stats, row * width + lane)


@kernel
def sum_by(groups: np.ndarray, stats: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> None:
    """Add `stats[rows[i]]` to `sums[groups[i]]`, for every i."""
    for position in range(len(rows)):
        for column in range(stats.shape[1]):
            sums[groups[position], column] += stats[rows[position], column]


def column_sums(stats: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The sum of some rows of a float32 table, in double and without copying them."""
    sums = np.zeros((1, stats.shape[1]))
    sum_by(np.zeros(len(rows), np.intp), stats, rows, sums)
    return sums.ravel()
