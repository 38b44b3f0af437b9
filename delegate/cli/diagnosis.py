"""Diagnoses the usual reasons for having no GPU or no runtime, and gives the fix for each."""

import ctypes
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tflite_gl.gl.discovery import MESA_PACKAGES
from tflite_gl.stock.runtimes import NO_RUNTIME_ADVICE, NUMPY_2_ADVICE, clashes_with_numpy

Problem = dict[str, str]


def _problem(problem: str, fix: str) -> Problem:
    return {"problem": problem, "fix": fix}


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def runtime_problems(modules: Sequence[str]) -> Iterator[Problem]:
    if not modules:
        yield _problem("There is no runtime to load models.", NO_RUNTIME_ADVICE)
    if any(map(clashes_with_numpy, modules)):
        yield _problem("tflite-runtime is installed beside NumPy 2.", NUMPY_2_ADVICE)


def driver_problems(kinds: Sequence[str], root: Path = Path("/")) -> Iterator[Problem]:
    """Yields the reasons why no GPU was found. `kinds` has the kind of each device that opened."""
    if set(kinds) - {"software"}:
        return
    if (root / "dev/dxg").exists():
        yield _problem(
            "This is WSL2, and Mesa's Direct3D 12 driver did not open.",
            f"Update the GPU's driver in Windows, and here: apt-get install {MESA_PACKAGES}. "
            "Leave GALLIUM_DRIVER unset, or set it to d3d12.",
        )
        return
    if sys.platform == "darwin":
        yield _problem("macOS has no compute shaders in OpenGL.", "Use the CPU, or Core ML.")
        return
    install = f"Install your GPU's OpenGL driver, or Mesa: apt-get install {MESA_PACKAGES}"
    if kinds:
        yield _problem(
            "The only device is a software renderer, which is slower than the CPU path.",
            "Install your GPU's OpenGL driver. With no GPU, leave the delegate out.",
        )
    elif sys.platform == "linux" and not _loads("libEGL.so.1"):
        yield _problem("libEGL is not installed.", install)
    else:
        yield _problem("No driver offers OpenGL ES 3.1 or OpenGL 4.3.", install)
    yield from _device_problems(root)


def adapter_advice(renderer: str) -> Iterator[str]:
    """Yields advice on choosing a laptop's GPU, on systems where the delegate cannot choose."""
    if "D3D12" in renderer:
        yield "For another GPU, set MESA_D3D12_DEFAULT_ADAPTER_NAME to a part of its name."
    elif sys.platform == "win32":
        yield (
            "Windows chooses the GPU. For the discrete one, open Settings > System > Display > "
            f"Graphics, add {os.path.realpath(sys._base_executable)}, and choose High performance."  # type: ignore[attr-defined]
        )


def _device_problems(root: Path) -> Iterator[Problem]:
    nodes = list(root.glob("dev/dri/renderD*"))
    in_container = (root / ".dockerenv").exists() or (root / "run/.containerenv").exists()
    if (root / "dev/nvidiactl").exists():
        yield _problem(
            "An NVIDIA GPU is present, but its OpenGL driver did not open.",
            "In a container, set NVIDIA_DRIVER_CAPABILITIES=all (or add `graphics` to it), and "
            "check that /usr/share/glvnd/egl_vendor.d/10_nvidia.json exists. Elsewhere, install "
            "the driver's EGL package.",
        )
    elif nodes and not any(os.access(node, os.R_OK | os.W_OK) for node in nodes):
        yield _problem(
            f"This user has no access to {nodes[0]}.",
            "Join the group that owns it (sudo usermod -aG render $USER), and log in again.",
        )
    elif in_container and not nodes:
        yield _problem(
            "This container has no /dev/dri.",
            "Start it with `--device /dev/dri`, or for NVIDIA with `--gpus all "
            "-e NVIDIA_DRIVER_CAPABILITIES=all`.",
        )
