"""Builds weights in each format that a model can store them in for float activations."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from kit.data import values
from kit.models import const, result

FORMATS = ("int8", "int4", "int2", "int4 in blocks", "int8 dequantized", "float16 dequantized")
BLOCK = 32


def stored_weights(graph, name, shape, axis=0):
    """Returns a weight tensor in one of FORMATS, and its values as floats."""
    dtype, _, manner = name.partition(" ")
    if dtype == "float16":
        halves = values(shape, dtype)
        return graph.op(
            "DEQUANTIZE", const(halves), out=result(shape=shape), version=3
        ), np.float32(halves)
    bits = int(dtype[3:])
    numbers = values(shape, "int8", 1 - 2 ** (bits - 1), 2 ** (bits - 1) - 1)
    fields = np.pad(numbers.ravel().view(np.uint8), (0, -numbers.size % 4)) & (2**bits - 1)
    packed = (fields.reshape(-1, 8 // bits) << np.arange(0, 8, bits)).sum(axis=1).astype(np.uint8)
    tensor = const(packed[: -(-numbers.size * bits // 8)], shape=shape, axis=axis)
    tensor.dtype = dtype
    if manner == "in blocks":
        scales = values((shape[0], shape[1] // BLOCK), "float16", 0.01, 0.1)
        _give_blocks(graph, tensor, scales)
        return tensor, numbers * np.float32(scales).repeat(BLOCK, axis=1)
    tensor.scale = values((shape[axis],), low=0.01, high=0.1)
    floats = numbers * tensor.scale.reshape(-1, *[1] * (len(shape) - axis - 1))
    if manner:
        tensor = graph.op("DEQUANTIZE", tensor, out=result(shape=shape), version=5)
    return tensor, floats


def _give_blocks(graph, tensor, scales):
    index = len(graph.unread)
    graph.unread.append(const(scales))

    def edit(made):
        details = schema.BlockwiseQuantizationT(scales=index, zeroPoints=-1, blockSize=BLOCK)
        kind = schema.QuantizationDetails.BlockwiseQuantization
        made.quantization = schema.QuantizationParametersT(detailsType=kind, details=details)

    tensor.edit = edit
