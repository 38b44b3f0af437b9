"""The kernel that stands for a run of claimed nodes, with a plan for each recent set of shapes."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from tflite_gl.errors import DelegateError
from tflite_gl.kernels.tensor import Array, Shape
from tflite_gl.model import OMITTED
from tflite_gl.records import PartitionRecord
from tflite_gl.runtime.pictures import Use
from tflite_gl.runtime.plan import Plan
from tflite_gl.runtime.schedule import make_schedule
from tflite_gl.runtime.settings import Settings
from tflite_gl.runtime.surroundings import Folded, Surroundings
from tflite_gl.runtime.translation import Transfer, translate

_KEPT_PLANS, _KEPT_BYTES = 16, 256 * 2**20


class _Prepared(NamedTuple):
    plan: Plan
    shapes: dict[int, Shape]
    folded: dict[int, Array]
    pictures: dict[int, Use]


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
        key, present = self._select(self._bound_textures())
        for index, shape in present.shapes.items():
            self._subgraph.resize(index, shape)
            self._surroundings.folded.pop(index, None)
            if index in present.folded:
                self._surroundings.folded[index] = Folded(present.folded[index], key)

    def invoke(self) -> None:
        present, bound = self._present, self._bound_textures()
        if present is None or present.pictures != {index: use for index, (_, use) in bound.items()}:
            _, present = self._select(bound)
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
        pictures, bound = self._settings.pictures, {}
        for index in pictures.bound():
            if index not in self._inputs and index not in self._outputs:
                continue
            if found := pictures.find(self._subgraph.tensor(index)):
                if found[1].is_input and index in self._surroundings.read_by_cpu:
                    info = self._subgraph.tensor(index)
                    raise DelegateError(f"{info} is bound to a texture, but a CPU node reads it")
                bound[index] = found
        return bound

    def _select(self, bound: dict[int, tuple[int, Use]]) -> tuple[Hashable, _Prepared]:
        """Makes the plan for the present shapes the present one, building it if need be."""
        pictures, folded = {i: use for i, (_, use) in bound.items()}, self._surroundings.folded
        inputs = (
            folded[i].origin if i in folded else self._subgraph.signature(i) for i in self._inputs
        )
        key = (*inputs, *pictures.items())
        self._present = self._record.plan = None
        if key not in self._recent:
            self._recent[key] = self._build(pictures)
        self._recent.move_to_end(key)
        while len(self._recent) > 1 and self._keeps_too_much():
            self._recent.popitem(last=False)
        self._present = present = self._recent[key]
        self._record.plan = present.plan.record
        return key, present

    def _keeps_too_much(self) -> bool:
        idle = list(self._recent.values())[:-1]
        size = sum(prepared.plan.record.activation_bytes for prepared in idle)
        return len(self._recent) > _KEPT_PLANS or size > _KEPT_BYTES

    def _build(self, pictures: dict[int, Use]) -> _Prepared:
        settings, surroundings, nodes = self._settings, self._surroundings, self._record.nodes
        translation = translate(nodes, self._outputs, surroundings, settings.target, pictures)
        schedule = make_schedule(translation, settings.target)
        plan = settings.device.context.run(
            lambda: Plan(translation, schedule, settings, surroundings.variables)
        )
        return _Prepared(plan, translation.shapes, translation.folded, pictures)
