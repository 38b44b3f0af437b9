"""Visitors for StableHLO's general forms, and REDUCE_WINDOW.

They compute on stored integers, and ignore quantization.
"""

import math
from collections.abc import Sequence
from typing import Literal

from tflite_gl.abi.options import (
    ReduceWindowOptions,
    StablehloGatherOptions,
    StablehloPadOptions,
    StablehloReduceWindowOptions,
    StablehloScatterOptions,
)
from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import ANY_REAL, ANY_TYPE, FLOAT, QUANTIZED, visits
from tflite_gl.errors import UnsupportedError, require
from tflite_gl.graph.movement import take, with_size
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.operations import Combine
from tflite_gl.kernels.logical.tensor import BOOL, INT32
from tflite_gl.kernels.logical.views import strided, strides_of
from tflite_gl.numerics.combining import combined, combined_along
from tflite_gl.numerics.padding import dilate
from tflite_gl.numerics.scattering import scatter
from tflite_gl.numerics.slices import BAD_AXES, Slices

_Function = Combine | Literal["all", "any"]
_COMBINES: dict[str, Combine] = {
    "STABLEHLO_ADD": "add",
    "STABLEHLO_MULTIPLY": "multiply",
    "STABLEHLO_MINIMUM": "minimum",
    "STABLEHLO_MAXIMUM": "maximum",
}
_WINDOW_TYPES = f"{FLOAT} {QUANTIZED} int32 int64 bool"
# The function that a body of one node computes. "all" and "any" treat nonzero as true.
_BODIES: dict[str, _Function] = {
    **_COMBINES,
    "ADD": "add",
    "MUL": "multiply",
    "MINIMUM": "minimum",
    "MAXIMUM": "maximum",
    "LOGICAL_AND": "all",
    "STABLEHLO_AND": "all",
    "LOGICAL_OR": "any",
}
# These are in the order of TfLiteReduceWindowFunction, which starts at 1.
_WINDOW_FUNCTIONS: tuple[_Function, ...] = ("add", "multiply", "minimum", "maximum", "all", "any")
_ONE_OP = "a body of one sum, product or extremum"


@visits(" ".join(_COMBINES), ANY_REAL, inputs=2)
@visits("STABLEHLO_AND", "int8 uint8 int16 uint16 int32 uint32 int64 bool", inputs=2)
def visit_elementwise_operator(node: Node) -> Value:
    a, b = node.operands()
    require(a.shape == b.shape, "its inputs differ in shape")
    return a & b if node.op == "STABLEHLO_AND" else combined(a, b, _COMBINES[node.op])


@visits("STABLEHLO_PAD", ANY_TYPE, inputs=2)
def visit_pad_operator(node: Node) -> Value:
    (x, fill), options = node.operands(), node.options(StablehloPadOptions)
    require(x.rank > 0, "its input is a scalar")
    edges = list(zip(options.edge_padding_low, options.edge_padding_high, strict=True))
    steps = [gap + 1 for gap in options.interior_padding]
    return dilate(x, steps[: x.rank], fill, edges[: x.rank])


@visits("REDUCE_WINDOW", _WINDOW_TYPES, inputs=5, limits="constant window")
def visit_reduce_window_operator(node: Node) -> Value:
    function = node.options(ReduceWindowOptions).reduce_function
    require(0 < function <= len(_WINDOW_FUNCTIONS), "its function is unknown")
    window = [node.integers(position, "window") for position in (2, 3, 4)]
    return _reduce_window(node.input(0), node.input(1), _WINDOW_FUNCTIONS[function - 1], window)


@visits("STABLEHLO_REDUCE_WINDOW", _WINDOW_TYPES, inputs=2, limits=_ONE_OP)
def visit_stablehlo_reduce_window_operator(node: Node) -> Value:
    (x, first), options = node.operands(), node.options(StablehloReduceWindowOptions)
    require(x.rank > 0, "its input is a scalar")
    edges = list(zip(options.padding[::2], options.padding[1::2], strict=True))
    x = dilate(x, options.base_dilations[: x.rank], first, edges[: x.rank])
    window = options.window_dimensions, options.window_strides, options.window_dilations
    function = _BODIES.get(_body(node))
    if function is None:
        raise UnsupportedError(f"it does not have {_ONE_OP}")
    return _reduce_window(x, first, function, [numbers[: x.rank] for numbers in window])


def _body(node: Node) -> str:
    """Returns the names of the ops in the node's body subgraph, joined by spaces.

    TFLite's kernels ignore everything else about the body.
    """
    require(node.info.bodies, "its body is missing")
    return " ".join(inner.op for inner in node.info.bodies[0].nodes)


def _reduce_window(
    x: Value, first: Value, function: _Function, window: Sequence[Sequence[int]]
) -> Value:
    """Reduces windows one axis at a time. `window` holds the sizes, strides and dilations."""
    require(
        first.size == 1 and first.dtype == x.dtype, "its initial value is not a scalar of its type"
    )
    fits = all(len(numbers) == x.rank and min(numbers, default=1) > 0 for numbers in window)
    require(fits, "its window does not fit its input")
    if function in ("all", "any"):
        extremum: Combine = "minimum" if function == "all" else "maximum"
        return _reduce_window(x.astype(BOOL), first.astype(BOOL), extremum, window).astype(x.dtype)
    for axis, (size, step, gap) in enumerate(zip(*window, strict=True)):
        count = max((x.shape[axis] - (size - 1) * gap - 1) // step + 1, 0)
        shape, strides = with_size(x.shape, axis, count), tuple(strides_of(x.shape))
        if 0 in shape:
            x = x.builder.constant(0, x.dtype).broadcast_to(shape)
            continue
        between_taps = strides[axis] * gap * (size > 1)
        strides = with_size(strides, axis, strides[axis] * step * (count > 1))
        taps = x.view(strided((size, *shape), (between_taps, *strides)), (size, *shape))
        x = combined_along(taps, 0, function)
    return combined(first.reshape(), x, function)


@visits("STABLEHLO_GATHER", ANY_TYPE, inputs=2)
def visit_gather_operator(node: Node) -> Value:
    """Builds a gather. Each start index is clamped so that its slice lies inside the operand."""
    (x, indices), options = node.inputs, node.options(StablehloGatherOptions)
    slices = Slices(
        x,
        indices,
        vector_axis=options.index_vector_dim,
        start_axes=options.start_index_map,
        window_axes=options.offset_dims,
        dropped=options.collapsed_slice_dims,
    )
    sizes = options.slice_sizes
    fits = len(sizes) == x.rank and all(0 <= n <= m for n, m in zip(sizes, x.shape, strict=True))
    require(fits and x.size, "its slices do not fit its input")
    require(all(sizes[axis] == 1 for axis in options.collapsed_slice_dims), BAD_AXES)
    shape, whole = slices.shape(sizes), slices.whole_axes(sizes)
    row = node.builder.constant(0, INT32)
    for axis, (start, offset) in enumerate(slices.coordinates(sizes)):
        row = (
            row * x.shape[axis] + start.clip(0, x.shape[axis] - sizes[axis]).astype(INT32) + offset
        )
    return take(x, x.rank - whole, row.broadcast_to(shape[: len(shape) - whole]))


@visits("STABLEHLO_SCATTER", ANY_REAL, inputs=3, limits=f"an empty body, or {_ONE_OP}")
def visit_scatter_operator(node: Node) -> Value:
    """Builds a scatter. An update that would land outside the operand is dropped."""
    (x, indices, updates), options = node.inputs, node.options(StablehloScatterOptions)
    body = _body(node)
    require(not body or body in _COMBINES, f"it does not have {_ONE_OP}")
    slices = Slices(
        x,
        indices,
        vector_axis=options.index_vector_dim,
        start_axes=options.scatter_dims_to_operand_dims,
        window_axes=options.update_window_dims,
        dropped=options.inserted_window_dims,
    )
    require(all(axis < updates.rank for axis in options.update_window_dims), BAD_AXES)
    sizes = [updates.shape[slices.along[a]] if a in slices.along else 1 for a in range(x.rank)]
    require(
        (slices.shape(sizes), x.dtype) == (updates.shape, updates.dtype), "its updates do not fit"
    )
    row, inside = node.builder.constant(0, INT32), node.builder.constant(True)
    for axis, (start, offset) in enumerate(slices.coordinates(sizes)):
        at = start.clip(-sizes[axis], x.shape[axis]).astype(INT32) + offset
        row, inside = row * x.shape[axis] + at, inside & (at >= 0) & (at < x.shape[axis])
    whole = slices.whole_axes(sizes)
    rows = inside.choose(row, -1).broadcast_to(updates.shape[: updates.rank - whole])
    channels = math.prod(x.shape[x.rank - whole :])
    base = x.reshape(math.prod(x.shape[: x.rank - whole]), channels)
    return scatter(base, rows, updates.reshape(rows.size, channels), _COMBINES.get(body)).reshape(
        *x.shape
    )
