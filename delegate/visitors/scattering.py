"""Visitors for scattering values to indices that are known only at run time."""

import math

import numpy as np

from tflite_gl.dispatcher.node import Node
from tflite_gl.dispatcher.table import FLOAT, visits
from tflite_gl.errors import require
from tflite_gl.graph.algebra import fail_if
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.operations import Combine
from tflite_gl.kernels.logical.tensor import INT32
from tflite_gl.numerics.indices import flat_indices
from tflite_gl.numerics.scattering import scatter

_SEGMENT_COMBINES: dict[str, Combine] = {
    "UNSORTED_SEGMENT_SUM": "add",
    "UNSORTED_SEGMENT_PROD": "multiply",
    "UNSORTED_SEGMENT_MAX": "maximum",
    "UNSORTED_SEGMENT_MIN": "minimum",
}


def _collect(
    start: Value, rows: int, indices: Value, updates: Value, combine: Combine | None
) -> Value:
    """Scatters the updates into a tensor [rows, channels] that is first filled with `start`."""
    require(updates.shape[: indices.rank] == indices.shape, "its updates do not fit its indices")
    channels = math.prod(updates.shape[indices.rank :])
    base = start.reshape().broadcast_to((rows, channels))
    return scatter(base, indices, updates.reshape(indices.size, channels), combine)


@visits(
    "SCATTER_ND",
    f"{FLOAT} int8 uint8 int32 int64 bool",
    inputs=3,
    typed_input=1,
    limits="constant shape",
)
def visit_scatter_nd_operator(node: Node) -> Value:
    updates, shape = node.input(1), node.shape(2)
    flat, axes = flat_indices(node.input(0), shape)
    require(updates.shape[flat.rank :] == shape[axes:], "its updates do not fit its shape")
    zero = node.builder.constant(0, updates.dtype)
    return _collect(zero, math.prod(shape[:axes]), flat, updates, "add").reshape(*shape)


@visits(
    "SPARSE_TO_DENSE",
    f"{FLOAT} int8 uint8 int32 int64",
    inputs=4,
    typed_input=2,
    max_version=3,
    limits="constant shape",
)
def visit_sparse_to_dense_operator(node: Node) -> Value:
    indices, shape, values, default = node.input(0), node.shape(1), node.input(2), node.input(3)
    require(values.dtype == default.dtype, "its values and their default differ in type")
    if indices.rank < 2:
        indices = indices.reshape(indices.size, 1)
    require(indices.shape[1:] == (len(shape),), "its indices do not fit its shape")
    flat, _ = flat_indices(indices, shape)
    require(values.rank == 0 or values.shape == flat.shape, "its values do not fit its indices")
    values = values.broadcast_to(flat.shape)
    return _collect(default, math.prod(shape), flat, values, None).reshape(*shape)


@visits(" ".join(_SEGMENT_COMBINES), f"{FLOAT} int32", inputs=3, limits="constant count")
def visit_unsorted_segment_operator(node: Node) -> Value:
    """Builds a segment reduction. Values with a negative segment id are dropped.

    A maximum or minimum starts from the type's finite limit, as in TFLite.
    """
    x, segments, count = node.input(0), node.input(1), node.integer(2, "count of segments")
    require(segments.dtype == INT32 and count >= 0, "its segments are invalid")
    fail_if(segments >= count, "index out of bounds")
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    starts = {"add": 0, "multiply": 1, "maximum": limits.min, "minimum": limits.max}
    combine = _SEGMENT_COMBINES[node.op]
    totals = _collect(node.builder.constant(starts[combine], x.dtype), count, segments, x, combine)
    return totals.reshape(count, *x.shape[segments.rank :])
