"""Each family is found by its names, and its kernels give the reference kernels' answers."""

import pytest

from kit.data import small_network, tensor, weights_for, wide_network
from kit.models import SAME, single
from support.cases import CASES
from support.families import FAMILIES, forced_family
from support.running import check, kernels
from tflite_gl.kernels.families import family_of

GPUS = [name for name in FAMILIES if name != "software"]
NAMES = [
    ("NVIDIA Corporation", "Tesla T4/PCIe/SSE2", "NVIDIA"),
    ("NVIDIA Corporation", "Quadro P2000/PCIe/SSE2", "NVIDIA"),
    ("Mesa", "TITAN Xp", "NVIDIA"),
    ("Mesa", "NV137", "NVIDIA"),
    ("AMD", "AMD Radeon RX 6800 (radeonsi, navi21, LLVM 15.0.6, DRM 3.49)", "AMD"),
    ("Intel", "Mesa Intel(R) Xe Graphics (TGL GT2)", "Intel"),
    ("Mesa", "Mali-G610 (Panfrost)", "Mali"),
    ("ARM", "Immortalis-G715", "Mali"),
    ("freedreno", "FD630", "Adreno"),
    ("Qualcomm", "Adreno (TM) 740", "Adreno"),
    ("Broadcom", "V3D 7.1", "Raspberry Pi"),
    ("Mesa", "zink Vulkan 1.3(llvmpipe (LLVM 15.0.6, 256 bits))", "software"),
    ("Google Inc. (Intel)", "ANGLE (NVIDIA, Vulkan 1.3 (NVIDIA GeForce RTX 3060))", "NVIDIA"),
    ("Imagination Technologies", "PowerVR Rogue GE8320", "unknown"),
]


@pytest.mark.parametrize(("vendor", "renderer", "family"), NAMES)
def test_a_family_is_found_by_its_vendor_and_renderer(vendor, renderer, family):
    assert family_of(vendor, renderer).name == family


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("family", GPUS)
def test_a_network_is_right_on_each_family(family, dtype):
    with forced_family(family):
        check(small_network((2, 21, 19, 3), dtype))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("family", GPUS)
def test_products_with_odd_sizes_are_right_on_each_family(family, dtype):
    x = tensor((1, 13, 11, 141), dtype)
    window = {"padding": SAME, "strideW": 2, "strideH": 1, "dilationHFactor": 2}
    with forced_family(family):
        check(single("CONV_2D", x, *weights_for(x, (37, 2, 3, 141)), **window))
        check(single("DEPTHWISE_CONV_2D", x, *weights_for(x, (1, 5, 5, 141), axis=3), **window))


@pytest.mark.parametrize("family", ["NVIDIA", "Mali"])
def test_winograds_method_is_right_on_a_gpu(family):
    with forced_family(family):
        assert "winograd_in" in kernels(wide_network())


OPS = "BATCH_MATMUL TRANSPOSE_CONV MEAN SOFTMAX MAX_POOL_2D RESIZE_BILINEAR GATHER TRANSPOSE PAD"


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("op", OPS.split())
@pytest.mark.parametrize("family", ["NVIDIA", "Raspberry Pi"])
def test_other_kernels_are_right_on_the_largest_and_the_smallest_gpu(family, op, dtype):
    case = CASES[op](op, dtype)
    with forced_family(family):
        check(case.graph, case.steps)
