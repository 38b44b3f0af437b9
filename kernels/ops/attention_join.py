"""Joins the parts of an attention that was split along its keys."""

from typing import Any

import numpy as np

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.codegen.unrolling import unroll_factor
from tflite_gl.kernels.logical.attention import AttentionJoin
from tflite_gl.kernels.logical.tensor import FLOAT32
from tflite_gl.kernels.ops.kernel import Kernel


def define_join(launch: Launch, join: AttentionJoin) -> dict[str, Any]:
    """Sets a launch up for shaders/attention_join.glsl, and returns the template's values."""
    parts, rows, _ = join.partials.shape
    launch.reads(partials=join.partials).uniforms(
        parts=parts,
        part_rows=rows,
        part_slices=join.result().slices,
        beta=np.asarray(join.beta, FLOAT32),
    )
    return {"join_unroll": unroll_factor(launch.target, parts, fetches_per_trip=2)}


class AttentionJoinKernel(Kernel[AttentionJoin]):
    name = "attention_join"
    computes = AttentionJoin

    def lower(self, operation: AttentionJoin, destination: Destination) -> list[Dispatch]:
        launch, result = Launch(self.name, destination), destination.result
        variant = define_join(launch, operation)
        return launch.over((result.rows, result.slices, 1), work=64 * operation.parts, **variant)
