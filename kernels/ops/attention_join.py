"""Joins the parts of an attention that was split along its keys."""

import numpy as np

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.logical.attention import AttentionJoin
from tflite_gl.kernels.logical.tensor import FLOAT32
from tflite_gl.kernels.ops.kernel import Kernel


def define_join(launch: Launch, join: AttentionJoin) -> None:
    """All that shaders/attention_join.glsl needs."""
    parts, rows, _ = join.partials.shape
    launch.reads(partials=join.partials).uniforms(
        parts=parts,
        part_rows=rows,
        part_slices=join.result().slices,
        beta=np.asarray(join.beta, FLOAT32),
    )


class AttentionJoinKernel(Kernel[AttentionJoin]):
    name = "attention_join"
    computes = AttentionJoin

    def lower(self, operation: AttentionJoin, destination: Destination) -> list[Dispatch]:
        launch, result = Launch(self.name, destination), destination.result
        define_join(launch, operation)
        return launch.over((result.rows, result.slices, 1), work=64 * operation.partials.shape[0])
