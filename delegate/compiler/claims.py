"""Decides which nodes to claim, by building them into a graph that is then thrown away."""

from tflite_gl.abi.model import NodeInfo, TensorInfo, is_well_ordered
from tflite_gl.dispatcher.node import Scope
from tflite_gl.errors import UnsupportedError, require
from tflite_gl.graph.value import GraphBuilder, Value
from tflite_gl.runtime.settings import Settings
from tflite_gl.runtime.surroundings import Surroundings
from tflite_gl.runtime.variables import VARIABLE_OPS
from tflite_gl.visitors import HOST_OPS, VISITORS, visit_node

# A model stores an open axis with a size of 1, which windows and reshapes often cannot take.
_TRIAL_SIZE = 192
_WEIGHT_DECODERS = ("DEQUANTIZE", "DENSIFY")
_WEIGHT_READERS = ("CONV", "FULLY_CONNECTED", *_WEIGHT_DECODERS)


def find_refusals(
    nodes: list[NodeInfo], surroundings: Surroundings, settings: Settings
) -> dict[NodeInfo, str]:
    """The nodes that stay on the CPU, each with the reason."""
    if not is_well_ordered(nodes):
        # Old runtimes crash as they partition such a graph.
        return dict.fromkeys(
            nodes, "the model reads a tensor before it is written, or writes it twice"
        )
    refusals, constants = _try_all(nodes, surroundings, settings, open_size=1)
    if any(_has_open_axes(node, surroundings) for node in refusals if node.op in VISITORS):
        still_refused, _ = _try_all(nodes, surroundings, settings, _TRIAL_SIZE)
        refusals = {node: why for node, why in refusals.items() if node in still_refused}
    _leave_cpu_weights(nodes, refusals, constants)
    return {node: refusals[node] for node in nodes if node in refusals}


def _has_open_axes(node: NodeInfo, surroundings: Surroundings) -> bool:
    return any(index >= 0 and surroundings.tensor(index).free_axes for index in node.inputs)


def _try_all(
    nodes: list[NodeInfo], surroundings: Surroundings, settings: Settings, open_size: int
) -> tuple[dict[NodeInfo, str], set[int]]:
    """The refusals, and the tensors that turned out constant."""
    builder = GraphBuilder(settings.target)

    def feed(info: TensorInfo) -> Value:
        assert info.dtype is not None
        sizes = enumerate(info.shape)
        shape = [open_size if n == 1 and axis in info.free_axes else n for axis, n in sizes]
        return builder.placeholder(tuple(shape), info.dtype)

    scope = Scope(builder, surroundings.tensor, feed, surroundings.handles)
    refusals = {}
    for node in nodes:
        try:
            require(node.op not in HOST_OPS, "it runs on the host by design")
            require(not settings.is_excluded(node), "it is excluded by the delegate's options")
            visit_node(node, scope)
        except UnsupportedError as reason:
            if not _is_bound_to_gpu(node, surroundings):
                refusals[node] = str(reason)
    return refusals, {index for index, value in scope.values.items() if value.data is not None}


def _is_bound_to_gpu(node: NodeInfo, surroundings: Surroundings) -> bool:
    """A variable's ops are claimed all or none, and that was settled for the whole model."""
    handles = (*node.inputs[:1], *node.outputs[:1]) if node.op in VARIABLE_OPS else ()
    return any(not isinstance(surroundings.handles.get(index, ""), str) for index in handles)


def _leave_cpu_weights(
    nodes: list[NodeInfo], refusals: dict[NodeInfo, str], constants: set[int]
) -> None:
    """The fast CPU kernels need weights that they can see are constant, so those stay there."""
    on_cpu: set[int] = set()
    elsewhere: set[int] = set()
    for node in reversed(nodes):
        decodes = node.op in _WEIGHT_DECODERS and node not in refusals
        if decodes and node.outputs[0] in (constants & on_cpu) - elsewhere:
            refusals[node] = "it decodes weights for nodes on the CPU"
        takes_weights = any(word in node.op.upper() for word in _WEIGHT_READERS)
        (on_cpu if takes_weights and node in refusals else elsewhere).update(node.inputs)
