"""Fingerprints of a model: one for its cached schedules, and a looser one for its tuning."""

import hashlib
from collections.abc import Iterator, Sequence

from tflite_gl.abi.model import SubgraphInfo, TensorInfo
from tflite_gl.kernels.logical.constants import Stored
from tflite_gl.kernels.logical.tensor import Array

_SMALL_ARRAY_BYTES = 2**14


def tuning_key(model: Sequence[SubgraphInfo]) -> str:
    """Returns a key that models with the same layers share, whatever their weights."""
    layers = [
        (node.op, [(t.type_name, t.shape) for t in map(subgraph.tensors.get, node.inputs) if t])
        for subgraph in model
        for node in subgraph.nodes
    ]
    return hashlib.sha256(repr(layers).encode()).hexdigest()[:16]


def digest_of(model: Sequence[SubgraphInfo]) -> bytes:
    """Returns the SHA-256 of everything in a model except the values of its large weights.

    The compiler seldom reads large weights, and the cache separately checks any that it did read.
    """
    digest = hashlib.sha256()
    for subgraph in model:
        ends = subgraph.inputs, subgraph.outputs, sorted(subgraph.computed_outputs), subgraph.defect
        tensors = [subgraph.tensors[index] for index in sorted(subgraph.tensors)]
        digest.update(repr((ends, subgraph.nodes, list(map(_description, tensors)))).encode())
        for tensor in tensors:
            for array in _arrays(tensor):
                digest.update(repr(array.shape).encode())
                is_weights = (
                    isinstance(tensor.constant, Stored) and array is tensor.constant.elements
                )
                if not is_weights or array.nbytes <= _SMALL_ARRAY_BYTES:
                    digest.update(array.tobytes())
    return digest.digest()


def arrays_of(model: Sequence[SubgraphInfo]) -> list[Array]:
    """Lists a model's weights, scales and zero points, always in the same order for one model."""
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
