"""What happened to an interpreter's nodes, kept for reports. It holds no GL object or pointer."""

from dataclasses import dataclass, field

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
    """Those in force."""


@dataclass
class DispatchRecord:
    shader: Shader
    nodes: tuple[str, ...]
    selection: Selection
    seconds: float | None = None
    """Of the latest run, with profile=True."""


@dataclass
class PlanRecord:
    dispatches: list[DispatchRecord]
    activation_bytes: int
    weights: dict[int, int]
    """The bytes of each that it uses, by identity, since the plans of an interpreter share them."""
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
    """For the present shapes, once tensors are allocated."""


@dataclass
class SubgraphRecord:
    on_cpu: dict[NodeInfo, str] = field(default_factory=dict)
    """Each node that was left, with the reason."""
    partitions: list[PartitionRecord] = field(default_factory=list)
    is_inlined: bool = False
    """Whether it runs inside its callers' plans, and so has no partitions."""

    @property
    def delegated(self) -> int:
        return sum(len(partition.nodes) for partition in self.partitions)


@dataclass(frozen=True)
class SessionRecord:
    subgraphs: list[SubgraphRecord]
    model_key: str
    target: Target
