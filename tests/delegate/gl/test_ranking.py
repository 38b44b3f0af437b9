from types import SimpleNamespace

import pytest

from tflite_gl.gl import discovery, ranking

# A device's PCI address and files in sysfs, and its EGL extension.
NVIDIA_CARD = "0000:01:00.0", {"vendor": "0x10de", "device": "0x2503"}
DEVICES = {
    "iris": ("0000:00:02.0", {"vendor": "0x8086", "device": "0x9a49", "boot_vga": 1}, ""),
    "arc": ("0000:04:00.0", {"vendor": "0x8086", "device": "0x56a0"}, ""),
    "apu": ("0000:0c:00.0", {"vendor": "0x1002", "boot_vga": 1, "mem_info_vram_total": 2**29}, ""),
    "radeon": ("0000:03:00.0", {"vendor": "0x1002", "mem_info_vram_total": 2**34}, ""),
    "nouveau": (*NVIDIA_CARD, ""),
    "nvidia": (*NVIDIA_CARD, "EGL_NV_device_cuda"),
    "mali": ("fb000000.gpu", {}, ""),
    "llvmpipe": (None, {}, "EGL_MESA_device_software"),
}


@pytest.fixture
def order(tmp_path, monkeypatch):
    monkeypatch.setattr(ranking, "_DRM_CLASS", tmp_path)
    monkeypatch.delenv("DRI_PRIME", raising=False)

    def order(listed):
        names, candidates = listed.split(), []
        for index, (address, files, extension) in enumerate(map(DEVICES.get, names)):
            node = address and f"renderD{128 + index}"
            if node:
                for folder in (address, node):
                    (tmp_path / folder).mkdir(exist_ok=True)
                (tmp_path / node / "device").symlink_to(tmp_path / address)
            for name, value in files.items():
                (tmp_path / address / name).write_text(f"{value}\n")
            path = node and f"/dev/dri/{node}"
            candidates.append(ranking.Candidate(index, frozenset([extension]), path))
        return " ".join(names[candidate.index] for candidate in ranking.best_first(candidates))

    return order


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("iris radeon llvmpipe", "radeon iris llvmpipe"),
        ("apu radeon", "radeon apu"),
        ("iris arc", "arc iris"),
        ("apu arc", "arc apu"),
        ("iris nouveau", "nouveau iris"),
        ("apu nouveau nvidia", "nvidia nouveau apu"),
        ("llvmpipe mali", "mali llvmpipe"),
    ],
)
def test_discrete_gpus_come_first_and_software_last(order, listed, expected):
    assert order(listed) == expected


@pytest.mark.parametrize(
    ("prime", "first"),
    [
        ("0", "iris"),
        ("1", "nvidia"),
        ("2", "radeon"),
        ("2!", "radeon"),
        ("7", "radeon"),
        ("pci-0000_00_02_0", "iris"),
        ("pci-0000_03_00_0", "radeon"),
        ("8086:9A49", "iris"),
        ("nonsense", "nvidia"),
    ],
)
def test_dri_prime_chooses_as_it_does_in_mesa(order, monkeypatch, prime, first):
    monkeypatch.setenv("DRI_PRIME", prime)
    assert order("nvidia radeon nouveau iris llvmpipe").split()[0] == first


def test_dri_prime_without_a_pci_gpu_changes_nothing(order, monkeypatch):
    monkeypatch.setenv("DRI_PRIME", "1")
    assert order("mali llvmpipe") == "mali llvmpipe"


def test_a_gpu_that_opens_as_software_gives_way_to_a_real_one(monkeypatch):
    kinds = {"driverless": "software", "real": "mobile"}
    monkeypatch.setattr(discovery, "_SOURCES", [("egl", lambda: kinds)])
    monkeypatch.setattr(discovery, "_open", lambda _name, kind, _: SimpleNamespace(kind=kind))
    assert [device.kind for device in discovery.usable_devices("auto", [])] == [
        "mobile",
        "software",
    ]
