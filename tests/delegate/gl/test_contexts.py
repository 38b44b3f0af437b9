import pytest

from support.gl import device
from support.processes import python
from tflite_gl import GLDelegate

NO_EGL = {"__EGL_VENDOR_LIBRARY_FILENAMES": "/nonexistent.json"}
RUN = """
graph, delegate = small_network(), GLDelegate(context={!r}, strict=True)
assert_close(run(delegated(graph, delegate), graph.feeds), run(reference(graph), graph.feeds))
print(delegate.report())
"""
HOST_WINDOW = """
import glfw
from OpenGL import GL
assert glfw.init()
window = glfw.create_window(8, 8, "host", None, None)
assert glfw.get_window_attrib(window, glfw.VISIBLE)
glfw.make_context_current(window)
texture = GL.glGenTextures(1)
GL.glBindTexture(GL.GL_TEXTURE_2D, texture)
"""
HOST_STILL_WORKS = """
assert GL.glGetIntegerv(GL.GL_TEXTURE_BINDING_2D) == texture
try:
    GL.glEnable(0)
except GL.GLError:
    print("errors are still checked")
"""


def test_a_hidden_window_has_opengl_es(display):
    printed = python(RUN.format("glfw"), display)
    assert "context glfw" in printed
    assert "OpenGL ES 3" in printed


def test_a_hidden_window_falls_back_to_desktop_opengl(display):
    printed = python(RUN.format("glfw"), display | {"MESA_GLES_VERSION_OVERRIDE": "3.0"})
    assert "Core Profile" in printed


def test_auto_takes_a_window_where_there_is_no_egl(display):
    assert "context glfw" in python(RUN.format("auto"), display | NO_EGL)


@pytest.mark.parametrize("context", ["egl", "glfw", "current"])
@pytest.mark.parametrize("host_is_first", [False, True])
def test_the_hosts_own_window_and_pyopengl_keep_working(context, host_is_first, display):
    earlier = "" if host_is_first else RUN.format("glfw" if context == "glfw" else "egl")
    printed = python(earlier + HOST_WINDOW + RUN.format(context) + HOST_STILL_WORKS, display)
    assert "errors are still checked" in printed


def test_a_host_that_turned_pyopengls_error_checking_off():
    python("import OpenGL; OpenGL.ERROR_CHECKING = False" + RUN.format("egl"))


def test_terminating_glfw_is_an_error_and_no_crash(display):
    printed = python(
        """
        import glfw
        graph = small_network()
        interpreter = delegated(graph, context="glfw")
        run(interpreter, graph.feeds)
        glfw.terminate()
        warnings.simplefilter("ignore", glfw.GLFWError)
        try:
            interpreter.invoke()
        except RuntimeError as error:
            print(error)
        """,
        display,
    )
    assert "terminated glfw" in printed


@pytest.mark.parametrize("environment", [NO_EGL, {"MESA_GLES_VERSION_OVERRIDE": "3.0"}])
def test_with_no_usable_driver_the_error_says_what_was_tried_and_what_to_install(environment):
    printed = python(
        """
        import tflite_gl
        try:
            GLDelegate()
        except ValueError as error:
            assert type(error) is tflite_gl.GLUnavailableError
            print(error)
        """,
        environment | {"DISPLAY": None, "WAYLAND_DISPLAY": None},
    )
    assert all(words in printed for words in ("EGL", "glfw", "apt-get install libegl1"))


def test_a_device_by_index_or_by_name():
    renderer = device().renderer
    for wanted in (0, "0", renderer[:6].upper()):
        assert renderer in GLDelegate(device=wanted).report()
    with pytest.raises(ValueError, match=r"device='voodoo' matches none.*0: '"):
        GLDelegate(device="voodoo")


def test_a_software_renderer_warns_once():
    code = """
        import warnings, tflite_gl
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            tflite_gl.GLDelegate(device="llvmpipe"), tflite_gl.GLDelegate(device="llvmpipe")
        print([str(warning.message) for warning in caught])
    """
    assert python(code, prelude="").count("CPU path is faster") == 1


def test_importing_loads_no_driver_no_runtime_and_no_thread():
    code = """
        import sys, threading, tflite_gl
        heavy = {"OpenGL", "glfw", "jinja2", "rich", "PIL", "ai_edge_litert", "tflite_runtime"}
        print(heavy & set(sys.modules), threading.active_count())
    """
    assert python(code, prelude="") == "set() 1\n"
