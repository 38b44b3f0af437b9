"""What happened to an interpreter's nodes, kept for reports. It holds no GL object or pointer."""

from dataclasses import dataclass, field

from tflite_gl.kernels.shader import Shader
from tflite_gl.model import NodeInfo


@dataclass
class DispatchRecord:
    shader: Shader
    nodes: tuple[str, ...]
    seconds: float | None = None
    """Of the latest run, with profile=True."""


@dataclass
class PlanRecord:
    dispatches: list[DispatchRecord]
    activation_bytes: int
    weight_bytes: int


@dataclass
class PartitionRecord:
    nodes: list[NodeInfo]
    plan: PlanRecord | None = None
    """For the present shapes, once tensors are allocated."""


@dataclass
class SubgraphRecord:
    on_cpu: dict[NodeInfo, str] = field(default_factory=dict)
    """Each node that was left, with the reason."""
    partitions: list[PartitionRecord] = field(default_factory=list)

    @property
    def delegated(self) -> int:
        return sum(len(partition.nodes) for partition in self.partitions)
