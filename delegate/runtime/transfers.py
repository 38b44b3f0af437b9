"""Moving flat tensors between the interpreter's memory and textures."""

import ctypes
from collections.abc import Sequence

import numpy as np

from tflite_gl.errors import GLError
from tflite_gl.gl import enums
from tflite_gl.gl.context import Context
from tflite_gl.gl.objects import Buffer, Call, Framebuffer, Texture, replay
from tflite_gl.kernels import layout
from tflite_gl.kernels.logical.tensor import Array, Tensor


class Upload:
    """Goes through a copy of whole lines, because a tensor's own memory may end within one."""

    def __init__(self, tensor: Tensor, texture: Texture, texture_size: int) -> None:
        box = layout.extent_of(tensor, texture_size)
        staging = np.zeros(box.texels * texture.format.texel_bytes, np.uint8)
        self._elements = staging.view(tensor.dtype)[: tensor.size]
        self._calls = texture.write_calls(box, staging)

    def send(self, elements: Array) -> None:
        self._elements[:] = elements
        replay(self._calls)


class ReadBack:
    """Copies any number of textures into one buffer, so that there is one wait for them all."""

    def __init__(
        self, context: Context, sources: Sequence[tuple[Tensor, Texture]], texture_size: int
    ) -> None:
        self._gl = gl = context.gl
        self._framebuffers: list[Framebuffer] = []
        self._spans: list[tuple[int, Tensor]] = []
        self._calls: list[Call] = []
        size = 0
        for tensor, texture in sources:
            self._spans.append((size, tensor))
            box, stored = layout.extent_of(tensor, texture_size), texture.format
            for layer in range(max(box.layers, 1)):
                self._framebuffers.append(Framebuffer(context, texture, layer))
                pixels = (0, 0, box.width, box.height, stored.format, stored.pixel_type, size)
                self._calls += [self._framebuffers[-1].bind_call(), (gl.ReadPixels, pixels)]
                size += box.width * box.height * stored.texel_bytes
        self._buffer = Buffer(context, enums.PIXEL_PACK_BUFFER, size)
        self._memory = ctypes.c_char * size

    def receive(self, destinations: Sequence[Array]) -> None:
        """Fills one array for each source. Nothing is written if anything went wrong."""
        gl, target = self._gl, enums.PIXEL_PACK_BUFFER
        gl.BindBuffer(target, self._buffer.name)
        replay(self._calls)
        address = gl.MapBufferRange(target, 0, self._buffer.bytes, enums.MAP_READ_BIT)
        try:
            gl.check("running the model")
            if not address:
                raise GLError("the driver could not map the results")
            mapped = memoryview(self._memory.from_address(address))
            for (offset, tensor), destination in zip(self._spans, destinations, strict=True):
                # As unsigned integers, widened values narrow again by plain truncation.
                words = np.frombuffer(mapped, f"u{tensor.dtype.itemsize}", tensor.size, offset)
                np.copyto(destination.view(f"u{destination.itemsize}"), words, casting="unsafe")
        finally:
            intact = address and gl.UnmapBuffer(target)
        if not intact:
            raise GLError("the driver lost the results while they were read")
