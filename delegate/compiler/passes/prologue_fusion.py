"""Fuses the op that computes a GEMV's input vector, such as a norm, into the GEMV as a prologue.

Each work group repeats the prologue, which costs a GPU less than a dispatch and its barrier.
"""

from dataclasses import replace

from tflite_gl.compiler.passes.budget import fits_one_shader
from tflite_gl.graph.statements import Graph, Statement
from tflite_gl.kernels.gemm import geometry_of
from tflite_gl.kernels.logical.attention import AttentionJoin
from tflite_gl.kernels.logical.expression import trip_count
from tflite_gl.kernels.logical.normalization import Normalization
from tflite_gl.kernels.logical.operations import Elementwise, Gemm
from tflite_gl.kernels.logical.prologue import GemvWithPrologue
from tflite_gl.kernels.target import Target

# The row stays in shared memory, beside the totals of the reductions.
_MAX_SOURCE_SLICES, _MAX_TOTALS = 640, 2
# Up to 512 work groups repeat a prologue. With more, a dispatch of its own costs less.
_MAX_OUTPUT_SLICES = 2048
# A join of more parts would fetch more bytes in each work group than the GEMV's weights have.
_MAX_JOINED_PARTS = 2


def fuse_prologues(graph: Graph, target: Target) -> None:
    if target.family.has_slow_barriers:
        return
    fusable = graph.fusable_producers()
    for statement in graph.statements:
        gemv = statement.operation
        if not isinstance(gemv, Gemm) or not _is_small_gemv(gemv):
            continue
        producer = fusable.get(gemv.source)
        prologue = _as_prologue(producer) if producer else None
        if producer is None or prologue is None:
            continue
        both = replace(statement, operation=GemvWithPrologue(gemv, prologue, producer.epilogue))
        if gemv.source not in both.inputs and fits_one_shader(both):
            statement.fuse(both.operation)


def _is_small_gemv(gemm: Gemm) -> bool:
    source = gemm.source
    is_row = source.rows == 1 and source.slices <= _MAX_SOURCE_SLICES
    is_matmul = geometry_of(gemm).window is None and gemm.weights is not source
    return is_row and is_matmul and gemm.weights.slices <= _MAX_OUTPUT_SLICES


def _as_prologue(statement: Statement) -> Normalization | AttentionJoin | None:
    operation = statement.operation
    if any(map(trip_count, (*operation.expressions, statement.epilogue))):
        return None
    if isinstance(operation, Elementwise) and not statement.copied:
        return Normalization((), operation.expression, (1, statement.output.size))
    if type(operation) is Normalization and operation.totals <= _MAX_TOTALS:
        is_narrow = all(each.name.dtype.itemsize <= 4 for each in operation.statistics)
        return operation if operation.result().rows == 1 and is_narrow else None
    if isinstance(operation, AttentionJoin) and operation.parts <= _MAX_JOINED_PARTS:
        return operation
    return None
