"""Records of where an interpreter's nodes run, for reports. They hold no GL object or pointer."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from tflite_gl.abi.model import NodeInfo
from tflite_gl.compiler.schedule import Selection
from tflite_gl.kernels.codegen.shader import Shader
from tflite_gl.kernels.target import Limits, Target


@dataclass(frozen=True)
class DeviceRecord:
    renderer: str
    driver: str
    kind: str
    family: str
    is_desktop_gl: bool
    limits: Limits
    """The limits in force, which `limits="minimum"` lowers."""


@dataclass
class DispatchRecord:
    shader: Shader
    nodes: tuple[str, ...]
    selection: Selection
    seconds: float | None = None
    """The dispatch's time in the latest run, with profile=True."""


@dataclass
class PlanRecord:
    dispatches: list[DispatchRecord]
    activation_bytes: int
    weights: dict[int, int]
    """Maps each weight texture's or buffer's `id` to its bytes, so shared ones count once."""
    waits: int
    """How often a run waits for the GPU."""
    bytes_up: int
    bytes_down: int

    @property
    def weight_bytes(self) -> int:
        return sum(self.weights.values())


@dataclass
class PartitionRecord:
    nodes: list[NodeInfo]
    plan: PlanRecord | None = None
    """The plan for the present shapes, once tensors are allocated."""

    @cached_property
    def reads(self) -> Counter[int]:
        """For each tensor index, the number of times that the partition's nodes read it."""
        return Counter(index for node in self.nodes for index in node.inputs)

    @cached_property
    def writes(self) -> set[int]:
        return {index for node in self.nodes for index in node.outputs}


@dataclass
class SubgraphRecord:
    on_cpu: dict[NodeInfo, str] = field(default_factory=dict)
    """Each node that stays on the CPU, with the reason."""
    partitions: list[PartitionRecord] = field(default_factory=list)
    is_inlined: bool = False
    """Whether the subgraph runs inside its callers' plans, and so has no partitions."""

    @property
    def delegated(self) -> int:
        return sum(len(partition.nodes) for partition in self.partitions)


@dataclass(frozen=True)
class SessionRecord:
    subgraphs: list[SubgraphRecord]
    model_key: str
    target: Target
