"""What the partitions of one subgraph know of its tensors: their values, and who uses them."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import NamedTuple

from tflite_gl.abi.model import NodeInfo, SubgraphInfo, TensorInfo
from tflite_gl.abi.subgraph import Subgraph
from tflite_gl.compiler.partition_spec import THROUGH_THE_INTERPRETER
from tflite_gl.errors import DelegateError
from tflite_gl.kernels.logical.constants import literal
from tflite_gl.kernels.logical.tensor import Array
from tflite_gl.runtime.runner_call import RunnerCall


class Folded(NamedTuple):
    """A tensor that a partition computed as it was prepared."""

    values: Array
    origin: Hashable
    """Differs whenever the values might."""


class SubgraphTensors:
    def __init__(self, subgraph: Subgraph, info: SubgraphInfo, claimed: Collection[int]) -> None:
        self.subgraph, self.info = subgraph, info
        others = [node for node in info.nodes if node.index not in claimed]
        self.read_by_cpu = {index for node in others for index in node.inputs}
        self.written_by_cpu = {index for node in others for index in node.outputs}
        self.read_by_nodes = {index for node in info.nodes for index in node.inputs}
        self._read_by_gpu = {i for node in info.nodes if node.index in claimed for i in node.inputs}
        self.folded: dict[int, Folded] = {}
        """The runtime has no value for these yet when a later partition is prepared."""
        self.routing = THROUGH_THE_INTERPRETER
        self.call: RunnerCall | None = None
        """Both are set for as long as a runner's call lasts."""

    def present(self, index: int) -> TensorInfo:
        """A tensor with the shape that it has now."""
        stored = self.info.tensors[index]
        return stored if stored.constant else self.subgraph.tensor(index)

    def as_folded(self, index: int) -> TensorInfo:
        info = self.present(index)
        if index not in self.folded:
            return info
        return replace(info, constant=literal(self.folded[index].values).constant)

    def is_wanted_by_cpu(self, index: int) -> bool:
        return index in self.info.computed_outputs or index in self.read_by_cpu

    def unwanted(self, partition: Collection[NodeInfo]) -> set[int]:
        """The outputs that a partition hands to a runner's variables or kept tensors alone."""
        own = set(partition)
        read = {index for node in self.info.nodes if node not in own for index in node.inputs}
        routing = self.routing
        routed = {*routing.state_out.values(), *routing.kept_out, *routing.argmax}
        return routed - read - set(routing.wanted)

    def is_for_the_gpu_alone(self, index: int) -> bool:
        """Whether an input need not be in the interpreter's memory."""
        return index not in self.read_by_cpu and index not in self.info.outputs

    def is_from_the_gpu(self, index: int) -> bool:
        return index in self.info.computed_outputs and index not in self.written_by_cpu

    def has(self, index: int, name: str) -> bool:
        return index in self.info.tensors and self.info.tensors[index].name == name

    def can_bind(self, index: int, *, is_input: bool) -> bool:
        """Whether a node on the GPU would use a tensor's texture. It raises if none ever could."""
        is_computed = any(index in node.outputs for node in self.info.nodes)
        if self.info.tensors[index].constant:
            raise DelegateError("it is a constant")
        if is_input and is_computed:
            raise DelegateError("it is not an input of the model")
        if not is_computed and index in self.info.outputs:
            raise DelegateError("it is both an input and an output of the model")
        if not is_input and not (is_computed and self.is_wanted_by_cpu(index)):
            raise DelegateError("it is not an output of the model")
        return index in self._read_by_gpu if is_input else index not in self.written_by_cpu
