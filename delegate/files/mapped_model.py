"""A model inside a bundle, which the runtime loads while its weights stay in the mapped file."""

import ctypes
import io
import itertools
import mmap
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from tflite_gl.abi.structs import C_LIBRARY
from tflite_gl.abi.weight_binder import WeightBinder
from tflite_gl.files.litertlm import import_text_extra
from tflite_gl.kernels.logical.tensor import Array, Shape

# The schema's module can read fields but not write them, so we need the vtable slots of those that
# we change: Tensor.buffer, Model.signature_defs, and SubGraph.inputs, .outputs and .operators.
_BUFFER_SLOT, _SIGNATURES_SLOT, _SUBGRAPH_SLOTS = 8, 18, (6, 8, 10)


class MappedModel:
    """A model that the runtime loads as a FlatBuffer without weights, plus a `WeightBinder`.

    Args:
        content: The model's bytes. Its constants lie in the FlatBuffer, or after it.
        weights: The bundle's section of external weights for this model, if it has one.
    """

    def __init__(self, content: memoryview, weights: memoryview | None) -> None:
        self.schema = import_text_extra("ai_edge_litert.schema_py_generated")
        self._content = np.frombuffer(content, np.uint8)
        self.root = self.schema.Model.GetRootAs(content)
        self._edits: dict[int, bytes] = {}
        self._holes: list[tuple[int, int]] = []
        self.tensors = {
            (number, index): subgraph.Tensors(index)
            for number, subgraph in enumerate(self.items(self.root, "Subgraphs"))
            for index in range(subgraph.TensorsLength())
        }
        """The schema's object for each tensor, keyed by (subgraph index, tensor index)."""
        self.constants = {**self._detach_buffers(), **self._external_weights(weights)}
        """The bytes of each constant tensor. An entry may be replaced before loading."""

    @staticmethod
    def items(table: Any, field: str) -> Iterator[Any]:
        """Yields the elements of a vector in one of the schema's tables."""
        return map(getattr(table, field), range(getattr(table, f"{field}Length")()))

    def edit(self, vector: Array, values: Array) -> None:
        """Replaces the values of a FlatBuffer vector in the copy that the runtime will load.

        `vector` is the array that the schema returned for it.
        """
        self._edits[self._position(vector)] = values.astype(vector.dtype).tobytes()

    def signatures(self) -> dict[str, dict[str, Shape]]:
        """Returns the shapes of each signature's inputs and outputs, as the file has them."""
        found: dict[str, dict[str, Shape]] = {}
        for signature in self.items(self.root, "SignatureDefs"):
            shapes = found[signature.SignatureKey().decode()] = {}
            for port in (*self.items(signature, "Outputs"), *self.items(signature, "Inputs")):
                tensor = self.tensors[signature.SubgraphIndex(), port.TensorIndex()]
                shapes[port.Name().decode()] = tuple(self.items(tensor, "Shape"))
        return found

    def keep_signatures(self, names: Collection[str]) -> None:
        """Hides all signatures but `names` from the runtime, and empties the unneeded subgraphs."""
        kept, dropped = list[Any](), list[Any]()
        for signature in self.items(self.root, "SignatureDefs"):
            (kept if signature.SignatureKey().decode() in names else dropped).append(signature)
        if not dropped:
            return
        # Each element of a vector of tables is the distance from itself to its table.
        start = self.root._tab.Vector(self.root._tab.Offset(_SIGNATURES_SLOT))
        distances = [each._tab.Pos - start - 4 * place for place, each in enumerate(kept)]
        self._edits[start - 4] = np.array([len(kept), *distances], "<u4").tobytes()
        for number in self._subgraphs_of(dropped) - self._subgraphs_of(kept):
            table = self.root.Subgraphs(number)._tab
            for offset in filter(None, map(table.Offset, _SUBGRAPH_SLOTS)):
                self._edits[table.Vector(offset) - 4] = bytes(4)  # the vector's length

    def _subgraphs_of(self, signatures: list[Any]) -> set[int]:
        """Returns the signatures' subgraphs, with those that their composites call."""
        found, pending = set[int](), [signature.SubgraphIndex() for signature in signatures]
        composite = self.schema.StableHLOCompositeOptions()
        while pending:
            if (number := range(self.root.SubgraphsLength())[pending.pop()]) not in found:
                found.add(number)
                for node in self.items(self.root.Subgraphs(number), "Operators"):
                    kind = node.BuiltinOptions2Type()
                    if kind == self.schema.BuiltinOptions2.StableHLOCompositeOptions:
                        composite.Init(self.root._tab.Bytes, node.BuiltinOptions2().Pos)
                        pending.append(composite.DecompositionSubgraphIndex())
        return found

    def binder(self) -> WeightBinder:
        """Returns the delegate that attaches the weights to a model from `without_weights()`."""
        return WeightBinder(self.constants)

    def without_weights(self) -> bytes:
        """Returns a copy of the model's bytes, with zeros in place of the weights.

        The pages of those zeros are never touched, so they take no memory.
        """
        ends = [0, *itertools.chain(*sorted(self._holes)), self._content.size]
        kept = [slice(a, b) for a, b in zip(ends[::2], ends[1::2], strict=True) if a < b]
        # BytesIO writes into the zeroed bytes in place, and returns them without copying.
        copy = io.BytesIO(bytes(self._content.size))
        with copy.getbuffer() as view:
            _avoid_huge_pages(view)
            for part in kept:
                view[part] = self._content[part].data
            for start, data in self._edits.items():
                view[start : start + len(data)] = data
        return copy.getvalue()

    def _detach_buffers(self) -> dict[tuple[int, int], Array]:
        """Points each constant tensor to the empty buffer 0, and returns the data that it had."""
        used = {key: number for key, tensor in self.tensors.items() if (number := tensor.Buffer())}
        # The runtime reads sparse tensors and strings properly only from the model itself.
        left = {number for key, number in used.items() if self._is_irregular(self.tensors[key])}
        data = {number: self._cut_out(number) for number in set(used.values()) - left}
        constants = {key: data[n] for key, n in used.items() if n in data and data[n].size}
        for table in (self.tensors[key]._tab for key in constants):
            self._edits[table.Pos + table.Offset(_BUFFER_SLOT)] = bytes(4)
        return constants

    def _is_irregular(self, tensor: Any) -> bool:
        return bool(tensor.Sparsity() or tensor.Type() == self.schema.TensorType.STRING)

    def _cut_out(self, number: int) -> Array:
        """Returns a buffer's data, and leaves it out of the runtime's copy."""
        buffer = self.root.Buffers(range(self.root.BuffersLength())[number])
        if size := buffer.DataLength():
            start = self._position(buffer.DataAsNumpy())
        else:  # a large model keeps its data after the FlatBuffer
            start, size = (buffer.Offset(), buffer.Size()) if buffer.Offset() > 1 else (0, 0)
        self._holes.append((start, start + size))
        return _slice(self._content, start, size)

    def _external_weights(self, section: memoryview | None) -> dict[tuple[int, int], Array]:
        buffers = {each.Id(): each for each in self.items(self.root, "ExternalBuffers")}
        if not buffers:
            return {}
        if section is None:
            raise ValueError("the bundle lacks the section with its weights")
        weights, found = np.frombuffer(section, np.uint8), {}
        for key, tensor in self.tensors.items():
            if buffer := buffers.get(tensor.ExternalBuffer()):
                found[key] = _slice(weights, buffer.Offset(), buffer.Length())
        return found

    def _position(self, vector: Array) -> int:
        return int(vector.ctypes.data - self._content.ctypes.data)


def _avoid_huge_pages(memory: memoryview) -> None:
    """Keeps Linux from backing 2 MiB of this memory when only a few bytes of it are written."""
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        address = np.frombuffer(memory, np.uint8).ctypes.data
        start = ctypes.c_void_p(address - address % mmap.PAGESIZE)
        C_LIBRARY.madvise(start, ctypes.c_size_t(len(memory)), mmap.MADV_NOHUGEPAGE)


def _slice(content: Array, start: int, size: int) -> Array:
    if start + size > content.size:
        raise ValueError("some of its weights lie past the end of their section")
    return content[start : start + size]
