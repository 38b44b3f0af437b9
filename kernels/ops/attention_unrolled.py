"""Computes attention with each query held entirely in one thread's registers.

This suits devices with slow shared memory.
"""

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination
from tflite_gl.kernels.logical.attention import Attention
from tflite_gl.kernels.logical.tensor import ceil_div
from tflite_gl.kernels.ops.attention import start_attention
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.target import MAX_STEPS, Target

# This limits (key depth + value depth) × queries. More would take too long to compile.
_MAX_UNROLLED = 512


class UnrolledAttentionKernel(Kernel[Attention]):
    name = "attention_unrolled"
    computes = Attention

    def applies(self, operation: Attention, target: Target) -> bool:
        return not target.family.has_register_pressure and operation.parts == 1

    def lower(self, operation: Attention, destination: Destination) -> list[Dispatch]:
        depths = operation.keys.depth + operation.values.depth
        tuning = destination.target.tuning
        # A decoder has few queries. They get an invocation each, and that shader compiles sooner.
        spare = max(destination.result.rows // tuning.busy_invocations, 1)
        queries = min(tuning.attention_queries, _MAX_UNROLLED // depths, operation.rows, spare)
        launch, variant = start_attention(self.name, operation, destination, queries)
        grid = (ceil_div(operation.rows, queries), 1, operation.starts.rows)
        # Taking one key at a time needs a quarter of the code, but each trip rewrites all the sums.
        # With more blocks than MAX_STEPS, the trip count would pass llvmpipe's cap.
        by_key = queries == 1 and operation.key_count <= 4 * MAX_STEPS
        work = queries * depths * operation.key_count
        return launch.over(grid, work=work, by_key=by_key, mask_unroll=1, **variant)
