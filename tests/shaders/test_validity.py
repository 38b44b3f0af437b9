"""Tests for invalid GLSL that llvmpipe accepts and other drivers reject."""

import sys

import numpy as np
import pytest

from kit.data import small_network, tensor, values, wide_network
from kit.models import Graph, const, single
from support import patterns
from support.attention import attention, causal
from support.cases import CASES
from support.families import FAMILIES, forced_family
from support.group_norms import as_in_torch
from support.processes import ROOT, execute
from support.runners import shaders_for_frames
from support.running import litert, plans, transfers_by_texture
from tflite_gl import GLDelegate
from tflite_gl.abi import subgraph
from tflite_gl.visitors import VISITORS


def shaders_of(graph, **options):
    delegate = GLDelegate(strict=True, **options)
    interpreter = litert.Interpreter(model_content=graph.build(), experimental_delegates=[delegate])
    interpreter.allocate_tensors()
    return {dispatch.shader for plan in plans(delegate) for dispatch in plan.dispatches}


def test_glslang_accepts_every_shader_as_es_310_and_as_430(tmp_path, monkeypatch):
    shaders = shaders_for_frames()
    for op, visitor in VISITORS.items():
        for dtype in visitor.types:
            graph = CASES[op](op, dtype).graph
            with monkeypatch.context() as patch:
                if graph.ops[0].custom is not None:
                    names = tuple("" if name == op else name for name in subgraph.BUILTIN_NAMES)
                    patch.setattr(subgraph, "BUILTIN_NAMES", names)
                shaders |= shaders_of(graph)
    shaders |= shaders_of(wide_network())
    shaders |= shaders_of(single("SOFTMAX", tensor((1, 4000)), beta=1.0))
    shaders |= shaders_of(single("NEG", tensor((4200, 4096))), limits="minimum")
    shaders |= shaders_of(single("GATHER", const(values((80, 64))), tensor((3,), "int32", 0, 79)))
    as_in_torch(group_norm := Graph(), tensor((2, 5, 3, 30)), (2, 5, 3, 30), 3)
    for family in FAMILIES:
        with forced_family(family):
            shaders |= shaders_of(group_norm)
            for pattern in (
                patterns.few_queries,
                patterns.prologue,
                patterns.unrolled_loop,
                patterns.separable,
            ):
                shaders |= shaders_of(pattern(np.random.default_rng(len(family)), True))
            shaders |= shaders_of(attention(mask=causal(5, 70), is_transposed=family == "AMD"))
            for dtype, precision in (("float32", "fp32"), ("float32", "fast"), ("int8", "fp32")):
                shaders |= shaders_of(small_network(dtype=dtype), precision=precision)
    with forced_family("AMD", dot_product=True):
        for dtype in ("int8", "uint8"):
            shaders |= shaders_of(small_network(dtype=dtype))
        shaders |= shaders_of(single("DIV", *(tensor((9,), "int32", 1, seed=n) for n in (1, 2))))
    with forced_family("unknown", weight_storage="uniform_block", sizes="constants"):
        shaders |= shaders_of(small_network())

    templates = {path.stem for path in (ROOT / "shaders/ops").glob("*.comp")}
    assert {shader.kernel for shader in shaders} == templates
    for number, shader in enumerate(shaders):
        for desktop in (False, True):
            path = tmp_path / f"{shader.kernel}_{number}_{desktop}.comp"
            path.write_text(shader.source(desktop=desktop))
    done = execute(["glslangValidator", *tmp_path.iterdir()])
    assert done.returncode == 0, [line for line in done.stdout.splitlines() if "ERROR" in line]


def test_desktop_shaders_have_no_precision_on_their_samplers(tmp_path):
    """GLSL 4.30, section 4.7, forbids it. glslang accepts it, but AMD's driver does not."""
    with forced_family("AMD"), transfers_by_texture():
        shader = shaders_of(single("TANH", tensor((2, 3)))).pop()
    (path := tmp_path / "desktop.comp").write_text(shader.source(desktop=True))
    preprocessed = execute(["glslangValidator", "-E", path]).stdout
    assert "sampler2D" in preprocessed
    assert "highp" not in preprocessed


@pytest.mark.parametrize("name", ["); } void main() { //", "{{ 7 * 7 }}", "%s%n", "größe\n#error"])
def test_tensor_names_never_reach_a_shader(name):
    plain = shaders_of(single("TANH", tensor((2, 3))))
    assert shaders_of(single("TANH", tensor((2, 3), name=name))) == plain


def test_a_subset_of_the_ops_is_right_on_softpipe():
    ops = "CONV_2D or SOFTMAX or TRANSPOSE- or MEAN or ADD- or MAX_POOL_2D or GATHER- or TANH"
    path = ROOT / "tests/delegate/visitors/test_parity.py"
    softpipe = {"GALLIUM_DRIVER": "softpipe", "LIBGL_ALWAYS_SOFTWARE": "1"}
    renderer = execute([sys.executable, "-m", "tflite_gl", "doctor", "--json"], softpipe)
    assert "softpipe" in renderer.stdout
    selection = f"({ops}) and (float32 or int8)"
    done = execute(
        [sys.executable, "-m", "pytest", "-q", path, "-k", selection], softpipe, cwd=ROOT
    )
    assert done.returncode == 0, done.stdout[-3000:]
