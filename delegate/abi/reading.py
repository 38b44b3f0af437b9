"""Reads all of an interpreter's subgraphs, and links each node to the subgraphs that it calls."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tflite_gl.abi.model import OMITTED, NodeInfo, SubgraphInfo, TensorInfo, is_well_ordered
from tflite_gl.abi.options import FullyConnectedOptions
from tflite_gl.abi.subgraph import Subgraph

_DEEPEST_CALL = 32
_VERSION_WITH_QUANT_SPEC = 15


def read_model(subgraphs: Sequence[Subgraph]) -> list[SubgraphInfo]:
    """Describes every subgraph. Call it before any is delegated, since that hides the nodes."""
    nodes = [member.nodes() for member in subgraphs]
    callees = [{number for node in own for number in _called_by(node)} for own in nodes]
    read: dict[int, SubgraphInfo] = {}

    def linked(node: NodeInfo) -> NodeInfo:
        numbers = _called_by(node)
        if not numbers or not all(number in read for number in numbers):
            return node
        return replace(node, bodies=tuple(read[number] for number in numbers))

    def describe(number: int, own: list[NodeInfo]) -> SubgraphInfo:
        return _describe(subgraphs[number], number, own)

    for _ in range(_DEEPEST_CALL):
        ready = [n for n in range(len(subgraphs)) if n not in read and callees[n] <= read.keys()]
        read |= {n: describe(n, list(map(linked, nodes[n]))) for n in ready}
    # The remaining subgraphs nest too deeply, recurse, or call one that does not exist. Such calls
    # get no bodies.
    read |= {
        n: describe(n, list(map(linked, nodes[n]))) for n in range(len(subgraphs)) if n not in read
    }
    return [read[number] for number in range(len(subgraphs))]


def _called_by(node: NodeInfo) -> list[int]:
    options = vars(node.options) if node.options else {}
    return [number for name, number in options.items() if name.endswith("subgraph_index")]


def _describe(subgraph: Subgraph, number: int, nodes: list[NodeInfo]) -> SubgraphInfo:
    # Old runtimes crash as they partition a graph that is out of order.
    is_sound = is_well_ordered(nodes)
    defect = "" if is_sound else "the model reads a tensor before it is written, or writes it twice"
    inputs, outputs = subgraph.endpoints(nodes) if is_sound else ((), ())
    used = {index for node in nodes for index in (*node.inputs, *node.outputs, *node.intermediates)}
    tensors = {index: subgraph.tensor(index) for index in {*used, *inputs, *outputs} - {OMITTED}}
    computed = frozenset(subgraph.outputs() if is_sound else ())
    cleaned = tuple(_without_unset_options(node, tensors) for node in nodes)
    return SubgraphInfo(number, cleaned, tensors, inputs, outputs, computed, defect)


def _without_unset_options(node: NodeInfo, tensors: Mapping[int, TensorInfo]) -> NodeInfo:
    """Clears FULLY_CONNECTED's last options, which tflite-runtime 2.14 leaves uninitialized."""
    if not isinstance(options := node.options, FullyConnectedOptions):
        return node
    is_int2 = any(tensors[i].type_name == "int2" for i in node.inputs[1:2] if i in tensors)
    has_spec = options.quant_spec and (node.version >= _VERSION_WITH_QUANT_SPEC or is_int2)
    fields = vars(options) | {"_quantized_bias_type": 0, "quant_spec": has_spec}
    return replace(node, options=FullyConnectedOptions(**fields))
