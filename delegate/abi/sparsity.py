"""Expands TFLite's sparse weights, checking every number that would become an offset."""

import math
from typing import NamedTuple

import numpy as np

from tflite_gl.errors import require
from tflite_gl.kernels.logical.tensor import Array, Shape

_MAX_ELEMENTS = 2**30


class Level(NamedTuple):
    """One level of a sparse tensor: a dense axis, or one compressed like a CSR matrix's rows."""

    compressed: bool
    dense_size: int
    segments: tuple[int, ...]
    indices: tuple[int, ...]


def densify(
    values: Array, shape: Shape, order: Shape, block_map: Shape, levels: list[Level]
) -> Array:
    """Returns the dense form of a sparse tensor.

    `order` is the traversal order of the axes. Its entries from the tensor's rank upwards are the
    axes of a block, and `block_map` gives the tensor axis that each block axis subdivides.
    """
    rank = len(shape)
    require(
        sorted(order) == list(range(rank + len(block_map))) and len(levels) == len(order),
        "its sparse traversal order is not a permutation of its axes",
    )
    require(
        len(set(block_map)) == len(block_map) and set(block_map) <= set(range(rank)),
        "its sparse block map names an invalid axis",
    )
    require(math.prod(shape) <= _MAX_ELEMENTS, "it is too large to expand")
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for number, axis in enumerate(block_map):
        block = levels[order.index(rank + number)].dense_size
        require(block > 0 and shape[axis] % block == 0, "its sparse blocks do not tile its shape")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block

    offsets = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.compressed:
            offsets, coordinates = _expand(offsets, level, sizes[axis])
            offsets += coordinates * strides[axis]
        else:
            require(level.dense_size == sizes[axis], "a dense level disagrees with its shape")
            offsets = (offsets[:, None] + np.arange(sizes[axis]) * strides[axis]).reshape(-1)
    require(offsets.size <= values.size, "it holds fewer values than its sparsity lists")
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[offsets] = values[: offsets.size]
    return dense.reshape(shape)


def _expand(offsets: Array, level: Level, size: int) -> tuple[Array, Array]:
    segments, indices = np.array(level.segments, np.int64), np.array(level.indices, np.int64)
    counts = np.diff(segments)
    require(
        counts.size == offsets.size
        and segments[0] == 0
        and segments[-1] == indices.size
        and (counts >= 0).all(),
        "its sparse segments do not cover its indices",
    )
    require(((indices >= 0) & (indices < size)).all(), "a sparse index is out of range")
    return np.repeat(offsets, counts.astype(np.intp)), indices
