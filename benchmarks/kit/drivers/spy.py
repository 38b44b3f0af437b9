"""Watches what a Mesa context compiles and dispatches, whoever makes the calls.

Calls are seen by replacing entries of libglvnd's dispatch table. A driver compiles a program when
it is linked or first dispatched, and the spy waits for each of those calls to finish. So whatever
the driver says in the meantime is about that program, however the caller overlaps its compilations.
"""

import contextlib
import ctypes
import os
import sys
import tempfile
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_uint, c_void_p
from dataclasses import dataclass, field
from typing import NamedTuple

VENDOR, RENDERER = 0x1F00, 0x1F01
_DEBUG_OUTPUT_SYNCHRONOUS, _DONT_CARE, _TYPE_ERROR = 0x8242, 0x1100, 0x824C
_LINK_STATUS, _SHADER_SOURCE_LENGTH, _SIGNALED = 0x8B82, 0x8B88, 0x9119
_EGL_MAJOR, _EGL_MINOR, _EGL_DEBUG, _EGL_NONE = 0x3098, 0x30FB, 0x31B0, 0x3038
_TABLE_SIZE, _LOG_BYTES = 4096, 4096
_LISTENER = CFUNCTYPE(None, c_uint, c_uint, c_uint, c_uint, c_int, c_char_p, c_void_p)


@dataclass
class Program:
    source: str
    messages: list[str] = field(default_factory=list)
    """The driver's messages through KHR_debug, which include its compiler's statistics."""
    printed: str = ""
    """The driver's standard output and error, where its debugging variables ask for a listing."""


class Dispatch(NamedTuple):
    program: int
    """An index into the spy's programs."""
    groups: tuple[int, ...]
    uniforms: list[int]


class Spy:
    """Makes a surfaceless OpenGL ES 3.1 debug context current, and watches it."""

    def __init__(self, egl: ctypes.CDLL, *, dispatching: bool = True) -> None:
        """`egl` is the copy of libglvnd's libEGL that the caller's GL calls go through."""
        self.programs: list[Program] = []
        self.dispatches: list[Dispatch] = []
        self.errors: list[str] = []
        self.egl, self._dispatching = egl, dispatching
        self._callbacks = [_LISTENER(self._hear)]
        self._indices: dict[int, int] = {}
        self._uniforms: dict[int, list[int]] = {}
        self._in_use, self._compiling = 0, None
        # ctypes would only print an exception in a callback.
        sys.unraisablehook = lambda failure: self.errors.append(repr(failure.exc_value))
        self._open_context()
        self._replace("LinkProgram", self._link, c_uint)
        self._replace("UseProgram", self._use, c_uint)
        self._replace("Uniform4iv", self._set_uniforms, c_int, c_int, ctypes.POINTER(c_int))
        self._replace("DispatchCompute", self._dispatch, c_uint, c_uint, c_uint)
        self._replace("GetSynciv", self._signal, c_void_p, c_uint, c_int, c_void_p, c_void_p)
        self.call("Enable", _DEBUG_OUTPUT_SYNCHRONOUS)
        self.call("DebugMessageControl", _DONT_CARE, _DONT_CARE, _DONT_CARE, 0, None, 1)
        self.call("DebugMessageCallback", self._callbacks[0], None)

    def call(self, name, *arguments, result=None):
        return CFUNCTYPE(result)(self.egl.eglGetProcAddress(f"gl{name}".encode()))(*arguments)

    def query(self, name, *arguments):
        """Calls a function whose last argument receives one integer."""
        value = c_int()
        self.call(name, *arguments, byref(value))
        return value.value

    def string(self, name):
        return self.call("GetString", name, result=c_char_p).decode()

    def _open_context(self):
        egl = self.egl
        egl.eglGetDisplay.restype = egl.eglCreateContext.restype = c_void_p
        egl.eglGetProcAddress.restype = c_void_p
        self.display = c_void_p(egl.eglGetDisplay(None))
        if not egl.eglInitialize(self.display, None, None):
            raise RuntimeError("EGL did not start")
        attributes = (c_int * 7)(_EGL_MAJOR, 3, _EGL_MINOR, 1, _EGL_DEBUG, 1, _EGL_NONE)
        context = c_void_p(egl.eglCreateContext(self.display, None, None, attributes))
        if not context or not egl.eglMakeCurrent(self.display, None, None, context):
            raise RuntimeError("the driver offers no OpenGL ES 3.1")

    def _replace(self, name, wrapper, *types):
        find = ctypes.CDLL("libEGL_mesa.so.0")._mesa_glapi_get_proc_address
        find.restype, self.egl._glapi_get_current.restype = c_void_p, ctypes.POINTER(c_void_p)
        address, table = find(f"gl{name}".encode()), self.egl._glapi_get_current()
        prototype = CFUNCTYPE(None, *types)
        self._callbacks.append(prototype(lambda *values: wrapper(prototype(address), *values)))
        slot = next(slot for slot in range(_TABLE_SIZE) if table[slot] == address)
        table[slot] = ctypes.cast(self._callbacks[-1], c_void_p)

    def _link(self, link, name):
        shader = self.query("GetAttachedShaders", name, 1, None)
        text = ctypes.create_string_buffer(self.query("GetShaderiv", shader, _SHADER_SOURCE_LENGTH))
        self.call("GetShaderSource", shader, len(text), None, text)
        self._indices[name] = len(self.programs)
        self.programs.append(Program(text.value.decode()))
        with self._listening_for(self.programs[-1]):
            link(name)
            is_linked = self.query("GetProgramiv", name, _LINK_STATUS)
        if not is_linked:
            log = ctypes.create_string_buffer(_LOG_BYTES)
            self.call("GetProgramInfoLog", name, len(log), None, log)
            self.errors.append(f"a program did not link: {log.value.decode()}")

    def _use(self, use, name):
        self._in_use = name
        use(name)

    def _set_uniforms(self, set_uniforms, location, vectors, words):
        self._uniforms[self._in_use] = words[: 4 * vectors]
        set_uniforms(location, vectors, words)

    def _dispatch(self, dispatch, *groups):
        index = self._indices[self._in_use]
        self.dispatches.append(Dispatch(index, groups, self._uniforms.get(self._in_use, [])))
        if self._dispatching:
            with self._listening_for(self.programs[index]):
                dispatch(*groups)

    def _signal(self, _query, *arguments):
        """Reports every fence as signalled.

        Google's delegate polls one, which a shim may never signal.
        """
        c_int.from_address(arguments[-1]).value = _SIGNALED

    def _hear(self, _source, kind, _id, _severity, _length, message, _user):
        text = message.decode(errors="replace").strip()
        if kind == _TYPE_ERROR:
            self.errors.append(text)
        elif self._compiling:
            self._compiling.messages.append(text)

    @contextlib.contextmanager
    def _listening_for(self, program):
        saved = {stream: os.dup(stream) for stream in (1, 2)}
        with tempfile.TemporaryFile("w+", errors="replace") as file:
            for stream in saved:
                os.dup2(file.fileno(), stream)
            self._compiling = program
            try:
                yield
            finally:
                self._compiling = None
                ctypes.CDLL(None).fflush(None)
                for stream, copy in saved.items():
                    os.dup2(copy, stream)
                    os.close(copy)
            file.seek(0)
            program.printed += file.read()
