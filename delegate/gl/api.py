"""OpenGL's functions as raw pointers.

PyOpenGL's wrappers cost several times as much for a call, and their error checking is a setting
of the whole process, which belongs to the host program.
"""

import ctypes
from collections.abc import Callable
from typing import Any

from tflite_gl.errors import GLError
from tflite_gl.gl import enums

Function = Callable[..., Any]

_C_TYPES = {
    "v": None,
    "b": ctypes.c_ubyte,
    "i": ctypes.c_int,
    "u": ctypes.c_uint,
    "n": ctypes.c_ssize_t,
    "p": ctypes.c_void_p,
    "s": ctypes.c_char_p,
}
# The result, then the arguments.
_SIGNATURES = {
    "v:": "Finish Flush",
    "u:": "GetError CreateProgram",
    "u:u": "CreateShader",
    "s:u": "GetString",
    "s:uu": "GetStringi",
    "b:u": "IsTexture UnmapBuffer",
    "b:p": "IsSync",
    "p:uu": "FenceSync",
    "v:p": "DeleteSync",
    "v:u": "ActiveTexture CompileShader DeleteProgram DeleteShader LinkProgram MemoryBarrier"
    " UseProgram",
    "v:uu": "AttachShader BindBuffer BindFramebuffer BindSampler BindTexture",
    "v:ui": "PixelStorei",
    "v:up": "GetIntegerv",
    "v:ip": "DeleteBuffers DeleteFramebuffers DeleteSamplers DeleteTextures GenBuffers"
    " GenFramebuffers GenSamplers GenTextures",
    "v:uuu": "BindBufferBase DispatchCompute",
    "v:uui": "ProgramParameteri SamplerParameteri TexParameteri",
    "v:uup": "GetIntegeri_v GetInteger64i_v GetProgramiv GetShaderiv GetTexParameteriv",
    "v:uipp": "GetProgramInfoLog GetShaderInfoLog ShaderSource",
    "v:uiup": "GetTexLevelParameteriv",
    "v:uippp": "GetProgramBinary",
    "v:uupi": "ProgramBinary",
    "i:us": "GetUniformLocation",
    "v:unpu": "BufferData",
    "v:uuunn": "BindBufferRange",
    "p:unnu": "MapBufferRange",
    "v:uuibiuu": "BindImageTexture",
    "v:uiuii": "TexStorage2D",
    "v:uiuiii": "TexStorage3D",
    "v:uiiiiiuup": "TexSubImage2D",
    "v:uiiiiiiiuup": "TexSubImage3D",
    "v:uiiiiiii": "CopyTexSubImage2D",
    "v:uuuui": "FramebufferTexture2D",
    "v:uuuii": "FramebufferTextureLayer",
    "v:iiiiuup": "ReadPixels",
}
_SIGNATURE_OF = {name: key for key, names in _SIGNATURES.items() for name in names.split()}
# These may wait, and so release the GIL. The rest keep it: with a busy thread nearby, getting it
# back costs 5 ms each time.
_WAITING = frozenset(("CompileShader", "Finish", "LinkProgram", "MapBufferRange", "ReadPixels"))
# Every dispatch calls these. Without argument types, ctypes passes plain ints three times as fast;
# the callers wrap the wider arguments themselves.
_UNTYPED = frozenset(
    "ActiveTexture BindBufferRange BindImageTexture BindTexture DispatchCompute MemoryBarrier "
    "UseProgram".split()
)
_ERRORS = {
    enums.OUT_OF_MEMORY: "the GPU is out of memory",
    enums.CONTEXT_LOST: "the OpenGL context was lost (the GPU was reset or removed)",
    enums.INVALID_ENUM: "the driver reported GL_INVALID_ENUM",
    enums.INVALID_VALUE: "the driver reported GL_INVALID_VALUE",
    enums.INVALID_OPERATION: "the driver reported GL_INVALID_OPERATION",
    enums.INVALID_FRAMEBUFFER_OPERATION: "the driver reported GL_INVALID_FRAMEBUFFER_OPERATION",
}
_MOST_ERROR_FLAGS = 8


class GL:
    """`gl.DispatchCompute(...)` is `glDispatchCompute(...)` on the current context."""

    def __init__(self, address_of: Callable[[str], Any]) -> None:
        self._address_of = address_of
        self._waiting = set(_WAITING)
        self.lost = False

    def __getattr__(self, name: str) -> Function:
        if name not in _SIGNATURE_OF:
            raise AttributeError(name)
        address = ctypes.cast(self._address_of(f"gl{name}"), ctypes.c_void_p).value
        if not address:
            raise GLError(f"the driver lacks gl{name}")
        prototype = ctypes.CFUNCTYPE if name in self._waiting else ctypes.PYFUNCTYPE
        types = [_C_TYPES[code] for code in _SIGNATURE_OF[name].replace(":", "")]
        types = types[:1] if name in _UNTYPED else types
        function: Function = prototype(*types)(address)  # type: ignore[arg-type]
        setattr(self, name, function)
        return function

    def dispatches_wait(self) -> None:
        """Notes that the driver runs a dispatch inside the call, as software renderers do."""
        self._waiting.add("DispatchCompute")

    def query(self, function: Function, *arguments: object) -> int:
        """Calls a function whose last argument receives one integer."""
        result = ctypes.c_int()
        function(*arguments, ctypes.byref(result))
        return result.value

    def integer(self, name: int) -> int:
        return self.query(self.GetIntegerv, name)

    def string(self, name: int) -> str:
        return str((self.GetString(name) or b"").decode(errors="replace"))

    def take_error(self) -> int:
        """Clears the error flags, and returns the first that was set."""
        first = code = int(self.GetError())
        for _ in range(_MOST_ERROR_FLAGS):
            if not code:
                break
            self.lost |= code == enums.CONTEXT_LOST
            code = self.GetError()
        return first

    def check(self, action: str) -> None:
        """Raises if any call since the last check failed."""
        code = self.take_error()
        if code or self.lost:
            code = enums.CONTEXT_LOST if self.lost else code
            raise GLError(f"{_ERRORS.get(code, f'OpenGL error {code:#x}')} while {action}")
