"""Builds the graph that a spec describes, including its uploads and downloads."""

from tflite_gl.abi.model import TensorInfo
from tflite_gl.compiler.collector import collector_paused
from tflite_gl.compiler.graph_io import GraphIO
from tflite_gl.compiler.runner_graphs import build_runner_graph
from tflite_gl.compiler.schedule import Boundary
from tflite_gl.compiler.specs import Derived, PartitionSpec, Spec
from tflite_gl.compiler.texture_io import read_texture, write_texture
from tflite_gl.dispatcher.node import Scope
from tflite_gl.errors import DelegateError, UnsupportedError
from tflite_gl.graph.statements import Graph
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.target import Target
from tflite_gl.numerics.quantization import dequantize
from tflite_gl.numerics.sorting import first_extremum
from tflite_gl.visitors import visit_node


@collector_paused()
def build_graph(spec: Spec, target: Target) -> tuple[Graph, Boundary]:
    io = GraphIO(target)
    if isinstance(spec, PartitionSpec):
        _build_partition(spec, io)
    else:
        build_runner_graph(spec, io)
    return io.finish()


def _build_partition(partition: PartitionSpec, io: GraphIO) -> None:
    def feed(info: TensorInfo) -> Value:
        assert info.dtype is not None
        texture = partition.textures.get(info.index)
        if texture and texture.is_input:
            io.boundary.textures_in[info.index], value = read_texture(io.builder, info, texture)
            return value
        if info.index in partition.routing.kept_inputs:
            return io.take_kept(info.index, info.shape, info.dtype)
        return io.upload(info.index, info.shape, info.dtype)

    scope = Scope(io.builder, partition.tensor, feed, partition.handles)
    _read_state(partition, scope, io.boundary)
    for node in partition.nodes:
        try:
            visit_node(node, scope)
        except UnsupportedError as reason:
            raise DelegateError(f"{node} cannot run with the present shapes: {reason}") from None
    _assign_state(partition, scope, io.boundary)
    io.boundary.variables_read = scope.read_first
    io.boundary.assignments = {variable: new.tensor for variable, new in scope.assigned.items()}
    _give_outputs(partition, scope, io)


def _read_state(partition: PartitionSpec, scope: Scope, boundary: Boundary) -> None:
    for state in partition.routing.state:
        if state.input in partition.inputs or state.output in partition.outputs:
            variable = boundary.state[state.name] = Tensor(state.shape, state.dtype)
        if state.input is not None and state.input in partition.inputs:
            scope.define(scope.tensor(state.input), scope.read_variable(variable))


def _assign_state(partition: PartitionSpec, scope: Scope, boundary: Boundary) -> None:
    for state in partition.routing.state:
        if state.output is not None and state.output in partition.outputs:
            value = scope.assigned[boundary.state[state.name]] = scope.values[state.output]
            if value.shape != state.shape:
                raise DelegateError(
                    f"state of shape {list(state.shape)} cannot become {list(value.shape)} "
                    f"({scope.tensor(state.output)})"
                )


def _give_outputs(partition: PartitionSpec, scope: Scope, io: GraphIO) -> None:
    boundary, io.builder.source = io.boundary, "read-back"
    own = {index for node in partition.nodes for index in node.outputs}
    given = [index for index in partition.outputs if index in scope.values]  # a handle has no value
    boundary.shapes = {index: scope.values[index].shape for index in given}
    for derived in partition.routing.derived:
        if derived.tensor_index in boundary.shapes:
            _give_derived(derived, scope.values[derived.tensor_index], io)
    unread = partition.routing.unread.difference(partition.read_elsewhere)
    wanted = (index for index in given if index not in unread)
    for index in dict.fromkeys([*wanted, *(i for i in scope.updated if i not in own)]):
        value, texture = scope.values[index], partition.textures.get(index)
        if texture and not texture.is_input:
            boundary.textures_out[index] = write_texture(value, texture)
            if index not in partition.read_elsewhere:
                continue
        if value.is_constant:
            boundary.folded[index] = value.tensor
        else:
            io.download(index, value)


def _give_derived(derived: Derived, value: Value, io: GraphIO) -> None:
    if (axis := derived.argmax_axis) is not None:
        if not -value.rank <= axis < value.rank or not value.shape[axis]:
            raise DelegateError(f"an output of shape {list(value.shape)} has no argmax")
        value = first_extremum(value, "maximum", axis % value.rank)
    elif derived.is_dequantized:
        value = dequantize(value)
    if not value.size:
        io.boundary.folded[derived] = value.tensor
    elif derived.is_kept:
        io.keep(derived, value)
    else:
        io.download(derived, value)
