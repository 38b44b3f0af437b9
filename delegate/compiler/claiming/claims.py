"""Decides which nodes to claim, by building them into a graph that is then thrown away."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tflite_gl.abi.model import OMITTED, NodeInfo, SubgraphInfo, TensorInfo
from tflite_gl.compiler.claiming.dynamic_dims import Failure, Failures, ShapeOf, judge_dynamic_dims
from tflite_gl.compiler.claiming.rules import Rules
from tflite_gl.compiler.claiming.unstored_shapes import UnstoredShapes
from tflite_gl.dispatcher.emulated_types import EMULATED_TYPES, only_between_casts
from tflite_gl.dispatcher.handles import Handles
from tflite_gl.dispatcher.node import Scope
from tflite_gl.errors import UnsupportedError, require
from tflite_gl.graph.value import GraphBuilder, Value
from tflite_gl.visitors import HOST_OPS, VISITORS, decodes_weights, weights_of

VARIABLE_OPS = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


def find_refusals(subgraph: SubgraphInfo, handles: Handles, rules: Rules) -> dict[NodeInfo, str]:
    """Returns the nodes that must stay on the CPU, each with the reason."""
    nodes = subgraph.nodes
    if subgraph.defect:
        return dict.fromkeys(nodes, subgraph.defect)
    trial = functools.partial(_try_all, subgraph, handles, rules)
    failures, constants = trial(lambda info: info.shape)
    refusals = judge_dynamic_dims(subgraph, failures, lambda shape_of: trial(shape_of)[0])
    _leave_cpu_weights(nodes, refusals, constants)
    _refuse_exposed_emulated_types(subgraph, refusals)
    return {node: refusals[node] for node in nodes if node in refusals}


def _try_all(
    subgraph: SubgraphInfo, handles: Handles, rules: Rules, shape_of: ShapeOf
) -> tuple[Failures, set[int]]:
    """Visits every node. Returns the nodes that fail, and the tensors that fold to constants."""
    builder = GraphBuilder(rules.capacity)

    def feed(info: TensorInfo) -> Value:
        assert info.dtype is not None
        return builder.placeholder(shape_of(info), info.dtype)

    scope = Scope(builder, subgraph.tensors.__getitem__, feed, handles)
    failures, unstored = {}, UnstoredShapes()
    for node in subgraph.nodes:
        try:
            _screen(node, rules)
            if node.op in HOST_OPS:
                _screen_bodies(node, subgraph, rules)
            unstored.visit(node, scope)
        except UnsupportedError as error:
            unstored.leave_on_cpu(node, scope)
            if not is_bound_to_gpu(node, handles):
                failures[node] = Failure(type(error), str(error))
    return failures, {index for index, value in scope.values.items() if value.is_constant}


def _screen(node: NodeInfo, rules: Rules) -> None:
    """Raises UnsupportedError if a node always runs on the CPU, or the options exclude it."""
    require(node.op in VISITORS or node.op not in HOST_OPS, "it runs on the host by design")
    require(not rules.is_excluded(node), "it is excluded by the delegate's options")


def _screen_bodies(call: NodeInfo, caller: SubgraphInfo, rules: Rules) -> None:
    """Raises UnsupportedError if a subgraph that a node may call is not eligible for the GPU.

    Every reachable node is checked, since a resize can change which branch is taken.
    """
    for body in _reachable(_possible_bodies(call, caller), set()):
        require(not body.defect, body.defect)
        require(body.outputs, f"the outputs of subgraph {body.index} cannot be found")
        for node in body.nodes:
            try:
                _screen(node, rules)
                require(node.op in VISITORS, "there is no GPU kernel for this operator")
                require(node.op not in VARIABLE_OPS, "its body uses variables")
            except UnsupportedError as reason:
                raise UnsupportedError(f"{node} of subgraph {body.index}: {reason}") from None


def _possible_bodies(call: NodeInfo, caller: SubgraphInfo) -> Sequence[SubgraphInfo]:
    if call.op == "IF" and call.bodies and call.inputs and call.inputs[0] != OMITTED:
        condition = caller.tensors[call.inputs[0]].constant
        if condition is not None:
            return call.bodies[:1] if condition.values().any() else call.bodies[1:]
    return call.bodies


def _reachable(bodies: Sequence[SubgraphInfo], seen: set[SubgraphInfo]) -> Iterator[SubgraphInfo]:
    for body in bodies:
        if body not in seen:
            seen.add(body)
            yield body
            for node in body.nodes:
                yield from _reachable(_possible_bodies(node, body), seen)


def is_bound_to_gpu(node: NodeInfo, handles: Handles) -> bool:
    """Whether a node uses a variable that is on the GPU. All such nodes must be claimed."""
    own = (*node.inputs[:1], *node.outputs[:1]) if node.op in VARIABLE_OPS else ()
    return any(index in handles.variables for index in own)


def _leave_cpu_weights(
    nodes: Sequence[NodeInfo], refusals: dict[NodeInfo, str], constants: set[int]
) -> None:
    """Refuses the nodes that only decode weights for CPU nodes.

    The CPU's fast kernels need to see that their weights are constant.
    """
    on_cpu: set[int] = set()
    elsewhere: set[int] = set()
    for node in reversed(nodes):
        decodes = decodes_weights(node.op) and node not in refusals
        if decodes and node.outputs[0] in (constants & on_cpu) - elsewhere:
            refusals[node] = "it decodes weights for nodes on the CPU"
        takes_weights = weights_of(node.op) or decodes_weights(node.op)
        (on_cpu if takes_weights and node in refusals else elsewhere).update(node.inputs)


def _refuse_exposed_emulated_types(subgraph: SubgraphInfo, refusals: dict[NodeInfo, str]) -> None:
    """Refuses every node that uses a bfloat16 or float64 tensor that the CPU also needs.

    The GPU only emulates these types, so such a tensor cannot cross a partition's boundary.
    """
    emulated = {i for i, tensor in subgraph.tensors.items() if tensor.type_name in EMULATED_TYPES}
    users = defaultdict[int, list[NodeInfo]](list)
    for node in subgraph.nodes:
        for index in emulated.intersection(node.inputs + node.outputs):
            users[index].append(node)
    exposed = [
        index
        for index, nodes in users.items()
        if index in subgraph.computed_outputs or any(node in refusals for node in nodes)
    ]
    while exposed:
        tensor = subgraph.tensors[exposed.pop()]
        for node in users.pop(tensor.index, ()):
            refusals.setdefault(node, only_between_casts(tensor))
            exposed += emulated.intersection(node.inputs + node.outputs)
