"""Detects dispatches that a driver killed silently, as Mali and Raspberry Pi drivers can."""

import ctypes

from tflite_gl.errors import GLError
from tflite_gl.gl import enums
from tflite_gl.gl.context import Context
from tflite_gl.gl.objects import Buffer
from tflite_gl.kernels.codegen.accessors import COUNTER_UNIT

_TARGET, _BYTES = enums.SHADER_STORAGE_BUFFER, 4


class DispatchCounter:
    """A counter on the GPU, which the last work group of each dispatch increments as it ends."""

    def __init__(self, context: Context) -> None:
        self._gl, self._buffer = context.gl, Buffer(context, _TARGET, enums.STREAM_READ, _BYTES)

    def start(self) -> None:
        self._gl.BindBufferBase(_TARGET, COUNTER_UNIT, self._buffer.name)
        self._gl.BufferSubData(_TARGET, 0, _BYTES, bytes(_BYTES))

    def require(self, dispatches: int) -> None:
        """Raises unless this many dispatches have finished. It waits for the GPU if need be."""
        finished = ctypes.c_uint32.from_address(self._buffer.map(enums.MAP_READ_BIT)).value
        self._buffer.unmap()
        if finished != dispatches:
            raise GLError(
                f"the GPU did not finish the run ({finished} of {dispatches} dispatches): "
                "its driver has probably reset it"
            )
