"""Builds a partition's graph for the present shapes, with its transfers at both ends."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from tflite_gl.abi.model import NodeInfo, TensorInfo
from tflite_gl.compiler.boundary import Boundary, Transfer
from tflite_gl.compiler.collector import collector_paused
from tflite_gl.compiler.texture_io import TextureSpec, read_texture, write_texture
from tflite_gl.dispatcher.handles import Handles
from tflite_gl.dispatcher.node import Scope
from tflite_gl.errors import DelegateError, UnsupportedError
from tflite_gl.graph.statements import Graph
from tflite_gl.graph.value import GraphBuilder, Value
from tflite_gl.kernels.logical.tensor import FLOAT32, DType, Shape, Tensor, accumulator
from tflite_gl.kernels.target import Target
from tflite_gl.numerics.casts import to_bits
from tflite_gl.visitors import visit_node

# Up to here, the CPU pads rows to whole texels in less time than it takes to issue a dispatch.
_MAX_PADDED_TEXELS = 4096


@dataclass(frozen=True, eq=False)
class KeptState:
    """The variables that stand for some inputs and outputs of a subgraph, by tensor index."""

    inputs: Mapping[int, Tensor]
    outputs: Mapping[Tensor, int]
    wanted: Collection[int]
    """The outputs that the caller reads."""


NO_STATE = KeptState(inputs={}, outputs={}, wanted=())


@dataclass(frozen=True)
class PartitionSpec:
    """Some nodes of a subgraph, and all else that their plan depends on."""

    nodes: Sequence[NodeInfo]
    outputs: Collection[int]
    tensor: Callable[[int], TensorInfo]
    handles: Handles
    pictures: Mapping[int, TextureSpec]
    read_by_nodes: Collection[int]
    """An output among these is read back even if it also goes to a picture."""
    state: KeptState = NO_STATE
    not_read_back: Collection[int] = ()


@collector_paused()
def build_graph(partition: PartitionSpec, target: Target) -> tuple[Graph, Boundary]:
    io = GraphIO(target)

    def feed(info: TensorInfo) -> Value:
        assert info.dtype is not None
        picture = partition.pictures.get(info.index)
        if picture and picture.is_input:
            io.boundary.textures_in[info.index], value = read_texture(io.builder, info, picture)
            return value
        return io.upload(info.index, info.shape, info.dtype)

    scope = Scope(io.builder, partition.tensor, feed, partition.handles)
    _read_state(partition, scope)
    for node in partition.nodes:
        try:
            visit_node(node, scope)
        except UnsupportedError as reason:
            raise DelegateError(f"{node} cannot run with the present shapes: {reason}") from None
    _assign_state(partition, scope)
    io.boundary.expendable = set(partition.state.outputs)
    _give_outputs(partition, scope, io)
    io.boundary.variables_read = scope.read_first
    io.boundary.assignments = {variable: new.tensor for variable, new in scope.assigned.items()}
    return io.finish()


def _read_state(partition: PartitionSpec, scope: Scope) -> None:
    read = {index for node in partition.nodes for index in node.inputs}
    for index, variable in partition.state.inputs.items():
        if index in read:
            scope.define(scope.tensor(index), scope.read_variable(variable))


def _assign_state(partition: PartitionSpec, scope: Scope) -> None:
    for variable, index in partition.state.outputs.items():
        if index in partition.outputs:
            value = scope.assigned[variable] = scope.values[index]
            if value.shape != variable.shape:
                raise DelegateError(
                    f"state of shape {list(variable.shape)} cannot become {list(value.shape)} "
                    f"({scope.tensor(index)})"
                )


def _give_outputs(partition: PartitionSpec, scope: Scope, io: "GraphIO") -> None:
    boundary, io.builder.source = io.boundary, "read-back"
    own = {index for node in partition.nodes for index in node.outputs}
    given = [index for index in partition.outputs if index in scope.values]  # a handle has no value
    boundary.shapes = {index: scope.values[index].shape for index in given}
    wanted = (index for index in given if index not in partition.not_read_back)
    for index in dict.fromkeys([*wanted, *(i for i in scope.updated if i not in own)]):
        value, picture = scope.values[index], partition.pictures.get(index)
        if picture and not picture.is_input:
            boundary.textures_out[index] = write_texture(value, picture)
            if index not in partition.read_by_nodes:
                continue
        if (data := value.data) is None:
            io.download(index, value)
        else:
            boundary.folded[index] = data


class GraphIO:
    """A new graph, and the ways into and out of it."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self.builder, self.boundary = GraphBuilder(target.limits.tensor_texels), Boundary()

    def upload(self, index: int, shape: Shape, dtype: DType) -> Value:
        crossing = self.builder.placeholder(shape, dtype)  # refuses a shape beyond the device
        if not self._crosses_as_it_is(crossing.tensor):
            crossing = self.builder.placeholder((crossing.size,), dtype)
        if crossing.size:
            self.boundary.uploads.append(Transfer(index, dtype, crossing.tensor))
        return crossing.reshape(*shape)

    def download(self, index: int, value: Value) -> None:
        self.boundary.downloads.append(Transfer(index, value.dtype, self._readable(value)))

    def finish(self) -> tuple[Graph, Boundary]:
        self.boundary.checks = {self._readable(flag): text for flag, text in self.builder.checks}
        return self.builder.graph, self.boundary

    def _crosses_as_it_is(self, tensor: Tensor) -> bool:
        """Otherwise it crosses flat, and a shader spreads its rows over texels."""
        is_worth_padding = self._target.family.has_slow_buffers and tensor.channels >= 3
        return tensor.channels % 4 == 0 or tensor.texels <= _MAX_PADDED_TEXELS or is_worth_padding

    def _readable(self, value: Value) -> Tensor:
        """At least 32 bits wide, which is all that glReadPixels is sure to give."""
        if value.dtype != FLOAT32 or not self._target.limits.reads_floats:
            value = to_bits(value)
        value = value.astype(accumulator(value.dtype))
        return (value if self._crosses_as_it_is(value.tensor) else value.reshape(value.size)).tensor
