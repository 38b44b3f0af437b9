"""Compiles, links, saves and loads compute programs."""

import ctypes
import logging
import struct
from functools import partial

from tflite_gl.errors import GLError
from tflite_gl.gl import enums
from tflite_gl.gl.api import Function
from tflite_gl.gl.context import Context
from tflite_gl.gl.objects import GLObject

_LOG = logging.getLogger("tflite_gl")
_LOG_BYTES = 4096
_BINARY_FORMAT = struct.Struct("<I")


class Program(GLObject):
    """A compute program. Prepare it with `load`, or `start_compiling` and `finish_compiling`."""

    def __init__(self, context: Context, first_image_unit: int = 0) -> None:
        name = context.gl.CreateProgram()
        super().__init__(context, name, partial(context.gl.DeleteProgram, name))
        self._shader, self._source = 0, ""
        self.first_texture_unit, self.first_image_unit = 0, first_image_unit

    def start_compiling(self, source: str) -> None:
        """Starts compiling and linking without waiting, so that a driver can work in parallel."""
        gl = self._gl
        self._shader, self._source = gl.CreateShader(enums.COMPUTE_SHADER), source
        gl.ShaderSource(self._shader, 1, ctypes.byref(ctypes.c_char_p(source.encode())), None)
        gl.CompileShader(self._shader)
        gl.AttachShader(self.name, self._shader)
        gl.DeleteShader(self._shader)  # it now lives as long as it is attached
        gl.ProgramParameteri(self.name, enums.PROGRAM_BINARY_RETRIEVABLE_HINT, 1)
        gl.LinkProgram(self.name)

    def finish_compiling(self) -> None:
        """Waits for the program. On failure, logs its source and raises the driver's message."""
        gl, source, self._source = self._gl, self._source, ""
        if self._is_linked():
            gl.DetachShader(self.name, self._shader)  # this frees the shader object
            return
        if gl.query(gl.GetShaderiv, self._shader, enums.COMPILE_STATUS):
            raise self._failure("link", gl.GetProgramInfoLog, self.name, source)
        raise self._failure("compile", gl.GetShaderInfoLog, self._shader, source)

    def load(self, binary: bytes) -> bool:
        """Loads a program that `binary()` saved, and returns whether the driver accepted it.

        A driver is free to reject any binary.
        """
        (binary_format,), blob = _BINARY_FORMAT.unpack_from(binary), binary[_BINARY_FORMAT.size :]
        self._gl.check("preparing a program")
        self._gl.ProgramBinary(self.name, binary_format, blob, len(blob))
        return not self._gl.take_error() and self._is_linked()

    def binary(self) -> bytes:
        """Returns the linked program in the driver's format, or no bytes if the driver has none."""
        gl = self._gl
        size = gl.query(gl.GetProgramiv, self.name, enums.PROGRAM_BINARY_LENGTH)
        if size <= 0:
            return b""
        blob, binary_format = ctypes.create_string_buffer(size), ctypes.c_uint()
        gl.check("linking a program")
        gl.GetProgramBinary(self.name, size, None, ctypes.byref(binary_format), blob)
        return b"" if gl.take_error() else _BINARY_FORMAT.pack(binary_format.value) + blob.raw

    def move_samplers(self, names: list[str], first_unit: int) -> None:
        """Assigns the samplers to consecutive texture units. The source numbers them from 0."""
        self.first_texture_unit = first_unit
        if first_unit:
            self._gl.UseProgram(self.name)
            for unit, name in enumerate(names, start=first_unit):
                # A sampler that was optimized out has the location -1, which GL ignores.
                self._gl.Uniform1i(self._gl.GetUniformLocation(self.name, name.encode()), unit)

    def _is_linked(self) -> bool:
        return bool(self._gl.query(self._gl.GetProgramiv, self.name, enums.LINK_STATUS))

    def _failure(self, step: str, get_log: Function, name: int, source: str) -> GLError:
        self._gl.check(f"trying to {step} a shader")
        log = ctypes.create_string_buffer(_LOG_BYTES)
        get_log(name, _LOG_BYTES, None, log)
        lines = enumerate(source.splitlines(), start=1)
        numbered = "\n".join(f"{number:4} {line}" for number, line in lines)
        _LOG.error("This shader failed to %s:\n%s", step, numbered)
        return GLError(f"a shader failed to {step}: {log.value.decode(errors='replace').strip()}")
