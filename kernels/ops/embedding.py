"""Looks up rows of a table that is packed like the weights of a GEMM."""

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.logical.operations import Embedding
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.weights import read_weights


class EmbeddingKernel(Kernel[Embedding]):
    name = "embedding"
    computes = Embedding

    def lower(self, operation: Embedding, destination: Destination) -> list[Dispatch]:
        launch, result = Launch(self.name, destination), destination.result
        weights = read_weights(launch, operation.weights, operation.block_scales)
        launch.reads(indices=operation.indices).uniforms(last_row=operation.weights.channels - 1)
        return launch.over((result.rows, result.slices, 1), work=64, weights=weights, W="vec4")
