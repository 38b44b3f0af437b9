"""Writes dispatches down as GL commands, without needless binds and with the barriers they need."""

from collections.abc import Hashable, Sequence
from typing import Any

from tflite_gl.gl import enums
from tflite_gl.gl.api import GL, Function
from tflite_gl.gl.objects import Buffer, Command, LateTexture, Texture
from tflite_gl.gl.program import Program
from tflite_gl.kernels.codegen.accessors import Access, Binding
from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.families import Family

_SHADER_ACCESS = enums.TEXTURE_FETCH_BARRIER_BIT | enums.SHADER_IMAGE_ACCESS_BARRIER_BIT
# After a run come read-backs, then the uploads and shaders of any plan.
_ANY_ACCESS = (
    _SHADER_ACCESS
    | enums.FRAMEBUFFER_BARRIER_BIT
    | enums.PIXEL_BUFFER_BARRIER_BIT
    | enums.TEXTURE_UPDATE_BARRIER_BIT
    | enums.BUFFER_UPDATE_BARRIER_BIT
    | enums.SHADER_STORAGE_BARRIER_BIT
)
_IMAGE_ACCESS = {Access.IMAGE: enums.READ_ONLY, Access.WRITTEN_IMAGE: enums.WRITE_ONLY}
_VECTOR_BYTES = 16


# The GPU idles until the first flush, and each flush costs the host some time.
_FIRST_FLUSH, _FLUSH_INTERVAL = 8, 48

Bindable = Texture | Buffer | LateTexture


class Recorder:
    """It assumes nothing of the context's state at the start, since plans share the context."""

    def __init__(self, gl: GL, family: Family) -> None:
        self._gl = gl
        self._flushes_early, self._is_first = not family.dispatches_block, True
        self._flush_work = 0 if family.flushes_each_dispatch else family.dispatch_work
        self._commands: list[Command] = []
        self._state: dict[Hashable, tuple[Any, ...]] = {}
        # Since the last barrier, and since the last flush.
        self._read: set[Bindable] = set()
        self._written: set[Bindable] = set()
        self._work = 0
        self._until_flush = _FIRST_FLUSH

    def dispatch(
        self, dispatch: Dispatch, program: Program, objects: Sequence[Bindable | None]
    ) -> list[Command]:
        """The commands for one dispatch, given the object behind each of its bindings."""
        gl, self._commands = self._gl, []
        # A watchdog times all that is submitted together.
        if not self._until_flush or (self._work and self._work + dispatch.work > self._flush_work):
            self._commands.append((gl.Flush, ()))
            self._work, self._until_flush = 0, _FLUSH_INTERVAL
        self._work += dispatch.work
        self._until_flush -= self._flushes_early
        pairs = zip(dispatch.bindings, objects, strict=True)
        bound = [(binding, each) for binding, each in pairs if each]
        written = {each for binding, each in bound if binding.access is Access.WRITTEN_IMAGE}
        if not dispatch.continues:
            self._order({each for _, each in bound} - written, written)
        self._set("program", gl.UseProgram, program.name)
        vectors = len(dispatch.uniforms) // _VECTOR_BYTES
        self._set(("uniforms", program), gl.Uniform4iv, 0, vectors, dispatch.uniforms)
        for binding, each in bound:
            self._bind(binding, each, program)
        self._commands.append((gl.DispatchCompute, tuple(map(int, dispatch.groups))))
        return self._commands

    def finish(self) -> list[Command]:
        gl = self._gl
        return [(gl.ActiveTexture, (enums.TEXTURE0,)), (gl.MemoryBarrier, (_ANY_ACCESS,))]

    def _order(self, read: set[Bindable], written: set[Bindable]) -> None:
        """A texture needs a barrier before it is overwritten, as well as before it is read.

        So does the first dispatch: the run before may have ended by copying from its texture.
        """
        is_first, self._is_first = self._is_first, False
        if is_first or (read | written) & self._written or written & self._read:
            self._commands.append((self._gl.MemoryBarrier, (_SHADER_ACCESS,)))
            self._read, self._written = set(), set()
        self._read |= read
        self._written |= written

    def _bind(self, binding: Binding, bound: Bindable, program: Program) -> None:
        gl, unit = self._gl, binding.unit
        unit += program.first_texture_unit if binding.access is Access.SAMPLER else 0
        if isinstance(bound, Buffer):
            self._set((bound.target, unit), gl.BindBufferBase, bound.target, unit, bound.name)
        elif binding.access in _IMAGE_ACCESS:
            layered, stored = bound.extent.layers > 0, int(bound.format.internal_format)
            arguments = unit, bound.name, 0, layered, 0, _IMAGE_ACCESS[binding.access], stored
            self._set(("image", unit), gl.BindImageTexture, *arguments)
        elif self._state.get(("sampler", unit)) != (bound.target, bound.name):
            self._set("active", gl.ActiveTexture, enums.TEXTURE0 + unit)
            self._set(("sampler", unit), gl.BindTexture, bound.target, bound.name)

    def _set(self, what: Hashable, function: Function, *arguments: Any) -> None:
        if self._state.get(what) != arguments:
            self._state[what] = arguments
            self._commands.append((function, arguments))
