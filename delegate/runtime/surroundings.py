"""What the partitions of one subgraph know of each other and of the nodes between them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tflite_gl.abi.model import TensorInfo
from tflite_gl.abi.subgraph import Subgraph
from tflite_gl.kernels.logical.tensor import Array, Tensor
from tflite_gl.runtime.variables import Variables


class Folded(NamedTuple):
    """A tensor that a partition computed as it was prepared."""

    values: Array
    origin: Hashable
    """Differs whenever the values might."""


@dataclass
class Surroundings:
    subgraph: Subgraph
    variables: Variables
    handles: Mapping[int, Tensor | str] = field(default_factory=dict)
    outputs: set[int] = field(default_factory=set)
    read_by_cpu: set[int] = field(default_factory=set)
    written_by_cpu: set[int] = field(default_factory=set)
    read_by_nodes: set[int] = field(default_factory=set)
    folded: dict[int, Folded] = field(default_factory=dict)
    """The runtime has no value for these yet when a later partition is prepared."""
    _constants: dict[int, TensorInfo] = field(default_factory=dict)

    def tensor(self, index: int) -> TensorInfo:
        if index in self._constants:
            return self._constants[index]
        info = self.subgraph.tensor(index)
        if info.data is not None:
            self._constants[index] = info
        return info

    def tensor_as_folded(self, index: int) -> TensorInfo:
        info = self.tensor(index)
        return replace(info, data=self.folded[index].values) if index in self.folded else info
