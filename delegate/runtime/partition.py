"""The kernel that stands for a run of claimed nodes, with a plan for each recent set of shapes."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from tflite_gl.abi.model import OMITTED
from tflite_gl.compiler.schedule import make_schedule
from tflite_gl.compiler.translation import Transfer, translate
from tflite_gl.errors import DelegateError
from tflite_gl.kernels.logical.tensor import Array, Shape
from tflite_gl.records import PartitionRecord
from tflite_gl.runtime.pictures import Use
from tflite_gl.runtime.plan import Plan
from tflite_gl.runtime.settings import Settings
from tflite_gl.runtime.surroundings import Folded, Surroundings

_KEPT_PLANS, _KEPT_BYTES = 16, 256 * 2**20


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
        surroundings: Surroundings,
        settings: Settings,
    ) -> None:
        self._record, self._outputs = record, outputs
        self._surroundings, self._settings = surroundings, settings
        self._subgraph = surroundings.subgraph
        own = {index for node in record.nodes for index in node.outputs}
        read = {index for node in record.nodes for index in node.inputs} - own - {OMITTED}
        self._inputs = sorted(index for index in read if surroundings.tensor(index).data is None)
        self._recent: OrderedDict[Hashable, _Prepared] = OrderedDict()
        self._present: _Prepared | None = None

    def prepare(self) -> None:
        self._prepare(self._bound_textures(), while_running=False)

    def _prepare(self, bound: dict[int, tuple[int, Use]], *, while_running: bool) -> _Prepared:
        present = self._select(bound)
        for index, shape in present.shapes.items():
            self._subgraph.resize(index, shape, while_running=while_running)
            self._surroundings.folded.pop(index, None)
            if index in present.folded:
                self._surroundings.folded[index] = Folded(present.folded[index], present.key)
        return present

    def invoke(self) -> None:
        bound = self._bound_textures()
        # The runtime does not always prepare again after a CPU node has changed a shape.
        present = self._present
        if present is None or present.key != self._key(bound):
            present = self._prepare(bound, while_running=True)
        plan, surroundings = present.plan, self._surroundings
        for index, values in present.folded.items():
            if values.size and (index in surroundings.outputs or index in surroundings.read_by_cpu):
                self._subgraph.elements(index, values.dtype, values.size)[:] = values.reshape(-1)
        inputs = [self._elements(upload) for upload in plan.uploads]
        outputs = [self._elements(download) for download in plan.downloads]
        textures = {index: texture for index, (texture, _) in bound.items()}
        self._settings.device.context.run(lambda: plan.run(inputs, outputs, textures))

    def _elements(self, transfer: Transfer) -> Array:
        return self._subgraph.elements(transfer.index, transfer.dtype, transfer.tensor.size)

    def _bound_textures(self) -> dict[int, tuple[int, Use]]:
        """The caller's textures that this partition reads or writes."""
        pictures, surroundings, bound = self._settings.pictures, self._surroundings, {}
        for index in pictures.bound():
            is_ours = index in self._inputs or index in self._outputs
            read, written = index in surroundings.read_by_cpu, index in surroundings.written_by_cpu
            if (is_ours or read or written) and (
                found := pictures.find(self._subgraph.tensor(index))
            ):
                if read if found[1].is_input else written:
                    info = self._subgraph.tensor(index)
                    raise DelegateError(f"{info} is bound to a texture, but a CPU node uses it")
                if is_ours:
                    bound[index] = found
        return bound

    def _key(self, bound: dict[int, tuple[int, Use]]) -> Hashable:
        """All that a plan depends on."""
        folded, signature = self._surroundings.folded, self._subgraph.signature
        inputs = (folded[i].origin if i in folded else signature(i) for i in self._inputs)
        return (*inputs, *((index, use) for index, (_, use) in bound.items()))

    def _select(self, bound: dict[int, tuple[int, Use]]) -> _Prepared:
        """Makes the plan for the present shapes the present one, building it if need be."""
        key = self._key(bound)
        self._present = self._record.plan = None
        if key not in self._recent:
            self._recent[key] = self._build(key, {index: use for index, (_, use) in bound.items()})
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

    def _build(self, key: Hashable, pictures: dict[int, Use]) -> _Prepared:
        settings, surroundings, nodes = self._settings, self._surroundings, self._record.nodes
        translation = translate(nodes, self._outputs, surroundings, settings.target, pictures)
        schedule = make_schedule(translation, settings.target)
        plan = settings.device.context.run(
            lambda: Plan(translation, schedule, settings, surroundings.variables)
        )
        return _Prepared(key, plan, translation.shapes, translation.folded)
