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

_UINT, _INT, _SIZE, _BOOLEAN = ctypes.c_uint, ctypes.c_int, ctypes.c_ssize_t, ctypes.c_ubyte
_POINTER, _TEXT = ctypes.c_void_p, ctypes.c_char_p


def _taking(*arguments: Any, returns: Any = None, names: str) -> dict[str, tuple[Any, ...]]:
    return dict.fromkeys(names.split(), (returns, *arguments))


_RESET_STATUS = " ".join(f"GetGraphicsResetStatus{suffix}" for suffix in ("", "KHR", "EXT", "ARB"))
_SIGNATURES = {
    **_taking(names="Finish Flush"),
    **_taking(returns=_UINT, names=f"GetError CreateProgram {_RESET_STATUS}"),
    **_taking(_UINT, returns=_UINT, names="CreateShader"),
    **_taking(_UINT, returns=_TEXT, names="GetString"),
    **_taking(_UINT, _UINT, returns=_TEXT, names="GetStringi"),
    **_taking(_UINT, returns=_BOOLEAN, names="IsTexture UnmapBuffer"),
    **_taking(_POINTER, returns=_BOOLEAN, names="IsSync"),
    **_taking(_UINT, _UINT, returns=_POINTER, names="FenceSync"),
    **_taking(_POINTER, names="DeleteSync"),
    **_taking(_POINTER, _UINT, ctypes.c_uint64, returns=_UINT, names="ClientWaitSync"),
    **_taking(_INT, _POINTER, names="DeleteQueries GenQueries"),
    **_taking(_UINT, _UINT, names="BeginQuery"),
    **_taking(_UINT, names="EndQuery"),
    **_taking(_UINT, _UINT, _POINTER, names="GetQueryObjectuiv"),
    **_taking(_UINT, names="Clear CompileShader DeleteProgram DeleteShader LinkProgram"),
    **_taking(_UINT, _UINT, names="AttachShader DetachShader"),
    **_taking(_UINT, _UINT, names="BindBuffer BindFramebuffer BindSampler"),
    **_taking(_UINT, _INT, names="PixelStorei"),
    **_taking(_INT, _INT, names="Uniform1i"),
    **_taking(_UINT, _POINTER, names="GetIntegerv"),
    **_taking(_INT, _POINTER, names="DeleteBuffers DeleteFramebuffers DeleteSamplers"),
    **_taking(_INT, _POINTER, names="GenBuffers GenFramebuffers GenSamplers"),
    **_taking(_INT, _POINTER, names="DeleteTextures GenTextures"),
    **_taking(_UINT, _UINT, _INT, names="ProgramParameteri SamplerParameteri TexParameteri"),
    **_taking(_UINT, _UINT, _POINTER, names="GetIntegeri_v GetInteger64i_v"),
    **_taking(_UINT, _UINT, _POINTER, names="GetProgramiv GetShaderiv"),
    **_taking(_UINT, _INT, _POINTER, _POINTER, names="GetProgramInfoLog GetShaderInfoLog"),
    **_taking(_UINT, _INT, _POINTER, _POINTER, names="ShaderSource"),
    **_taking(_UINT, _INT, _UINT, _POINTER, names="GetTexLevelParameteriv"),
    **_taking(_UINT, _INT, _POINTER, _POINTER, _POINTER, names="GetProgramBinary"),
    **_taking(_UINT, _UINT, _POINTER, _INT, names="ProgramBinary"),
    **_taking(_UINT, _TEXT, returns=_INT, names="GetUniformLocation"),
    **_taking(_UINT, _SIZE, _POINTER, _UINT, names="BufferData"),
    **_taking(_UINT, _SIZE, _SIZE, _POINTER, names="BufferSubData"),
    **_taking(_UINT, _UINT, _UINT, _SIZE, _SIZE, names="BindBufferRange"),
    **_taking(_UINT, _SIZE, _SIZE, _UINT, returns=_POINTER, names="MapBufferRange"),
    **_taking(_UINT, _INT, _UINT, *[_INT] * 2, names="TexStorage2D"),
    **_taking(_UINT, _INT, _UINT, *[_INT] * 3, names="TexStorage3D"),
    **_taking(_UINT, *[_INT] * 5, _UINT, _UINT, _POINTER, names="TexSubImage2D"),
    **_taking(_UINT, *[_INT] * 7, _UINT, _UINT, _POINTER, names="TexSubImage3D"),
    **_taking(_UINT, *[_INT] * 7, names="CopyTexSubImage2D"),
    **_taking(_UINT, _UINT, _UINT, _UINT, _INT, names="FramebufferTexture2D"),
    **_taking(_UINT, _UINT, _UINT, _INT, _INT, names="FramebufferTextureLayer"),
    **_taking(*[_INT] * 4, _UINT, _UINT, _POINTER, names="ReadPixels"),
    # Every dispatch calls these. Given no argument types, ctypes passes ints three times as fast.
    **_taking(names="ActiveTexture BindBufferBase BindImageTexture BindTexture"),
    **_taking(names="DispatchCompute MemoryBarrier Uniform4iv UseProgram"),
}
# These may wait, and so release the GIL. The rest keep it: with a busy thread nearby, getting it
# back costs 5 ms each time.
_WAITING = frozenset(
    "ClientWaitSync CompileShader Finish GetQueryObjectuiv LinkProgram MapBufferRange "
    "ReadPixels".split()
)
_ERRORS = {
    enums.OUT_OF_MEMORY: "the GPU is out of memory",
    enums.CONTEXT_LOST: "the OpenGL context was lost (the GPU was reset or removed)",
    enums.INVALID_ENUM: "the driver reported GL_INVALID_ENUM",
    enums.INVALID_VALUE: "the driver reported GL_INVALID_VALUE",
    enums.INVALID_OPERATION: "the driver reported GL_INVALID_OPERATION",
    enums.INVALID_FRAMEBUFFER_OPERATION: "the driver reported GL_INVALID_FRAMEBUFFER_OPERATION",
}
_MAX_ERROR_FLAGS = 8


class GL:
    """`gl.DispatchCompute(...)` is `glDispatchCompute(...)` on the current context."""

    def __init__(self, address_of: Callable[[str], Any]) -> None:
        self._address_of = address_of
        self._waiting = set(_WAITING)
        self.lost = False
        self.reset_status: Function | None = None
        """Mesa learns that the GPU was reset only inside this function."""

    def __getattr__(self, name: str) -> Function:
        if name not in _SIGNATURES:
            raise AttributeError(name)
        address = ctypes.cast(self._address_of(f"gl{name}"), ctypes.c_void_p).value
        if not address:
            raise GLError(f"the driver lacks gl{name}")
        prototype = ctypes.CFUNCTYPE if name in self._waiting else ctypes.PYFUNCTYPE
        function: Function = prototype(*_SIGNATURES[name])(address)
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
        for _ in range(_MAX_ERROR_FLAGS):
            if not code:
                break
            self.lost |= code == enums.CONTEXT_LOST
            code = self.GetError()
        return first

    def check(self, action: str) -> None:
        """Raises if any call since the last check failed, or if the GPU was reset."""
        if self.reset_status and self.reset_status():
            self.lost = True
        self.check_errors(action)

    def check_errors(self, action: str) -> None:
        code = self.take_error()
        if code or self.lost:
            code = enums.CONTEXT_LOST if self.lost else code
            raise GLError(f"{_ERRORS.get(code, f'OpenGL error {code:#x}')} while {action}")
