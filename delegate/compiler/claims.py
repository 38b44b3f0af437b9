"""Decides which nodes to claim, by building them into a graph that is then thrown away."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tflite_gl.abi.model import OMITTED, NodeInfo, SubgraphInfo, TensorInfo
from tflite_gl.dispatcher.handles import Handles
from tflite_gl.dispatcher.node import Allowance, Scope
from tflite_gl.errors import UnsupportedError, require
from tflite_gl.graph.value import GraphBuilder, Value
from tflite_gl.visitors import HOST_OPS, VISITORS, decodes_weights, visit_node, weights_of

VARIABLE_OPS = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")
# A model stores an open axis with a size of 1, which windows and reshapes often cannot take.
_TRIAL_SIZE = 192
# The nodes that one call may unroll to. Preparing allows more, since a resize can add turns.
_UNROLLED_NODES = 2**18


@dataclass(frozen=True)
class Rules:
    capacity: int
    """The most texels that one tensor may take."""
    is_excluded: Callable[[NodeInfo], bool]
    strict: bool


def find_refusals(subgraph: SubgraphInfo, handles: Handles, rules: Rules) -> dict[NodeInfo, str]:
    """The nodes that stay on the CPU, each with the reason."""
    nodes = subgraph.nodes
    if subgraph.defect:
        return dict.fromkeys(nodes, subgraph.defect)
    refusals, constants = _try_all(subgraph, handles, rules, open_size=1)
    if any(_has_open_axes(node, subgraph) for node in refusals if node.op in VISITORS):
        still_refused, _ = _try_all(subgraph, handles, rules, _TRIAL_SIZE)
        refusals = {node: why for node, why in refusals.items() if node in still_refused}
    _leave_cpu_weights(nodes, refusals, constants)
    return {node: refusals[node] for node in nodes if node in refusals}


def _has_open_axes(node: NodeInfo, subgraph: SubgraphInfo) -> bool:
    return any(index != OMITTED and subgraph.tensors[index].free_axes for index in node.inputs)


def _try_all(
    subgraph: SubgraphInfo, handles: Handles, rules: Rules, open_size: int
) -> tuple[dict[NodeInfo, str], set[int]]:
    """The refusals, and the tensors that turned out constant."""
    builder = GraphBuilder(rules.capacity)

    def feed(info: TensorInfo) -> Value:
        assert info.dtype is not None
        sizes = enumerate(info.shape)
        shape = [open_size if n == 1 and axis in info.free_axes else n for axis, n in sizes]
        return builder.placeholder(tuple(shape), info.dtype)

    scope = Scope(builder, subgraph.tensors.__getitem__, feed, handles)
    refusals = {}
    for node in subgraph.nodes:
        try:
            _screen(node, rules)
            if node.op in HOST_OPS:
                _screen_bodies(node, subgraph, rules)
            scope.allowance = Allowance(_UNROLLED_NODES)
            visit_node(node, scope)
        except UnsupportedError as reason:
            if not is_bound_to_gpu(node, handles):
                refusals[node] = str(reason)
    return refusals, {index for index, value in scope.values.items() if value.is_constant}


def _screen(node: NodeInfo, rules: Rules) -> None:
    require(node.op in VISITORS or node.op not in HOST_OPS, "it runs on the host by design")
    require(not rules.is_excluded(node), "it is excluded by the delegate's options")


def _screen_bodies(call: NodeInfo, caller: SubgraphInfo, rules: Rules) -> None:
    """Looks at every node that a call might reach, since a resize can take it another way."""
    for body in _reachable(_possible_bodies(call, caller), set()):
        require(not body.defect, body.defect)
        require(body.outputs, f"the outputs of subgraph {body.index} cannot be found")
        for node in body.nodes:
            try:
                _screen(node, rules)
                require(node.op in VISITORS, "there is no GPU kernel for this operator")
                require(node.op not in VARIABLE_OPS, "a body with variables runs by itself")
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
    """A variable's ops are claimed all or none, and that was settled for the whole model."""
    own = (*node.inputs[:1], *node.outputs[:1]) if node.op in VARIABLE_OPS else ()
    return any(index in handles.variables for index in own)


def _leave_cpu_weights(
    nodes: Sequence[NodeInfo], refusals: dict[NodeInfo, str], constants: set[int]
) -> None:
    """The fast CPU kernels need weights that they can see are constant, so those stay there."""
    on_cpu: set[int] = set()
    elsewhere: set[int] = set()
    for node in reversed(nodes):
        decodes = decodes_weights(node.op) and node not in refusals
        if decodes and node.outputs[0] in (constants & on_cpu) - elsewhere:
            refusals[node] = "it decodes weights for nodes on the CPU"
        takes_weights = weights_of(node.op) or decodes_weights(node.op)
        (on_cpu if takes_weights and node in refusals else elsewhere).update(node.inputs)
