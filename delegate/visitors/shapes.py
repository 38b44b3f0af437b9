"""Visitors for reshapes, shape arithmetic and broadcasts.

A result that depends only on shapes is folded to a constant.
"""

import itertools
import math

import numpy as np

from tflite_gl.abi.options import ReshapeOptions, SqueezeOptions
from tflite_gl.dispatcher.node import Node, resolve_axis
from tflite_gl.dispatcher.table import ANY_TYPE, visits
from tflite_gl.errors import require
from tflite_gl.graph.value import Value, broadcast_shape
from tflite_gl.kernels.logical.tensor import FLOAT32, INT32, INT64, Array
from tflite_gl.kernels.logical.views import strided, strides_of
from tflite_gl.numerics import quantization as q

_CONSTANT_SHAPE = "constant shape"
_LONGEST_RANGE = 2**24


@visits("RESHAPE", ANY_TYPE, inputs=(1, 2), limits=_CONSTANT_SHAPE)
def visit_reshape_operator(node: Node) -> Value:
    x, given = node.input(0), node.optional(1)
    if given is not None and given.rank == 1 and given.dtype == INT32:
        shape = node.integers(1, "shape")
    else:
        shape = list(node.options(ReshapeOptions).new_shape)
        shape = [] if shape == [0] else shape  # how old converters wrote a scalar
    if -1 in shape:
        # If the input is empty, leave out the axes of size 0 on both sides.
        cancels = x.size == 0 and 0 in shape
        size = math.prod(n for n in x.shape if n or not cancels)
        shape[shape.index(-1)] = size // math.prod(n for n in shape if n > 0)
    return x.reshape(*shape)


@visits("SQUEEZE", ANY_TYPE, max_version=2)
def visit_squeeze_operator(node: Node) -> Value:
    x, options = node.input(0), node.options(SqueezeOptions)
    axes = {resolve_axis(axis, x.rank) for axis in options.squeeze_dims}
    axes = axes or {axis for axis, size in enumerate(x.shape) if size == 1}
    require(all(x.shape[axis] == 1 for axis in axes), "it squeezes an axis that is not of size 1")
    return x.reshape(*(size for axis, size in enumerate(x.shape) if axis not in axes))


@visits("EXPAND_DIMS", ANY_TYPE, inputs=2, limits="constant axis")
def visit_expand_dims_operator(node: Node) -> Value:
    x = node.input(0)
    axis = resolve_axis(node.integer(1, "axis"), x.rank + 1)
    return x.reshape(*x.shape[:axis], 1, *x.shape[axis:])


@visits("SHAPE RANK", ANY_TYPE)
def visit_shape_operator(node: Node) -> Value:
    x = node.input(0)
    if node.op == "RANK":
        return node.builder.constant(x.rank, INT32)
    return node.builder.constant(x.shape, node.index_type())


@visits("RANGE", "float32 int32 int64", inputs=3, max_version=2, limits="constant inputs")
def visit_range_operator(node: Node) -> Value:
    if node.input(0).dtype == FLOAT32:
        return node.builder.constant(_float_range(node))
    start, limit, step = (node.integer(i, "range") for i in range(3))
    require(step and 0 <= (limit - start) / step <= _LONGEST_RANGE, "its range is out of bounds")
    return node.builder.constant(np.arange(start, limit, step, dtype=INT64), node.input(0).dtype)


def _float_range(node: Node) -> Array:
    """Returns a float RANGE as TFLite computes it, by repeated addition in float32."""
    bounds = [value.reshape().data for value in node.operands()]
    require(all(bound is not None for bound in bounds), "its range is only known at run time")
    start, limit, step = np.array(bounds, FLOAT32)
    with np.errstate(all="ignore"):
        count = np.ceil((limit - start) / step)
    require(0 <= count <= _LONGEST_RANGE, "its range is out of bounds")
    terms = np.full(int(count), step, FLOAT32)
    terms[:1] = start
    return np.cumsum(terms, dtype=FLOAT32)


@visits("BROADCAST_ARGS", "int32 int64", inputs=2, limits="constant inputs")
def visit_broadcast_args_operator(node: Node) -> Value:
    shape = broadcast_shape(*(tuple(node.integers(i, "shape")) for i in range(2)))
    return node.builder.constant(shape, node.input(0).dtype)


@visits("FILL", ANY_TYPE, inputs=2, typed_input=1, max_version=5, limits=_CONSTANT_SHAPE)
def visit_fill_operator(node: Node) -> Value:
    require(node.input(1).rank == 0, "its value is not a scalar")
    return node.input(1).broadcast_to(node.shape(0))


@visits("ZEROS_LIKE", "float32 int32 int64")
def visit_zeros_like_operator(node: Node) -> Value:
    x = node.input(0)
    return node.builder.constant(0, x.dtype).broadcast_to(x.shape)


@visits("BROADCAST_TO", ANY_TYPE, inputs=2, max_version=5, limits=_CONSTANT_SHAPE)
def visit_broadcast_to_operator(node: Node) -> Value:
    return node.input(0).broadcast_to(node.shape(1))


@visits(
    "STABLEHLO_BROADCAST_IN_DIM", "float32 int32", limits="shapes that leave one choice of axes"
)
def visit_broadcast_in_dim_operator(node: Node) -> Value:
    """Infers the broadcast axes from the shapes, since the runtime does not pass the options on."""
    x, shape = node.input(0), node.output.shape
    q.require_same_quantization(x, node.output)
    sizes = [size for size in x.shape if size != 1]
    places = [[axis for axis, n in enumerate(shape) if n == size] for size in sizes]
    choices = list(itertools.islice(itertools.product(*places), 2))
    unique = (
        len(choices) == 1 and len(set(choices[0])) == len(sizes) and not node.output.dynamic_axes
    )
    require(unique, "its shapes do not determine which axes are broadcast")
    stride_of = dict(zip(choices[0], strides_of(sizes), strict=True))
    return x.view(strided(shape, [stride_of.get(axis, 0) for axis in range(len(shape))]), shape)
