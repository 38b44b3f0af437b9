"""Speeds up claiming by visiting only the first of several identical nodes.

Nodes are compared by a key that holds everything a visitor can see (the options, the tensors and
the called subgraphs), except the values of weights. A visit that read those values is not cached.
"""

from collections.abc import Hashable

from tflite_gl.abi.model import OMITTED, NodeInfo, SubgraphInfo, TensorInfo
from tflite_gl.abi.options import CompositeOptions
from tflite_gl.dispatcher.node import Scope
from tflite_gl.graph.value import Value
from tflite_gl.kernels.logical.constants import Stored, recording_reads
from tflite_gl.kernels.logical.tensor import DType, Shape
from tflite_gl.visitors import visit_node


class _UniqueError(Exception):
    """Raised when no cache key can describe a node, so that the node must be visited."""


class RepeatedNodes:
    """Visits nodes during claiming, and skips any node that is identical to an earlier one.

    A skipped node gets placeholders as its outputs, which is enough because the graph is discarded.
    """

    def __init__(self) -> None:
        self._outputs: dict[Hashable, list[tuple[Shape, DType]]] = {}

    def visit(self, node: NodeInfo, scope: Scope) -> None:
        description = _Description()
        try:
            key = description.of_call(node, scope)
        except _UniqueError:
            visit_node(node, scope)
            return
        if outputs := self._outputs.get(key):
            for index, output in zip(node.outputs, outputs, strict=True):
                scope.define(scope.tensor(index), scope.builder.placeholder(*output))
            return
        updates = len(scope.updated)
        with recording_reads() as addresses:
            visit_node(node, scope)
        results = [scope.values[index] for index in node.outputs if index in scope.values]
        is_pure = len(scope.updated) == updates and not description.leaves_out_any(addresses)
        if is_pure and all(map(_is_opaque, results)):
            self._outputs[key] = [(result.shape, result.dtype) for result in results]


def _is_opaque(value: Value) -> bool:
    """Whether a value has no known elements, so that a placeholder can replace it.

    This is false for a concatenation, since some of its inputs may be constant.
    """
    return not value.is_constant and value.tensor not in value.builder.concatenations


class _Description:
    """Builds a node's cache key, and records the weights whose values the key leaves out."""

    def __init__(self) -> None:
        self._weights: list[Stored] = []

    def leaves_out_any(self, addresses: set[int]) -> bool:
        spans = [range(each.address, each.address + each.elements.nbytes) for each in self._weights]
        return any(address in span for span in spans for address in addresses)

    def of_call(self, node: NodeInfo, scope: Scope) -> Hashable:
        uses_variable = any(index in scope.handles.variables for index in node.inputs)
        if uses_variable or node.intermediates or OMITTED in node.outputs:
            raise _UniqueError
        inputs: list[Hashable] = []
        firsts: dict[object, int] = {}
        for index in node.inputs:
            if index == OMITTED:
                inputs.append(None)
            elif (info := scope.tensor(index)).constant:
                inputs.append((self._of_tensor(info), firsts.setdefault(info, len(firsts))))
            elif (value := scope.values.get(index)) is not None and _is_opaque(value):
                first = firsts.setdefault(value.tensor, len(firsts))
                inputs.append((self._of_tensor(info), first, value.shape, value.dtype))
            else:
                raise _UniqueError
        outputs = [self._of_tensor(scope.tensor(index)) for index in node.outputs]
        bodies = map(self._of_body, node.bodies)
        return _of_operator(node), tuple(inputs), tuple(outputs), *bodies

    def _of_body(self, body: SubgraphInfo) -> Hashable:
        # Describing nested calls could take exponential time.
        if any(node.bodies for node in body.nodes):
            raise _UniqueError
        tensors = [(index, self._of_tensor(info)) for index, info in body.tensors.items()]
        nodes = [(_of_operator(n), n.inputs, n.outputs, n.intermediates) for n in body.nodes]
        return body.inputs, body.outputs, body.defect, tuple(tensors), tuple(nodes)

    def _of_tensor(self, info: TensorInfo) -> Hashable:
        quantization, constant = info.quantization, info.constant
        if info.dtype is None or info.defect or (quantization and not quantization.per_tensor):
            raise _UniqueError
        affine = quantization and (
            quantization.scales.tobytes(),
            quantization.zero_points.tobytes(),
            quantization.block,
        )
        content: Hashable = None
        if constant:
            if not isinstance(constant, Stored) or not constant.in_model:
                raise _UniqueError
            if constant.is_weights:
                self._weights.append(constant)
            content = constant.is_weights or constant.values().tobytes()
        return info.type_name, info.shape, info.dynamic_axes, info.is_variable, affine, content


def _of_operator(node: NodeInfo) -> Hashable:
    options: object = node.options
    if isinstance(options, CompositeOptions):  # each call may have its own copy of the body
        options = options.name, options.version, options.attributes
    return node.op, node.version, repr(options), node.custom_options
