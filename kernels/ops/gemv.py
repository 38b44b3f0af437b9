"""A product with few rows, in one dispatch. Its time is that of reading the weights."""

from tflite_gl.kernels.codegen.dispatch import Destination, Dispatch
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.codegen.reduction import SHARED_BYTES_PER_THREAD, threads_per_result
from tflite_gl.kernels.gemm import geometry_of, start_gemm
from tflite_gl.kernels.logical.operations import Gemm
from tflite_gl.kernels.logical.tensor import ceil_div
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.target import MAX_STEPS, Target

_MAX_ROWS = 3
# So many neighbouring outputs make a whole cache line of weights.
_SLICES_IN_GROUP = 4
_LARGEST_GROUP = 128
_STEP_DEPTH_OF_BLOCKS, _STEP_DEPTH_OF_NARROW_WEIGHTS = 32, 8


class GemvKernel(Kernel[Gemm]):
    name = "gemv"
    computes = Gemm
    tunables = ("group_size", "weight_storage", "busy_invocations")

    def applies(self, operation: Gemm, target: Target) -> bool:
        return geometry_of(operation).window is None and operation.source.slices <= MAX_STEPS

    def pays(self, operation: Gemm, target: Target) -> bool:
        return geometry_of(operation).pixels <= _MAX_ROWS

    def lower(self, operation: Gemm, destination: Destination) -> list[Dispatch]:
        target, geometry, slices = (
            destination.target,
            geometry_of(operation),
            operation.weights.slices,
        )
        rows, family = geometry.groups * geometry.pixels, target.family
        depth = _step_depth(operation, target)
        launch, steps, variant = start_gemm(self.name, operation, destination, depth)
        launch.uniforms(by_pixels=Divisor(geometry.pixels, rows))
        max_threads = min(2 * target.group_size, _LARGEST_GROUP) // _SLICES_IN_GROUP
        threads = min(threads_per_result(target, steps, rows * slices), max_threads)
        threads, tile = (1, 2) if family.has_slow_barriers else (threads, 1)
        return launch.over(
            (ceil_div(slices, tile), threads, rows),
            work=4 * variant["weights"].step_depth * tile * ceil_div(steps, threads),
            work_group=(_SLICES_IN_GROUP, threads, 1) if threads > 1 else None,
            shared_bytes=_SLICES_IN_GROUP * threads * SHARED_BYTES_PER_THREAD,
            wide=True,
            tile_slices=tile,
            threads=threads,
            **variant,
        )


def _step_depth(product: Gemm, target: Target) -> int:
    """llvmpipe gains by fetching a block's scale once. A GPU has registers for one word of int4."""
    if not target.family.has_register_pressure:
        return _STEP_DEPTH_OF_BLOCKS if product.block_scales else 4
    constant = product.weights.constant
    return _STEP_DEPTH_OF_NARROW_WEIGHTS if constant and constant.narrow_bits else 4
