"""A delegate's work on one subgraph. It outlasts any undoing and redoing of delegation."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from tflite_gl.abi.family import read_model
from tflite_gl.abi.model import NodeInfo, SubgraphInfo
from tflite_gl.abi.subgraph import Subgraph
from tflite_gl.compiler.claims import Handles, Rules
from tflite_gl.compiler.verdicts import Verdict, judge_model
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
    judged: dict[int, tuple[SubgraphInfo, Handles, Verdict]] = field(default_factory=dict)
    """By each subgraph's address."""

    def judge(self, first: Subgraph, settings: Settings) -> None:
        """Judges the whole model, before its first subgraph is delegated."""
        with first.family() as family:
            model = read_model(family)
        handles = [self.variables.handles(first, info.nodes, settings) for info in model]
        rules = Rules(settings.target, settings.is_excluded, settings.options.strict)
        judged = zip(model, handles, judge_model(model, handles, rules), strict=True)
        self.judged = dict(zip((member.address for member in family), judged, strict=True))


class Dormant:
    """The kernel of an inlined subgraph, which is claimed only to keep other delegates off it.

    It builds nothing, unless the subgraph is a signature too and is run after all.
    """

    def __init__(self, partition: Callable[[], Partition]) -> None:
        self._partition = functools.cache(partition)

    def prepare(self) -> None:
        pass

    def invoke(self) -> None:
        self._partition().invoke()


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

    def kernel(self, nodes: tuple[int, ...], outputs: tuple[int, ...]) -> Partition | Dormant:
        record = PartitionRecord([self._claimed[index] for index in nodes])
        make = functools.partial(Partition, record, outputs, self._surroundings, self._settings)
        if self._record.is_inlined:
            return Dormant(make)
        self._record.partitions.append(record)
        return make()

    def _survey(self) -> None:
        subgraph, surroundings = self._subgraph, self._surroundings
        if not self._shared.judged:
            self._shared.judge(subgraph, self._settings)
        info, surroundings.handles, verdict = self._shared.judged[subgraph.address]
        all_nodes, present = subgraph.nodes(), set(subgraph.execution_plan())
        nodes = [node for node in info.nodes if node.op != "DELEGATE" and node.index in present]
        refusals = {node: why for node, why in verdict.refusals.items() if node.op != "DELEGATE"}
        self._record.on_cpu, self._record.is_inlined = refusals, verdict.is_inlined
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
