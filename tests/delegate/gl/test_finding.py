"""Tests device discovery on mock machines where Mesa's first device is a software renderer."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from tflite_gl.cli import diagnosis
from tflite_gl.errors import GLError
from tflite_gl.gl import discovery, egl

DEVICE, GBM, SURFACELESS, DEFAULT = 0x313F, 0x31D7, 0x31DD, None
DRM_IOCTL_DROP_MASTER = ord("d") << 8 | 0x1F


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Returns a function that lists the devices of a mock machine.

    Its argument `answer(platform)` returns a display's renderer, or None if the display fails.
    """

    def found(nodes, answer):
        for node in nodes:
            (tmp_path / node).parent.mkdir(exist_ok=True)
            (tmp_path / node).touch()

        def make_current(_egl, platform, _device):
            if renderer := answer(platform):
                return renderer
            raise GLError("eglInitialize failed")

        def device(renderer):
            kind = "software" if renderer == "llvmpipe" else "mobile"
            return SimpleNamespace(renderer=renderer, kind=kind, is_alive=lambda: True)

        for name in ("GALLIUM_DRIVER", "LIBGL_ALWAYS_SOFTWARE", "DISPLAY", "WAYLAND_DISPLAY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr(egl, "DEVICE_FOLDER", tmp_path)
        gbm = SimpleNamespace(gbm_create_device=lambda _: 1, gbm_device_destroy=lambda _: None)
        monkeypatch.setattr(egl, "load_gbm", lambda: gbm)
        monkeypatch.setattr(egl, "_make_current", make_current)
        monkeypatch.setattr(egl, "OwnContext", lambda _kind, start: start())
        monkeypatch.setattr(discovery, "Device", device)
        monkeypatch.setattr(discovery, "_opened", {})
        return [each.renderer for each in discovery.usable_devices("auto", [])]

    return found


def wsl(_platform):
    return "D3D12 (RTX 4060)" if os.getenv("GALLIUM_DRIVER") == "d3d12" else "llvmpipe"


def test_wsl2_gets_its_gpu_and_keeps_its_environment(machine):
    assert machine(["dxg"], wsl)[0] == "D3D12 (RTX 4060)"
    assert "GALLIUM_DRIVER" not in os.environ


def test_elsewhere_direct3d_is_not_tried(machine):
    assert set(machine([], wsl)) == {"llvmpipe"}


def test_arms_libmali_is_reached_through_gbm(machine):
    assert machine(["dri/card0"], {GBM: "Mali-G610"}.get) == ["Mali-G610"]


def descriptors_of(file):
    return {int(link.name) for link in Path("/proc/self/fd").iterdir() if link.resolve() == file}


def test_a_card_that_gives_no_context_is_closed(machine, tmp_path):
    assert set(machine(["dri/card0"], {DEVICE: "llvmpipe"}.get)) == {"llvmpipe"}
    assert not descriptors_of(tmp_path / "dri/card0")


@pytest.mark.parametrize("may_drop_master", [True, False])
def test_the_card_is_left_without_a_master(machine, tmp_path, monkeypatch, may_drop_master):
    card, masters, real_open = tmp_path / "dri/card0", set(), os.open

    def open_as_linux_does(path, *arguments):
        has_master = masters & descriptors_of(card)
        descriptor = real_open(path, *arguments)
        masters.update([descriptor] if path == card and not has_master else [])
        return descriptor

    def ioctl(descriptor, request):
        if not may_drop_master or request != DRM_IOCTL_DROP_MASTER:
            raise PermissionError
        masters.remove(descriptor)

    monkeypatch.setattr("os.open", open_as_linux_does)
    monkeypatch.setattr("fcntl.ioctl", ioctl)
    assert machine(["dri/card0"], {GBM: "Mali-G610"}.get) == ["Mali-G610"]
    (descriptor,) = descriptors_of(card)
    assert descriptor not in masters


@pytest.mark.parametrize("platform", [GBM, SURFACELESS, DEFAULT])
def test_a_gpu_that_lists_no_device_comes_before_mesas_software(machine, platform):
    found = machine(["dri/renderD128"], {DEVICE: "llvmpipe", platform: "PowerVR"}.get)
    assert (found[0], found[-1]) == ("PowerVR", "llvmpipe")


def test_doctor_knows_of_wsl2(tmp_path):
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/dxg").touch()
    (problem,) = diagnosis.driver_problems(["software"], tmp_path)
    assert "WSL2" in problem["problem"]
    assert "MESA_D3D12_DEFAULT_ADAPTER_NAME" in next(diagnosis.adapter_advice("D3D12 (Intel UHD)"))


def test_doctor_points_to_the_graphics_setting_of_windows(monkeypatch):
    assert not list(diagnosis.adapter_advice("Intel(R) UHD Graphics"))
    monkeypatch.setattr("sys.platform", "win32")
    assert "High performance" in next(diagnosis.adapter_advice("Intel(R) UHD Graphics"))
