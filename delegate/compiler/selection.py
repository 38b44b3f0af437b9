"""Chooses the kernel for each operation, and the tuning that it runs with."""

from typing import Any

from tflite_gl.compiler.schedule import Selection
from tflite_gl.kernels.logical.operations import Convolution, Depthwise, Gemm, Operation
from tflite_gl.kernels.logical.prologue import GemvWithPrologue
from tflite_gl.kernels.ops import KERNELS
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.target import Target

# Tuning files name groups of layers by these words. Each number is a class's most rows.
_ROW_CLASSES = {"a few rows": 3, "dozens of rows": 127, "hundreds of rows": 2047}


def select_kernel(operation: Operation, target: Target) -> tuple[Kernel[Any], Selection]:
    """Returns the kernel that the tuning names, or else the first one that suits the operation."""
    group = _layer_group(operation)
    target = target.for_layers(group)
    candidates = tuple(
        kernel
        for kernel in KERNELS
        if isinstance(operation, kernel.computes) and kernel.applies(operation, target)
    )
    named = [kernel for kernel in candidates if kernel.name == target.tuning.kernel]
    kernel = named[0] if named else next(k for k in candidates if k.pays(operation, target))
    names = tuple(each.name for each in candidates)
    return kernel, Selection(kernel.name, kernel.tunables, target, group, names)


def _layer_group(operation: Operation) -> str:
    """Returns the name of the group of layers that share one tuning with this operation."""
    operation = operation.gemv if isinstance(operation, GemvWithPrologue) else operation
    kind = type(operation).__name__
    if not isinstance(operation, Gemm | Depthwise):
        return kind
    if isinstance(operation, Convolution | Depthwise):
        kind += " " + "x".join(map(str, operation.window.size))
    rows = operation.result().rows
    size = next((name for name, most in _ROW_CLASSES.items() if rows <= most), "thousands of rows")
    return f"{kind}, {operation.source.dtype} by {operation.weights.dtype}, {size}"
