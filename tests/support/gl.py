"""Helpers that observe the GL layer, and that act as a program with its own context."""

import collections
import contextlib
import ctypes

import numpy as np
import pytest
from OpenGL import EGL
from OpenGL import GLES3 as GL

from tflite_gl.gl import native
from tflite_gl.gl.discovery import open_device
from tflite_gl.gl.program import Program
from tflite_gl.runtime import programs

_SURFACELESS = 0x31DD
_REWRITTEN_PROGRAMS = collections.defaultdict(collections.OrderedDict)


def device():
    return open_device("auto", None)


def compiled(body):
    """Compiles a compute program. Call it inside a job of the device's context."""
    program = Program(device().context)
    program.start_compiling(f"#version 310 es\n{body}")
    program.finish_compiling()
    return program


def spy(monkeypatch, *names):
    """Returns a list that records (name, arguments) for these GL calls, in plans made later."""
    gl, calls = device().gl, []
    for name in names:
        real = getattr(gl, name)

        def recording(*arguments, name=name, real=real):
            calls.append((name, arguments))
            return real(*arguments)

        monkeypatch.setattr(gl, name, recording)
    return calls


def source_in(strings):
    """Returns the text behind the third argument of glShaderSource."""
    return ctypes.cast(strings, ctypes.POINTER(ctypes.c_char_p))[0].decode()


@contextlib.contextmanager
def rewriting_shaders(rewrite):
    """Passes each shader's source through a function, and caches those programs apart."""
    gl = device().gl
    set_source = gl.ShaderSource

    def set_rewritten_source(shader, count, strings, lengths):
        text = ctypes.c_char_p(rewrite(source_in(strings)).encode())
        set_source(shader, count, ctypes.byref(text), lengths)

    version = f"{device().version}, {rewrite.__name__}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gl, "ShaderSource", set_rewritten_source)
        patch.setitem(programs._RECENT, device(), _REWRITTEN_PROGRAMS[version, rewrite])
        patch.setattr(device(), "version", version)
        yield


def live_objects():
    """Returns the number of textures, buffers and framebuffers, as the driver counts them."""
    gl = device().gl

    def count():
        total = 0
        for kind in ("Texture", "Buffer", "Framebuffer"):
            newest = gl.query(getattr(gl, f"Gen{kind}s"), 1)
            getattr(gl, f"Delete{kind}s")(1, (ctypes.c_uint * 1)(newest))
            exists = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_uint)(gl._address_of(f"glIs{kind}"))
            total += sum(map(exists, range(1, newest + 500)))
        return total

    return device().context.run(count)


@contextlib.contextmanager
def host_context():
    """Makes a new EGL context current on this thread, as a user's program would."""
    # PyOpenGL 3.1.0 cannot call EGL's extension functions.
    address = native.EGL().call("GetPlatformDisplayEXT", _SURFACELESS, None, None)
    display = ctypes.cast(address, EGL.EGLDisplay)
    EGL.eglInitialize(display, None, None)
    EGL.eglBindAPI(EGL.EGL_OPENGL_ES_API)
    version = (EGL.EGLint * 3)(EGL.EGL_CONTEXT_MAJOR_VERSION, 3, EGL.EGL_NONE)
    context = EGL.eglCreateContext(display, None, None, version)
    EGL.eglMakeCurrent(display, None, None, context)
    try:
        yield context
    finally:
        EGL.eglMakeCurrent(display, None, None, None)
        EGL.eglDestroyContext(display, context)


def _pixel_type(dtype):
    return GL.GL_UNSIGNED_BYTE if dtype == np.uint8 else GL.GL_FLOAT


def host_texture(pixels, internal=None):
    """Creates a mutable texture, whose default filters leave it incomplete."""
    name, (height, width, _) = int(GL.glGenTextures(1)), pixels.shape
    internal = internal or (GL.GL_RGBA8 if pixels.dtype == np.uint8 else GL.GL_RGBA32F)
    GL.glBindTexture(GL.GL_TEXTURE_2D, name)
    source = GL.GL_RGBA, _pixel_type(pixels.dtype), pixels
    GL.glTexImage2D(GL.GL_TEXTURE_2D, 0, internal, width, height, 0, *source)
    return name


def read_texture(name, like):
    pixels, target = np.empty_like(like), GL.GL_READ_FRAMEBUFFER
    GL.glBindFramebuffer(target, GL.glGenFramebuffers(1))
    GL.glFramebufferTexture2D(target, GL.GL_COLOR_ATTACHMENT0, GL.GL_TEXTURE_2D, name, 0)
    GL.glReadPixels(0, 0, *like.shape[1::-1], GL.GL_RGBA, _pixel_type(like.dtype), pixels)
    return pixels
