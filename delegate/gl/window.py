"""A context in a hidden glfw window, for systems without EGL."""

import warnings
from collections.abc import Callable
from typing import Any

import glfw

from tflite_gl.errors import GLError
from tflite_gl.gl.api import GL

_OPENGL_ES = {
    glfw.CLIENT_API: glfw.OPENGL_ES_API,
    glfw.CONTEXT_VERSION_MAJOR: 3,
    glfw.CONTEXT_VERSION_MINOR: 1,
}
_DESKTOP = {
    glfw.OPENGL_PROFILE: glfw.OPENGL_CORE_PROFILE,
    glfw.CONTEXT_VERSION_MAJOR: 4,
    glfw.CONTEXT_VERSION_MINOR: 3,
}


def create() -> tuple[GL, Callable[[], bool]]:
    """Makes an OpenGL ES 3.1 context current, or else a desktop OpenGL 4.3 one."""
    # pyGLFW turns errors into warnings; ours are collected for the exception.
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        window = glfw.init() and (_open(_OPENGL_ES) or _open(_DESKTOP))
    if not window:
        raise GLError(str(complaints[-1].message) if complaints else "it opened no window")
    glfw.make_context_current(window)
    return GL(glfw.get_proc_address), _exists


def _open(hints: dict[int, int]) -> Any:
    glfw.default_window_hints()
    for hint, value in {glfw.VISIBLE: glfw.FALSE, **hints}.items():
        glfw.window_hint(hint, value)
    try:
        return glfw.create_window(1, 1, "tflite-gl", None, None)
    finally:
        # Hints are global, and the host program's next window should not be hidden.
        glfw.default_window_hints()


def _exists() -> bool:
    """False once the host program has called glfw.terminate(), which closes every window."""
    try:
        return bool(glfw.get_current_context())
    except glfw.GLFWError:  # where the host program has errors raised
        return False
