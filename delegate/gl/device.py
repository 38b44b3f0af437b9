"""Describes the GPU and the driver behind a context."""

import re
from collections.abc import Hashable

from tflite_gl.errors import GLError
from tflite_gl.gl import enums
from tflite_gl.gl.api import Function
from tflite_gl.gl.context import Context
from tflite_gl.gl.objects import Framebuffer, Texture
from tflite_gl.kernels.families import family_of
from tflite_gl.kernels.formats import texture_format
from tflite_gl.kernels.layout import Extent
from tflite_gl.kernels.target import Limits

_MAX_IMAGES, _MAX_SAMPLERS, _MAX_BLOCK_BYTES, _MAX_TEXELS = 8, 16, 65536, 2**26


class Device:
    """A context, with its driver's name, limits and extensions.

    Except for the constructor and `is_alive`, its methods must run inside a job of the context.
    """

    def __init__(self, context: Context) -> None:
        self.context, self.gl = context, context.gl
        self._occupants: dict[int, frozenset[Hashable]] = {}
        context.run(self._describe)

    def _describe(self) -> None:
        gl = self.gl
        self.vendor, self.renderer = gl.string(enums.VENDOR), gl.string(enums.RENDERER)
        self.version = gl.string(enums.VERSION)
        self.desktop = not self.version.startswith("OpenGL ES")
        number = tuple(int(part) for part in re.findall(r"\d+", self.version)[:2])
        if number < ((4, 3) if self.desktop else (3, 1)):
            raise GLError(f"{self.renderer} offers {self.version}, which has no compute shaders")
        self.family = family_of(self.vendor, self.renderer)
        self.kind = self.family.kind
        if self.family.dispatches_block:
            gl.dispatches_wait()
        count = gl.integer(enums.NUM_EXTENSIONS)
        extensions = {gl.GetStringi(enums.EXTENSIONS, index) for index in range(count)}
        self.extensions = frozenset(name.decode(errors="replace") for name in extensions)
        has_timer_queries = self.desktop or "GL_EXT_disjoint_timer_query" in self.extensions
        # Mesa's iris and crocus put timestamps in the render batch and dispatches in the compute
        # batch, so their queries miss the work.
        self.can_time_dispatches = has_timer_queries and not (
            self.family.dispatches_block or self.renderer.startswith("Mesa Intel")
        )
        """Whether a GL_TIME_ELAPSED query measures the dispatches that it encloses."""
        self.limits = self._read_limits(extensions)
        self.has_program_binaries = gl.integer(enums.NUM_PROGRAM_BINARY_FORMATS) > 0
        self._texture_units, self._next_unit = gl.integer(enums.MAX_COMBINED_TEXTURE_IMAGE_UNITS), 0
        gl.reset_status = self._reset_status_function(number, extensions)
        gl.check("reading its limits")
        if self.family.needs_a_first_clear and self.context.kind != "current":
            self._clear_a_framebuffer()

    def take_texture_units(self, count: int) -> int:
        """Reserves `count` consecutive texture units, and returns the first.

        Allocation wraps around when the units run out. Giving each shader program separate units
        lets a program that runs in every layer find most of its textures still bound.
        """
        if self.context.kind == "current":
            # In the caller's context, each unit that we use must be saved and restored.
            return 0
        first = self._next_unit if self._next_unit + count <= self._texture_units else 0
        self._next_unit = first + count
        return first

    def vacate(self, footprint: frozenset[Hashable]) -> bool:
        """Records that a plan is about to change the uniforms and texture units in `footprint`.

        Returns True if they still hold what the last run with this same `footprint` object set.
        """
        if self._occupants.pop(id(footprint), None):
            return True
        others = self._occupants.items()
        self._occupants = {key: each for key, each in others if each.isdisjoint(footprint)}
        return False

    def occupy(self, footprint: frozenset[Hashable]) -> None:
        """Records that a plan has set all of `footprint`, which an interrupted run may not have."""
        # The caller's context gets its own bindings back after each job.
        if footprint and self.context.kind != "current":
            self._occupants[id(footprint)] = footprint

    def forget_occupants(self) -> None:
        self._occupants.clear()

    def _clear_a_framebuffer(self) -> None:
        gl = self.gl
        texture = Texture(self.context, texture_format("uint8", normalized=True), Extent(4, 4))
        self._cleared = texture, Framebuffer(self.context, texture)
        gl.BindFramebuffer(enums.DRAW_FRAMEBUFFER, self._cleared[1].name)
        gl.Clear(enums.COLOR_BUFFER_BIT)
        gl.check("clearing a framebuffer")

    def _read_limits(self, extensions: set[bytes]) -> Limits:
        gl = self.gl
        images = (
            enums.MAX_COMPUTE_IMAGE_UNIFORMS,
            enums.MAX_IMAGE_UNITS,
            enums.MAX_COMBINED_SHADER_OUTPUT_RESOURCES,
        )
        buffers = enums.MAX_COMPUTE_SHADER_STORAGE_BLOCKS, enums.MAX_SHADER_STORAGE_BUFFER_BINDINGS

        def least_of_axes(name: int, axes: int) -> int:
            return min(gl.query(gl.GetIntegeri_v, name, axis) for axis in range(axes))

        return Limits(
            group_size=min(
                gl.integer(enums.MAX_COMPUTE_WORK_GROUP_INVOCATIONS),
                least_of_axes(enums.MAX_COMPUTE_WORK_GROUP_SIZE, 2),
            ),
            groups=least_of_axes(enums.MAX_COMPUTE_WORK_GROUP_COUNT, 3),
            shared_bytes=gl.integer(enums.MAX_COMPUTE_SHARED_MEMORY_SIZE),
            texture_size=gl.integer(enums.MAX_TEXTURE_SIZE),
            images=min(_MAX_IMAGES, *map(gl.integer, images)),
            image_units=gl.integer(enums.MAX_IMAGE_UNITS),
            storage_buffers=min(_MAX_IMAGES, *map(gl.integer, buffers)),
            samplers=min(_MAX_SAMPLERS, gl.integer(enums.MAX_COMPUTE_TEXTURE_IMAGE_UNITS)),
            uniform_block_bytes=min(_MAX_BLOCK_BYTES, gl.integer(enums.MAX_UNIFORM_BLOCK_SIZE)),
            tensor_texels=_MAX_TEXELS,
            reads_floats=self.desktop or b"GL_EXT_color_buffer_float" in extensions,
        )

    def _reset_status_function(
        self, version: tuple[int, ...], extensions: set[bytes]
    ) -> Function | None:
        if version >= ((4, 5) if self.desktop else (3, 2)):
            return self.gl.GetGraphicsResetStatus
        for suffix in ("ARB",) if self.desktop else ("KHR", "EXT"):
            if f"GL_{suffix}_robustness".encode() in extensions:
                function: Function = getattr(self.gl, f"GetGraphicsResetStatus{suffix}")
                return function
        return None

    def is_alive(self) -> bool:
        """Returns False if the context was lost."""
        try:
            self.context.run(self.gl.take_error)
        except GLError:
            return False
        return not self.gl.lost
