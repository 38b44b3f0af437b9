"""Creates headless contexts through EGL."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tflite_gl.errors import GLError
from tflite_gl.gl.api import GL
from tflite_gl.gl.context import Factory
from tflite_gl.gl.migration import Migration
from tflite_gl.gl.native import EGL, load_gbm
from tflite_gl.gl.own import NativeContext, OwnContext
from tflite_gl.gl.ranking import Candidate, best_first

DEVICE_FOLDER = Path("/dev")
_PLATFORM_DEVICE, _PLATFORM_GBM, _PLATFORM_SURFACELESS = 0x313F, 0x31D7, 0x31DD
_VENDOR, _EXTENSIONS, _DRM_DEVICE_FILE, _DRM_RENDER_NODE_FILE = 0x3053, 0x3055, 0x3233, 0x3377
_OPENGL_ES_API, _OPENGL_ES3_BIT = 0x30A0, 0x40
_RENDERABLE_TYPE, _SURFACE_TYPE, _NONE = 0x3040, 0x3033, 0x3038
_MAJOR_VERSION, _MINOR_VERSION = 0x3098, 0x30FB
_RESET_NOTIFICATION_STRATEGY, _LOSE_CONTEXT_ON_RESET = 0x3138, 0x31BF
_MAX_DEVICES = 64
_DRM_IOCTL_DROP_MASTER = 0x641F
_ERRORS = dict(
    enumerate(
        "NOT_INITIALIZED BAD_ACCESS BAD_ALLOC BAD_ATTRIBUTE BAD_CONFIG BAD_CONTEXT "
        "BAD_CURRENT_SURFACE BAD_DISPLAY BAD_MATCH BAD_NATIVE_PIXMAP BAD_NATIVE_WINDOW "
        "BAD_PARAMETER BAD_SURFACE CONTEXT_LOST".split(),
        start=0x3001,
    )
)


def factories(*, software: bool) -> dict[str, Factory]:
    """Returns a context factory for each GPU, best first, or for Mesa's software device."""
    egl = EGL()
    handles = _devices(egl)
    candidates = [_describe(egl, index, handle) for index, handle in enumerate(handles)]
    return {
        f"EGL device {device.index}": _factory(egl, _PLATFORM_DEVICE, handles[device.index])
        for device in best_first(candidates)
        if ("EGL_MESA_device_software" in device.extensions) == software
    }


def fallback_factories() -> dict[str, Factory]:
    """Returns context factories for drivers that do not enumerate their devices."""
    egl = EGL()
    return {
        "EGL without a surface": _factory(egl, _PLATFORM_SURFACELESS, None),
        "the default EGL display": _factory(egl, None, None),
    }


def gbm_factories() -> dict[str, Factory]:
    """Returns a context factory for each DRM node. Drivers such as Arm's libmali need these."""
    nodes = [*sorted(DEVICE_FOLDER.glob("dri/renderD*")), *sorted(DEVICE_FOLDER.glob("dri/card*"))]
    return {f"GBM on {node}": partial(OwnContext, "egl", partial(_on_gbm, node)) for node in nodes}


def wsl_factories() -> dict[str, Factory]:
    """Returns a factory for Direct3D 12 on WSL2, unless the user has chosen a driver.

    On WSL2, Mesa uses the GPU only if it is told to.
    """
    is_chosen = any(map(os.getenv, ("GALLIUM_DRIVER", "LIBGL_ALWAYS_SOFTWARE")))
    if is_chosen or not (DEVICE_FOLDER / "dxg").exists():
        return {}
    return {"Direct3D 12 on WSL2": partial(OwnContext, "egl", _on_direct3d)}


def _on_gbm(node: Path) -> NativeContext:
    """Makes a context on a DRM node. The node stays open only if that succeeds."""
    egl, gbm = EGL(), load_gbm()
    with contextlib.ExitStack() as on_failure:
        descriptor = _open_without_master(node)
        on_failure.callback(os.close, descriptor)
        if not (device := gbm.gbm_create_device(descriptor)):
            raise GLError("gbm_create_device failed")
        on_failure.callback(_destroy_gbm_display, egl, gbm, device)
        current = _make_current(egl, _PLATFORM_GBM, device)
        on_failure.pop_all()
    return current


def _destroy_gbm_display(egl: EGL, gbm: ctypes.CDLL, device: int) -> None:
    """Terminates a GBM device's display, which nobody else can hold, and destroys the device."""
    egl.call("Terminate", egl.call("GetPlatformDisplayEXT", _PLATFORM_GBM, device, None))
    gbm.gbm_device_destroy(ctypes.c_void_p(device))


def _open_without_master(node: Path) -> int:
    """Opens a DRM node without staying its master, which would lock out a display server.

    Linux makes a file the master if it is opened on a card that has none.
    """
    import fcntl  # Windows lacks it

    first = os.open(node, os.O_RDWR)
    with contextlib.suppress(OSError):
        fcntl.ioctl(first, _DRM_IOCTL_DROP_MASTER)
        return first
    # Either it is not the master, or it may not drop that, as before Linux 5.8. A second file is
    # not the master in either case.
    try:
        return os.open(node, os.O_RDWR)
    finally:
        os.close(first)


def _on_direct3d() -> NativeContext:
    """Makes a context on Mesa's Direct3D 12 driver.

    Mesa reads GALLIUM_DRIVER when a display is initialized. It is unset afterwards, so that the
    program's own displays are not affected.
    """
    with _mesa_default("GALLIUM_DRIVER", "d3d12"):
        return _make_current(EGL(), _PLATFORM_SURFACELESS, None)


@contextlib.contextmanager
def _mesa_default(name: str, value: str) -> Iterator[None]:
    """Sets a Mesa environment variable inside a `with` block, unless the user has set it."""
    if os.getenv(name):
        yield
        return
    os.environ[name] = value
    try:
        yield
    finally:
        del os.environ[name]


def _devices(egl: EGL) -> list[int]:
    handles, count = (ctypes.c_void_p * _MAX_DEVICES)(), ctypes.c_int()
    if egl.address_of("eglQueryDevicesEXT"):
        egl.call("QueryDevicesEXT", len(handles), handles, ctypes.byref(count))
    return [handle for handle in handles[: count.value] if handle]


def _describe(egl: EGL, index: int, handle: int) -> Candidate:
    def string(name: int) -> str:
        text = egl.call("QueryDeviceStringEXT", handle, name, result=ctypes.c_char_p)
        return str((text or b"").decode(errors="replace"))

    extensions = frozenset(string(_EXTENSIONS).split())
    files = {
        "EGL_EXT_device_drm_render_node": _DRM_RENDER_NODE_FILE,
        "EGL_EXT_device_drm": _DRM_DEVICE_FILE,
    }
    nodes = (string(name) for extension, name in files.items() if extension in extensions)
    return Candidate(index, extensions, next(filter(None, nodes), None))


def _factory(egl: EGL, platform: int | None, device: int | None) -> Factory:
    return partial(OwnContext, "egl", partial(_make_current, egl, platform, device))


def _attributes(*values: int) -> "ctypes.Array[ctypes.c_int]":
    return (ctypes.c_int * (len(values) + 1))(*values, _NONE)


def _checked(egl: EGL, result: Any, name: str, *arguments: object) -> Any:
    value = egl.call(name, *arguments, result=result)
    if not value:
        error = _ERRORS.get(egl.call("GetError", result=ctypes.c_int))
        raise GLError(f"egl{name} failed" + (f" with EGL_{error}" if error else ""))
    return value


def _make_current(egl: EGL, platform: int | None, device: int | None) -> NativeContext:
    get, do = partial(_checked, egl, ctypes.c_void_p), partial(_checked, egl, ctypes.c_uint)
    is_headless = platform in (_PLATFORM_DEVICE, _PLATFORM_SURFACELESS)
    # A display is never terminated, because the host program may hold the same one.
    if platform is None:
        display = get("GetDisplay", None)
    else:
        # For an empty list of attributes, Mesa makes another display than for the usual NULL.
        attributes = _attributes() if is_headless else None
        display = get("GetPlatformDisplayEXT", platform, device, attributes)
    do("Initialize", display, None, None)
    do("BindAPI", _OPENGL_ES_API)
    wanted = _attributes(_RENDERABLE_TYPE, _OPENGL_ES3_BIT, _SURFACE_TYPE, 0)
    config, count = ctypes.c_void_p(), ctypes.c_int()
    do("ChooseConfig", display, wanted, ctypes.byref(config), 1, ctypes.byref(count))
    if not count.value:
        raise GLError("it offers no OpenGL ES 3")
    version = (_MAJOR_VERSION, 3, _MINOR_VERSION, 1)
    create = partial(get, "CreateContext", display, config, None)
    # Our GL calls have a thread of their own already. Mesa's would only add hand-offs.
    with _mesa_default("GALLIUM_THREAD", "0"):
        try:
            # Without this strategy, a driver may hide a GPU reset and return garbage.
            context = create(
                _attributes(*version, _RESET_NOTIFICATION_STRATEGY, _LOSE_CONTEXT_ON_RESET)
            )
        except GLError:
            context = create(_attributes(*version))
    do("MakeCurrent", display, None, None, context)
    gl = GL(egl.address_of)
    if is_headless and _may_migrate(egl, display, platform, device):
        return NativeContext(gl, migration=Migration(egl, gl))
    return NativeContext(gl)


def _may_migrate(egl: EGL, display: int, platform: int | None, device: int | None) -> bool:
    """Returns whether a context on a display may be left without a thread between jobs.

    Terminating a display destroys such a context, and libraries such as pyrender terminate theirs.
    So ours must be another. Only Mesa's eglMakeCurrent is known to take a mere microsecond or two.
    """
    vendor: bytes | None = egl.call("QueryString", display, _VENDOR, result=ctypes.c_char_p)
    usual: int | None = egl.call("GetPlatformDisplayEXT", platform, device, None)
    return vendor == b"Mesa Project" and display != usual
