"""The caller's own context, borrowed for the length of a job and left as it was."""

import collections
import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from tflite_gl.errors import GLError
from tflite_gl.gl import enums
from tflite_gl.gl.api import GL
from tflite_gl.gl.context import Context
from tflite_gl.gl.device import MOST_IMAGES, MOST_SAMPLERS
from tflite_gl.gl.native import host_interface

T = TypeVar("T")

# The most that a dispatch binds.
_UNIFORM_BLOCKS = 2
_PIXEL_STORE = {
    enums.PACK_ALIGNMENT: 4,
    enums.PACK_ROW_LENGTH: 0,
    enums.PACK_SKIP_ROWS: 0,
    enums.PACK_SKIP_PIXELS: 0,
    enums.UNPACK_ALIGNMENT: 4,
    enums.UNPACK_ROW_LENGTH: 0,
    enums.UNPACK_IMAGE_HEIGHT: 0,
    enums.UNPACK_SKIP_ROWS: 0,
    enums.UNPACK_SKIP_PIXELS: 0,
    enums.UNPACK_SKIP_IMAGES: 0,
}
_IMAGE_STATE = (
    enums.IMAGE_BINDING_NAME,
    enums.IMAGE_BINDING_LEVEL,
    enums.IMAGE_BINDING_LAYERED,
    enums.IMAGE_BINDING_LAYER,
    enums.IMAGE_BINDING_ACCESS,
    enums.IMAGE_BINDING_FORMAT,
)
_BUFFERS = {
    enums.UNIFORM_BUFFER: enums.UNIFORM_BUFFER_BINDING,
    enums.PIXEL_PACK_BUFFER: enums.PIXEL_PACK_BUFFER_BINDING,
    enums.PIXEL_UNPACK_BUFFER: enums.PIXEL_UNPACK_BUFFER_BINDING,
}


class HostContext(Context):
    """Jobs run on the calling thread, where the context must be current."""

    kind = "current"

    def __init__(self) -> None:
        super().__init__()
        interface = host_interface()
        self._current = interface.current_context
        self._handle = self._current()
        if not self._handle:
            raise GLError("no OpenGL context is current on this thread")
        self.gl = gl = GL(interface.address_of)
        self._cleanups: collections.deque[Callable[[], object]] = collections.deque()
        self._running = threading.Lock()
        self._image_units = min(gl.integer(enums.MAX_IMAGE_UNITS), MOST_IMAGES)
        # A later context can get this one's handle, but it will not know this object.
        self._marker = gl.FenceSync(enums.SYNC_GPU_COMMANDS_COMPLETE, 0)
        # With this sampler, any texture is complete, whatever its own filters are.
        self._sampler = gl.query(gl.GenSamplers, 1)
        for parameter in (enums.TEXTURE_MIN_FILTER, enums.TEXTURE_MAG_FILTER):
            gl.SamplerParameteri(self._sampler, parameter, enums.NEAREST)

    def __del__(self) -> None:
        if hasattr(self, "_sampler") and self._is_current():
            self.gl.DeleteSamplers(1, ctypes.byref(ctypes.c_uint(self._sampler)))
            self.gl.DeleteSync(self._marker)

    def later(self, cleanup: Callable[[], object]) -> None:
        self._cleanups.append(cleanup)
        if not self._running.locked() and self._is_current():
            self._clean_up()

    def _run(self, job: Callable[[], T]) -> T:
        if not self._is_current():
            raise GLError(
                "with context='current', the OpenGL context in which the delegate was created "
                "must be current on the thread that uses the interpreter"
            )
        with self._running:
            self.gl.take_error()  # the host's own, which must not be taken for ours
            restore = self._save_state()
            try:
                self._set_defaults()
                return job()
            finally:
                for call in restore:
                    call()
                self._clean_up()

    def _is_current(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> bool:
        # Bound early: while Python shuts down, this module's globals may be gone.
        if finalizing() or os.getpid() != self._process or self._current() != self._handle:
            return False
        return bool(self.gl.IsSync(self._marker))

    def _clean_up(self) -> None:
        while self._cleanups:
            self._cleanups.popleft()()

    def _set_defaults(self) -> None:
        gl = self.gl
        gl.ActiveTexture(enums.TEXTURE0)
        gl.BindBuffer(enums.PIXEL_UNPACK_BUFFER, 0)
        for name, value in _PIXEL_STORE.items():
            gl.PixelStorei(name, value)
        for unit in range(MOST_SAMPLERS):
            gl.BindSampler(unit, self._sampler)

    def _save_state(self) -> list[Callable[[], object]]:
        """The calls that put back everything that a job may change."""
        gl, active = self.gl, self.gl.integer(enums.ACTIVE_TEXTURE)
        calls: list[Callable[[], object]] = []
        for unit in range(MOST_SAMPLERS):
            gl.ActiveTexture(enums.TEXTURE0 + unit)
            layered = gl.integer(enums.TEXTURE_BINDING_2D_ARRAY)
            calls += [
                partial(gl.ActiveTexture, enums.TEXTURE0 + unit),
                partial(gl.BindTexture, enums.TEXTURE_2D, gl.integer(enums.TEXTURE_BINDING_2D)),
                partial(gl.BindTexture, enums.TEXTURE_2D_ARRAY, layered),
                partial(gl.BindSampler, unit, gl.integer(enums.SAMPLER_BINDING)),
            ]
        for unit in range(self._image_units):
            state = [gl.query(gl.GetIntegeri_v, name, unit) for name in _IMAGE_STATE]
            calls.append(partial(gl.BindImageTexture, unit, *state))
        calls += [self._save_uniform_block(index) for index in range(_UNIFORM_BLOCKS)]
        calls += [partial(gl.BindBuffer, at, gl.integer(name)) for at, name in _BUFFERS.items()]
        calls += [partial(gl.PixelStorei, name, gl.integer(name)) for name in _PIXEL_STORE]
        framebuffer = gl.integer(enums.READ_FRAMEBUFFER_BINDING)
        return [
            *calls,
            partial(gl.BindFramebuffer, enums.READ_FRAMEBUFFER, framebuffer),
            partial(gl.UseProgram, gl.integer(enums.CURRENT_PROGRAM)),
            partial(gl.ActiveTexture, active),
        ]

    def _save_uniform_block(self, index: int) -> Callable[[], object]:
        gl, start, size = self.gl, ctypes.c_int64(), ctypes.c_int64()
        buffer = gl.query(gl.GetIntegeri_v, enums.UNIFORM_BUFFER_BINDING, index)
        gl.GetInteger64i_v(enums.UNIFORM_BUFFER_START, index, ctypes.byref(start))
        gl.GetInteger64i_v(enums.UNIFORM_BUFFER_SIZE, index, ctypes.byref(size))
        if size.value > 0:
            place = ctypes.c_ssize_t(start.value), ctypes.c_ssize_t(size.value)
            return partial(gl.BindBufferRange, enums.UNIFORM_BUFFER, index, buffer, *place)
        return partial(gl.BindBufferBase, enums.UNIFORM_BUFFER, index, buffer)
