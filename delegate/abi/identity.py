"""Tells one model from another, for what is cached about it."""

import hashlib
import zlib
from collections.abc import Iterator, Sequence

from tflite_gl.abi.model import SubgraphInfo, TensorInfo
from tflite_gl.kernels.logical.constants import Stored
from tflite_gl.kernels.logical.tensor import Array

# Larger weights get a CRC, which is far faster where the CPU has no instructions for SHA-256.
_HASHED_BYTES = 2**14


def digest_of(
    model: Sequence[SubgraphInfo], arrays: Sequence[Array], file_checksum: int | None
) -> bytes:
    """With the checksum of the model's file, it reads none of the large weights again."""
    digest = hashlib.sha256(repr(file_checksum).encode())
    for subgraph in model:
        ends = subgraph.inputs, subgraph.outputs, sorted(subgraph.computed_outputs)
        tensors = [_description(subgraph.tensors[index]) for index in sorted(subgraph.tensors)]
        digest.update(repr((ends, subgraph.nodes, tensors)).encode())
    for array in arrays:
        digest.update(repr(array.shape).encode())
        if array.nbytes <= _HASHED_BYTES:
            digest.update(array.tobytes())
        elif file_checksum is None:
            digest.update(zlib.crc32(array.data).to_bytes(4, "little"))
    return digest.digest()


def arrays_of(model: Sequence[SubgraphInfo]) -> list[Array]:
    """Its weights, scales and zero points, in an order that depends on the model alone."""
    tensors = (subgraph.tensors[i] for subgraph in model for i in sorted(subgraph.tensors))
    return [array for tensor in tensors for array in _arrays(tensor)]


def _arrays(tensor: TensorInfo) -> Iterator[Array]:
    if isinstance(tensor.constant, Stored):
        yield tensor.constant.elements
    if tensor.quantization:
        yield from (tensor.quantization.scales, tensor.quantization.zero_points)


def _description(tensor: TensorInfo) -> tuple[object, ...]:
    quantization = tensor.quantization and (tensor.quantization.block,)
    kind = tensor.type_name, tensor.shape, tensor.dynamic_axes, quantization
    return tensor.index, tensor.name, kind, bool(tensor.constant), tensor.is_variable, tensor.defect
