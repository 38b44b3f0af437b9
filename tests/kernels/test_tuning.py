"""Every tuning gives the same results, and a tuning file takes effect."""

import hashlib
import json

import pytest

from kit.data import convolution, small_network, tensor, weights_for, wide_network
from kit.models import SAME, Graph, single
from support.attention import attention
from support.families import FAMILIES, forced_family
from support.gl import device
from support.running import check, delegated, dispatches, kernels
from tflite_gl import GLDelegate
from tflite_gl.internal import store_tuning, target_of
from tflite_gl.kernels.tuning import TUNING_CHOICES
from tflite_gl.runtime.cache import Cache

CHANGES = [
    (name, choice)
    for name, choices in TUNING_CHOICES.items()
    for choice in choices
    if choice != getattr(FAMILIES["unknown"].tuning, name) and name != "winograd_channels"
]


@pytest.mark.parametrize(("name", "choice"), CHANGES)
def test_a_network_is_right_under_any_tuning(name, choice):
    graph = attention(tokens=9) if name == "attention_queries" else small_network()
    with forced_family("unknown", **{name: choice}):
        found = dispatches(graph)
    if name == "attention_queries":
        assert [dict(each.shader.variant)["queries"] for each in found] == [choice]


def test_constant_sizes_do_not_crash_llvm_on_a_division_by_28():
    x = tensor((1, 56, 56, 144))
    options = {"padding": SAME, "strideW": 2, "strideH": 2, "depthMultiplier": 1}
    with forced_family("software", sizes="constants"):
        check(single("DEPTHWISE_CONV_2D", x, *weights_for(x, (1, 3, 3, 144), axis=3), **options))


@pytest.mark.parametrize(("least", "is_used"), [(64, True), (65536, False)])
def test_the_tuning_says_where_winograds_method_starts(least, is_used):
    with forced_family("software", winograd_channels=least):
        assert ("winograd_in" in kernels(wide_network())) == is_used


@pytest.mark.parametrize("family", ["NVIDIA", "AMD", "Intel", "Mali"])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(("size", "depth"), [(1, 1276), (3, 132)])
def test_a_thin_gemm_splits_k_inside_its_one_dispatch(family, dtype, size, depth):
    graph = Graph()
    convolution(graph, tensor((1, 7, 7, depth), dtype), depth, 76, size=size)
    with forced_family(family, winograd_channels=65536):
        (dispatch,) = dispatches(graph)
    assert dict(dispatch.shader.variant)["split_k"] > 1


@pytest.mark.parametrize("family", FAMILIES)
def test_a_matrix_times_a_vector_is_one_dispatch(family):
    x = tensor((1, 1280))
    with forced_family(family):
        found = kernels(single("FULLY_CONNECTED", x, *weights_for(x, (400, 1280))))
    assert found == ["gemv"]


def test_a_long_axis_is_reduced_by_a_whole_work_group():
    with forced_family("NVIDIA"):
        (dispatch,) = dispatches(single("SUM", tensor((1, 5000)), [1]))
    variant = dict(dispatch.shader.variant)
    assert variant["threads"] == variant["group_size"][0] > 1


def write_tuning(folder, content):
    name = hashlib.sha256(device().renderer.encode()).hexdigest()[:40]
    (folder / "tuning").mkdir()
    (folder / f"tuning/{name}.json").write_text(json.dumps(content))


def test_a_tuning_file_of_version_1_takes_effect(tmp_path):
    tuning = {
        "tensor_access": "sampler",
        "tile_rows": 2,
        "tile_slices": 1,
        "group_size": 16,
        "depthwise_columns": 2,
        "depthwise_lines": 1,
        "winograd_channels": 65536,
        "weight_storage": "uniform_block",
        "busy_invocations": 16,
    }
    write_tuning(tmp_path, {"version": 1, "renderer": device().renderer, "tuning": tuning})
    found = dispatches(small_network(), cache_dir=tmp_path)
    assert all(vars(each.selection.target.tuning).items() >= tuning.items() for each in found)
    first = next(each.shader for each in found if each.shader.kernel == "convolution")
    assert dict(first.variant)["tile"] == (2, 1)


def test_a_tuning_file_chooses_the_kernel_of_one_group_of_layers(tmp_path):
    (group,) = {
        d.selection.layer_group for d in dispatches(wide_network()) if "winograd" in d.shader.kernel
    }
    layers = {group: {"kernel": "convolution", "tile_rows": "nonsense"}}
    write_tuning(tmp_path, {"version": 2, "tuning": {}, "layers": layers})
    assert "winograd_in" not in kernels(wide_network(), cache_dir=tmp_path)


def test_a_tuning_file_of_version_2_takes_effect_under_its_old_names(tmp_path):
    x = tensor((40, 16))
    graph = single("FULLY_CONNECTED", x, *weights_for(x, (8, 16)))
    layers = {"MatrixProduct, float32 by float32, dozens of rows": {"kernel": "matrix_vector"}}
    write_tuning(tmp_path, {"version": 2, "tuning": {"group_size": 16}, "layers": layers})
    assert kernels(graph) == ["convolution"]
    assert kernels(graph, cache_dir=tmp_path) == ["gemv"]

    delegate = GLDelegate(cache_dir=tmp_path)
    delegated(small_network(), delegate)
    stored = store_tuning(delegate, target_of(delegate))
    assert json.loads(stored.read_text())["version"] == 3
    (dispatch,) = dispatches(graph, cache_dir=tmp_path)
    assert (dispatch.shader.kernel, dispatch.selection.target.tuning.group_size) == ("gemv", 16)


def test_cache_files_get_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    assert (
        Cache(tmp_path).write("a/b.bin", b"c").stat().st_mode == (tmp_path / "usual").stat().st_mode
    )
