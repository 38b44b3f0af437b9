"""Calls the system's EGL, GLX and WGL libraries through ctypes.

PyOpenGL is only the last resort. Before version 4, importing it binds the whole process to one of
these libraries, and that choice belongs to the user's program.
"""

import contextlib
import ctypes
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

_EGL_DRAW, _EGL_READ = 0x3059, 0x305A
# A run may call these. They keep the GIL, because taking it back from a busy thread costs 5 ms.
_QUICK = ("GetCurrentContext", "MakeCurrent")


class WindowSystem(ABC):
    """A library that makes OpenGL contexts, and knows which is current on a thread."""

    prefix: str
    libraries: tuple[str, ...]

    def __init__(self, mode: int = ctypes.DEFAULT_MODE) -> None:
        """Loads the first available of `libraries`, or raises OSError."""
        *preferred, last = self.libraries
        for name in preferred:
            with contextlib.suppress(OSError):
                self._library = ctypes.CDLL(name, mode)
                break
        else:
            self._library = ctypes.CDLL(last, mode)
        self.current_context: Callable[[], int | None] = self.function("GetCurrentContext", 0)

    def function(self, name: str, arguments: int, result: Any = ctypes.c_void_p) -> Any:
        """Returns one of the library's functions, whose arguments must all be pointer-sized."""
        kind = ctypes.PYFUNCTYPE if name in _QUICK else ctypes.CFUNCTYPE
        prototype = kind(result, *[ctypes.c_void_p] * arguments)
        if hasattr(self._library, self.prefix + name):
            return prototype((self.prefix + name, self._library))
        if address := self.address_of(self.prefix + name):
            return prototype(address)
        raise OSError(f"it lacks {self.prefix}{name}")

    def call(self, name: str, *arguments: object, result: Any = ctypes.c_void_p) -> Any:
        return self.function(name, len(arguments), result)(*arguments)

    def address_of(self, name: str) -> Any:
        """Returns the address of an OpenGL or extension function, or None."""
        return self.call("GetProcAddress", name.encode())

    @abstractmethod
    def release(self) -> Callable[[], object]:
        """Releases this thread's context, and returns a function that makes it current again."""


class EGL(WindowSystem):
    prefix = "egl"
    libraries = ("libEGL.dll",) if sys.platform == "win32" else ("libEGL.so", "libEGL.so.1")

    def address_of(self, name: str) -> Any:
        # Before EGL 1.5, eglGetProcAddress is only required to return extension functions.
        if not (address := super().address_of(name)):
            with contextlib.suppress(OSError):
                return getattr(ctypes.CDLL("libGLESv2.so.2"), name, None)
        return address

    def release(self) -> Callable[[], object]:
        display, context = self.call("GetCurrentDisplay"), self.current_context()
        surfaces = [self.call("GetCurrentSurface", use) for use in (_EGL_DRAW, _EGL_READ)]
        api = self.call("QueryAPI", result=ctypes.c_uint)
        self.call("MakeCurrent", display, None, None, None)

        def restore() -> None:
            self.call("BindAPI", api)
            self.call("MakeCurrent", display, *surfaces, context)

        return restore


class _GLX(WindowSystem):
    prefix = "glX"
    libraries = ("libGLX.so.0", "libGL.so.1")

    def release(self) -> Callable[[], object]:
        parts = ("Display", "Drawable", "ReadDrawable", "Context")
        display, *rest = (self.call(f"GetCurrent{part}") for part in parts)
        self.call("MakeContextCurrent", display, None, None, None)
        return partial(self.call, "MakeContextCurrent", display, *rest)


class _WGL(WindowSystem):
    prefix = "wgl"
    libraries = ("opengl32",)

    def address_of(self, name: str) -> Any:
        # opengl32 exports OpenGL 1.1's functions, and wglGetProcAddress returns only later ones.
        return getattr(self._library, name, None) or super().address_of(name)

    def release(self) -> Callable[[], object]:
        current = self.call("GetCurrentDC"), self.current_context()
        self.call("MakeCurrent", None, None)
        return partial(self.call, "MakeCurrent", *current)


class _PyOpenGL:
    """The platform that the user's program chose for PyOpenGL, such as OSMesa."""

    def __init__(self) -> None:
        from OpenGL import platform

        self._platform = platform.PLATFORM

    def current_context(self) -> int | None:
        return ctypes.cast(self._platform.GetCurrentContext() or 0, ctypes.c_void_p).value

    def address_of(self, name: str) -> Any:
        function = self._platform.getExtensionProcedure(name.encode())
        return function or getattr(self._platform.GL, name, None)


def load_gbm() -> ctypes.CDLL:
    library = ctypes.CDLL("libgbm.so.1")
    library.gbm_create_device.restype = ctypes.c_void_p
    return library


def host_interface() -> WindowSystem | _PyOpenGL:
    """Returns the window-system library, such as EGL, that owns the caller's current context."""
    return _current_interface() or _PyOpenGL()


def _current_interface() -> WindowSystem | None:
    """Returns the library that has a current context on this thread, without loading any."""
    mode = getattr(os, "RTLD_NOLOAD", ctypes.DEFAULT_MODE)
    for kind in (EGL, _WGL if sys.platform == "win32" else _GLX):
        with contextlib.suppress(OSError):
            if (interface := kind(mode)).current_context():
                return interface
    return None


@contextlib.contextmanager
def host_context_set_aside() -> Iterator[None]:
    """Releases the caller's current context for a `with` block, and restores it afterwards.

    The block may make another context current.
    """
    with contextlib.ExitStack() as stack:
        if interface := _current_interface():
            stack.callback(interface.release())
        yield
