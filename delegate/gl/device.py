"""A context with what is known of its driver, and the objects that all its plans share."""

import collections
import hashlib
import re
import weakref

from tflite_gl.cache import Cache
from tflite_gl.errors import GLError
from tflite_gl.gl import enums
from tflite_gl.gl.context import Context
from tflite_gl.gl.objects import Buffer, Texture
from tflite_gl.gl.program import Program
from tflite_gl.kernels import layout
from tflite_gl.kernels.codegen.shader import Shader
from tflite_gl.kernels.logical.tensor import Tensor
from tflite_gl.kernels.target import DeviceKind, Limits

_SOFTWARE = re.compile(r"llvmpipe|softpipe|swrast|swiftshader|basic render", re.IGNORECASE)
_DESKTOP = re.compile(r"nvidia(?! tegra)|geforce|radeon|\bamd\b|intel.*\barc\b", re.IGNORECASE)
_KEPT_PROGRAMS = 256
MOST_IMAGES, MOST_SAMPLERS, _MOST_BLOCK_BYTES, _MOST_TEXELS = 8, 16, 65536, 2**26


class Device:
    """Apart from the constructor and `is_alive`, its methods run inside a job of its context."""

    def __init__(self, context: Context) -> None:
        self.context, self.gl = context, context.gl
        context.run(self._describe)
        self._programs: collections.OrderedDict[Shader, Program] = collections.OrderedDict()
        self._constants = weakref.WeakValueDictionary[object, Texture]()

    def _describe(self) -> None:
        gl = self.gl
        self.vendor, self.renderer = gl.string(enums.VENDOR), gl.string(enums.RENDERER)
        self.version = gl.string(enums.VERSION)
        self.desktop = not self.version.startswith("OpenGL ES")
        number = tuple(int(part) for part in re.findall(r"\d+", self.version)[:2])
        if number < ((4, 3) if self.desktop else (3, 1)):
            raise GLError(f"{self.renderer} offers {self.version}, which has no compute shaders")
        self.kind: DeviceKind = "desktop" if _DESKTOP.search(self.renderer) else "mobile"
        if _SOFTWARE.search(self.renderer):
            self.kind = "software"
            gl.dispatches_wait()
        self.limits = self._read_limits()
        self._has_binaries = gl.integer(enums.NUM_PROGRAM_BINARY_FORMATS) > 0
        gl.check("reading its limits")

    def _read_limits(self) -> Limits:
        gl = self.gl
        count = gl.integer(enums.NUM_EXTENSIONS)
        extensions = {gl.GetStringi(enums.EXTENSIONS, index) for index in range(count)}
        images = (
            enums.MAX_COMPUTE_IMAGE_UNIFORMS,
            enums.MAX_IMAGE_UNITS,
            enums.MAX_COMBINED_SHADER_OUTPUT_RESOURCES,
        )
        return Limits(
            group_size=min(
                gl.integer(enums.MAX_COMPUTE_WORK_GROUP_INVOCATIONS),
                gl.query(gl.GetIntegeri_v, enums.MAX_COMPUTE_WORK_GROUP_SIZE, 0),
            ),
            groups=gl.query(gl.GetIntegeri_v, enums.MAX_COMPUTE_WORK_GROUP_COUNT, 0),
            shared_bytes=gl.integer(enums.MAX_COMPUTE_SHARED_MEMORY_SIZE),
            texture_size=gl.integer(enums.MAX_TEXTURE_SIZE),
            images=min(MOST_IMAGES, *map(gl.integer, images)),
            samplers=min(MOST_SAMPLERS, gl.integer(enums.MAX_COMPUTE_TEXTURE_IMAGE_UNITS)),
            uniform_block_bytes=min(_MOST_BLOCK_BYTES, gl.integer(enums.MAX_UNIFORM_BLOCK_SIZE)),
            tensor_texels=_MOST_TEXELS,
            reads_floats=self.desktop or b"GL_EXT_color_buffer_float" in extensions,
        )

    def is_alive(self) -> bool:
        try:
            self.context.run(self.gl.take_error)
        except GLError:
            return False
        return not self.gl.lost

    def program(self, shader: Shader, cache: Cache) -> Program:
        """A shader's program, from memory, else from the cache folder, else compiled."""
        if shader not in self._programs:
            self._programs[shader] = self._build(shader, cache)
            if len(self._programs) > _KEPT_PROGRAMS:
                self._programs.popitem(last=False)
        self._programs.move_to_end(shader)
        return self._programs[shader]

    def _build(self, shader: Shader, cache: Cache) -> Program:
        program, is_cached = Program(self.context), self._has_binaries and cache.folder
        key = "\n".join((self.vendor, self.renderer, self.version, shader.fingerprint()))
        if is_cached and (binary := cache.load_program(key)) and program.load(binary):
            return program
        program.compile(shader.body(), shader.output_format, desktop=self.desktop)
        if is_cached:
            cache.store_program(key, program.binary())
        return program

    def constant(self, tensor: Tensor, texture_size: int) -> Texture:
        """A texture with a constant's values, shared with every live plan that has the same."""
        extent, stored = layout.extent_of(tensor, texture_size), layout.format_of(tensor)
        texels = layout.to_texels(tensor, extent.texels)
        key = stored, extent, hashlib.sha256(texels.data).digest()
        texture = self._constants.get(key)
        if texture is None:
            texture = Texture(self.context, stored, extent)
            texture.write(extent, texels)
            self.gl.check("storing weights")
            self._constants[key] = texture
        return texture

    def uniform_block(self, tensor: Tensor, size: int) -> Buffer:
        texels = layout.to_texels(tensor, size // 16)
        return Buffer(self.context, enums.UNIFORM_BUFFER, size, texels.tobytes())
