"""Lists the kernels in the order in which they are considered. Each has a file of its own."""

from typing import Any

from tflite_gl.kernels.ops.attention import AttentionKernel
from tflite_gl.kernels.ops.attention_join import AttentionJoinKernel
from tflite_gl.kernels.ops.attention_unrolled import UnrolledAttentionKernel
from tflite_gl.kernels.ops.convolution import ConvolutionKernel
from tflite_gl.kernels.ops.copy import CopyKernel
from tflite_gl.kernels.ops.depthwise import DepthwiseKernel
from tflite_gl.kernels.ops.depthwise_packed import PackedDepthwiseKernel
from tflite_gl.kernels.ops.depthwise_rolling import RollingDepthwiseKernel
from tflite_gl.kernels.ops.elementwise import ElementwiseKernel
from tflite_gl.kernels.ops.embedding import EmbeddingKernel
from tflite_gl.kernels.ops.fourier import FourierKernel
from tflite_gl.kernels.ops.gather import GatherKernel
from tflite_gl.kernels.ops.gemv import GemvKernel, GemvWithPrologueKernel
from tflite_gl.kernels.ops.group_normalization import GroupNormalizationKernel
from tflite_gl.kernels.ops.image_to_tensor import ImageToTensorKernel
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.ops.merge import MergeKernel
from tflite_gl.kernels.ops.normalization import NormalizationKernel
from tflite_gl.kernels.ops.pool import PoolKernel
from tflite_gl.kernels.ops.recurrence import RecurrenceKernel
from tflite_gl.kernels.ops.reduce import ReduceKernel
from tflite_gl.kernels.ops.resize import ResizeKernel
from tflite_gl.kernels.ops.separable import SeparableKernel
from tflite_gl.kernels.ops.update import UpdateKernel
from tflite_gl.kernels.ops.winograd import WinogradKernel

# For each operation, specialized kernels come first, and the last one always applies.
KERNELS: tuple[Kernel[Any], ...] = (
    CopyKernel(),
    ElementwiseKernel(),
    WinogradKernel(),
    GemvKernel(),
    GemvWithPrologueKernel(),
    ConvolutionKernel(),
    PackedDepthwiseKernel(),
    RollingDepthwiseKernel(),
    DepthwiseKernel(),
    SeparableKernel(),
    UnrolledAttentionKernel(),
    AttentionKernel(),
    AttentionJoinKernel(),
    GroupNormalizationKernel(),
    NormalizationKernel(),
    ReduceKernel(),
    PoolKernel(),
    ResizeKernel(),
    ImageToTensorKernel(),
    EmbeddingKernel(),
    GatherKernel(),
    FourierKernel(),
    UpdateKernel(),
    MergeKernel(),
    RecurrenceKernel(),
)
