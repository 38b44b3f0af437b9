"""Fingerprints a machine's GPUs and drivers, without the cost of opening a driver."""

import contextlib
import functools
import glob
import os
import platform
import re
import sys
from pathlib import Path

_VARIABLES = re.compile(
    r"MESA_|GALLIUM_|LIBGL_|EGL_|__EGL_|__GL|__NV_|LP_|DRI_PRIME|ZINK_|VK_|ANGLE_|force_gl_"
    r"|NVIDIA_|LD_LIBRARY_PATH|LD_PRELOAD"
)
_DESCRIPTIONS = ("/sys/class/drm/renderD*/device/uevent", "/proc/driver/nvidia/version")
_DEVICE_NODES = ("/dev/dri/renderD*", "/dev/nvidia[0-9]*", "/dev/mali*", "/dev/dxg")
_VENDOR_LISTS = ("/usr/share/glvnd/egl_vendor.d/*", "/etc/glvnd/egl_vendor.d/*")
_LIBRARY_FOLDERS = ("/usr/lib", "/usr/lib64", "/usr/lib/*-linux-*", "/usr/local/lib")
_LIBRARIES = ("libEGL*", "libgallium*", "libmali*", "dri/*_dri.so")
_DISPLAY_ADAPTERS = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"


def machine_facts() -> list[object]:
    """Returns facts that change with the GPU, the CPU, a driver or a driver's settings."""
    variables = sorted(item for item in os.environ.items() if _VARIABLES.match(item[0]))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return [platform.machine(), platform.release(), cores, variables, _installation()]


def stamp(path: str | Path) -> tuple[str, int, int] | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return str(path), status.st_size, status.st_mtime_ns


@functools.cache
def _installation() -> list[object]:
    folders = [*_LIBRARY_FOLDERS, *filter(None, os.getenv("LD_LIBRARY_PATH", "").split(":"))]
    libraries = (f"{folder}/{name}" for folder in folders for name in _LIBRARIES)
    facts: list[object] = [stamp(path) for path in _matches(*_VENDOR_LISTS, *libraries)]
    facts += ((node, os.access(node, os.W_OK)) for node in _matches(*_DEVICE_NODES))
    for path in _matches(*_DESCRIPTIONS):
        with contextlib.suppress(OSError):
            facts.append(Path(path).read_text(errors="replace"))
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as lines:
        facts.append(
            next((line for line in lines if line.startswith(("model name", "Model"))), None)
        )
    return [*facts, *_windows_drivers()]


def _matches(*patterns: str) -> list[str]:
    return sorted(path for pattern in patterns for path in glob.glob(pattern))  # noqa: PTH207


def _windows_drivers() -> list[object]:
    drivers: list[object] = []
    if sys.platform == "win32":
        import winreg

        for number in range(16):
            place = winreg.HKEY_LOCAL_MACHINE, rf"{_DISPLAY_ADAPTERS}\{number:04}"
            with contextlib.suppress(OSError), winreg.OpenKey(*place) as key:
                drivers += (winreg.QueryValueEx(key, n)[0] for n in ("DriverDesc", "DriverVersion"))
    return drivers
