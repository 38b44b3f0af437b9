"""Wraps textures, buffers and framebuffers. Each is deleted along with its Python object."""

import ctypes
import itertools
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tflite_gl.errors import GLError
from tflite_gl.gl import enums
from tflite_gl.gl.api import Function
from tflite_gl.gl.context import Context
from tflite_gl.kernels.formats import TextureFormat
from tflite_gl.kernels.layout import Extent
from tflite_gl.kernels.logical.tensor import Array

_CACHE_LINE_BYTES = 128

Command = tuple[Function, tuple[Any, ...]]
"""A GL function with its arguments."""


def replay(commands: list[Command]) -> None:
    for function, arguments in commands:
        function(*arguments)


class GLObject:
    def __init__(self, context: Context, name: int, delete: Callable[[], object]) -> None:
        self.name, self._gl = name, context.gl
        self._finalizer = weakref.finalize(self, context.later, delete)
        self._finalizer.atexit = False

    def release(self) -> None:
        """Deletes the object without waiting for the garbage collector."""
        self._finalizer()


class _Generated(GLObject):
    def __init__(self, context: Context, generate: Function, delete: Function) -> None:
        name = context.gl.query(generate, 1)
        super().__init__(context, name, partial(delete, 1, (ctypes.c_uint * 1)(name)))


class Texture(_Generated):
    """A texture with immutable storage. All textures are created here."""

    def __init__(self, context: Context, stored: TextureFormat, extent: Extent) -> None:
        gl = context.gl
        super().__init__(context, gl.GenTextures, gl.DeleteTextures)
        self.format, self.extent = stored, extent
        self.target = enums.TEXTURE_2D_ARRAY if extent.layers else enums.TEXTURE_2D
        gl.BindTexture(self.target, self.name)
        if extent.layers:
            gl.TexStorage3D(self.target, 1, stored.internal_format, *self.extent)
        else:
            gl.TexStorage2D(self.target, 1, stored.internal_format, *self.extent[:2])
        # Integer and 32-bit float textures are incomplete under the default linear filters.
        gl.TexParameteri(self.target, enums.TEXTURE_MIN_FILTER, enums.NEAREST)
        gl.TexParameteri(self.target, enums.TEXTURE_MAG_FILTER, enums.NEAREST)
        gl.check(f"making a texture of {self.bytes / 2**20:.1f} MiB")

    @property
    def bytes(self) -> int:
        return self.extent.texels * self.format.texel_bytes

    def write(self, box: Extent, texels: Array) -> None:
        replay(self.write_commands(box, texels))

    def write_from_buffer(self, box: Extent) -> None:
        """Fills a box of the texture from the start of the bound pixel unpack buffer."""
        replay(self._writing(box, None))

    def write_commands(self, box: Extent, texels: Array) -> list[Command]:
        """Returns the commands that fill a box from an array. The array must outlive them."""
        assert texels.nbytes == box.texels * self.format.texel_bytes
        return self._writing(box, texels.ctypes.data)

    def _writing(self, box: Extent, address: int | None) -> list[Command]:
        gl, pixels = self._gl, (self.format.format, self.format.pixel_type, address)
        bind = gl.BindTexture, (self.target, self.name)
        if box.layers:
            return [bind, (gl.TexSubImage3D, (self.target, 0, 0, 0, 0, *box, *pixels))]
        return [bind, (gl.TexSubImage2D, (self.target, 0, 0, 0, *box[:2], *pixels))]


class Buffer(_Generated):
    def __init__(
        self, context: Context, target: int, usage: int, size: int, data: Array | None = None
    ) -> None:
        gl = context.gl
        super().__init__(context, gl.GenBuffers, gl.DeleteBuffers)
        self.target, self.bytes = target, size
        gl.BindBuffer(target, self.name)
        gl.BufferData(target, size, None if data is None else data.ctypes.data, usage)
        gl.check(f"making a buffer of {size / 2**20:.1f} MiB")

    def write(self, offset: int, data: Array) -> None:
        self._gl.BindBuffer(self.target, self.name)
        self._gl.BufferSubData(self.target, offset, data.nbytes, data.ctypes.data)
        self._gl.check("filling a buffer")

    def map(self, access: int) -> int:
        """Maps the buffer, and returns its address, which is valid until `unmap`.

        This may wait for the GPU.
        """
        self._gl.BindBuffer(self.target, self.name)
        address: int | None = self._gl.MapBufferRange(self.target, 0, self.bytes, access)
        if not address:
            self._gl.check("running the model")
            raise GLError("the driver could not map a buffer")
        return address

    def unmap(self) -> None:
        self._gl.BindBuffer(self.target, self.name)
        if not self._gl.UnmapBuffer(self.target):
            self._gl.check("running the model")
            raise GLError("the driver lost a buffer's contents while it was mapped")


class BufferRegion:
    """A part of a buffer. It binds as the whole buffer, but needs barriers only for itself."""

    def __init__(self, buffer: Buffer, offset: int, size: int) -> None:
        self._buffer, self.name, self.target = buffer, buffer.name, buffer.target
        self.offset, self.bytes = offset, size

    def write(self, data: Array) -> None:
        assert data.nbytes == self.bytes
        self._buffer.write(self.offset, data)


def regions_in_new_buffer(context: Context, usage: int, sizes: Sequence[int]) -> list[BufferRegion]:
    """Creates a storage buffer, and returns regions of it that have these sizes in bytes."""
    padded = (size + -size % _CACHE_LINE_BYTES for size in sizes[:-1])
    offsets = list(itertools.accumulate(padded, initial=0))
    buffer = Buffer(context, enums.SHADER_STORAGE_BUFFER, usage, offsets[-1] + sizes[-1])
    return [BufferRegion(buffer, *span) for span in zip(offsets, sizes, strict=True)]


class LateTexture:
    """A placeholder in recorded commands, for a texture whose name is set before each run."""

    def __init__(self, stored: TextureFormat, extent: Extent) -> None:
        self.name, self.format, self.extent = ctypes.c_uint(), stored, extent
        self.target = enums.TEXTURE_2D_ARRAY if extent.layers else enums.TEXTURE_2D


class TimerQuery(_Generated):
    """A GL_TIME_ELAPSED query."""

    def __init__(self, context: Context) -> None:
        super().__init__(context, context.gl.GenQueries, context.gl.DeleteQueries)

    def around(self, commands: list[Command]) -> list[Command]:
        """Returns the commands, enclosed by the start and the end of this query."""
        begin = self._gl.BeginQuery, (enums.TIME_ELAPSED, self.name)
        return [begin, *commands, (self._gl.EndQuery, (enums.TIME_ELAPSED,))]

    def seconds(self) -> float:
        """Waits for the GPU, and returns the time that the query measured."""
        nanoseconds = self._gl.query(self._gl.GetQueryObjectuiv, self.name, enums.QUERY_RESULT)
        return nanoseconds % 2**32 / 1e9


class Framebuffer(_Generated):
    """A framebuffer for reading one layer of a texture, since OpenGL ES has no glGetTexImage."""

    def __init__(self, context: Context, texture: Texture, layer: int = 0) -> None:
        gl = context.gl
        super().__init__(context, gl.GenFramebuffers, gl.DeleteFramebuffers)
        gl.BindFramebuffer(enums.READ_FRAMEBUFFER, self.name)
        point = enums.READ_FRAMEBUFFER, enums.COLOR_ATTACHMENT0
        if texture.extent.layers:
            gl.FramebufferTextureLayer(*point, texture.name, 0, layer)
        else:
            gl.FramebufferTexture2D(*point, texture.target, texture.name, 0)

    def bind_command(self) -> Command:
        return self._gl.BindFramebuffer, (enums.READ_FRAMEBUFFER, self.name)
