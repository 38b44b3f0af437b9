"""Decides which of a model's resource variables are stored on the GPU.

A variable can be used by several subgraphs. Either all of its ops are claimed, or none.
"""

from collections import defaultdict
from collections.abc import Sequence

from tflite_gl.abi.model import NodeInfo, SubgraphInfo, TensorInfo
from tflite_gl.abi.options import VarHandleOptions
from tflite_gl.compiler.claiming.rules import Rules
from tflite_gl.dispatcher.handles import Handles
from tflite_gl.errors import UnsupportedError, require
from tflite_gl.kernels.logical.tensor import Tensor

_Name = tuple[bytes, bytes]


def find_handles(model: Sequence[SubgraphInfo], rules: Rules) -> list[Handles]:
    """Returns each subgraph's variables: their GPU tensors, or why they stay on the CPU."""
    names = [_handle_names(subgraph) for subgraph in model]
    uses: dict[_Name, list[tuple[SubgraphInfo, NodeInfo]]] = defaultdict(list)
    for subgraph, own in zip(model, names, strict=True):
        for node in subgraph.nodes if own else ():
            for index in own.keys() & {*node.inputs, *node.outputs}:
                uses[own[index]].append((subgraph, node))
    variables, refusals = {}, {}
    for name, nodes in uses.items():
        try:
            variables[name] = _variable(nodes, rules)
        except UnsupportedError as reason:
            refusals[name] = str(reason)
    return [
        Handles(
            {index: variables[name] for index, name in own.items() if name in variables},
            {index: refusals[name] for index, name in own.items() if name in refusals},
        )
        for own in names
    ]


def _handle_names(subgraph: SubgraphInfo) -> dict[int, _Name]:
    return {
        node.outputs[0]: (node.options.container or b"", node.options.shared_name or b"")
        for node in subgraph.nodes
        if isinstance(node.options, VarHandleOptions) and node.outputs
    }


def _variable(uses: list[tuple[SubgraphInfo, NodeInfo]], rules: Rules) -> Tensor:
    """Returns the GPU tensor for a variable, or raises UnsupportedError with the reason."""
    values: list[TensorInfo] = []
    for subgraph, node in uses:
        excluded = "an op of its variable is excluded by the delegate's options"
        require(not rules.is_excluded(node), excluded)
        if node.op == "VAR_HANDLE":
            stays = not subgraph.defect and node.outputs[0] not in subgraph.computed_outputs
            require(stays, "its variable's handle leaves the subgraph")
        else:
            values.append(subgraph.tensors[_value_of(node)])
    is_fixed = len({(value.shape, value.type_name) for value in values}) == 1
    is_fixed = is_fixed and not any(value.dynamic_axes for value in values)
    require(is_fixed, "its variable's shape or type is not fixed")
    first = values[0]
    if first.dtype is None or first.type_name != first.dtype.name or any(v.defect for v in values):
        raise UnsupportedError(f"a variable of type {first.type_name} is not supported")
    variable = Tensor(first.shape, first.dtype)
    fits = 0 < variable.texels <= rules.capacity
    require(fits, "its variable is empty, or too large for the device")
    return variable


def _value_of(node: NodeInfo) -> int:
    """Returns the index of the tensor that a node reads from a variable, or assigns to it."""
    counts = {"READ_VARIABLE": (1, 1), "ASSIGN_VARIABLE": (2, 0)}.get(node.op)
    tensors = (*node.inputs, *node.outputs)
    is_plain = counts == (len(node.inputs), len(node.outputs)) and node.version == 1
    require(is_plain and tensors[1] >= 0, f"its variable's handle is passed to {node.op}")
    return tensors[1]
