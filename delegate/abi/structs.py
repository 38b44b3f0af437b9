"""Declares the parts of tflite/core/c/common.h that every supported runtime shares."""

import ctypes
import sys
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int, c_size_t, c_uint8, c_void_p

OK, ERROR = 0, 1
NO_BUFFER_HANDLE = -1
ALLOW_DYNAMIC_TENSORS = 1
CPU_BACKEND_CONTEXT = 3
READ_ONLY_ALLOCATION, ARENA_ALLOCATION, DYNAMIC_ALLOCATION = 1, 2, 4
AFFINE_QUANTIZATION, BLOCKWISE_QUANTIZATION = 1, 2

# TfLiteType, in the order of its codes.
TYPE_NAMES = (
    *("none", "float32", "int32", "uint8", "int64", "string", "bool", "int16", "complex64"),
    *("int8", "float16", "float64", "complex128", "uint64", "resource", "variant", "uint32"),
    *("uint16", "int4", "bfloat16", "int2", "uint4"),
)


class AffineQuantization(Structure):
    _fields_ = (("scale", c_void_p), ("zero_point", c_void_p), ("quantized_dimension", c_int))


class BlockwiseQuantization(Structure):
    _fields_ = (("scale", c_int), ("zero_point", c_int), ("blocksize", c_int))


class DimensionMetadata(Structure):
    _fields_ = (
        ("format", c_int),
        ("dense_size", c_int),
        ("array_segments", c_void_p),
        ("array_indices", c_void_p),
    )


class Sparsity(Structure):
    _fields_ = (
        ("traversal_order", c_void_p),
        ("block_map", c_void_p),
        ("dim_metadata", POINTER(DimensionMetadata)),
        ("dim_metadata_size", c_int),
    )


class Tensor(Structure):
    _fields_ = (
        ("type", c_int),
        ("data", c_void_p),
        ("dims", c_void_p),
        ("scale", ctypes.c_float),
        ("zero_point", c_int),
        ("allocation_type", c_int),
        ("bytes", c_size_t),
        ("allocation", c_void_p),
        ("name", c_char_p),
        ("delegate", c_void_p),
        ("buffer_handle", c_int),
        ("data_is_stale", c_uint8),
        ("is_variable", c_uint8),
        ("quantization_type", c_int),
        ("quantization_params", c_void_p),
        ("sparsity", POINTER(Sparsity)),
        ("dims_signature", c_void_p),
    )


class Node(Structure):
    _fields_ = (
        ("inputs", c_void_p),
        ("outputs", c_void_p),
        ("intermediates", c_void_p),
        ("temporaries", c_void_p),
        ("user_data", c_void_p),
        ("builtin_data", c_void_p),
        ("custom_initial_data", c_void_p),
        ("custom_initial_data_size", c_int),
        ("delegate", c_void_p),
    )


class Registration(Structure):
    _fields_ = (
        ("init", c_void_p),
        ("free", c_void_p),
        ("prepare", c_void_p),
        ("invoke", c_void_p),
        ("profiling_string", c_void_p),
        ("builtin_code", c_int),
        ("custom_name", c_char_p),
        ("version", c_int),
        ("registration_external", c_void_p),
        ("async_kernel", c_void_p),
        ("inplace_operator", ctypes.c_uint64),
        # Newer runtimes add fields to this struct, which is passed by value, so they must find
        # zeros here. On 32-bit platforms the next arguments follow it on the stack, so its size
        # must be exact.
        ("reserved", c_void_p * (9 if ctypes.sizeof(c_void_p) == 8 else 0)),
    )


class DelegateParams(Structure):
    _fields_ = (
        ("delegate", c_void_p),
        ("nodes_to_replace", c_void_p),
        ("input_tensors", c_void_p),
        ("output_tensors", c_void_p),
    )


class Context(Structure):
    _fields_ = (
        ("tensors_size", c_size_t),
        ("GetExecutionPlan", CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("tensors", POINTER(Tensor)),
        ("impl", c_void_p),
        ("ResizeTensor", CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)),
        ("ReportError", c_void_p),
        ("AddTensors", CFUNCTYPE(c_int, c_void_p, c_int, c_void_p)),
        ("GetNodeAndRegistration", CFUNCTYPE(c_int, c_void_p, c_int, c_void_p, c_void_p)),
        ("ReplaceNodeSubsets", CFUNCTYPE(c_int, c_void_p, Registration, c_void_p, c_void_p)),
        ("recommended_num_threads", c_int),
        ("GetExternalContext", CFUNCTYPE(c_void_p, c_void_p, c_int)),
        ("SetExternalContext", c_void_p),
        ("allow_fp32_relax_to_fp16", c_uint8),
        ("profiler", c_void_p),
        ("micro_only", c_void_p * 5),
        ("PreviewPartitioning", CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_void_p)),
        ("GetTensor", c_void_p),
        ("GetEvalTensor", c_void_p),
        ("GetModelMetadata", c_void_p),
        ("AcquireSubgraphContext", CFUNCTYPE(c_int, c_void_p, c_int, c_void_p)),
        ("ReleaseSubgraphContext", CFUNCTYPE(c_int, c_void_p, c_int)),
    )


PrepareDelegate = CFUNCTYPE(c_int, c_void_p, c_void_p)
FreeBufferHandle = CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)


class Delegate(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("Prepare", PrepareDelegate),
        ("CopyFromBufferHandle", c_void_p),
        ("CopyToBufferHandle", c_void_p),
        ("FreeBufferHandle", FreeBufferHandle),
        ("flags", ctypes.c_int64),
        ("reserved", c_void_p * 4),
    )


C_LIBRARY = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
_malloc = CFUNCTYPE(c_void_p, c_size_t)(("malloc", C_LIBRARY))
_WRITABLE = 0x200
_memory_view = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_ssize_t, c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


def memory(address: int, size: int) -> memoryview:
    """Returns a view of the runtime's memory, valid only until the runtime frees that memory."""
    view: memoryview = _memory_view(address, size, _WRITABLE)
    return view


def read_ints(address: int | None) -> tuple[int, ...]:
    """Returns a TfLiteIntArray's values."""
    if not address:
        return ()
    return tuple(memory(address + 4, 4 * c_int.from_address(address).value).cast("i"))


def read_floats(address: int | None) -> tuple[float, ...]:
    """Returns a TfLiteFloatArray's values."""
    if not address:
        return ()
    return tuple(memory(address + 4, 4 * c_int.from_address(address).value).cast("f"))


def int_array(values: tuple[int, ...]) -> "ctypes.Array[c_int]":
    """Returns a TfLiteIntArray that Python owns, and that the runtime must not free."""
    return (c_int * (len(values) + 1))(len(values), *values)


def copy_to_heap(value: "Structure | ctypes.Array[c_int]") -> int:
    """Copies a value into memory that the runtime may free, and returns its address."""
    address: int | None = _malloc(ctypes.sizeof(value))
    if not address:
        raise MemoryError
    ctypes.memmove(address, ctypes.byref(value), ctypes.sizeof(value))
    return address
