"""Computes a group or instance normalization in one dispatch."""

import math

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.codegen.reduction import SHARED_BYTES_PER_THREAD
from tflite_gl.kernels.logical.normalization import GroupNormalization
from tflite_gl.kernels.logical.tensor import ceil_div
from tflite_gl.kernels.ops.kernel import Kernel
from tflite_gl.kernels.ops.normalization import define_normalization, work_of_slice
from tflite_gl.kernels.target import Limits


class GroupNormalizationKernel(Kernel[GroupNormalization]):
    name = "group_normalization"
    computes = GroupNormalization

    def lower(self, operation: GroupNormalization, destination: Destination) -> list[Dispatch]:
        (images, pixels, _), bundle = operation.shape, operation.bundle_slices
        launch = Launch(self.name, destination)
        statistics = define_normalization(launch, operation)
        launch.uniforms(
            pixels=pixels, group_channels=operation.group_channels, bundle_slices=bundle
        )
        # There are few bundles, so each gets as many threads as its pixels can keep busy.
        threads = min(2 ** (pixels - 1).bit_length(), Limits().group_size)
        group = (threads, max(destination.target.group_size // threads, 1), 1)
        return launch.over(
            (threads, ceil_div(destination.result.slices, bundle), images),
            work=work_of_slice(operation) * bundle * ceil_div(pixels, threads),
            work_group=group,
            shared_bytes=operation.totals * math.prod(group) * SHARED_BYTES_PER_THREAD,
            statistics=statistics,
            threads=threads,
            bundle_groups=4 * bundle // operation.group_channels,
        )
