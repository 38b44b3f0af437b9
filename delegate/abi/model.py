"""Describes a subgraph's tensors and nodes as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tflite_gl.abi.option_structs import BuiltinOptions
from tflite_gl.kernels.logical.recipe import Constant
from tflite_gl.kernels.logical.tensor import Array, DType, Shape

OMITTED = -1
"""The tensor index that marks an omitted optional input."""


@dataclass(frozen=True, eq=False)
class Quantization:
    """A tensor's quantization: real = scale * (stored - zero point).

    Both arrays broadcast against the tensor. With blockwise quantization, a matrix instead has one
    scale for each block of each row.
    """

    scales: Array
    zero_points: Array
    block: int | None = None

    @property
    def per_tensor(self) -> bool:
        return self.scales.size == 1

    @cached_property
    def scale_range(self) -> tuple[float, float]:
        """The smallest and the largest scale. Both are NaN if any scale is."""
        scales = self.scales.astype(np.float32)
        return float(scales.min()), float(scales.max())


@dataclass(frozen=True, eq=False)
class TensorInfo:
    """A tensor as the model describes it."""

    index: int
    name: str
    type_name: str
    dtype: DType | None
    """The NumPy type, or None if it is unsupported. Constants of under 8 bits are int8."""
    shape: Shape
    dynamic_axes: tuple[int, ...] = ()
    """The axes whose size is dynamic."""
    quantization: Quantization | None = None
    constant: Constant | None = None
    is_variable: bool = False
    defect: str = ""
    """The reason why the tensor cannot be used, if the model describes it wrongly."""

    def __str__(self) -> str:
        return f"tensor {self.index} {self.name[:80]!r}"


@dataclass(frozen=True, eq=False)
class NodeInfo:
    """A node as the model describes it. Its inputs and outputs are tensor indices."""

    index: int
    op: str
    """The name of the builtin operator or of the custom op."""
    version: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    options: BuiltinOptions | None
    custom_options: bytes = b""
    bodies: tuple["SubgraphInfo", ...] = field(default=(), repr=False)
    """The subgraphs that the node calls, in the order in which its options name them."""

    def __str__(self) -> str:
        return f"{self.op} (node {self.index})"


@dataclass(frozen=True, eq=False, repr=False)
class SubgraphInfo:
    """A subgraph as the model stores it, before any resize or delegation."""

    index: int
    nodes: tuple[NodeInfo, ...]
    tensors: Mapping[int, TensorInfo]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    """The output tensors' indices. Like `inputs`, it is empty if the runtime hides them."""
    computed_outputs: frozenset[int] = frozenset()
    """The outputs that the subgraph's nodes write. Every runtime exposes these."""
    defect: str = ""
    """The reason why none of the nodes can be claimed, if the subgraph is malformed."""


def is_well_ordered(nodes: Sequence[NodeInfo]) -> bool:
    """Returns whether each tensor has one writer, which comes before all of its readers."""
    used = {OMITTED}
    for node in nodes:
        used.update(node.inputs)
        if used.intersection(node.outputs) or len(set(node.outputs)) < len(node.outputs):
            return False
        used.update(node.outputs)
    return True
