"""What the compiler is told of a partition."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tflite_gl.abi.model import NodeInfo, TensorInfo
from tflite_gl.compiler.texture_spec import TextureSpec
from tflite_gl.dispatcher.handles import Handles
from tflite_gl.kernels.logical.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Routing:
    """Which of a subgraph's inputs and outputs a runner keeps on the GPU, by tensor index."""

    state_in: Mapping[int, Tensor] = field(default_factory=dict)
    """The variable that stands for an input."""
    state_out: Mapping[Tensor, int] = field(default_factory=dict)
    kept_in: Collection[int] = ()
    kept_out: Collection[int] = ()
    argmax: Collection[int] = ()
    wanted: Collection[int] = ()
    """The outputs that the caller reads as they are."""


THROUGH_THE_INTERPRETER = Routing()


def argmax_key(index: int) -> int:
    """What stands for a tensor's index in the transfer of its argmax."""
    return ~index


@dataclass(frozen=True)
class PartitionSpec:
    """Some nodes of a subgraph, and all else that their plan depends on."""

    subgraph: int
    nodes: Sequence[NodeInfo]
    inputs: Sequence[int]
    """Those that are not the model's constants."""
    outputs: Collection[int]
    tensor: Callable[[int], TensorInfo]
    handles: Handles
    textures: Mapping[int, TextureSpec]
    read_by_nodes: Collection[int]
    """An output among these is read back even if it also goes to a texture."""
    routing: Routing = THROUGH_THE_INTERPRETER
    not_read_back: Collection[int] = ()

    @property
    def variables(self) -> list[Tensor]:
        routing = self.routing
        return [*self.handles.variables.values(), *routing.state_in.values(), *routing.state_out]

    def facts(self) -> tuple[object, ...]:
        """All that does not follow from the model, as plain data."""
        inputs = [(t.type_name, t.shape, t.constant) for t in map(self.tensor, self.inputs)]
        place = self.subgraph, [node.index for node in self.nodes], tuple(self.outputs)
        ends = dict(self.textures), self.routing, set(self.not_read_back)
        return place, inputs, dict(self.handles.variables), ends
