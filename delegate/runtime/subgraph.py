"""A delegate's work on one subgraph. It outlasts any undoing and redoing of delegation."""

import functools
from collections.abc import Callable

from tflite_gl.abi.model import SubgraphInfo
from tflite_gl.abi.subgraph import Subgraph
from tflite_gl.compiler.claiming.rules import Verdict
from tflite_gl.dispatcher.handles import Handles
from tflite_gl.dispatcher.host_ops import HOST_OPS
from tflite_gl.errors import DelegateError
from tflite_gl.runtime.partition import Partition
from tflite_gl.runtime.records import PartitionRecord, SubgraphRecord
from tflite_gl.runtime.tensors import SubgraphTensors
from tflite_gl.runtime.workspace import Workspace

_REASONS_IN_ERROR = 5


class Dormant:
    """A partition of an inlined subgraph, which is claimed only to keep other delegates off it.

    It builds nothing, unless the subgraph is a signature too and is run after all.
    """

    def __init__(self, partition: Callable[[], Partition]) -> None:
        self._partition = functools.cache(partition)

    def prepare(self) -> None:
        pass

    def invoke(self) -> None:
        self._partition().invoke()


class DelegatedSubgraph:
    def __init__(
        self,
        subgraph: Subgraph,
        info: SubgraphInfo,
        handles: Handles,
        verdict: Verdict,
        workspace: Workspace,
        owner: object,
    ) -> None:
        """It keeps `owner` alive."""
        self._handles, self._workspace, self._owner = handles, workspace, owner
        nodes = [node for node in info.nodes if node.op != "DELEGATE"]
        refusals = {node: verdict.refusals[node] for node in nodes if node in verdict.refusals}
        self.record = SubgraphRecord(refusals, is_inlined=verdict.is_inlined)
        self.partitions: list[Partition] = []
        self._claimed = {node.index: node for node in nodes if node not in refusals}
        self.tensors = SubgraphTensors(subgraph, info, self._claimed)

    def claim(self) -> tuple[int, ...]:
        refusals = self.record.on_cpu.items()
        blocking = [f"{node}: {why}" for node, why in refusals if node.op not in HOST_OPS]
        if blocking and self._workspace.engine.options.strict:
            shown, rest = blocking[:_REASONS_IN_ERROR], len(blocking) - _REASONS_IN_ERROR
            more = f" (and {rest} more)" if rest > 0 else ""
            raise DelegateError(
                f"strict=True, but these would stay on the CPU: {'; '.join(shown)}{more}"
            )
        present = set(self.tensors.subgraph.execution_plan())
        return tuple(index for index in self._claimed if index in present)

    def partition(self, nodes: tuple[int, ...], outputs: tuple[int, ...]) -> Partition | Dormant:
        record = PartitionRecord([self._claimed[index] for index in nodes])
        make = functools.partial(
            Partition, record, outputs, self.tensors, self._handles, self._workspace
        )
        if self.record.is_inlined:
            return Dormant(make)
        self.record.partitions.append(record)
        self.partitions.append(make())
        return self.partitions[-1]
