import pytest

from support.gl import device
from support.processes import python
from tflite_gl import GLDelegate

RESET_NOTIFICATION_STRATEGY, LOSE_CONTEXT_ON_RESET = 0x8256, 0x8252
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


def test_neither_opening_nor_running_imports_pyopengl():
    """Importing PyOpenGL before version 4 would bind the process to EGL or to GLX."""
    assert python(RUN.format("egl") + "import sys; print('OpenGL' in sys.modules)").endswith(
        "False\n"
    )


@pytest.mark.parametrize("context", ["egl", "glfw"])
def test_a_context_of_ours_asks_to_be_told_of_a_reset(context, display):
    # Xvfb's GLX has no robustness, and through EGL glfw can ask for it only for desktop OpenGL.
    code = f"""
        import glfw
        from tflite_gl.gl import window
        by_egl, open_window = {{glfw.CONTEXT_CREATION_API: glfw.EGL_CONTEXT_API}}, window._open
        window._open = lambda hints: glfw.OPENGL_PROFILE in hints and open_window(hints | by_egl)
        from tflite_gl.gl.discovery import open_device
        device = open_device({context!r}, None)
        print(device.context.run(lambda: device.gl.integer({RESET_NOTIFICATION_STRATEGY})))
    """
    assert int(python(code, display)) == LOSE_CONTEXT_ON_RESET


def test_a_driver_without_robustness_still_gives_a_window(display):
    refusing = """
import glfw
hint = glfw.window_hint
def fail_if_robust(name, value):
    hint(*((glfw.CONTEXT_VERSION_MAJOR, 9) if name == glfw.CONTEXT_ROBUSTNESS else (name, value)))
glfw.window_hint, glfw.ERROR_REPORTING = fail_if_robust, "raise"
"""
    assert "OpenGL ES 3" in python(refusing + RUN.format("glfw"), display)


def test_glfw_is_started_on_the_main_thread_and_a_worker_is_told_so(display):
    code = """
        import glfw, threading
        from concurrent.futures import ThreadPoolExecutor
        for name in ("init", "default_window_hints", "window_hint", "create_window"):
            def watched(*arguments, real=getattr(glfw, name)):
                threads.add(threading.current_thread().name)
                return real(*arguments)
            setattr(glfw, name, watched)
        threads, worker = set(), ThreadPoolExecutor(1)
        print(worker.submit(GLDelegate, context="glfw").exception())
        GLDelegate(context="glfw")
        worker.submit(check, small_network(), context="glfw").result()
        print(threads)
    """
    refusal, threads = python(code, display).splitlines()
    assert "Create the first GLDelegate there" in refusal
    assert threads == "{'MainThread'}"


def test_a_worker_may_open_the_first_window_of_a_program_without_glfw(display):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(1) as worker:
            worker.submit(check, small_network(), context="glfw").result()
        check(small_network(), context="glfw")
    """
    python(code, display)


def test_opening_a_window_leaves_current_a_context_that_glfw_did_not_make(display):
    code = """
        from support.gl import GL, host_context
        with host_context():
            texture = GL.glGenTextures(1)
            GL.glBindTexture(GL.GL_TEXTURE_2D, texture)
            check(small_network(), context="glfw")
            print(GL.glIsTexture(texture))
    """
    assert python(code, display | {"PYOPENGL_PLATFORM": "egl"}).strip() in ("1", "True")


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
