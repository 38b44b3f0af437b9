"""Records dispatches as GL commands, with the barriers that they need and no needless binds."""

from collections.abc import Hashable, Sequence
from typing import Any

from tflite_gl.gl import enums
from tflite_gl.gl.api import GL, Function
from tflite_gl.gl.objects import Buffer, BufferRegion, Command, LateTexture, Texture
from tflite_gl.gl.program import Program
from tflite_gl.kernels.codegen.accessors import Access, Binding
from tflite_gl.kernels.codegen.dispatch import Dispatch
from tflite_gl.kernels.families import Family

_SHADER_ACCESS = enums.TEXTURE_FETCH_BARRIER_BIT | enums.SHADER_IMAGE_ACCESS_BARRIER_BIT
# A run may be followed by read-backs, and by the uploads and shaders of any plan.
_ANY_ACCESS = (
    _SHADER_ACCESS
    | enums.FRAMEBUFFER_BARRIER_BIT
    | enums.PIXEL_BUFFER_BARRIER_BIT
    | enums.TEXTURE_UPDATE_BARRIER_BIT
    | enums.BUFFER_UPDATE_BARRIER_BIT
    | enums.SHADER_STORAGE_BARRIER_BIT
)
_IMAGE_ACCESS = {Access.IMAGE: enums.READ_ONLY, Access.WRITTEN_IMAGE: enums.WRITE_ONLY}
_WRITING = (Access.WRITTEN_IMAGE, Access.WRITTEN_ARENA)
_VECTOR_BYTES = 16
# The GPU idles until the first flush, and each flush costs the host some time.
_FIRST_FLUSH, _FLUSH_INTERVAL = 8, 48

Bindable = Texture | Buffer | BufferRegion | LateTexture


class Recorder:
    """Records one plan's commands. It assumes no initial GL state, since plans share a context."""

    def __init__(self, gl: GL, family: Family) -> None:
        self._gl = gl
        self._flushes_early = not family.dispatches_block
        self._flush_work = 0 if family.flushes_each_dispatch else family.dispatch_work
        self._commands: list[Command] = []
        self._state: dict[Hashable, tuple[Any, ...]] = {}
        self._distinct: dict[Hashable, Command] = {}
        self._start_run()

    def _start_run(self) -> None:
        self._is_first, self._barrier_bits = True, _SHADER_ACCESS
        # These count since the last barrier, and since the last flush.
        self._read: set[Bindable] = set()
        self._written: set[Bindable] = set()
        self._work = 0
        self._until_flush = _FIRST_FLUSH

    def rewind(self) -> frozenset[Hashable]:
        """Starts recording a repeat run, which assumes that uniforms and samplers are still set.

        Returns the keys of the GL state on which the repeat run may depend.
        """
        self._start_run()
        touched = frozenset(what for what in self._state if _outlasts_a_run(what))
        # The name of a late texture, which is not a plain number, may change between runs.
        self._state = {
            what: arguments
            for what, arguments in self._state.items()
            if what in touched and all(isinstance(each, int | bytes) for each in arguments)
        }
        return touched

    def dispatch(
        self,
        dispatch: Dispatch,
        program: Program,
        uniforms: bytes,
        objects: Sequence[Bindable | None],
    ) -> list[Command]:
        """Returns the commands for one dispatch, given the object behind each of its bindings."""
        gl, self._commands = self._gl, []
        # A driver's watchdog times everything that is submitted in one flush.
        if not self._until_flush or (self._work and self._work + dispatch.work > self._flush_work):
            self._add(gl.Flush)
            self._work, self._until_flush = 0, _FLUSH_INTERVAL
        self._work += dispatch.work
        self._until_flush -= self._flushes_early
        pairs = zip(dispatch.bindings, objects, strict=True)
        bound = [(binding, each) for binding, each in pairs if each]
        written = {each for binding, each in bound if binding.access in _WRITING}
        if not dispatch.continues:
            self._order({each for _, each in bound} - written, written)
        if any(binding.access is Access.WRITTEN_ARENA for binding in dispatch.bindings):
            self._barrier_bits |= enums.SHADER_STORAGE_BARRIER_BIT
        self._set("program", gl.UseProgram, program.name)
        vectors = len(uniforms) // _VECTOR_BYTES
        self._set(("uniforms", program.name), gl.Uniform4iv, 0, vectors, uniforms)
        for binding, each in bound:
            self._bind(binding, each, program)
        self._add(gl.DispatchCompute, *map(int, dispatch.groups))
        return self._commands

    def finish(self) -> list[Command]:
        gl = self._gl
        return [(gl.ActiveTexture, (enums.TEXTURE0,)), (gl.MemoryBarrier, (_ANY_ACCESS,))]

    def _order(self, read: set[Bindable], written: set[Bindable]) -> None:
        """Adds a memory barrier if the next dispatch conflicts with an earlier read or write.

        The first dispatch always gets one, since the last run may have ended with a texture copy.
        """
        is_first, self._is_first = self._is_first, False
        if is_first or (read | written) & self._written or written & self._read:
            self._add(self._gl.MemoryBarrier, self._barrier_bits)
            self._read, self._written = set(), set()
        self._read |= read
        self._written |= written

    def _bind(self, binding: Binding, bound: Bindable, program: Program) -> None:
        gl, unit = self._gl, binding.unit
        unit += program.first_texture_unit if binding.access is Access.SAMPLER else 0
        unit += program.first_image_unit if binding.access in _IMAGE_ACCESS else 0
        if isinstance(bound, Buffer | BufferRegion):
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
            self._add(function, *arguments)

    def _add(self, function: Function, *arguments: Any) -> None:
        # Equal commands are one object, so that replaying them misses the CPU's cache less often.
        key = id(function), *(a if isinstance(a, int | bytes) else (id(a),) for a in arguments)
        self._commands.append(self._distinct.setdefault(key, (function, arguments)))


def _outlasts_a_run(what: Hashable) -> bool:
    """Returns whether a piece of GL state stays set until another plan changes it.

    Texture unit 0 does not, because uploads use it.
    """
    return isinstance(what, tuple) and what[0] in ("uniforms", "sampler") and what != ("sampler", 0)
