"""Builds a partition's graph for the present shapes, with its transfers at both ends."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from tflite_gl.abi.model import NodeInfo, TensorInfo
from tflite_gl.dispatcher.node import Scope
from tflite_gl.errors import DelegateError, UnsupportedError
from tflite_gl.graph.nodes import Graph
from tflite_gl.graph.value import GraphBuilder, Value
from tflite_gl.kernels.logical.tensor import FLOAT32, Array, DType, Shape, Tensor
from tflite_gl.kernels.operation import accumulator
from tflite_gl.kernels.target import Target
from tflite_gl.numerics.casts import to_bits
from tflite_gl.runtime.pictures import Use, read_picture, write_picture
from tflite_gl.runtime.surroundings import Surroundings
from tflite_gl.visitors import visit_node


@dataclass(frozen=True)
class Transfer:
    """A tensor of the model, and the flat tensor as which it crosses to or from the GPU."""

    index: int
    dtype: DType
    tensor: Tensor


@dataclass
class Translation:
    graph: Graph
    uploads: list[Transfer] = field(default_factory=list)
    downloads: list[Transfer] = field(default_factory=list)
    checks: dict[Tensor, str] = field(default_factory=dict)
    """Flags to read back after the downloads, each with the error that it means."""
    pictures_in: dict[int, Tensor] = field(default_factory=dict)
    pictures_out: dict[int, Tensor] = field(default_factory=dict)
    variables_read: list[Tensor] = field(default_factory=list)
    assignments: dict[Tensor, Tensor] = field(default_factory=dict)
    shapes: dict[int, Shape] = field(default_factory=dict)
    folded: dict[int, Array] = field(default_factory=dict)


def translate(
    nodes: list[NodeInfo],
    outputs: Collection[int],
    surroundings: Surroundings,
    target: Target,
    pictures: Mapping[int, Use],
) -> Translation:
    builder = GraphBuilder(target)
    result = Translation(builder.graph)
    own = {index for node in nodes for index in node.outputs}

    def tensor(index: int) -> TensorInfo:
        return surroundings.tensor(index) if index in own else surroundings.tensor_as_folded(index)

    def feed(info: TensorInfo) -> Value:
        assert info.dtype is not None
        if info.index in pictures and pictures[info.index].is_input:
            result.pictures_in[info.index], value = read_picture(
                builder, info, pictures[info.index]
            )
            return value
        builder.placeholder(info.shape, info.dtype)  # refuses a shape beyond the device
        flat = builder.placeholder((Tensor(info.shape, info.dtype).size,), info.dtype)
        if flat.size:
            result.uploads.append(Transfer(info.index, info.dtype, flat.tensor))
        return flat.reshape(*info.shape)

    scope = Scope(builder, tensor, feed, surroundings.handles)
    for node in nodes:
        try:
            visit_node(node, scope)
        except UnsupportedError as reason:
            raise DelegateError(f"{node} cannot run with the present shapes: {reason}") from None

    builder.source = "read-back"
    given = [index for index in outputs if index in scope.values]  # a handle has no value
    result.shapes = {index: scope.values[index].shape for index in given}
    for index in dict.fromkeys([*given, *(i for i in scope.updated if i not in own)]):
        value, use = scope.values[index], pictures.get(index)
        if value.data is not None:
            result.folded[index] = value.data
            continue
        if use and not use.is_input:
            result.pictures_out[index] = write_picture(value, use)
            if index not in surroundings.read_by_nodes:
                continue
        result.downloads.append(Transfer(index, value.dtype, _for_read_back(value)))
    result.checks = {_for_read_back(flag): message for flag, message in builder.checks}
    result.variables_read = scope.read_first
    result.assignments = {variable: value.tensor for variable, value in scope.assigned.items()}
    builder.graph.outputs = [
        *(download.tensor for download in result.downloads),
        *result.checks,
        *result.pictures_out.values(),
        *result.assignments.values(),
    ]
    return result


def _for_read_back(value: Value) -> Tensor:
    """Flat and at least 32 bits wide, which is all that glReadPixels is sure to give."""
    if value.dtype != FLOAT32 or not value.builder.target.limits.reads_floats:
        value = to_bits(value)
    return value.astype(accumulator(value.dtype)).reshape(value.size).tensor
