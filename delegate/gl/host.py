"""Runs jobs in the caller's own context, and restores its GL state after each one."""

import collections
import ctypes
import os
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

from tflite_gl.errors import GLError
from tflite_gl.gl import enums
from tflite_gl.gl.api import GL
from tflite_gl.gl.context import Context, Units
from tflite_gl.gl.native import host_interface
from tflite_gl.gl.objects import Command, replay

T = TypeVar("T")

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
_BUFFER_RANGES = {
    enums.UNIFORM_BUFFER: (enums.UNIFORM_BUFFER_START, enums.UNIFORM_BUFFER_SIZE),
    enums.SHADER_STORAGE_BUFFER: (
        enums.SHADER_STORAGE_BUFFER_START,
        enums.SHADER_STORAGE_BUFFER_SIZE,
    ),
}
_BUFFERS = {
    enums.UNIFORM_BUFFER: enums.UNIFORM_BUFFER_BINDING,
    enums.SHADER_STORAGE_BUFFER: enums.SHADER_STORAGE_BUFFER_BINDING,
    enums.PIXEL_PACK_BUFFER: enums.PIXEL_PACK_BUFFER_BINDING,
    enums.PIXEL_UNPACK_BUFFER: enums.PIXEL_UNPACK_BUFFER_BINDING,
}


class HostContext(Context):
    """The caller's context. Its jobs run on the calling thread, where it must be current."""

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
        self._undo: list[Command] = []
        """The commands that restore the caller's state. They are replayed in reverse."""
        # A later context can reuse this one's handle. Only this context recognizes the fence.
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
            self.gl.take_error()  # clear the caller's errors, so that they are not taken for ours
            try:
                self._borrow_common_state()
                return job()
            finally:
                undo, self._undo = self._undo, []
                replay(undo[::-1])
                self._clean_up()

    def _is_current(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> bool:
        # `finalizing` is a default argument because globals may be gone while Python shuts down.
        if finalizing() or os.getpid() != self._process or self._current() != self._handle:
            return False
        return bool(self.gl.IsSync(self._marker))

    def _clean_up(self) -> None:
        while self._cleanups:
            self._cleanups.popleft()()

    def _borrow_common_state(self) -> None:
        """Saves the state that any job may change, and resets it to what jobs expect."""
        gl, undo = self.gl, self._undo
        framebuffer = gl.integer(enums.READ_FRAMEBUFFER_BINDING)
        undo.append((gl.BindFramebuffer, (enums.READ_FRAMEBUFFER, framebuffer)))
        undo.append((gl.UseProgram, (gl.integer(enums.CURRENT_PROGRAM),)))
        undo += [(gl.BindBuffer, (target, gl.integer(name))) for target, name in _BUFFERS.items()]
        gl.BindBuffer(enums.PIXEL_UNPACK_BUFFER, 0)
        for name, default in _PIXEL_STORE.items():
            if (value := gl.integer(name)) != default:
                undo.append((gl.PixelStorei, (name, value)))
                gl.PixelStorei(name, default)
        undo.append((gl.ActiveTexture, (gl.integer(enums.ACTIVE_TEXTURE),)))
        self._borrow_texture_unit(0)

    def borrow(self, units: Units) -> None:
        gl = self.gl
        for unit in range(1, units.samplers):
            self._borrow_texture_unit(unit)
        gl.ActiveTexture(enums.TEXTURE0)
        for unit in range(units.images):
            state = [gl.query(gl.GetIntegeri_v, name, unit) for name in _IMAGE_STATE]
            self._undo.append((gl.BindImageTexture, (unit, *state)))
        for index in range(units.storage_buffers):
            self._borrow_buffer(enums.SHADER_STORAGE_BUFFER, index)
        for index in range(units.uniform_blocks):
            self._borrow_buffer(enums.UNIFORM_BUFFER, index)

    def _borrow_texture_unit(self, unit: int) -> None:
        gl = self.gl
        gl.ActiveTexture(enums.TEXTURE0 + unit)
        self._undo += [
            (gl.BindTexture, (enums.TEXTURE_2D, gl.integer(enums.TEXTURE_BINDING_2D))),
            (gl.BindTexture, (enums.TEXTURE_2D_ARRAY, gl.integer(enums.TEXTURE_BINDING_2D_ARRAY))),
            (gl.BindSampler, (unit, gl.integer(enums.SAMPLER_BINDING))),
            (gl.ActiveTexture, (enums.TEXTURE0 + unit,)),
        ]
        gl.BindSampler(unit, self._sampler)

    def _borrow_buffer(self, target: int, index: int) -> None:
        gl, span = self.gl, (ctypes.c_int64(), ctypes.c_int64())
        buffer = gl.query(gl.GetIntegeri_v, _BUFFERS[target], index)
        for name, number in zip(_BUFFER_RANGES[target], span, strict=True):
            gl.GetInteger64i_v(name, index, ctypes.byref(number))
        start, size = (number.value for number in span)
        if size > 0:
            self._undo.append((gl.BindBufferRange, (target, index, buffer, start, size)))
        else:
            self._undo.append((gl.BindBufferBase, (target, index, buffer)))
