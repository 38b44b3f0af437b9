"""Builds a partition's graph for the present shapes, with its transfers at both ends."""

from tflite_gl.abi.model import TensorInfo
from tflite_gl.compiler.boundary import Boundary
from tflite_gl.compiler.collector import collector_paused
from tflite_gl.compiler.graph_io import GraphIO
from tflite_gl.compiler.partition_spec import PartitionSpec, Routing, argmax_key
from tflite_gl.compiler.texture_io import read_texture, write_texture
from tflite_gl.dispatcher.node import Scope
from tflite_gl.errors import DelegateError, UnsupportedError
from tflite_gl.graph.statements import Graph
from tflite_gl.graph.value import Value
from tflite_gl.kernels.target import Target
from tflite_gl.numerics.sorting import first_extremum
from tflite_gl.visitors import visit_node


@collector_paused()
def build_graph(partition: PartitionSpec, target: Target) -> tuple[Graph, Boundary]:
    io = GraphIO(target)

    def feed(info: TensorInfo) -> Value:
        assert info.dtype is not None
        texture = partition.textures.get(info.index)
        if texture and texture.is_input:
            io.boundary.textures_in[info.index], value = read_texture(io.builder, info, texture)
            return value
        if info.index in partition.routing.kept_in:
            return io.take_kept(info.index, info.shape, info.dtype)
        return io.upload(info.index, info.shape, info.dtype)

    scope = Scope(io.builder, partition.tensor, feed, partition.handles)
    _read_state(partition, scope)
    for node in partition.nodes:
        try:
            visit_node(node, scope)
        except UnsupportedError as reason:
            raise DelegateError(f"{node} cannot run with the present shapes: {reason}") from None
    _assign_state(partition, scope)
    io.boundary.expendable = set(partition.routing.state_out)
    _give_outputs(partition, scope, io)
    io.boundary.variables_read = scope.read_first
    io.boundary.assignments = {variable: new.tensor for variable, new in scope.assigned.items()}
    return io.finish()


def _read_state(partition: PartitionSpec, scope: Scope) -> None:
    read = {index for node in partition.nodes for index in node.inputs}
    for index, variable in partition.routing.state_in.items():
        if index in read:
            scope.define(scope.tensor(index), scope.read_variable(variable))


def _assign_state(partition: PartitionSpec, scope: Scope) -> None:
    for variable, index in partition.routing.state_out.items():
        if index in partition.outputs:
            value = scope.assigned[variable] = scope.values[index]
            if value.shape != variable.shape:
                raise DelegateError(
                    f"state of shape {list(variable.shape)} cannot become {list(value.shape)} "
                    f"({scope.tensor(index)})"
                )


def _give_outputs(partition: PartitionSpec, scope: Scope, io: GraphIO) -> None:
    boundary, io.builder.source = io.boundary, "read-back"
    own = {index for node in partition.nodes for index in node.outputs}
    given = [index for index in partition.outputs if index in scope.values]  # a handle has no value
    boundary.shapes = {index: scope.values[index].shape for index in given}
    for index in given:
        _route(index, scope.values[index], partition.routing, io)
    wanted = (index for index in given if index not in partition.not_read_back)
    for index in dict.fromkeys([*wanted, *(i for i in scope.updated if i not in own)]):
        value, texture = scope.values[index], partition.textures.get(index)
        if texture and not texture.is_input:
            boundary.textures_out[index] = write_texture(value, texture)
            if index not in partition.read_by_nodes:
                continue
        if (data := value.data) is None:
            io.download(index, value)
        else:
            boundary.folded[index] = data


def _route(index: int, value: Value, routing: Routing, io: GraphIO) -> None:
    if index in routing.argmax:
        if not value.rank or not value.shape[-1]:
            raise DelegateError(f"an output of shape {list(value.shape)} has no argmax")
        index, value = argmax_key(index), first_extremum(value, "maximum", value.rank - 1)
        io.boundary.shapes[index] = value.shape
        if argmax_key(index) not in routing.kept_out:
            io.download(index, value)
            return
    elif index not in routing.kept_out:
        return
    io.keep(index, value)
