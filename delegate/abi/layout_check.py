"""Checks that the runtime's structs have the layout that structs.py declares."""

import ctypes
import math

from tflite_gl.abi import structs
from tflite_gl.errors import DelegateError

_LARGEST_ENUM = 64
_LARGEST_RANK = 1024
_SIZE_LIMIT = 2 ** (8 * ctypes.sizeof(ctypes.c_size_t))
_FLOAT32_IN_ARENA = structs.TYPE_NAMES.index("float32"), structs.ARENA_ALLOCATION


def check_layout(context: structs.Context) -> None:
    """Raises if the struct layout is unknown. It checks scalars before following any pointer."""
    functions = (context.GetExecutionPlan, context.GetNodeAndRegistration, context.ResizeTensor)
    _expect(
        all(functions) and context.impl and context.tensors_size < 2**31,
        "TfLiteContext lacks its functions",
    )
    _expect(context.allow_fp32_relax_to_fp16 <= 1, "TfLiteContext has its flags at another offset")
    indices = range(context.tensors_size)
    for index in indices:
        _expect(
            _has_valid_scalars(context.tensors[index]),
            f"TfLiteTensor {index} is not where expected",
        )
    for index in indices:
        _expect(
            _has_valid_size(context.tensors[index]),
            f"TfLiteTensor {index} has its size at another offset",
        )


def check_node(
    context: structs.Context, node: structs.Node, registration: structs.Registration
) -> None:
    _expect(
        0 <= registration.builtin_code < 2**16, "TfLiteRegistration has its code at another offset"
    )
    for tensors in (node.inputs, node.outputs):
        _expect(_is_aligned(tensors), "TfLiteNode has its tensors at another offset")
        in_range = all(-1 <= index < context.tensors_size for index in structs.read_ints(tensors))
        _expect(in_range, "TfLiteNode names a tensor that does not exist")


def _has_valid_scalars(tensor: structs.Tensor) -> bool:
    enums = (tensor.type, tensor.allocation_type, tensor.quantization_type)
    return (
        all(0 <= value < _LARGEST_ENUM for value in enums)
        and max(tensor.data_is_stale, tensor.is_variable) <= 1
        and (tensor.buffer_handle == structs.NO_BUFFER_HANDLE or bool(tensor.delegate))
        and (not tensor.dims or _is_aligned(tensor.dims))
    )


def _has_valid_size(tensor: structs.Tensor) -> bool:
    if not tensor.dims:
        return True
    if not 0 <= ctypes.c_int.from_address(tensor.dims).value < _LARGEST_RANK:
        return False
    if (tensor.type, tensor.allocation_type) != _FLOAT32_IN_ARENA or not tensor.bytes:
        return True
    return bool(tensor.bytes == 4 * math.prod(structs.read_ints(tensor.dims)) % _SIZE_LIMIT)


def _is_aligned(address: int | None) -> bool:
    return address is not None and address >= 4096 and address % 4 == 0


def _expect(condition: object, finding: str) -> None:
    if not condition:
        raise DelegateError(
            f"this TensorFlow Lite runtime has a struct layout that tflite-gl does not know "
            f"({finding}). Use tflite-runtime 2.14, or upgrade tflite-gl"
        )
