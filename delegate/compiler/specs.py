"""Defines the specs that the compiler builds from. A spec is plain data, and is the cache key."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tflite_gl.abi.model import NodeInfo, SubgraphInfo, TensorInfo
from tflite_gl.dispatcher.handles import Handles
from tflite_gl.errors import DelegateError
from tflite_gl.kernels.formats import TextureFormat
from tflite_gl.kernels.logical.images import ImageLayout
from tflite_gl.kernels.logical.tensor import DType, Shape


class StateRoute(NamedTuple):
    """A state tensor that stays on the GPU, with the input and the output that it stands for."""

    name: str
    input: int | None
    output: int | None
    shape: Shape
    dtype: DType


class Derived(NamedTuple):
    """An output that a runner wants reduced by argmax, or kept on the GPU, or both."""

    tensor_index: int
    argmax_axis: int | None
    is_kept: bool
    is_dequantized: bool


Key = int | str | Derived
"""Names what enters or leaves a graph: a model's tensor by its index, anything else by a name."""


class Routing(NamedTuple):
    """Describes how a runner connects a subgraph's inputs and outputs.

    The defaults describe a plain `Interpreter.invoke`, which has no runner.
    """

    state: tuple[StateRoute, ...] = ()
    kept_inputs: frozenset[int] = frozenset()
    derived: tuple[Derived, ...] = ()
    unread: frozenset[int] = frozenset()
    """The outputs whose own values the caller does not read."""


class TextureSpec(NamedTuple):
    """Describes one of the caller's textures. Its name may change from run to run."""

    is_input: bool
    format: TextureFormat
    size: tuple[int, int]
    scale: tuple[float, ...]
    offset: tuple[float, ...]
    """The offset to add. Like the scale, it is one number, or one for each channel."""


class Arrangement(NamedTuple):
    channels: int
    channels_first: bool


def arrangements(shape: Shape, size: tuple[int, int]) -> list[Arrangement]:
    """Lists the layouts in which a shape holds one image of this size, preferring channels last."""

    def fits(*sizes: int) -> bool:
        return [n for n in shape if n != 1] == [n for n in sizes if n != 1]

    found = [Arrangement(n, channels_first=False) for n in range(1, 5) if fits(*size, n)]
    if size != (1, 1):
        found += [Arrangement(n, channels_first=True) for n in range(2, 5) if fits(n, *size)]
    if not found:
        raise DelegateError(
            f"shape {list(shape)} is not one image of {size[0]} rows and {size[1]} columns, "
            "as its texture is, with 1 to 4 channels"
        )
    return found


@dataclass(frozen=True)
class PartitionSpec:
    """Some nodes of a subgraph, and everything else that their schedule depends on."""

    subgraph: SubgraphInfo
    nodes: Sequence[NodeInfo]
    inputs: Mapping[int, TensorInfo]
    """The inputs that are not the model's constants, as they are now."""
    outputs: Collection[int]
    read_elsewhere: Collection[int]
    """The outputs that other nodes read, which always go back to the interpreter."""
    handles: Handles
    textures: Mapping[int, TextureSpec]
    routing: Routing

    def tensor(self, index: int) -> TensorInfo:
        return self.inputs.get(index) or self.subgraph.tensors[index]

    def key(self) -> dict[str, object]:
        """Returns this spec's part of the cache key: the fields that the model does not fix."""
        return {
            "place": (self.subgraph.index, [node.index for node in self.nodes]),
            "outputs": tuple(self.outputs),
            "inputs": [(t.type_name, t.shape) for t in self.inputs.values()],
            "folded inputs": [t.constant and t.constant.values() for t in self.inputs.values()],
            "variables": dict(self.handles.variables),
            "textures": dict(self.textures),
            "routing": self.routing,
        }

    def shared(self) -> list[object]:
        """Returns the objects that a schedule refers to, and that the cache must not copy."""
        folded = (tensor.constant for tensor in self.inputs.values() if tensor.constant)
        return [*self.handles.variables.values(), *folded]


# The runner's own graphs. Each has one result, which is called RESULT.
RESULT, PIXELS, PARAMETERS = "result", "pixels", "parameters"


@dataclass(frozen=True)
class ReadKept:
    """Downloads the kept tensor with the key 0."""

    shape: Shape
    dtype: DType


@dataclass(frozen=True)
class JoinKept:
    """Stacks the kept tensors with the keys 0, 1, 2... into a kept tensor of another shape."""

    shapes: tuple[Shape, ...]
    dtype: DType
    joined_shape: Shape


@dataclass(frozen=True)
class Fill:
    """Sets every element of a kept tensor to one number."""

    shape: Shape
    dtype: DType
    value: int


class PixelSource(NamedTuple):
    """Describes the texture that holds a frame. Frames of any size and format can share one."""

    dtype: DType
    texels: int
    """A number of texels that needs the same kind of texture: a plain one, or one with layers."""
    callers_size: tuple[int, int] | None = None
    """The height and width, if the texture is the caller's own."""


@dataclass(frozen=True)
class FrameToTensor:
    """Samples images from PIXELS, as the rows of PARAMETERS say, into a kept tensor."""

    source: PixelSource
    layout: ImageLayout
    shape: Shape
    dtype: DType
    taps: int
    """An upper bound on the frame's pixels that one pixel of the result averages."""


@dataclass(frozen=True)
class ReadFrame:
    """Samples one image from PIXELS, and downloads its bytes."""

    source: PixelSource
    layout: ImageLayout
    planes: tuple[str, ...]
    """For YUV, the order of the components in each plane, such as ("y", "uv")."""
    chroma_shifts: tuple[int, int]


@dataclass(frozen=True)
class SelfTest:
    """Multiplies the input with the key 0 by some weights, and sums the rows as integers."""

    rows: int
    weights: tuple[tuple[int, ...], ...]


RunnerSpec = ReadKept | JoinKept | Fill | FrameToTensor | ReadFrame | SelfTest
Spec = PartitionSpec | RunnerSpec
