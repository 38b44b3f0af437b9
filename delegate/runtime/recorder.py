"""Writes dispatches down as GL calls, without needless binds and with the barriers they need."""

import ctypes
from collections.abc import Hashable
from typing import Any, NamedTuple

from tflite_gl.gl import enums
from tflite_gl.gl.api import GL, Function
from tflite_gl.gl.objects import Buffer, Call, Texture
from tflite_gl.gl.program import Program
from tflite_gl.kernels.codegen.bindings import Access

_SHADER_ACCESS = enums.TEXTURE_FETCH_BARRIER_BIT | enums.SHADER_IMAGE_ACCESS_BARRIER_BIT
# After a run come read-backs, then the uploads and shaders of any plan.
_ANY_ACCESS = (
    _SHADER_ACCESS
    | enums.FRAMEBUFFER_BARRIER_BIT
    | enums.PIXEL_BUFFER_BARRIER_BIT
    | enums.TEXTURE_UPDATE_BARRIER_BIT
)


class CallersTexture:
    """A 2-D texture whose name is filled in before each run."""

    target = enums.TEXTURE_2D

    def __init__(self) -> None:
        self.name = ctypes.c_uint()


class Input(NamedTuple):
    storage: Texture | Buffer | CallersTexture
    access: Access
    unit: int


class Recorder:
    """It assumes nothing of the context's state at the start, since plans share the context."""

    def __init__(self, gl: GL, flush_work: int) -> None:
        self._gl, self._flush_work = gl, flush_work
        self._calls: list[Call] = []
        self._state: dict[Hashable, tuple[Any, ...]] = {}
        # Since the last barrier, and since the last flush.
        self._read: set[object] = set()
        self._written: set[object] = set()
        self._work = 0

    def dispatch(
        self,
        program: Program,
        parameters: tuple[Buffer, int, int],
        inputs: list[Input],
        output: Texture,
        size: tuple[int, int],
    ) -> list[Call]:
        """The calls for one dispatch. `size` is its work groups and its work."""
        gl, (groups, work), self._calls = self._gl, size, []
        if self._work and self._work + work > self._flush_work:
            # A watchdog times all that is submitted together.
            self._calls.append((gl.Flush, ()))
            self._work = 0
        self._work += work
        self._order({each.storage for each in inputs}, output)
        self._set("program", gl.UseProgram, program.name)
        block, offset, length = parameters
        span = ctypes.c_ssize_t(offset), ctypes.c_ssize_t(length)
        self._calls.append((gl.BindBufferRange, (enums.UNIFORM_BUFFER, 0, block.name, *span)))
        for each in inputs:
            self._bind(*each)
        self._bind_image(0, output, enums.WRITE_ONLY)
        self._calls.append((gl.DispatchCompute, (int(groups), 1, 1)))
        return self._calls

    def finish(self) -> list[Call]:
        gl = self._gl
        return [(gl.ActiveTexture, (enums.TEXTURE0,)), (gl.MemoryBarrier, (_ANY_ACCESS,))]

    def _order(self, read: set[Any], written: Texture) -> None:
        """A reused texture needs a barrier before it is overwritten, as well as before a read."""
        if read & self._written or written in self._read or written in self._written:
            self._calls.append((self._gl.MemoryBarrier, (_SHADER_ACCESS,)))
            self._read, self._written = set(), set()
        self._read |= read
        self._written.add(written)

    def _bind(self, storage: Texture | Buffer | CallersTexture, access: Access, unit: int) -> None:
        gl = self._gl
        if isinstance(storage, Buffer):
            self._set(("block", unit), gl.BindBufferBase, enums.UNIFORM_BUFFER, unit, storage.name)
        elif isinstance(storage, Texture) and access == "image":
            self._bind_image(unit, storage, enums.READ_ONLY)
        elif self._state.get(("sampler", unit)) != (storage.target, storage.name):
            self._set("active", gl.ActiveTexture, enums.TEXTURE0 + unit)
            self._set(("sampler", unit), gl.BindTexture, storage.target, storage.name)

    def _bind_image(self, unit: int, texture: Texture, access: int) -> None:
        layered, stored = texture.extent.layers > 0, int(texture.format.internal_format)
        arguments = unit, texture.name, 0, layered, 0, access, stored
        self._set(("image", unit), self._gl.BindImageTexture, *arguments)

    def _set(self, what: Hashable, function: Function, *arguments: Any) -> None:
        if self._state.get(what) != arguments:
            self._state[what] = arguments
            self._calls.append((function, arguments))
