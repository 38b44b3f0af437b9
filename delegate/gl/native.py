"""The system's own EGL, GLX and WGL, through ctypes.

PyOpenGL comes last: before version 4 its first import binds the whole process to one of them, and
that choice belongs to the host program.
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


class WindowSystem(ABC):
    """A library that makes OpenGL contexts, and knows which is current on a thread."""

    prefix: str
    libraries: tuple[str, ...]

    def __init__(self, mode: int = ctypes.DEFAULT_MODE) -> None:
        """Raises OSError if none of its libraries loads."""
        *preferred, last = self.libraries
        for name in preferred:
            with contextlib.suppress(OSError):
                self._library = ctypes.CDLL(name, mode)
                break
        else:
            self._library = ctypes.CDLL(last, mode)
        self.current_context: Callable[[], int | None] = self.function("GetCurrentContext", 0)

    def function(self, name: str, arguments: int, result: Any = ctypes.c_void_p) -> Any:
        """Each argument is a pointer, or an integer that fits one."""
        prototype = ctypes.CFUNCTYPE(result, *[ctypes.c_void_p] * arguments)
        if hasattr(self._library, self.prefix + name):
            return prototype((self.prefix + name, self._library))
        if address := self.address_of(self.prefix + name):
            return prototype(address)
        raise OSError(f"it lacks {self.prefix}{name}")

    def call(self, name: str, *arguments: object, result: Any = ctypes.c_void_p) -> Any:
        return self.function(name, len(arguments), result)(*arguments)

    def address_of(self, name: str) -> Any:
        """Of an OpenGL function or an extension's, or None."""
        return self.call("GetProcAddress", name.encode())

    @abstractmethod
    def release(self) -> Callable[[], object]:
        """Leaves this thread with no context, and returns the call that brings it back."""


class EGL(WindowSystem):
    prefix = "egl"
    libraries = ("libEGL.dll",) if sys.platform == "win32" else ("libEGL.so", "libEGL.so.1")

    def address_of(self, name: str) -> Any:
        # Before EGL 1.5, a driver need hand out only the functions of extensions.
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
        # Windows exports the functions of OpenGL 1.1, and hands out only the later ones.
        return getattr(self._library, name, None) or super().address_of(name)

    def release(self) -> Callable[[], object]:
        current = self.call("GetCurrentDC"), self.current_context()
        self.call("MakeCurrent", None, None)
        return partial(self.call, "MakeCurrent", *current)


class _PyOpenGL:
    """The platform that the host program gave PyOpenGL, such as OSMesa."""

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
    """The way to the host program's current context."""
    return _current_interface() or _PyOpenGL()


def _current_interface() -> WindowSystem | None:
    """The one through which a context is current on this thread. It loads no new driver."""
    mode = getattr(os, "RTLD_NOLOAD", ctypes.DEFAULT_MODE)
    for kind in (EGL, _WGL if sys.platform == "win32" else _GLX):
        with contextlib.suppress(OSError):
            if (interface := kind(mode)).current_context():
                return interface
    return None


@contextlib.contextmanager
def host_context_set_aside() -> Iterator[None]:
    """For calls that make another context current on one of the host program's threads."""
    with contextlib.ExitStack() as stack:
        if interface := _current_interface():
            stack.callback(interface.release())
        yield
