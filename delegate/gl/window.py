"""Creates a context in a hidden glfw window, for systems without EGL."""

import sys
import threading
import warnings
from typing import Any

import glfw

from tflite_gl.errors import GLError
from tflite_gl.gl.api import GL
from tflite_gl.gl.context import Context
from tflite_gl.gl.native import host_context_set_aside
from tflite_gl.gl.own import NativeContext, OwnContext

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
# Without this strategy, a driver may hide a GPU reset and return garbage.
_ROBUST = {glfw.CONTEXT_ROBUSTNESS: glfw.LOSE_CONTEXT_ON_RESET}
_ATTEMPTS = (_OPENGL_ES | _ROBUST, _OPENGL_ES, _DESKTOP | _ROBUST, _DESKTOP)


def open_context(*, host_uses_glfw: bool) -> Context:
    """Opens an OpenGL ES 3.1 context or, failing that, a desktop OpenGL 4.3 one.

    glfw must be initialized and create its windows on the main thread. A context may then move to
    any other thread.
    """
    if threading.current_thread() is threading.main_thread():
        with host_context_set_aside():
            window = _hidden_window()
        return OwnContext("glfw", lambda: _make_current(window))
    if host_uses_glfw or sys.platform == "darwin":
        raise GLError(
            "glfw opens windows only on the main thread. Create the first GLDelegate there; "
            "later ones may be created on any thread"
        )
    # We cannot make the main thread open the window. As long as only we use glfw, X11, Wayland and
    # Windows merely need one thread to make all of its calls and to outlive the window.
    return OwnContext("glfw", lambda: _make_current(_hidden_window()))


def _hidden_window() -> Any:
    # pyGLFW turns errors into warnings. Collect them for the exception's message.
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        window = glfw.init() and next(filter(None, map(_open, _ATTEMPTS)), None)
    if not window:
        raise GLError(str(complaints[-1].message) if complaints else "glfw opened no window")
    return window


def _make_current(window: Any) -> NativeContext:
    glfw.make_context_current(window)
    return NativeContext(GL(glfw.get_proc_address), _exists)


def _open(hints: dict[int, int]) -> Any:
    glfw.default_window_hints()
    for hint, value in {glfw.VISIBLE: glfw.FALSE, **hints}.items():
        glfw.window_hint(hint, value)
    try:
        return glfw.create_window(1, 1, "tflite-gl", None, None)
    except glfw.GLFWError as error:  # the program may have set glfw to raise errors
        warnings.warn(str(error), stacklevel=1)
        return None
    finally:
        # Hints are global, and the host program's next window should not be hidden.
        glfw.default_window_hints()


def _exists() -> bool:
    """Returns whether the hidden window's context still exists.

    It does not once the program has called glfw.terminate(), which closes every window.
    """
    try:
        return bool(glfw.get_current_context())
    except glfw.GLFWError:  # the program may have set glfw to raise errors
        return False
