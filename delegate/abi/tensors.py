"""Reads a TfLiteTensor into plain data, and validates each number that comes from the model."""

import math
from dataclasses import replace

import numpy as np

from tflite_gl.abi import structs
from tflite_gl.abi.model import Quantization, TensorInfo
from tflite_gl.abi.sparsity import Level, densify
from tflite_gl.errors import UnsupportedError, require
from tflite_gl.kernels.logical.constants import Stored
from tflite_gl.kernels.logical.tensor import INT8, Array, DType, Shape

_DTYPES = {
    name: np.dtype(name)
    for name in (
        *("float32", "float16", "int8", "uint8", "int16", "uint16"),
        *("int32", "uint32", "int64", "bool", "complex64"),
    )
}
_PACKED_BITS = {"int4": 4, "int2": 2}
# A few plain integers are a shape, an axis or a loop's counter: a model's structure, not weights.
_MAX_SHAPE_SIZE = 8


def type_name(tensor: structs.Tensor) -> str:
    known = 0 <= tensor.type < len(structs.TYPE_NAMES)
    return structs.TYPE_NAMES[tensor.type] if known else f"type {tensor.type}"


def read_tensor(context: structs.Context, index: int) -> TensorInfo:
    tensor = context.tensors[index]
    name, shape = type_name(tensor), structs.read_ints(tensor.dims)
    signature = structs.read_ints(tensor.dims_signature)[: len(shape)]
    is_constant = tensor.allocation_type == structs.READ_ONLY_ALLOCATION
    info = TensorInfo(
        index,
        (tensor.name or b"").decode(errors="replace"),
        name,
        INT8 if is_constant and name in _PACKED_BITS else _DTYPES.get(name),
        shape,
        tuple(axis for axis, size in enumerate(signature) if size < 0),
        is_variable=bool(tensor.is_variable),
    )
    if info.dtype is None:
        return info
    try:
        require(all(size >= 0 for size in shape), "its shape has a negative size")
        constant = _read_constant(tensor, shape, info.dtype) if is_constant else None
        quantization = (
            _read_quantization(context, tensor, shape) if info.dtype.kind not in "fc" else None
        )
    except UnsupportedError as defect:
        return replace(info, defect=str(defect))
    return replace(info, constant=constant, quantization=quantization)


def _read_constant(tensor: structs.Tensor, shape: Shape, dtype: DType) -> Stored:
    """Returns a constant's data. Unless it is sparse, this is a view of the model's own bytes."""
    raw = np.frombuffer(structs.memory(tensor.data, tensor.bytes) if tensor.data else b"", np.uint8)
    raw.flags.writeable = False
    size = math.prod(shape)
    is_index = dtype.kind in "bi" and dtype != INT8 and not tensor.quantization_type
    is_weights = not is_index or size > _MAX_SHAPE_SIZE
    if bits := _PACKED_BITS.get(type_name(tensor)):
        whole = Stored(raw, raw.size * 8 // bits, bits, in_model=True, is_weights=is_weights)
    else:
        elements = raw[: raw.size - raw.size % dtype.itemsize].view(dtype)
        whole = Stored(elements, elements.size, in_model=True, is_weights=is_weights)
    if tensor.sparsity:
        dense = _densify(tensor.sparsity.contents, whole.values(), shape)
        return Stored(dense.ravel(), size, is_weights=is_weights)
    require(whole.size >= size, "its buffer is smaller than its shape")
    return whole.run(0, size)


def _densify(sparsity: structs.Sparsity, values: Array, shape: Shape) -> Array:
    levels = [
        Level(
            bool(level.format),
            level.dense_size,
            structs.read_ints(level.array_segments) if level.format else (),
            structs.read_ints(level.array_indices) if level.format else (),
        )
        for level in sparsity.dim_metadata[: sparsity.dim_metadata_size]
    ]
    order = structs.read_ints(sparsity.traversal_order)
    return densify(values, shape, order, structs.read_ints(sparsity.block_map), levels)


def _read_quantization(
    context: structs.Context, tensor: structs.Tensor, shape: Shape
) -> Quantization | None:
    if not tensor.quantization_type or not tensor.quantization_params:
        return None
    if tensor.quantization_type == structs.BLOCKWISE_QUANTIZATION:
        blockwise = structs.BlockwiseQuantization.from_address(tensor.quantization_params)
        return _read_blockwise(context, blockwise, shape)
    require(tensor.quantization_type == structs.AFFINE_QUANTIZATION, "its quantization is unknown")
    affine = structs.AffineQuantization.from_address(tensor.quantization_params)
    scales = np.array(structs.read_floats(affine.scale), np.float32)
    zero_points = np.array(structs.read_ints(affine.zero_point), np.int32)
    require(scales.size and zero_points.size in (1, scales.size), "its zero points are missing")
    if not scales.any():
        return None  # how some converters write a plain integer tensor
    if scales.size == 1:
        return Quantization(scales.reshape(()), zero_points.reshape(()))
    # Old converters give a bias the axis of its weights.
    axis = affine.quantized_dimension if len(shape) > 1 else 0
    require(0 <= axis < len(shape) and shape[axis] == scales.size, "its scales fit no axis")
    along = (-1,) + (1,) * (len(shape) - axis - 1)
    return Quantization(scales.reshape(along), zero_points.reshape(along))


def _read_blockwise(
    context: structs.Context, blockwise: structs.BlockwiseQuantization, shape: Shape
) -> Quantization:
    block = blockwise.blocksize
    require(len(shape) == 2 and block > 0 and shape[1] % block == 0, "its blocks do not tile it")
    require(not _has_zero_points(context, blockwise, shape), "its blocks have zero points")
    require(0 <= blockwise.scale < context.tensors_size, "its blocks have no scales")
    holder = context.tensors[blockwise.scale]
    is_constant = holder.allocation_type == structs.READ_ONLY_ALLOCATION
    require(is_constant and type_name(holder) == "float16", "its block scales are not float16")
    scales = _read_constant(holder, (shape[0], shape[1] // block), _DTYPES["float16"])
    require(scales.size, "its blocks have no scales")
    return Quantization(scales.values().reshape(shape[0], -1), np.zeros((), np.int32), block)


def _has_zero_points(
    context: structs.Context, blockwise: structs.BlockwiseQuantization, shape: Shape
) -> bool:
    """Returns whether a blockwise quantization has zero points that are not all zero.

    The CPU ignores this field, and some quantizers leave it at 0, the index of an unrelated tensor.
    """
    if not 0 <= blockwise.zero_point < context.tensors_size:
        return False
    holder = context.tensors[blockwise.zero_point]
    is_constant = holder.allocation_type == structs.READ_ONLY_ALLOCATION and holder.data
    is_per_block = structs.read_ints(holder.dims) == (shape[0], shape[1] // blockwise.blocksize)
    if not (is_constant and is_per_block and "int" in type_name(holder)):
        return False
    return any(structs.memory(holder.data, holder.bytes))
