"""A delegate's state for one subgraph, which survives if delegation is undone and redone."""

from collections import Counter
from collections.abc import Collection, Hashable
from typing import NamedTuple

from tflite_gl.abi.model import SubgraphInfo
from tflite_gl.abi.subgraph import Subgraph
from tflite_gl.compiler.claiming.rules import Verdict
from tflite_gl.dispatcher.handles import Handles
from tflite_gl.dispatcher.host_ops import HOST_OPS
from tflite_gl.errors import DelegateError
from tflite_gl.kernels.logical.recipe import Constant
from tflite_gl.runtime.records import SubgraphRecord
from tflite_gl.runtime.session import Session

_REASONS_IN_ERROR = 5


class Folded(NamedTuple):
    """A partition's output that was constant-folded when the partition was prepared."""

    constant: Constant
    origin: Hashable
    """The key of the plan that folded the output. It differs whenever the values might."""


class DelegatedSubgraph:
    """Tracks a subgraph's claimed nodes, and whether the CPU or the GPU uses each tensor."""

    def __init__(
        self,
        native: Subgraph,
        session: Session,
        info: SubgraphInfo,
        handles: Handles,
        verdict: Verdict,
    ) -> None:
        self.native, self.session, self.info, self.handles = native, session, info, handles
        nodes = [node for node in info.nodes if node.op != "DELEGATE"]
        refusals = {node: verdict.refusals[node] for node in nodes if node in verdict.refusals}
        self.record = SubgraphRecord(refusals, is_inlined=verdict.is_inlined)
        self.claimed = {node.index: node for node in nodes if node not in refusals}
        on_cpu = [node for node in info.nodes if node.index not in self.claimed]
        self.read_counts = Counter(index for node in info.nodes for index in node.inputs)
        self.read_by_cpu = {index for node in on_cpu for index in node.inputs}
        self.written_by_cpu = {index for node in on_cpu for index in node.outputs}
        self.folded: dict[int, Folded] = {}
        """The partitions' constant-folded outputs, by tensor index.

        They are held here because the interpreter lacks their values while it prepares partitions.
        """
        self._outputs = set(info.outputs)

    def claim(self) -> tuple[int, ...]:
        """Returns the indices of the nodes that the delegate takes over.

        With strict=True, raises DelegateError if a compute node would stay on the CPU.
        """
        refusals = self.record.on_cpu.items()
        blocking = [f"{node}: {why}" for node, why in refusals if node.op not in HOST_OPS]
        if blocking and self.session.engine.options.strict:
            shown, rest = blocking[:_REASONS_IN_ERROR], len(blocking) - _REASONS_IN_ERROR
            more = f" (and {rest} more)" if rest > 0 else ""
            raise DelegateError(
                f"strict=True, but these would stay on the CPU: {'; '.join(shown)}{more}"
            )
        present = set(self.native.execution_plan())
        return tuple(index for index in self.claimed if index in present)

    def has(self, index: int, name: str) -> bool:
        return index in self.info.tensors and self.info.tensors[index].name == name

    def is_wanted_by_cpu(self, index: int) -> bool:
        return index in self.info.computed_outputs or index in self.read_by_cpu

    def is_for_the_gpu_alone(self, index: int) -> bool:
        """Returns whether only the GPU reads an input, so that the CPU needs no copy of it."""
        return index not in self.read_by_cpu and index not in self._outputs

    def is_from_the_gpu(self, index: int) -> bool:
        return index in self.info.computed_outputs and index not in self.written_by_cpu

    def can_keep_state(self, old: Collection[int], new: Collection[int]) -> bool:
        """Returns whether a state tensor can be updated in place, in one texture.

        `old` has the indices of the inputs that read the state, and `new` those of the outputs that
        are its next value.
        """
        if self.record.is_inlined or not all(map(self.is_for_the_gpu_alone, old)):
            return False
        # A partition assigns its variables when it ends. That is too soon if a later one reads the
        # old value.
        unwritten = set(new)
        for partition in self.record.partitions:
            if len(unwritten) < len(new) and not partition.reads.keys().isdisjoint(old):
                return False
            unwritten -= partition.writes
        return not unwritten

    def can_bind(self, index: int, *, is_input: bool) -> bool:
        """Returns whether binding a texture to tensor `index` would reach a node on the GPU.

        Raises DelegateError for a tensor that can never be bound, such as a constant.
        """
        is_computed = any(index in node.outputs for node in self.info.nodes)
        if self.info.tensors[index].constant:
            raise DelegateError("it is a constant")
        if is_input and is_computed:
            raise DelegateError("it is not an input of the model")
        if not is_computed and index in self._outputs:
            raise DelegateError("it is both an input and an output of the model")
        if not is_input and not (is_computed and self.is_wanted_by_cpu(index)):
            raise DelegateError("it is not an output of the model")
        if is_input:
            return any(index in node.inputs for node in self.claimed.values())
        return index not in self.written_by_cpu
