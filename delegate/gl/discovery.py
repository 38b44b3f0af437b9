"""Finds the devices, and opens the one that the options ask for."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from functools import cache, partial

from tflite_gl.errors import GLError, GLUnavailableError
from tflite_gl.gl.context import FORK_MESSAGE, Factory
from tflite_gl.gl.device import Device
from tflite_gl.gl.symbols import shield_later_imports

MESA_PACKAGES = "libegl1 libgles2 libegl-mesa0 libgl1-mesa-dri"
_INSTALL_ADVICE = (
    "Install your GPU's OpenGL driver, or Mesa (Debian and Ubuntu: apt-get install "
    f"{MESA_PACKAGES}). `tflite-gl doctor` looks for the cause."
)

_Factories = dict[str, Factory]
_Source = Callable[[], _Factories]
# Devices stay open, so that later interpreters find their programs already compiled.
_opened: dict[str, Device] = {}
_opening = threading.Lock()
_driver_process: int | None = None


def open_device(context: str, wanted: int | str | None) -> Device:
    """Opens the best device, or the one whose index or partial name is `wanted`."""
    failures: list[str] = []
    seen: list[Device] = []
    for index, device in enumerate(usable_devices(context, failures)):
        named = isinstance(wanted, str) and wanted.casefold() in device.renderer.casefold()
        if wanted is None or wanted == index or named:
            return device
        seen.append(device)
    if seen:
        listing = ", ".join(f"{index}: {device.renderer!r}" for index, device in enumerate(seen))
        raise ValueError(f"device={wanted!r} matches none of the devices found ({listing})")
    advice = "" if context == "current" else f" {_INSTALL_ADVICE}"
    raise GLUnavailableError(
        f"no OpenGL ES 3.1 or OpenGL 4.3 driver is usable. Tried: {'; '.join(failures)}.{advice}"
    )


def usable_devices(context: str, failures: list[str]) -> Iterator[Device]:
    """Opens and yields devices one by one, best first. Adds each error to `failures`."""
    if context == "current":
        try:
            from tflite_gl.gl.host import HostContext

            yield Device(HostContext())
        except Exception as error:
            failures.append(f"the caller's context: {error}")
        return
    _refuse_after_fork()
    shield_later_imports()
    # Mesa substitutes llvmpipe for a GPU that it cannot drive, so try the other sources first.
    software: list[Device] = []
    for kind, source in _SOURCES:
        if context not in ("auto", kind) or (software and kind == "glfw" and not _has_a_display()):
            continue
        has_gpu = False
        for device in _devices_of(kind, source, failures):
            if device.kind == "software":
                software.append(device)
            else:
                has_gpu = True
                yield device
        if has_gpu:
            break
    if software or context == "glfw":
        yield from software[:1]
    else:
        yield from _devices_of("egl", _egl_software, failures)


def _devices_of(kind: str, source: _Source, failures: list[str]) -> Iterator[Device]:
    try:
        factories = source()
    except Exception as error:  # glfw raises many exception types for a missing library
        if (failure := f"{kind}: its library did not load ({error})") not in failures:
            failures.append(failure)
        return
    yield from filter(None, (_open(name, each, failures) for name, each in factories.items()))


def _has_a_display() -> bool:
    return sys.platform != "linux" or bool(os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY"))


def is_forked() -> bool:
    """Returns whether this process was forked after its parent had opened a driver."""
    return _driver_process not in (None, os.getpid())


def _refuse_after_fork() -> None:
    global _driver_process
    if is_forked():
        raise GLUnavailableError(FORK_MESSAGE)
    _driver_process = os.getpid()


def _open(name: str, factory: Factory, failures: list[str]) -> Device | None:
    with _opening:
        if name not in _opened or not _opened[name].is_alive():
            try:
                _opened[name] = Device(factory())
            except GLError as error:
                failures.append(f"{name}: {error}")
                return None
            except Exception as error:
                failures.append(f"{name}: {type(error).__name__}: {error}")
                return None
        return _opened[name]


# These functions import their modules late, so that `import tflite_gl` loads no driver.
def _wsl_adapter() -> _Factories:
    from tflite_gl.gl import egl

    return egl.wsl_factories()


def _gbm_displays() -> _Factories:
    from tflite_gl.gl import egl

    return egl.gbm_factories()


def _egl_devices() -> _Factories:
    from tflite_gl.gl import egl

    return egl.factories(software=False)


def _egl_software() -> _Factories:
    from tflite_gl.gl import egl

    return egl.factories(software=True)


def _egl_displays() -> _Factories:
    from tflite_gl.gl import egl

    return egl.fallback_factories()


@cache
def _hidden_window() -> _Factories:
    host_uses_glfw = "glfw" in sys.modules
    from tflite_gl.gl import window

    return {"a hidden glfw window": partial(window.open_context, host_uses_glfw=host_uses_glfw)}


_SOURCES: tuple[tuple[str, _Source], ...] = (
    *(("egl", source) for source in (_wsl_adapter, _egl_devices, _gbm_displays, _egl_displays)),
    ("glfw", _hidden_window),
)
