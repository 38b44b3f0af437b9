"""Runs the checks of support/races over each kernel on each GPU family.

To add a kernel, or a template that declares shared memory, add a case that uses it to CASES.
"""

import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple
from unittest import mock

import jinja2
import numpy as np
import pytest

from kit.data import convolution, small_network, tensor, weights_for
from kit.models import SAME, Graph, result, single
from support import cases, patterns
from support.attention import attention, causal, projected_attention
from support.families import FAMILIES, forced_family
from support.gl import device, rewriting_shaders
from support.group_norms import as_in_torch
from support.processes import ROOT
from support.races import race_faults
from support.runners import passing, runner_of
from support.running import delegated, delegated_in_litert, invoke
from support.weights import stored_weights
from tflite_gl import GLDelegate
from tflite_gl.gl import enums
from tflite_gl.gl.objects import BufferRegion
from tflite_gl.internal import dispatches_of
from tflite_gl.kernels.ops import KERNELS
from tflite_gl.runtime.recorder import Recorder

GPUS = FAMILIES.keys() - {"software"}


class Case(NamedTuple):
    kernel: str
    build: Callable[[], Graph]
    families: Collection[str] = tuple(FAMILIES)
    tuning: Mapping[str, object] = {}
    includes: Collection[str] = ()
    """The templates with shared memory that the case must render, besides the kernel's own."""


def convolved(shape, outputs, size=3, dtype="float32"):
    graph = Graph()
    convolution(graph, tensor(shape, dtype), shape[-1], outputs, size=size)
    return graph


def depthwise(dtype="float32"):
    x, options = tensor((1, 11, 9, 6), dtype), {"strideW": 1, "strideH": 1, "depthMultiplier": 1}
    filters = weights_for(x, (1, 3, 3, 6), axis=3)
    return single("DEPTHWISE_CONV_2D", x, *filters, padding=SAME, **options)


def dense(weights_format, depth, outputs, is_normalized=False):
    graph, x = Graph(), tensor((1, depth))
    if is_normalized:
        squares = graph.op("MEAN", graph.op("MUL", x, x), [1], keepDims=True)
        x = graph.op("MUL", x, graph.op("RSQRT", squares))
    weights, _ = stored_weights(graph, weights_format, (outputs, depth))
    graph.op("FULLY_CONNECTED", x, weights, None)
    return graph


def embedding():
    graph = Graph()
    table, _ = stored_weights(graph, "int8", (70, 68))
    graph.op("EMBEDDING_LOOKUP", tensor((5,), "int32", 0, 69), table, out=result())
    return graph


def group_norm():
    graph, shape = Graph(), (2, 9, 7, 30)
    as_in_torch(graph, tensor(shape), shape, 3)
    return graph


def sharing_textures():
    """Builds pools that write into a concatenation, and an update that reads its own output."""
    graph, window = Graph(), {"filterWidth": 3, "filterHeight": 3, "strideW": 1, "strideH": 1}
    pieces = [tensor((1, 6, 6, 8))]
    for _ in range(3):
        pieces.append(graph.op("MAX_POOL_2D", pieces[-1], **window))
    joined = graph.op("CONCATENATION", *pieces, axis=3)
    graph.op("DYNAMIC_UPDATE_SLICE", joined, tensor((1, 2, 2, 3)), np.int32([0, 1, 1, 2]))
    return graph


def operator(op):
    return lambda: cases.CASES[op](op, "float32").graph


def pattern(build):
    return lambda: build(np.random.default_rng(0), True)


# Sizes are odd, so that tiles and work groups overhang their tensors.
CASES = {
    "copy": Case("copy", lambda: single("TRANSPOSE", tensor((5, 7, 3)), [2, 0, 1])),
    "elementwise": Case("elementwise", lambda: single("ADD", tensor((19, 7)), tensor((19, 1)))),
    "winograd": Case("winograd", lambda: convolved((1, 9, 7, 6), 7)),
    "convolution": Case("convolution", lambda: convolved((1, 13, 11, 18), 22)),
    "int8 convolution": Case("convolution", lambda: convolved((1, 13, 11, 18), 22, 1, "int8")),
    "staged operands": Case(
        "convolution",
        lambda: convolved((1, 13, 11, 70), 22, size=1),
        families=("NVIDIA", "AMD", "Intel"),
        tuning={"busy_invocations": 16},
        includes=["tile/staged_steps.glsl", "tile/shared_texels.glsl"],
    ),
    "staged taps": Case(
        "convolution", lambda: convolved((1, 13, 11, 7), 22), families=("AMD", "Intel")
    ),
    "packed products": Case(
        "convolution",
        lambda: convolved((1, 5, 3, 44), 22, dtype="uint8"),
        families=["AMD"],
        tuning={"dot_product": True},
        includes=["tile/packed_products.glsl"],
    ),
    "deep steps": Case(
        "convolution",
        lambda: convolved((1, 3, 3, 528), 10, size=1),
        families=["Mali"],
        tuning={"step_depth": 16},
    ),
    "split-K": Case(
        "convolution",
        lambda: convolved((1, 3, 3, 530), 10, size=1),
        families=GPUS,
        includes=["tile/write_split.glsl"],
    ),
    "gemv": Case("gemv", lambda: dense("int8", 530, 21)),
    "gemv in blocks": Case("gemv", lambda: dense("int4 in blocks", 608, 21)),
    "gemv with a norm": Case(
        "gemv_with_prologue",
        lambda: dense("int8", 530, 21, is_normalized=True),
        families=GPUS,
    ),
    "gemv with a join": Case("gemv_with_prologue", projected_attention, families=["Intel"]),
    "depthwise": Case("depthwise", depthwise),
    "packed depthwise": Case("depthwise_packed", lambda: depthwise("uint8")),
    "rolling depthwise": Case("depthwise_rolling", depthwise),
    "separable": Case(
        "separable", pattern(patterns.separable), GPUS - {"Raspberry Pi"}, {"fused_channels": 16}
    ),
    "unrolled attention": Case(
        "attention_unrolled", lambda: attention(mask=causal(5, 70)), families=["software"]
    ),
    "attention": Case("attention", lambda: attention(keys=301, depth=12, mask=causal(5, 301))),
    "split attention": Case(
        "attention_join",
        lambda: attention(1, 1101, 20, groups=3, mask=causal(1, 1101), is_transposed=True),
        families=GPUS,
        tuning={"busy_invocations": 32768},
    ),
    "group norm": Case("group_normalization", group_norm),
    "softmax": Case("normalization", lambda: single("SOFTMAX", tensor((3, 301)), beta=1.0)),
    "sum": Case(
        "reduce", lambda: single("SUM", tensor((3, 301)), [1]), includes=["reduction.glsl"]
    ),
    "pools and an update": Case("pool", sharing_textures),
    "resize": Case("resize", operator("RESIZE_BILINEAR")),
    "embedding": Case("embedding", embedding),
    "gather": Case("gather", lambda: single("GATHER", tensor((9, 6)), tensor((5,), "int32", 0, 8))),
    "fourier": Case("fourier", operator("RFFT2D")),
    "paired updates": Case("update", pattern(patterns.cache_updates)),
    "top k": Case("merge", operator("TOPK_V2")),
    "recurrence": Case("recurrence", pattern(patterns.unrolled_loop)),
}


def faults_of(graph, family, **tuning):
    """Returns the faults of two runs in a row, and the dispatches of one."""
    content, dispatches = graph.build(), []

    def compute():
        with forced_family(family, **tuning):
            delegate = GLDelegate(strict=True)
        interpreter = delegated_in_litert(content, delegate)
        interpreter.allocate_tensors()
        outputs = [*invoke(interpreter, graph.feeds), *invoke(interpreter, graph.feeds)]
        dispatches[:] = dispatches_of(delegate)
        return outputs

    return race_faults(compute), dispatches


def templates_of(dispatches):
    load = jinja2.Environment.get_template
    with mock.patch.object(jinja2.Environment, "get_template", autospec=True) as spy:
        spy.side_effect = load
        for dispatch in dispatches:
            dispatch.shader.source(desktop=False)
    return {call.args[1] for call in spy.call_args_list}


@pytest.mark.parametrize(
    ("name", "family"),
    [(name, family) for name, case in CASES.items() for family in sorted(case.families)],
)
def test_a_kernel_has_no_race(name, family):
    case = CASES[name]
    faults, dispatches = faults_of(case.build(), family, kernel=case.kernel, **case.tuning)
    assert faults == set()
    assert case.kernel in {dispatch.selection.kernel for dispatch in dispatches}
    assert not case.includes or templates_of(dispatches) >= set(case.includes)


def test_every_kernel_and_every_use_of_shared_memory_has_a_case():
    # No model uses the frames' kernel, which has a test of its own below.
    covered = {"image_to_tensor", *(case.kernel for case in CASES.values())}
    assert covered == {kernel.name for kernel in KERNELS}
    folder = ROOT / "shaders"
    sharing = {
        path.relative_to(folder).as_posix()
        for path in folder.rglob("*.glsl")
        if re.search(r"^\s*shared ", path.read_text(), re.MULTILINE)
    }
    assert sharing <= {template for case in CASES.values() for template in case.includes}


@pytest.mark.parametrize("family", ["software", "Mali"])
def test_a_network_that_reuses_its_textures_has_no_race(family):
    assert faults_of(small_network(), family)[0] == set()


@pytest.mark.parametrize("shape", [(2, 5, 7, 3), (2, 3, 5, 7)], ids=["NHWC", "NCHW"])
@pytest.mark.parametrize("family", FAMILIES)
def test_frames_and_kept_tensors_have_no_race(family, shape):
    pixels = tensor((18, 22), "uint8").data

    def compute():
        with forced_family(family):
            delegate = GLDelegate(strict=True)
        keeping, reading = (
            runner_of(passing(shape), delegate, **options) for options in ({"keep": ["y"]}, {})
        )
        frames = [delegate.frame(pixels + step, "nv12") for step in range(3)]
        corner = frames[0].to_tensor((7, 5), roi=(20, 1, 30, 9, 1), filter="area")
        batches = ([frame.to_tensor((7, 5)), corner] for frame in frames)
        return [reading.run(x=keeping.run(x=batch)["y"])["y"] for batch in batches]

    assert race_faults(compute) == set()


@pytest.mark.parametrize(
    ("family", "bit", "fault"),
    [
        ("Mali", "TEXTURE_FETCH", "no sampler barrier"),
        ("software", "SHADER_IMAGE_ACCESS", "no image barrier"),
        ("Mali", "SHADER_IMAGE_ACCESS", "overwritten while it is read"),
        ("Mali", "SHADER_STORAGE", "no storage buffer barrier"),
        ("Mali", "BUFFER_UPDATE", "no buffer update barrier"),
        ("software", "FRAMEBUFFER", "no framebuffer barrier"),
        ("software", "TEXTURE_UPDATE", "no texture update barrier"),
    ],
)
def test_the_checks_catch_a_missing_barrier_bit(monkeypatch, family, bit, fault):
    gl, dropped = device().gl, getattr(enums, f"{bit}_BARRIER_BIT")

    def compute():
        barrier = gl.MemoryBarrier
        with monkeypatch.context() as patch, forced_family(family):
            patch.setattr(gl, "MemoryBarrier", lambda bits: barrier(bits & ~dropped))
            interpreter = delegated(graph := small_network())
            interpreter.allocate_tensors()
            return [*invoke(interpreter, graph.feeds), *invoke(interpreter, graph.feeds)]

    assert fault in {kind for kind, _ in race_faults(compute)}


def small_branches():
    """Builds branches of small tensors, which reuse regions of the arena and run side by side."""
    graph, x = Graph(), tensor((3, 7, 9))
    for _ in range(3):
        peaks, totals = (graph.op(op, x, [2], keepDims=True) for op in ("REDUCE_MAX", "SUM"))
        x = graph.op("SOFTMAX", graph.op("ADD", graph.op("MUL", x, peaks), totals), beta=1.0)
    return graph


@pytest.mark.parametrize("family", ["AMD", "Intel"])
def test_a_network_in_the_arena_has_no_race(family):
    assert faults_of(small_branches(), family)[0] == set()


def test_the_checks_catch_a_missing_barrier_in_the_arena(monkeypatch):
    order = Recorder._order
    monkeypatch.setattr(Recorder, "_order", lambda self, _, written: order(self, set(), written))
    faults, _ = faults_of(small_branches(), "AMD")
    assert "no storage buffer barrier" in {kind for kind, _ in faults}


def test_the_checks_catch_regions_of_the_arena_that_overlap(monkeypatch):
    monkeypatch.setattr(BufferRegion, "offset", property(lambda _: 0, lambda *_: None), False)
    faults, _ = faults_of(small_branches(), "AMD")
    assert "overwritten while it is read" in {kind for kind, _ in faults}


@pytest.mark.parametrize(
    ("right", "wrong", "fault"),
    [
        pytest.param(r" barrier\(\);", "", "different result", id="no barrier in a work group"),
        pytest.param(
            r"(\w+_totals\[own\] = total;)",
            r"if (own != 9) \1",
            "different result",
            id="unwritten shared memory",
        ),
        pytest.param(
            r"if \(is_wanted\)",
            r"if (is_wanted && row != 1)",
            "different result",
            id="an unwritten texel",
        ),
        pytest.param(r"(shared \w+ \w+\[\d+)", r"\1 - 1", "out of bounds", id="a short array"),
        pytest.param(r"(texelFetch\(\w+, at)", r"\1 - 1", "out of bounds", id="a fetch"),
        pytest.param(r"(imageStore\(\w+, at)", r"\1 - 1", "out of bounds", id="a store"),
    ],
)
def test_the_checks_catch_a_faulty_shader(right, wrong, fault):
    graph = Graph()
    graph.op("SOFTMAX", graph.op("SUM", tensor((3, 401, 4)), [1]), beta=1.0)

    def compute():
        in_textures = forced_family("AMD", arena_texels=0)
        with rewriting_shaders(lambda source: re.sub(right, wrong, source)), in_textures:
            interpreter = delegated(graph)
            interpreter.allocate_tensors()
            return invoke(interpreter, graph.feeds)

    assert fault in {kind for kind, _ in race_faults(compute)}
