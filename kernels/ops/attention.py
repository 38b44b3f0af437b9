"""Computes flash attention, whose running softmax never stores the scores."""

import math
from typing import Any

import numpy as np

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.grids import Grid
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.codegen.types import glsl_type
from tflite_gl.kernels.codegen.unrolling import fetch_count, unroll_factor
from tflite_gl.kernels.logical.attention import Attention
from tflite_gl.kernels.logical.expression import Result
from tflite_gl.kernels.logical.tensor import FLOAT32, Tensor, ceil_div
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.target import Target

_MIN_THREADS, _MAX_THREADS = 16, 64
_TEXEL_BYTES = 16
_JOINED_TOTALS = 3
MIN_PART_KEYS = 16


def start_attention(
    kernel: str, operation: Attention, destination: Destination, queries: int
) -> tuple[Launch, dict[str, Any]]:
    """Returns a `Launch` set up for shaders/attention.glsl, and the template's variables."""
    keys, values = operation.keys, operation.values
    all_rows = operation.starts.rows * operation.rows
    launch = Launch(kernel, destination)
    launch.reads(keys=keys.tensor, values=values.tensor, starts=operation.starts)
    launch.uniforms(
        rows=operation.rows,
        key_count=operation.key_count,
        blocks=ceil_div(operation.key_count, 4),
        key_slices=keys.depth // 4,
        keys_step=keys.row_step,
        values_step=values.row_step,
        keys_zero_point=np.asarray(keys.zero_point, FLOAT32),
        values_zero_point=np.asarray(values.zero_point, FLOAT32),
        values_scale=np.asarray(values.scale, FLOAT32),
        beta=np.asarray(operation.beta, FLOAT32),
        interleaved_outer=Divisor(operation.interleaving[0], all_rows),
        interleaved_inner=Divisor(operation.interleaving[1], all_rows),
    )
    scores = Tensor((all_rows, operation.key_count), FLOAT32)
    launch.function("query", operation.queries, Tensor((all_rows, keys.depth), FLOAT32))
    launch.function("score", operation.scores, scores, Result(FLOAT32))
    if operation.mask:
        launch.function("mask", operation.mask, scores)
    variant = {
        "queries": queries,
        "key_slices": keys.depth // 4,
        "value_slices": values.depth // 4,
        "transposed": (keys.is_transposed, values.is_transposed),
        "layouts": tuple(
            (name, each.is_transposed, each.zero_point != 0, glsl_type(each.tensor.dtype))
            for name, each in (("keys", keys), ("values", values))
        ),
        "has_mask": operation.mask is not None,
    }
    return launch, variant


class AttentionKernel(Kernel[Attention]):
    """A flash attention kernel in which each work group handles a few queries.

    It needs few registers, whatever the head dimension.
    """

    name = "attention"
    computes = Attention
    tunables = ("group_size", "attention_queries")

    def lower(self, operation: Attention, destination: Destination) -> list[Dispatch]:
        target, keys, values = destination.target, operation.keys, operation.values
        queries = min(target.tuning.attention_queries, operation.rows)
        launch, variant = start_attention(self.name, operation, destination, queries)
        width = 1 << (values.depth // 4 - 1).bit_length()
        threads = max(min(target.group_size, _MAX_THREADS), _MIN_THREADS, width)
        shared_texels = queries * (keys.depth // 4 + threads) + _JOINED_TOTALS * threads
        heads, parts = operation.starts.rows, operation.parts
        launch.uniforms(parts=Divisor(parts, heads * parts), all_rows=heads * operation.rows)
        launch.constants(min_part_blocks=MIN_PART_KEYS // 4)
        keys_of_thread = ceil_div(operation.key_count, threads * parts)
        grid = (threads, ceil_div(operation.rows, queries), heads * parts)
        return launch.over(
            grid,
            work=2 * queries * (keys.depth + values.depth) * keys_of_thread,
            work_group=(threads, 1, 1),
            shared_bytes=shared_texels * _TEXEL_BYTES,
            threads=threads,
            width=width,
            is_split=parts > 1,
            **_unroll_factors(operation, target, grid, width, queries),
            **variant,
        )


def _unroll_factors(
    operation: Attention, target: Target, grid: Grid, width: int, queries: int
) -> dict[str, Any]:
    """Returns the unroll factors of the loops over the keys, the values and the mask.

    A grid that fills the GPU is not unrolled: it hides memory latency anyway, and gains from using
    fewer registers.
    """
    if operation.parts == 1 and 4 * math.prod(grid) > target.tuning.busy_invocations:
        return {"key_unroll": 1, "value_unroll": 1, "mask_unroll": 1}
    threads, blocks = grid[0], ceil_div(operation.key_count, 4)
    value_trips = ceil_div(min(ceil_div(blocks, operation.parts), threads), threads // width)
    mask_fetches = queries * fetch_count(operation.mask) if operation.mask else 0
    key_slices = operation.keys.depth // 4
    return {
        # The loop over the keys has no test for a trip past its end.
        "key_unroll": math.gcd(key_slices, unroll_factor(target, key_slices, 4)),
        "value_unroll": unroll_factor(target, value_trips, 4),
        "mask_unroll": unroll_factor(target, ceil_div(blocks, threads), mask_fetches),
    }
