"""Computes the fast Fourier transform in Stockham's passes, which need no reordering."""

import numpy as np

from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.codegen.launch import Destination, Launch
from tflite_gl.kernels.codegen.parameters import Divisor
from tflite_gl.kernels.logical.constants import literal
from tflite_gl.kernels.logical.operations import Fourier, roots_of_unity
from tflite_gl.kernels.logical.tensor import COMPLEX64, ceil_div
from tflite_gl.kernels.ops.kernel import Kernel


class FourierKernel(Kernel[Fourier]):
    name = "fourier"
    computes = Fourier

    def lower(self, operation: Fourier, destination: Destination) -> list[Dispatch]:
        source = operation.source
        batch, length, _ = source.shape
        powers = np.outer(np.arange(ceil_div(length, 4)), np.arange(4))
        twiddles = literal(roots_of_unity(powers, length).astype(COMPLEX64))
        dispatches: list[Dispatch] = []
        span = 1
        while span < length:
            # An odd power of two starts with one pass of radix 2.
            radix = 4 if (length // span).bit_length() % 2 else 2
            is_last = span * radix == length
            into = destination if is_last else destination.scratch(source.shape, COMPLEX64)
            launch = Launch(self.name, into).reads(source=source)
            if radix == 4:
                launch.reads(twiddles=twiddles).uniforms(twiddle_step=length // (4 * span))
            # Neighbouring invocations take neighbouring texels, on any device.
            count = length // radix * source.slices
            launch.uniforms(length=length, span=span, row_slices=Divisor(source.slices, count))
            dispatches += launch.over((count, 1, batch), work=64 * radix, radix=radix)
            source, span = into.output, span * radix
        return dispatches
