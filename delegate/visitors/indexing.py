"""Visitors for reading and writing at indices that are known only at run time."""

import math

import numpy as np

from tflite_gl.abi.options import GatherOptions, OneHotOptions, ReverseSequenceOptions
from tflite_gl.dispatcher.node import Node, resolve_axis
from tflite_gl.dispatcher.table import ANY_TYPE, FLOAT, visits
from tflite_gl.errors import require
from tflite_gl.graph.movement import concatenate, positions, split, take
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.expression import Read
from tflite_gl.kernels.logical.operations import Update
from tflite_gl.kernels.logical.tensor import INT8, INT32, accumulator
from tflite_gl.kernels.logical.views import strides_of
from tflite_gl.numerics import quantization as q
from tflite_gl.numerics.indices import checked, flat_indices


@visits("GATHER", ANY_TYPE, inputs=2, max_version=8)
def visit_gather_operator(node: Node) -> Value:
    (x, indices), options = node.inputs, node.options(GatherOptions)
    axis, batch_axes = resolve_axis(options.axis, x.rank), options.batch_dims
    batch_axes += indices.rank if batch_axes < 0 else 0
    require(0 <= batch_axes <= min(axis, indices.rank), "its batch axes are out of range")
    batch, picks = x.shape[:batch_axes], indices.shape[batch_axes:]
    require(batch == indices.shape[:batch_axes], "its inputs differ in their batch axes")
    lines = checked(indices, x.shape[axis]).reshape(math.prod(batch), 1, math.prod(picks))
    if (outer := math.prod(x.shape[:axis])) > 1:
        lines = lines + np.arange(outer).reshape(lines.shape[0], -1, 1) * x.shape[axis]
    lines = lines.broadcast_to(
        (lines.shape[0], math.prod(x.shape[batch_axes:axis]), lines.shape[2])
    )
    return take(x, axis + 1, lines.reshape(*x.shape[:axis], *picks))


@visits("GATHER_ND", ANY_TYPE, inputs=2, max_version=6)
def visit_gather_nd_operator(node: Node) -> Value:
    x, indices = node.inputs
    flat, axes = flat_indices(indices, x.shape)
    return take(x, axes, flat)


@visits("EMBEDDING_LOOKUP", ANY_TYPE, inputs=2, typed_input=1, weights=[1], max_version=6)
def visit_embedding_lookup_operator(node: Node) -> Value:
    indices, table = node.inputs
    require(indices.rank == 1 and table.rank >= 2, "it needs a list of indices and a table")
    rows = checked(indices, table.shape[0])
    if node.output.dtype == table.dtype:
        return take(table, 1, rows)
    require(q.dtype_of(node.output).kind == "f", f"its output is {node.output.type_name}")
    quantization = q.quantization_of(table)
    require(table.dtype == INT8 and not quantization.zero_points.any(), "its table is asymmetric")
    return take(q.dequantize(table), 1, rows).astype(q.dtype_of(node.output))


@visits("REVERSE_SEQUENCE", f"{FLOAT} uint8 int16 int32 int64", inputs=2)
def visit_reverse_sequence_operator(node: Node) -> Value:
    (x, lengths), options = node.inputs, node.options(ReverseSequenceOptions)
    axes = time, batch = options.seq_dim, options.batch_dim
    require(time != batch and 0 <= min(axes) <= max(axes) < x.rank, "its axes are invalid")
    require(lengths.shape == (x.shape[batch],), "it does not have a length for each sequence")
    leading = x.shape[: max(axes) + 1]
    ends = checked(lengths.clip(0, x.shape[time] + 1), x.shape[time] + 1)
    ends = ends.reshape(*positions(x, leading, batch).shape)
    now = positions(x, leading, time)
    moves = (now < ends).choose(ends - 1 - now * 2, 0) * strides_of(leading)[time]
    places = positions(x, (math.prod(leading),), 0).reshape(*leading)
    return take(x, len(leading), places + moves)


@visits(
    "ONE_HOT",
    f"{FLOAT} int8 uint8 int32 int64 bool",
    inputs=4,
    typed_input=2,
    limits="constant depth",
)
def visit_one_hot_operator(node: Node) -> Value:
    indices, depth = node.input(0), node.integer(1, "depth")
    on, off = node.input(2).reshape(), node.input(3).reshape()
    require(indices.dtype.kind == "i" and on.dtype == off.dtype, "its inputs have the wrong types")
    require(0 <= depth <= 4 * node.builder.capacity, "its depth is out of range")
    axis = resolve_axis(node.options(OneHotOptions).axis, indices.rank + 1)
    before, after = indices.shape[:axis], indices.shape[axis:]
    classes = positions(indices, (*before, depth, *after), axis)
    wide = indices.astype(accumulator(indices.dtype)).reshape(*before, 1, *after)
    return wide.equal(classes.astype(wide.dtype)).choose(on, off)


@visits("DYNAMIC_UPDATE_SLICE", ANY_TYPE, inputs=3, max_version=6)
def visit_dynamic_update_slice_operator(node: Node) -> Value:
    x, update, starts = node.inputs
    require(starts.dtype.kind == "i" and x.dtype == update.dtype, "its inputs have the wrong types")
    require(starts.shape == (x.rank,) == (update.rank,), "it does not have a start for each axis")
    room = np.subtract(x.shape, update.shape, dtype=int)
    require((room >= 0).all(), "its update is larger than its input")
    if update.size in (0, x.size):
        return update if update.size else x
    starts = starts.astype(accumulator(starts.dtype)).clip(0, room).astype(INT32)
    if starts.data is not None and np.count_nonzero(room) == 1:
        axis, first = int(room.argmax()), int(starts.data.max())
        before, _, after = split(x, axis, [first, update.shape[axis], int(room[axis]) - first])
        return concatenate([before, update, after], axis)
    return node.builder.add(
        Update(x.tensor, Read(update.tensor), update.shape, Read(starts.tensor))
    )
