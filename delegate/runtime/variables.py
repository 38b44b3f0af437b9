"""An interpreter's resource variables. They span subgraphs, so they are judged all at once."""

from collections import defaultdict
from collections.abc import Sequence

from tflite_gl.abi.model import NodeInfo, TensorInfo, is_well_ordered
from tflite_gl.abi.options import VarHandleOptions
from tflite_gl.abi.subgraph import Subgraph
from tflite_gl.gl.objects import Texture
from tflite_gl.kernels.layout import texel_count
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.runtime.settings import Settings

_Name = tuple[bytes, bytes]


class Variables:
    def __init__(self) -> None:
        self._verdicts: dict[_Name, Tensor | str] | None = None
        self.textures: dict[Tensor, Texture] = {}
        self.assigned: set[Tensor] = set()

    def handles(
        self, subgraph: Subgraph, nodes: Sequence[NodeInfo], settings: Settings
    ) -> dict[int, Tensor | str]:
        """For each of a subgraph's handles, its variable, or why that stays on the CPU."""
        names = _handle_names(nodes)
        if names and self._verdicts is None:
            with subgraph.family() as family:
                self._verdicts = _judge(family, settings)
        return {index: (self._verdicts or {})[name] for index, name in names.items()}


def _handle_names(nodes: Sequence[NodeInfo]) -> dict[int, _Name]:
    return {
        node.outputs[0]: (node.options.container or b"", node.options.shared_name or b"")
        for node in nodes
        if isinstance(node.options, VarHandleOptions) and node.outputs
    }


def _judge(family: list[Subgraph], settings: Settings) -> dict[_Name, Tensor | str]:
    values: dict[_Name, list[TensorInfo]] = defaultdict(list)
    reasons: dict[_Name, str] = {}
    for subgraph in family:
        nodes = subgraph.nodes()
        if not (names := _handle_names(nodes)):
            continue
        outputs = subgraph.outputs() if is_well_ordered(nodes) else set(names)
        for handle, name in names.items():
            values.setdefault(name, [])
            if handle in outputs:
                reasons[name] = "its variable's handle leaves the subgraph"
        for node in nodes:
            for name in [names[index] for index in (*node.inputs, *node.outputs) if index in names]:
                value = _value_of(node)
                if settings.is_excluded(node):
                    reasons[name] = "an op of its variable is excluded by the delegate's options"
                elif value is not None and node.version == 1:
                    values[name].append(subgraph.tensor(value))
                elif node.op != "VAR_HANDLE":
                    reasons[name] = f"its variable's handle is passed to {node.op}"
    return {name: reasons.get(name) or _variable(uses, settings) for name, uses in values.items()}


def _value_of(node: NodeInfo) -> int | None:
    """The tensor that a well-formed read or assignment carries."""
    counts = {"READ_VARIABLE": (1, 1), "ASSIGN_VARIABLE": (2, 0)}.get(node.op)
    tensors = (*node.inputs, *node.outputs)
    return (
        tensors[1] if counts == (len(node.inputs), len(node.outputs)) and tensors[1] >= 0 else None
    )


def _variable(uses: list[TensorInfo], settings: Settings) -> Tensor | str:
    if len({(use.shape, use.type_name) for use in uses}) != 1 or any(u.free_axes for u in uses):
        return "its variable has no one fixed shape and type"
    if (
        uses[0].dtype is None
        or uses[0].type_name != uses[0].dtype.name
        or any(use.defect for use in uses)
    ):
        return f"a variable of type {uses[0].type_name} is not supported"
    variable = Tensor(uses[0].shape, uses[0].dtype)
    if not 0 < texel_count(variable) <= settings.target.limits.tensor_texels:
        return "its variable is empty, or too large for the device"
    return variable
