"""A run makes few GL calls, and skipping a call never changes an answer."""

from types import SimpleNamespace

import numpy as np
import pytest

from kit.data import convolution, tensor, values
from kit.models import Graph, const
from support.families import forced_family
from support.gl import device, spy
from support.running import assert_close, check, delegated, invoke, reference, run
from tflite_gl import GLDelegate
from tflite_gl.compiler.memory import atlas
from tflite_gl.runtime import programs, stores


def layers(count, width=6, seed=0):
    """Builds pointwise convolutions of one shape, which share a program and differ in bias."""
    graph, x = Graph(), tensor((1, 5, 5, width))
    for number in range(count):
        x = convolution(graph, x, width, width, size=1, seed=seed + number)
    return graph


def loaded(graph, family):
    with forced_family(family):
        interpreter = delegated(graph)
    interpreter.allocate_tensors()
    return interpreter


def test_biases_need_no_binds_of_their_own(monkeypatch):
    calls, graph = spy(monkeypatch, "BindTexture"), layers(20)
    interpreter = loaded(graph, "AMD")
    calls.clear()
    assert_close(invoke(interpreter, graph.feeds), run(reference(graph), graph.feeds))
    # Each layer binds its input.
    assert len(calls) < 20 + 8


def dense_layers(count):
    graph, x = Graph(), tensor((1, 24))
    for seed in range(count):
        x = graph.op("FULLY_CONNECTED", x, const(values((24, 24), seed=seed)), None)
        x = graph.op("TANH", x)
    return graph


@pytest.mark.parametrize(("limits", "binds_images"), [("device", False), ("minimum", True)])
def test_small_activations_need_no_binds_if_shaders_have_room(monkeypatch, limits, binds_images):
    calls, graph = spy(monkeypatch, "BindImageTexture"), dense_layers(10)
    with forced_family("AMD"):
        check(graph, limits=limits)
    assert (len(calls) > 5) == binds_images


@pytest.mark.parametrize(("room", "buffers"), [(2**20, 1), (6000, 5), (1, 10)])
def test_layers_share_buffers_of_weights(monkeypatch, room, buffers):
    monkeypatch.setattr(stores, "_SHARED_BUFFER_BYTES", room)
    calls = spy(monkeypatch, "BindBufferBase")
    with forced_family("Mali"):
        check(dense_layers(10))
    assert [unit for _, (_, unit, _) in calls].count(0) == buffers


def test_programs_that_alternate_keep_their_images_bound(monkeypatch):
    graph, x = Graph(), tensor((1, 9, 9, 8))
    for seed in range(12):
        x = convolution(graph, x, 8, 8, size=1 + 2 * (seed % 2), seed=seed)
    units = iter(range(0, 100, 4))
    monkeypatch.setattr(programs, "zlib", SimpleNamespace(crc32=lambda _: next(units)))
    calls = spy(monkeypatch, "BindImageTexture")
    with forced_family("AMD"):
        check(graph)
    assert len(calls) < 6


def test_constants_that_overflow_an_atlas_go_into_another(monkeypatch):
    monkeypatch.setattr(atlas, "MAX_ATLAS_ENTRY_TEXELS", 2**40)
    graph = layers(4)
    assert_close(invoke(loaded(graph, "AMD"), graph.feeds), run(reference(graph), graph.feeds))


def test_a_second_run_leaves_alone_what_is_still_in_place(monkeypatch):
    calls, graph = spy(monkeypatch, "BindTexture", "Uniform4iv"), layers(1)
    interpreter, counts = loaded(graph, "AMD"), []
    for _ in range(3):
        calls.clear()
        invoke(interpreter, graph.feeds)
        counts.append(len(calls))
    assert counts[0] > counts[1] == counts[2]


@pytest.mark.parametrize("units", [None, 4])
@pytest.mark.parametrize("family", ["software", "AMD", "Adreno"])
def test_plans_that_share_programs_or_texture_units_may_take_turns(family, units, monkeypatch):
    if units:
        monkeypatch.setattr(device(), "_texture_units", units)
    graphs = [layers(1, 6 + (units or 0)), layers(1, 6, seed=5), layers(2, 22, seed=9)]
    interpreters = [loaded(graph, family) for graph in graphs]
    expected = [run(reference(graph), graph.feeds) for graph in graphs]
    for number in np.random.default_rng(0).integers(3, size=30):
        GLDelegate().frame(values((4, 4), "uint8"), "gray")  # an upload binds a texture too
        assert_close(invoke(interpreters[number], graphs[number].feeds), expected[number])
