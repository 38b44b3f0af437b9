"""Headless contexts through EGL."""

from collections.abc import Callable
from functools import partial
from typing import Any

from OpenGL import EGL
from OpenGL.EGL import devices
from OpenGL.EGL.EXT.platform_base import eglGetPlatformDisplayEXT

from tflite_gl.errors import GLError
from tflite_gl.gl.api import GL
from tflite_gl.gl.context import Factory

_PLATFORM_DEVICE, _PLATFORM_SURFACELESS = 0x313F, 0x31DD
_RESET_NOTIFICATION_STRATEGY, _LOSE_CONTEXT_ON_RESET = 0x3138, 0x31BF


def factories() -> dict[str, Factory]:
    """A way to make a context on each device, real GPUs first and discrete ones before those."""
    found = sorted(
        devices.devices(), key=lambda d: (d.software, "EGL_NV_device_cuda" not in d.extensions)
    )
    return {
        f"EGL device {device.index}": partial(_create, _PLATFORM_DEVICE, device.handle)
        for device in found
    }


def fallback_factories() -> dict[str, Factory]:
    """For drivers that list no devices."""
    return {
        "EGL without a surface": partial(_create, _PLATFORM_SURFACELESS, None),
        "the default EGL display": partial(_create, None, None),
    }


def _attributes(*values: int) -> Any:
    return (EGL.EGLint * (len(values) + 1))(*values, EGL.EGL_NONE)


def _call(function: Any, *arguments: object) -> Any:
    """Fails the same way whether or not the host program left PyOpenGL's error checking on."""
    try:
        result = function(*arguments)
    except EGL.EGLError as error:
        raise GLError(f"{function.__name__} failed with {error.err}") from None
    if not result:
        raise GLError(f"{function.__name__} failed")
    return result


def _create(platform: int | None, native: object) -> tuple[GL, Callable[[], bool]]:
    # A display is never terminated, because the host program may hold the same one.
    if platform is None:
        display = _call(EGL.eglGetDisplay, EGL.EGL_DEFAULT_DISPLAY)
    else:
        display = _call(eglGetPlatformDisplayEXT, platform, native, None)
    _call(EGL.eglInitialize, display, None, None)
    _call(EGL.eglBindAPI, EGL.EGL_OPENGL_ES_API)
    wanted = _attributes(EGL.EGL_RENDERABLE_TYPE, EGL.EGL_OPENGL_ES3_BIT, EGL.EGL_SURFACE_TYPE, 0)
    config, count = (EGL.EGLConfig * 1)(), EGL.EGLint()
    _call(EGL.eglChooseConfig, display, wanted, config, 1, count)
    if not count.value:
        raise GLError("it offers no OpenGL ES 3")
    version = (EGL.EGL_CONTEXT_MAJOR_VERSION, 3, EGL.EGL_CONTEXT_MINOR_VERSION, 1)
    create = partial(_call, EGL.eglCreateContext, display, config[0], EGL.EGL_NO_CONTEXT)
    try:
        # Without this strategy, a driver may keep quiet about a reset and return garbage.
        context = create(
            _attributes(*version, _RESET_NOTIFICATION_STRATEGY, _LOSE_CONTEXT_ON_RESET)
        )
    except GLError:
        context = create(_attributes(*version))
    _call(EGL.eglMakeCurrent, display, EGL.EGL_NO_SURFACE, EGL.EGL_NO_SURFACE, context)
    return GL(lambda name: EGL.eglGetProcAddress(name.encode())), lambda: True
