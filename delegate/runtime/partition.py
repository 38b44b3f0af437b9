"""A partition is a run of claimed nodes, which the interpreter sees as one node."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tflite_gl.abi.model import OMITTED, TensorInfo
from tflite_gl.compiler.schedule import Transfer
from tflite_gl.compiler.specs import Key, PartitionSpec, Routing
from tflite_gl.errors import DelegateError
from tflite_gl.kernels.logical.recipe import Constant
from tflite_gl.kernels.logical.tensor import Array, Shape
from tflite_gl.runtime.bindings import TextureBinding
from tflite_gl.runtime.call import Call, call_of
from tflite_gl.runtime.delegated_subgraph import DelegatedSubgraph, Folded
from tflite_gl.runtime.kept import KeptStore
from tflite_gl.runtime.plan import Plan
from tflite_gl.runtime.records import PartitionRecord

_KEPT_PLANS, _KEPT_BYTES = 16, 256 * 2**20
# A program whose shapes never repeat must not write to the cache at every call.
_STORED_PLANS = 8


class _Prepared(NamedTuple):
    key: Hashable
    plan: Plan
    shapes: dict[int, Shape]
    folded: dict[Key, tuple[Constant, Array]]


class Partition:
    """A run of claimed nodes, which the interpreter sees as one node.

    It keeps a plan for each recent set of shapes, and runs the one that fits a call.
    """

    def __init__(
        self,
        subgraph: DelegatedSubgraph,
        nodes: tuple[int, ...],
        outputs: tuple[int, ...],
        store: KeptStore,
    ) -> None:
        self.subgraph, self.outputs, self._store = subgraph, outputs, store
        self._native, self._session = subgraph.native, subgraph.session
        record = self._record = PartitionRecord([subgraph.claimed[index] for index in nodes])
        if not subgraph.record.is_inlined:
            subgraph.record.partitions.append(record)
        read = record.reads.keys() - record.writes - {OMITTED}
        self.inputs = sorted(index for index in read if not subgraph.info.tensors[index].constant)
        self._read_elsewhere = {i for i in outputs if subgraph.read_counts[i] > record.reads[i]}
        self._recent: OrderedDict[Hashable, _Prepared] = OrderedDict()
        self._present: _Prepared | None = None
        self._sized_for: Hashable = None
        """The key of the plan for which the interpreter's output tensors were last resized."""
        self._varying: tuple[Routing | None, list[int]] = None, []

    def prepare(self) -> None:
        """Gives the interpreter the outputs' shapes. It is the node's `prepare` callback."""
        # An inlined subgraph is claimed only to keep other delegates off it. It builds nothing,
        # unless it is a signature too and is run after all.
        if not self.subgraph.record.is_inlined:
            self._size_outputs(call_of(self.subgraph), while_running=False)

    def invoke(self) -> None:
        """Runs the partition on the interpreter's tensors. It is the node's `invoke` callback."""
        call, bindings = call_of(self.subgraph), self._bindings()
        present = self._present
        # The interpreter does not always prepare again after a CPU node has changed a shape.
        if not (present and present.key == self._sized_for == self._key(call, bindings)):
            present = self._size_outputs(call, while_running=True)
        for index, binding in bindings.items():
            call.textures[index] = binding.texture_name
        self._run(present, call)

    def prepare_for(self, call: Call) -> None:
        """Selects the plan for `run`, given a call that bypasses the interpreter entirely.

        The call must supply every input and receive every output.
        """
        if not (self._present and self._present.key == self._key(call, {})):
            self._select(call, {})

    def run(self, call: Call) -> None:
        """Runs the call that `prepare_for` was last given, without the interpreter."""
        assert self._present
        self._run(self._present, call)

    def prepare_for_bindings(self) -> None:
        """Builds the plan for the current texture bindings now, ahead of the next invoke."""
        if self._present:
            self._select(Call(), self._bindings())

    def _run(self, prepared: _Prepared, call: Call) -> None:
        for key, (_, values) in prepared.folded.items():
            if self._goes_to_caller(key, call):
                call.results[key] = values.copy()
            elif isinstance(key, int) and values.size and self.subgraph.is_wanted_by_cpu(key):
                self._native.elements(key, values.dtype, values.size)[:] = values.reshape(-1)
        plan = prepared.plan
        for key, tensor in plan.kept_out.items():
            kept = call.results[key] = self._store.empty(tensor.shape, tensor.dtype)
            call.textures[key] = kept.texture_name
        memory = {}
        for each in plan.uploads:
            if each.key not in call.inputs:
                memory[each.key] = self._memory_of(each)
        for each in plan.downloads:
            if not self._goes_to_caller(each.key, call):
                memory[each.key] = self._memory_of(each)
        plan.run(call, memory)

    def _goes_to_caller(self, key: Key, call: Call) -> bool:
        if not isinstance(key, int):
            return True
        is_output = call.takes_outputs and key in self.subgraph.info.computed_outputs
        return is_output and key not in self._read_elsewhere

    def _memory_of(self, transfer: Transfer) -> Array:
        assert isinstance(transfer.key, int)
        return self._native.elements(transfer.key, transfer.dtype, transfer.size)

    def _size_outputs(self, call: Call, *, while_running: bool) -> _Prepared:
        for index in self._bindings():
            self._session.bindings.inspect_again(index)
        self._sized_for = None
        present = self._select(call, self._bindings())
        for index in self._record.writes.intersection(present.shapes):
            self._native.resize(index, present.shapes[index], while_running=while_running)
            self.subgraph.folded.pop(index, None)
            if index in present.folded:
                self.subgraph.folded[index] = Folded(present.folded[index][0], present.key)
        self._sized_for = present.key
        return present

    def _bindings(self) -> dict[int, TextureBinding]:
        """Returns the caller's textures that this partition reads or writes."""
        subgraph, ours = self.subgraph, {}
        for index, binding in self._session.bindings.by_index.copy().items():
            if not subgraph.has(index, binding.tensor_name):
                continue
            if index in (
                subgraph.read_by_cpu if binding.spec.is_input else subgraph.written_by_cpu
            ):
                info = subgraph.info.tensors[index]
                raise DelegateError(f"{info} is bound to a texture, but a CPU node uses it")
            if index in self.inputs or index in self.outputs:
                ours[index] = binding
        return ours

    def _key(self, call: Call, bindings: dict[int, TextureBinding]) -> Hashable:
        """Returns a plan's cache key: all that the plan depends on and that a run can change."""
        if self._varying[0] is not call.routing:
            state = {each.input for each in call.routing.state}
            self._varying = call.routing, [index for index in self.inputs if index not in state]
        folded, shape_of = self.subgraph.folded, self._native.shape_of
        key: list[Hashable] = [call.routing]
        for index in self._varying[1]:
            if index in folded:
                key.append(folded[index].origin)
            else:
                key.append(call.inputs[index].shape if index in call.inputs else shape_of(index))
        for index, binding in bindings.items():
            key.append((index, binding.spec))
        return tuple(key)

    def _select(self, call: Call, bindings: dict[int, TextureBinding]) -> _Prepared:
        """Finds or builds the plan for a call, makes it the current plan, and returns it."""
        key = self._key(call, bindings)
        self._present = self._record.plan = None
        if key not in self._recent:
            with self._session.mapping.in_use():
                built = self._build(key, call, bindings)
            self._recent[key] = built
        self._recent.move_to_end(key)
        while len(self._recent) > 1 and self._keeps_too_much():
            self._recent.popitem(last=False)
        self._present = present = self._recent[key]
        self._record.plan = present.plan.record
        return present

    def _keeps_too_much(self) -> bool:
        idle = list(self._recent.values())[:-1]
        size = sum(prepared.plan.record.activation_bytes for prepared in idle)
        return len(self._recent) > _KEPT_PLANS or size > _KEPT_BYTES

    def _build(self, key: Hashable, call: Call, bindings: dict[int, TextureBinding]) -> _Prepared:
        spec = PartitionSpec(
            subgraph=self.subgraph.info,
            nodes=self._record.nodes,
            inputs={index: self._input(index, call) for index in self.inputs},
            outputs=self.outputs,
            read_elsewhere=self._read_elsewhere,
            handles=self.subgraph.handles,
            textures={index: binding.spec for index, binding in bindings.items()},
            routing=call.routing,
        )
        plan, boundary = self._session.plan(spec, may_store=len(self._recent) < _STORED_PLANS)
        # The values are copied, since they may be views of the model's file.
        folded = {
            key: (tensor.constant, np.array(tensor.data))
            for key, tensor in boundary.folded.items()
            if tensor.constant
        }
        return _Prepared(key, plan, boundary.shapes, folded)

    def _input(self, index: int, call: Call) -> TensorInfo:
        info = self._native.tensor(index)
        if index in self.subgraph.folded:
            return replace(info, constant=self.subgraph.folded[index].constant)
        return replace(info, shape=call.inputs[index].shape) if index in call.inputs else info
