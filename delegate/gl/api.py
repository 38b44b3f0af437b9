"""Calls OpenGL through raw function pointers.

PyOpenGL's wrappers take several times as long for each call, and their error checking is a setting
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


def _prototypes(*arguments: Any, returns: Any = None, names: str) -> dict[str, tuple[Any, ...]]:
    return dict.fromkeys(names.split(), (returns, *arguments))


_RESET_STATUS = " ".join(f"GetGraphicsResetStatus{suffix}" for suffix in ("", "KHR", "EXT", "ARB"))
_SIGNATURES = {
    **_prototypes(names="Finish Flush"),
    **_prototypes(returns=_UINT, names=f"GetError CreateProgram {_RESET_STATUS}"),
    **_prototypes(_UINT, returns=_UINT, names="CreateShader"),
    **_prototypes(_UINT, returns=_TEXT, names="GetString"),
    **_prototypes(_UINT, _UINT, returns=_TEXT, names="GetStringi"),
    **_prototypes(_UINT, returns=_BOOLEAN, names="IsTexture UnmapBuffer"),
    **_prototypes(_POINTER, returns=_BOOLEAN, names="IsSync"),
    **_prototypes(_UINT, _UINT, returns=_POINTER, names="FenceSync"),
    **_prototypes(_POINTER, names="DeleteSync"),
    **_prototypes(_POINTER, _UINT, ctypes.c_uint64, returns=_UINT, names="ClientWaitSync"),
    **_prototypes(_INT, _POINTER, names="DeleteQueries GenQueries"),
    **_prototypes(_UINT, _UINT, names="BeginQuery"),
    **_prototypes(_UINT, names="EndQuery"),
    **_prototypes(_UINT, _UINT, _POINTER, names="GetQueryObjectuiv"),
    **_prototypes(_UINT, names="Clear CompileShader DeleteProgram DeleteShader LinkProgram"),
    **_prototypes(_UINT, _UINT, names="AttachShader DetachShader"),
    **_prototypes(_UINT, _UINT, names="BindBuffer BindFramebuffer BindSampler"),
    **_prototypes(_UINT, _INT, names="PixelStorei"),
    **_prototypes(_INT, _INT, names="Uniform1i"),
    **_prototypes(_UINT, _POINTER, names="GetIntegerv"),
    **_prototypes(_INT, _POINTER, names="DeleteBuffers DeleteFramebuffers DeleteSamplers"),
    **_prototypes(_INT, _POINTER, names="GenBuffers GenFramebuffers GenSamplers"),
    **_prototypes(_INT, _POINTER, names="DeleteTextures GenTextures"),
    **_prototypes(_UINT, _UINT, _INT, names="ProgramParameteri SamplerParameteri TexParameteri"),
    **_prototypes(_UINT, _UINT, _POINTER, names="GetIntegeri_v GetInteger64i_v"),
    **_prototypes(_UINT, _UINT, _POINTER, names="GetProgramiv GetShaderiv"),
    **_prototypes(_UINT, _INT, _POINTER, _POINTER, names="GetProgramInfoLog GetShaderInfoLog"),
    **_prototypes(_UINT, _INT, _POINTER, _POINTER, names="ShaderSource"),
    **_prototypes(_UINT, _INT, _UINT, _POINTER, names="GetTexLevelParameteriv"),
    **_prototypes(_UINT, _INT, _POINTER, _POINTER, _POINTER, names="GetProgramBinary"),
    **_prototypes(_UINT, _UINT, _POINTER, _INT, names="ProgramBinary"),
    **_prototypes(_UINT, _TEXT, returns=_INT, names="GetUniformLocation"),
    **_prototypes(_UINT, _SIZE, _POINTER, _UINT, names="BufferData"),
    **_prototypes(_UINT, _SIZE, _SIZE, _POINTER, names="BufferSubData"),
    **_prototypes(_UINT, _UINT, _UINT, _SIZE, _SIZE, names="BindBufferRange"),
    **_prototypes(_UINT, _SIZE, _SIZE, _UINT, returns=_POINTER, names="MapBufferRange"),
    **_prototypes(_UINT, _INT, _UINT, *[_INT] * 2, names="TexStorage2D"),
    **_prototypes(_UINT, _INT, _UINT, *[_INT] * 3, names="TexStorage3D"),
    **_prototypes(_UINT, *[_INT] * 5, _UINT, _UINT, _POINTER, names="TexSubImage2D"),
    **_prototypes(_UINT, *[_INT] * 7, _UINT, _UINT, _POINTER, names="TexSubImage3D"),
    **_prototypes(_UINT, *[_INT] * 7, names="CopyTexSubImage2D"),
    **_prototypes(_UINT, _UINT, _UINT, _UINT, _INT, names="FramebufferTexture2D"),
    **_prototypes(_UINT, _UINT, _UINT, _INT, _INT, names="FramebufferTextureLayer"),
    **_prototypes(*[_INT] * 4, _UINT, _UINT, _POINTER, names="ReadPixels"),
    # Every dispatch calls these. Given no argument types, ctypes passes ints three times as fast.
    **_prototypes(names="ActiveTexture BindBufferBase BindImageTexture BindTexture"),
    **_prototypes(names="DispatchCompute MemoryBarrier Uniform4iv UseProgram"),
}
# These functions may block, so they release the GIL. The others keep it, because taking it back
# from a busy thread costs 5 ms each time.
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
    """A context's GL functions. `gl.DispatchCompute(...)` calls `glDispatchCompute(...)`."""

    def __init__(self, address_of: Callable[[str], Any]) -> None:
        self._address_of = address_of
        self._waiting = set(_WAITING)
        self.lost = False
        self.reset_status: Function | None = None
        """The driver's glGetGraphicsResetStatus. Mesa detects a GPU reset only inside that call."""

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
        """Makes glDispatchCompute release the GIL, since software renderers block in that call."""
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
        """Raises if an error flag is set. Unlike `check`, it does not ask for the reset status."""
        code = self.take_error()
        if code or self.lost:
            code = enums.CONTEXT_LOST if self.lost else code
            raise GLError(f"{_ERRORS.get(code, f'OpenGL error {code:#x}')} while {action}")
