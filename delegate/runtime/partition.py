"""What stands in the interpreter for a run of claimed nodes, with a plan for each recent shape."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from tflite_gl.abi.model import OMITTED, TensorInfo
from tflite_gl.compiler.boundary import Transfer
from tflite_gl.compiler.partition_spec import PartitionSpec
from tflite_gl.dispatcher.handles import Handles
from tflite_gl.errors import DelegateError
from tflite_gl.kernels.logical.tensor import Array, Shape
from tflite_gl.runtime.bindings import TextureBinding
from tflite_gl.runtime.kept import KeptTensor, texture_name
from tflite_gl.runtime.plan import Plan
from tflite_gl.runtime.records import PartitionRecord
from tflite_gl.runtime.runner_call import RunnerCall
from tflite_gl.runtime.tensors import Folded, SubgraphTensors
from tflite_gl.runtime.workspace import Workspace

_KEPT_PLANS, _KEPT_BYTES = 16, 256 * 2**20
# A program whose shapes never repeat must not write to the cache at every call.
_STORED_PLANS = 8


class _Prepared(NamedTuple):
    key: Hashable
    plan: Plan
    shapes: dict[int, Shape]
    folded: dict[int, Array]


class Partition:
    def __init__(
        self,
        record: PartitionRecord,
        outputs: tuple[int, ...],
        tensors: SubgraphTensors,
        handles: Handles,
        workspace: Workspace,
    ) -> None:
        self._record, self._outputs, self._handles = record, outputs, handles
        self._tensors, self._subgraph = tensors, tensors.subgraph
        self._workspace, self._context = workspace, workspace.engine.device.context
        self._own = {index for node in record.nodes for index in node.outputs}
        read = {index for node in record.nodes for index in node.inputs} - self._own - {OMITTED}
        self._inputs = sorted(index for index in read if not tensors.info.tensors[index].constant)
        self._read_elsewhere = {
            index
            for node in set(tensors.info.nodes).difference(record.nodes)
            for index in node.inputs
        }
        self._recent: OrderedDict[Hashable, _Prepared] = OrderedDict()
        self._present: _Prepared | None = None

    def prepare(self) -> None:
        self._prepare(while_running=False)

    def prepare_for_bindings(self) -> None:
        """Builds now what the next invoke would have to."""
        if self._present and self._present.key != self._key(bindings := self._bindings()):
            self._select(bindings)

    def _prepare(self, *, while_running: bool) -> _Prepared:
        for index in self._bindings():
            self._workspace.bindings.look_again(index)
        present = self._select(self._bindings())
        for index in self._own.intersection(present.shapes):
            shape = present.shapes[index]
            self._subgraph.resize(index, shape, while_running=while_running)
            self._tensors.folded.pop(index, None)
            if index in present.folded:
                self._tensors.folded[index] = Folded(present.folded[index], present.key)
        return present

    def invoke(self) -> None:
        bindings, present = self._bindings(), self._present
        # The runtime does not always prepare again after a CPU node has changed a shape.
        if present is None or present.key != self._key(bindings):
            present = self._prepare(while_running=True)
        for index, values in present.folded.items():
            if values.size and self._tensors.is_wanted_by_cpu(index):
                self._subgraph.elements(index, values.dtype, values.size)[:] = values.reshape(-1)
        plan = present.plan
        textures = {index: binding.texture for index, binding in bindings.items()}
        if call := self._tensors.call:
            self._run_for(call, present, textures)
            return
        inputs = [self._elements(upload) for upload in plan.uploads]
        plan.run(inputs, [self._elements(download) for download in plan.downloads], textures)

    def _run_for(self, call: RunnerCall, present: _Prepared, textures: dict[int, int]) -> None:
        """What no node needs goes straight from the runner's inputs, and to its results."""
        plan, outputs, is_needed = present.plan, [], False
        inputs = [
            np.asarray(call.inputs[each.index])
            if each.index in call.inputs
            else self._elements(each)
            for each in plan.uploads
        ]
        for each in plan.downloads:
            is_output = each.index < 0 or each.index in self._tensors.info.computed_outputs
            if is_output and each.index not in self._read_elsewhere:
                array = call.results[each.index] = np.empty(each.shape, each.dtype)
                outputs.append(array.reshape(-1))
            else:
                outputs.append(self._elements(each))
                is_needed = True
        kept = {i: KeptTensor(call.store, t.shape, t.dtype) for i, t in plan.kept_out.items()}
        call.results |= kept

        def submit() -> Callable[[], None]:
            for tensor in kept.values():
                call.store.allocate(tensor)
            given = {i: t for i, t in call.inputs.items() if isinstance(t, KeptTensor)} | kept
            names = {index: texture_name(tensor) for index, tensor in given.items()}
            return plan.submit(inputs, outputs, textures | names)

        if call.may_overlap and plan.can_overlap and not is_needed:
            call.waits.append(self._context.start_fenced(submit))
        elif plan.waits:
            self._context.run_fenced(submit)
        else:
            self._context.run(lambda: submit()())

    def _elements(self, transfer: Transfer) -> Array:
        return self._subgraph.elements(transfer.index, transfer.dtype, transfer.size)

    def _bindings(self) -> dict[int, TextureBinding]:
        """The caller's textures that this partition reads or writes."""
        tensors, ours = self._tensors, {}
        for index, binding in self._workspace.bindings.by_index.copy().items():
            if not tensors.has(index, binding.tensor_name):
                continue
            if index in (tensors.read_by_cpu if binding.spec.is_input else tensors.written_by_cpu):
                info = tensors.info.tensors[index]
                raise DelegateError(f"{info} is bound to a texture, but a CPU node uses it")
            if index in self._inputs or index in self._outputs:
                ours[index] = binding
        return ours

    def _key(self, bindings: dict[int, TextureBinding]) -> Hashable:
        """All that a plan depends on."""
        folded, routing = self._tensors.folded, self._tensors.routing
        inputs = [
            folded[index].origin if index in folded else self._subgraph.type_and_shape(index)
            for index in self._inputs
            if index not in routing.state_in
        ]
        return *inputs, *[(index, binding.spec) for index, binding in bindings.items()], routing

    def _select(self, bindings: dict[int, TextureBinding]) -> _Prepared:
        """Makes the plan for the present shapes the present one, building it if need be."""
        key = self._key(bindings)
        self._present = self._record.plan = None
        if key not in self._recent:
            with self._workspace.mapping.in_use():
                built = self._build(key, bindings)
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

    def _build(self, key: Hashable, bindings: dict[int, TextureBinding]) -> _Prepared:
        workspace = self._workspace
        spec = PartitionSpec(
            subgraph=self._tensors.info.index,
            nodes=self._record.nodes,
            inputs=self._inputs,
            outputs=self._outputs,
            tensor=self._tensor,
            handles=self._handles,
            textures={index: binding.spec for index, binding in bindings.items()},
            read_by_nodes=self._tensors.read_by_nodes,
            routing=self._tensors.routing,
            not_read_back=self._tensors.unwanted(self._record.nodes),
        )
        may_store = len(self._recent) < _STORED_PLANS
        schedule = workspace.compilation.schedule(spec, workspace.target, may_store=may_store)
        boundary = schedule.boundary
        plan = self._context.run(lambda: Plan(schedule, workspace))
        # Copies, since these may be views of the model's file.
        folded = {index: values.copy() for index, values in boundary.folded.items()}
        return _Prepared(key, plan, boundary.shapes, folded)

    def _tensor(self, index: int) -> TensorInfo:
        tensors = self._tensors
        return tensors.info.tensors[index] if index in self._own else tensors.as_folded(index)
