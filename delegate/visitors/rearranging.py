"""Visitors for transposes, pads and the other fixed rearrangements."""

import math

from tflite_gl.abi.options import BlockOptions, MirrorPadOptions
from tflite_gl.dispatcher.node import Node, resolve_axis
from tflite_gl.dispatcher.table import ANY_TYPE, FLOAT, QUANTIZED, visits
from tflite_gl.errors import require
from tflite_gl.graph.movement import concatenate, cut, cut_axis, pad, pad_axis, positions, transpose
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.tensor import INT32
from tflite_gl.kernels.logical.views import strided, strides_of
from tflite_gl.numerics import quantization as q
from tflite_gl.numerics.padding import dilate, pad_with

_MATRIX_TYPES = f"{FLOAT} {QUANTIZED} int32 int64"
_CONSTANT_PADDING = "constant padding"
_REFLECT, _SYMMETRIC = 1, 2


@visits("TRANSPOSE", ANY_TYPE, inputs=2, max_version=9, limits="constant permutation")
def visit_transpose_operator(node: Node) -> Value:
    x = node.input(0)
    return transpose(x, [resolve_axis(axis, x.rank) for axis in node.integers(1, "permutation")])


@visits("DEPTH_TO_SPACE SPACE_TO_DEPTH", ANY_TYPE, max_version=2)
def visit_depth_and_space_operator(node: Node) -> Value:
    """Builds DEPTH_TO_SPACE or its inverse, SPACE_TO_DEPTH.

    DEPTH_TO_SPACE spreads each pixel's channels over a square block of pixels.
    """
    x, block = node.input(0), node.options(BlockOptions).block_size
    require(x.rank == 4 and block > 0, "it needs a 4-D input and a positive block size")
    batch, height, width, depth = x.shape
    if node.op == "DEPTH_TO_SPACE":
        blocks = x.reshape(batch, height, width, block, block, depth // block**2)
        shape = batch, height * block, width * block, depth // block**2
    else:
        blocks = x.reshape(batch, height // block, block, width // block, block, depth)
        shape = batch, height // block, width // block, depth * block**2
    return transpose(blocks, (0, 1, 3, 2, 4, 5)).reshape(*shape)


def _amounts(node: Node, position: int, axes: int) -> list[list[int]]:
    amounts = node.known(position, "padding")
    require(amounts.shape == (axes, 2) and (amounts >= 0).all(), "its padding is invalid")
    return [[int(before), int(after)] for before, after in amounts]


def _blocks(node: Node, x: Value) -> list[int]:
    blocks = node.integers(1, "block shape")
    require(len(blocks) == x.rank - 2 and min(blocks, default=0) > 0, "its block shape is invalid")
    require(node.input(1).dtype == node.input(2).dtype == INT32, "its parameters are not int32")
    return blocks


@visits(
    "SPACE_TO_BATCH_ND", ANY_TYPE, inputs=3, max_version=4, limits="constant blocks and padding"
)
def visit_space_to_batch_operator(node: Node) -> Value:
    x = node.input(0)
    blocks = _blocks(node, x)
    x = pad(x, [(0, 0), *_amounts(node, 2, len(blocks)), (0, 0)], q.zero_of(node.output))
    counts = [size // block for size, block in zip(x.shape[1:-1], blocks, strict=True)]
    pairs = [size for pair in zip(counts, blocks, strict=True) for size in pair]
    x = x.reshape(x.shape[0], *pairs, x.shape[-1])
    order = [*range(2, x.rank - 1, 2), 0, *range(1, x.rank, 2)]
    return transpose(x, order).reshape(x.shape[0] * math.prod(blocks), *counts, x.shape[-1])


@visits("BATCH_TO_SPACE_ND", ANY_TYPE, inputs=3, max_version=4, limits="constant blocks and crops")
def visit_batch_to_space_operator(node: Node) -> Value:
    x = node.input(0)
    blocks = _blocks(node, x)
    axes, batch, counts = len(blocks), x.shape[0] // math.prod(blocks), x.shape[1:-1]
    order = [axes, *(a for i in range(axes) for a in (axes + 1 + i, i)), 2 * axes + 1]
    interleaved = transpose(x.reshape(*blocks, batch, *x.shape[1:]), order)
    sizes = [count * block for count, block in zip(counts, blocks, strict=True)]
    crops = _amounts(node, 2, axes)
    kept = [range(before, size - after) for size, (before, after) in zip(sizes, crops, strict=True)]
    require(all(span.start <= span.stop for span in kept), "its crops exceed its size")
    return cut(
        interleaved.reshape(batch, *sizes, x.shape[-1]), [range(batch), *kept, range(x.shape[-1])]
    )


@visits("PAD PADV2", ANY_TYPE, inputs=(2, 3), max_version=6, limits=_CONSTANT_PADDING)
def visit_pad_operator(node: Node) -> Value:
    x, fill = node.input(0), node.optional(2)
    amounts = _amounts(node, 1, x.rank)
    if fill is None:
        return pad(x, amounts, q.zero_of(node.output))
    q.require_same_quantization(fill, node.output)
    return pad_with(x, amounts, fill)


@visits("DILATE", ANY_TYPE, inputs=3, limits="constant dilations")
def visit_dilate_operator(node: Node) -> Value:
    return dilate(node.input(0), node.integers(1, "list of dilations"), node.input(2))


@visits("MIRROR_PAD", ANY_TYPE, inputs=2, max_version=3, limits=_CONSTANT_PADDING)
def visit_mirror_pad_operator(node: Node) -> Value:
    x, mode = node.input(0), node.options(MirrorPadOptions).mode
    require(mode in (_REFLECT, _SYMMETRIC), "its mode is unknown")
    edge = int(mode == _REFLECT)
    for axis, (before, after) in enumerate(_amounts(node, 1, x.rank)):
        end = x.shape[axis] - edge
        head = cut_axis(x, axis, range(edge, edge + before)[::-1])
        x = concatenate([head, x, cut_axis(x, axis, range(end - after, end)[::-1])], axis)
    return x


@visits("REVERSE_V2", ANY_TYPE, inputs=2, max_version=4, limits="constant axes")
def visit_reverse_operator(node: Node) -> Value:
    x = node.input(0)
    axes = {resolve_axis(axis, x.rank) for axis in node.integers(1, "list of axes")}
    return cut(x, [range(n)[:: -1 if axis in axes else 1] for axis, n in enumerate(x.shape)])


@visits("TILE", ANY_TYPE, inputs=2, max_version=3, limits="constant multiples")
def visit_tile_operator(node: Node) -> Value:
    x, counts = node.input(0), node.integers(1, "list of multiples")
    require(len(counts) == x.rank and min(counts, default=0) >= 0, "its multiples are invalid")
    pairs = list(zip(counts, x.shape, strict=True))
    strides = [step for stride in strides_of(x.shape) for step in (0, stride)]
    view = strided([size for pair in pairs for size in pair], strides)
    return x.view(view, [count * size for count, size in pairs])


def _with_diagonal(matrices: Value, diagonals: Value) -> Value:
    *batch, rows, columns = matrices.shape
    require(diagonals.shape == (*batch, min(rows, columns)), "its diagonals do not fit")
    row, column = (positions(matrices, (rows, columns), axis) for axis in (0, 1))
    by_column = pad_axis(diagonals, len(batch), 0, columns - min(rows, columns))
    return row.equal(column).choose(by_column.reshape(*batch, 1, columns), matrices)


@visits("MATRIX_DIAG", _MATRIX_TYPES)
def visit_matrix_diag_operator(node: Node) -> Value:
    x = node.input(0)
    require(x.rank > 0, "its input is a scalar")
    return _with_diagonal(
        node.builder.constant(0, x.dtype).broadcast_to((*x.shape, x.shape[-1])), x
    )


@visits("MATRIX_SET_DIAG", _MATRIX_TYPES, inputs=2)
def visit_matrix_set_diag_operator(node: Node) -> Value:
    matrices, diagonals = node.operands()
    require(matrices.rank >= 2, "it needs matrices")
    return _with_diagonal(matrices, diagonals)
