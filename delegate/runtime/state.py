"""Inputs and outputs that a stateful runner keeps in variables, and its ways to reach those."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from tflite_gl.compiler.graph_io import GraphIO
from tflite_gl.compiler.scheduling import make_schedule
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.tensor import Array, Tensor
from tflite_gl.runtime.plan import Plan
from tflite_gl.runtime.records import SubgraphRecord
from tflite_gl.runtime.tensors import SubgraphTensors
from tflite_gl.runtime.workspace import Workspace


def can_keep(
    tensors: SubgraphTensors, record: SubgraphRecord, old: Collection[int], new: Collection[int]
) -> bool:
    """Whether a variable can stand for some inputs of a subgraph, and for their next value."""
    if record.is_inlined or tensors.read_by_cpu.intersection(old):
        return False
    if set(tensors.info.outputs).intersection(old):
        return False
    # A partition assigns at its end, which is too soon if a later one reads the old value.
    unwritten = set(new)
    for partition in record.partitions:
        reads_old = any(index in old for node in partition.nodes for index in node.inputs)
        if reads_old and len(unwritten) < len(new):
            return False
        unwritten -= {index for node in partition.nodes for index in node.outputs}
    return not unwritten


def fill(workspace: Workspace, values: Mapping[Tensor, int]) -> None:
    """Sets every element of each variable to one number."""
    io, filled = GraphIO(workspace.target), dict[object, Tensor]()
    for variable, value in values.items():
        kind = variable.shape, variable.dtype, value
        if kind not in filled:
            number = io.builder.constant(value, variable.dtype)
            filled[kind] = number.broadcast_to(variable.shape).tensor
        io.boundary.assignments[variable] = filled[kind]
    io.boundary.expendable = set(values)
    _run(workspace, io, [], [])


def write(workspace: Workspace, variable: Tensor, array: Array) -> None:
    io = GraphIO(workspace.target)
    io.boundary.assignments[variable] = io.upload(0, variable.shape, variable.dtype).tensor
    _run(workspace, io, [array.reshape(-1)], [])


def read(workspace: Workspace, variable: Tensor) -> Array:
    io, array = GraphIO(workspace.target), np.empty(variable.shape, variable.dtype)
    io.boundary.variables_read.append(variable)
    io.download(0, Value(io.builder, variable).broadcast_to(variable.shape))
    _run(workspace, io, [], [array.reshape(-1)])
    return array


def _run(
    workspace: Workspace, io: GraphIO, inputs: Sequence[Array], outputs: Sequence[Array]
) -> None:
    schedule = make_schedule(*io.finish(), workspace.target)
    workspace.engine.device.context.run(lambda: Plan(schedule, workspace)).run(inputs, outputs, {})
