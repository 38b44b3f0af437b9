"""A delegate's work on one subgraph. It outlasts any undoing and redoing of delegation."""

from dataclasses import dataclass, field

from tflite_gl.abi.model import NodeInfo
from tflite_gl.abi.subgraph import Subgraph
from tflite_gl.compiler.claims import find_refusals
from tflite_gl.errors import DelegateError
from tflite_gl.records import PartitionRecord, SubgraphRecord
from tflite_gl.runtime.partition import Partition
from tflite_gl.runtime.settings import Settings
from tflite_gl.runtime.surroundings import Surroundings
from tflite_gl.runtime.variables import Variables
from tflite_gl.visitors import HOST_OPS


@dataclass(eq=False)
class InterpreterState:
    """What an interpreter's subgraphs share. Their sessions keep it alive."""

    variables: Variables = field(default_factory=Variables)
    records: list[SubgraphRecord] = field(default_factory=list)


class Session:
    def __init__(self, subgraph: Subgraph, settings: Settings, shared: InterpreterState) -> None:
        self._subgraph, self._settings, self._shared = subgraph, settings, shared
        self._surroundings = Surroundings(subgraph, shared.variables)
        self._record = SubgraphRecord()
        shared.records.append(self._record)
        self._execution_plan: tuple[int, ...] | None = None
        self._claimed: dict[int, NodeInfo] = {}

    def claim(self) -> tuple[int, ...]:
        if self._subgraph.execution_plan() != self._execution_plan:
            self._survey()
        return tuple(self._claimed)

    def kernel(self, nodes: tuple[int, ...], outputs: tuple[int, ...]) -> Partition:
        record = PartitionRecord([self._claimed[index] for index in nodes])
        self._record.partitions.append(record)
        return Partition(record, outputs, self._surroundings, self._settings)

    def _survey(self) -> None:
        subgraph, surroundings = self._subgraph, self._surroundings
        all_nodes = subgraph.nodes()
        nodes = [node for node in all_nodes if node.op != "DELEGATE"]
        surroundings.handles = self._shared.variables.handles(subgraph, nodes, self._settings)
        refusals = find_refusals(nodes, surroundings, self._settings)
        self._record.on_cpu = refusals
        blocking = [f"{node}: {why}" for node, why in refusals.items() if node.op not in HOST_OPS]
        if blocking and self._settings.options.strict:
            more = f" (and {len(blocking) - 5} more)" if len(blocking) > 5 else ""
            raise DelegateError(
                f"strict=True, but these would stay on the CPU: {'; '.join(blocking[:5])}{more}"
            )
        self._claimed = {node.index: node for node in nodes if node not in refusals}
        others = [node for node in all_nodes if node.index not in self._claimed]
        surroundings.read_by_cpu = {index for node in others for index in node.inputs}
        surroundings.written_by_cpu = {index for node in others for index in node.outputs}
        surroundings.read_by_nodes = {index for node in nodes for index in node.inputs}
        surroundings.outputs = subgraph.outputs() if self._claimed else set()
        self._execution_plan = subgraph.execution_plan()
