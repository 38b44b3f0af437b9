"""Makes edited copies of a model for `verify`. Every tensor and node keeps its index."""

import importlib.util
import math
import sys
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import flatbuffers
import numpy as np

from tflite_gl.kernels.logical.tensor import Array

Place = tuple[int, int]
"""A subgraph's index, and the index of a node in that subgraph."""

WEIGHTED_OPS = ("CONV", "FULLY_CONNECTED", "BATCH_MATMUL", "LSTM", "RNN", "SVDF")
"""Substrings that identify the ops that may have integer weights and float activations."""
_WEIGHT_BITS = {"INT8": 8, "INT4": 4, "INT2": 2}
_LARGEST_FLATBUFFER = 2**31 - 2**24


def find_schema() -> Any:
    """Returns TFLite's generated schema module, or None for older runtimes, which lack it."""
    for package in ("ai_edge_litert", "tensorflow.lite.python"):
        name = f"{package}.schema_py_generated"
        if package in sys.modules and importlib.util.find_spec(name):
            return importlib.import_module(name)
    return None


class Editor:
    def __init__(self, content: bytes, schema: Any) -> None:
        self._content, self._schema = content, schema
        types = vars(schema.TensorType)
        self._bits = {types[name]: bits for name, bits in _WEIGHT_BITS.items() if name in types}

    def hybrid_nodes(self) -> set[Place]:
        """Returns the nodes that have integer weights and float activations."""
        model = self._schema.Model.GetRootAs(self._content)
        graphs = map(model.Subgraphs, range(model.SubgraphsLength()))
        types = {g.Tensors(i).Type() for g in graphs for i in range(g.TensorsLength())}
        # Unpacking a large model takes a while, and most have no need of it.
        if self._schema.TensorType.FLOAT32 not in types or not types & self._bits.keys():
            return set()
        return {place for place, *_ in self._integer_weights(self._unpack())}

    def with_float_weights(self, nodes: Collection[Place]) -> bytes | None:
        """Returns a copy of the model in which these nodes' weights are float32.

        Returns None if some weights cannot be decoded, or the copy would exceed 2 GiB.
        """
        model, size, buffers = self._unpack(), len(self._content), dict[object, int]()
        for place, graph, op, position in list(self._integer_weights(model)):
            if place not in nodes:
                continue
            tensor = graph.tensors[op.inputs[position]]
            parts = self._parts(model, graph, tensor)
            if parts is None:
                return None
            # Signatures and tied layers share their weights.
            key = tensor.buffer, tensor.type, *((part.shape, part.tobytes()) for part in parts)
            if key not in buffers:
                size += 4 * math.prod(tensor.shape.tolist())
                if size > _LARGEST_FLATBUFFER:
                    return None
                buffers[key] = len(model.buffers)
                model.buffers.append(self._schema.BufferT())
                model.buffers[-1].data = self._decoded(model, tensor, *parts).view(np.uint8)
            floats = self._schema.TensorT()
            floats.shape, floats.name, floats.buffer = tensor.shape, tensor.name, buffers[key]
            op.inputs = list(op.inputs)
            op.inputs[position] = len(graph.tensors)
            graph.tensors.append(floats)
        return self._pack(model, size)

    def with_outputs(self, subgraph: int, tensors: Sequence[int]) -> bytes:
        """Returns a copy of the model that also outputs these tensors, so they can be read."""
        model = self._unpack()
        graph = model.subgraphs[subgraph]
        graph.outputs = list(dict.fromkeys([*graph.outputs.tolist(), *tensors]))
        return self._pack(model, len(self._content))

    def _unpack(self) -> Any:
        model = self._schema.ModelT.InitFromObj(self._schema.Model.GetRootAs(self._content))
        # A large model keeps its data after the flatbuffer, where an edited copy would not find it.
        for buffer in model.buffers:
            if buffer.offset > 1:
                buffer.data = np.frombuffer(self._content, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        for op in (op for graph in model.subgraphs for op in graph.operators or ()):
            if op.largeCustomOptionsOffset > 1:
                span = op.largeCustomOptionsSize, op.largeCustomOptionsOffset
                op.customOptions = np.frombuffer(self._content, np.uint8, *span)
                op.largeCustomOptionsOffset = op.largeCustomOptionsSize = 0
        return model

    def _pack(self, model: Any, size: int) -> bytes:
        if size > _LARGEST_FLATBUFFER:
            raise ValueError("the model is too large to edit")
        builder = flatbuffers.Builder(min(size + size // 8 + 2**16, _LARGEST_FLATBUFFER))
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(memoryview(builder.Bytes)[builder.Head() :])

    def _integer_weights(self, model: Any) -> Iterator[tuple[Place, Any, Any, int]]:
        """Yields the place, subgraph, operator and input position of each hybrid node's weights."""
        codes = vars(self._schema.BuiltinOperator).items()
        weighted = {code for name, code in codes if any(part in name for part in WEIGHTED_OPS)}
        for subgraph, graph in enumerate(model.subgraphs):
            for index, op in enumerate(graph.operators or ()):
                code = model.operatorCodes[op.opcodeIndex]
                if (
                    max(code.builtinCode, code.deprecatedBuiltinCode) in weighted
                    and graph.tensors[op.outputs[0]].type == self._schema.TensorType.FLOAT32
                ):
                    for position, tensor in enumerate(op.inputs):
                        if tensor >= 0 and graph.tensors[tensor].type in self._bits:
                            yield (subgraph, index), graph, op, position

    def _parts(self, model: Any, graph: Any, tensor: Any) -> tuple[Array, Array] | None:
        """Returns scales and zero points that broadcast against the tensor or its blocks."""
        quantization = tensor.quantization
        if model.buffers[tensor.buffer].data is None or tensor.sparsity or not quantization:
            return None
        if not quantization.detailsType:
            if quantization.scale is None or quantization.zeroPoint is None:
                return None
            axis = quantization.quantizedDimension
            shape = [-1 if other == axis else 1 for other in range(len(tensor.shape))]
            return quantization.scale.reshape(shape), quantization.zeroPoint.reshape(shape)
        blocks = quantization.details
        if not getattr(blocks, "blockSize", 0):
            return None
        scales, types = graph.tensors[blocks.scales], self._schema.TensorType
        dtype = {types.FLOAT16: np.float16, types.FLOAT32: np.float32}.get(scales.type)
        if dtype is None:
            return None
        return model.buffers[scales.buffer].data.view(dtype).reshape(-1, 1), np.zeros(1)

    def _decoded(self, model: Any, tensor: Any, scales: Array, zero_points: Array) -> Array:
        data, bits = model.buffers[tensor.buffer].data, self._bits[tensor.type]
        # A byte's lowest bits come first. Shifting each field to the top and back extends its sign.
        tops = data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        stored = (tops.view(np.int8) >> (8 - bits)).reshape(-1)[: math.prod(tensor.shape.tolist())]
        shape = (len(scales), -1) if tensor.quantization.detailsType else tensor.shape
        values: Array = stored.reshape(shape) - zero_points.astype(np.float32)
        values *= scales
        return values.reshape(-1)
