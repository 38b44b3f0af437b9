"""Weights stay packed on the GPU, are read once, and are shared."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from kit.data import convolution, tensor, values, with_cpu_node
from kit.models import SAME, Graph, build, const, result, single
from support.families import forced_family
from support.gl import spy
from support.processes import saved
from support.running import Interpreter, assert_close, check, litert, plans, reference, run
from support.weights import FORMATS, stored_weights
from tflite_gl import GLDelegate
from tflite_gl.internal import aiming_at, target_of
from tflite_gl.kernels.logical.constants import Stored
from tflite_gl.kernels.packing import Packed

BITS = {"int8": 8, "int4": 4, "int2": 2, "float16": 16}


def ours(model, delegate=None):
    """Returns a delegated interpreter of ai-edge-litert, which alone loads all of these types."""
    delegate = delegate or GLDelegate(strict=True)
    content = model if isinstance(model, bytes) else model.build()
    return litert.Interpreter(model_content=content, experimental_delegates=[delegate])


def dense(name, rows, shape):
    graph, x = Graph(), tensor((rows, shape[1]))
    weights, floats = stored_weights(graph, name, shape)
    graph.op("FULLY_CONNECTED", x, weights, None)
    return graph, floats


@pytest.mark.parametrize("family", ["software", "NVIDIA", "Mali"])
@pytest.mark.parametrize("rows", [1, 37])
@pytest.mark.parametrize("name", FORMATS)
def test_a_product_equals_that_of_the_weights_made_float(name, rows, family):
    graph, floats = dense(name, rows, (22, 96 if "blocks" in name else 75))
    with forced_family(family):
        assert_close(run(ours(graph), graph.feeds), [graph.feeds[0] @ floats.T])


@pytest.mark.parametrize("name", FORMATS)
def test_weights_take_the_room_that_they_do_in_the_file(name):
    delegate, shape = GLDelegate(strict=True), (2048, 512)
    interpreter = ours(dense(name, 1, shape)[0], delegate)
    interpreter.allocate_tensors()
    bits = BITS[name.split()[0]] + 0.5 * ("blocks" in name)
    assert plans(delegate)[0].weight_bytes <= 1.2 * np.prod(shape) * bits / 8


@pytest.mark.parametrize("name", ["int8", "int8 dequantized", "float16 dequantized"])
@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D", "BATCH_MATMUL"])
def test_other_products_decode_their_weights_in_the_shader(op, name):
    shape, axis = {"CONV_2D": ((10, 3, 3, 6), 0), "DEPTHWISE_CONV_2D": ((1, 3, 3, 6), 3)}.get(
        op, ((6, 9), 1)
    )
    graph, x, delegate = Graph(), tensor((1, 7, 5, 6)), GLDelegate(strict=True)
    weights, floats = stored_weights(graph, name, shape, axis)
    window = {"padding": SAME, "strideW": 1, "strideH": 1}
    rest, options = ([const(values((shape[axis],)))], window) if "CONV" in op else ([], {})
    graph.op(op, x, weights, *rest, **options)
    expected = run(reference(single(op, x, const(floats), *rest, **options)), graph.feeds)
    assert_close(run(ours(graph, delegate), graph.feeds), expected)
    groups = [each.selection.layer_group for each in plans(delegate)[0].dispatches]
    assert any(f"float32 by {name.split()[0]}" in group for group in groups)


def tied(name, shape):
    """Builds an embedding, and an output layer with the same weights."""
    graph, tokens = Graph(), np.int32([0, shape[0] - 1, 5, shape[0] // 2])
    table, floats = stored_weights(graph, name, shape)
    rows = graph.op("EMBEDDING_LOOKUP", tokens, table, out=result())
    graph.outputs = [rows, graph.op("FULLY_CONNECTED", rows, table, None)]
    return graph, [floats[tokens], floats[tokens] @ floats.T]


@pytest.fixture
def packings(monkeypatch):
    done, pack = [], Packed.copy_to
    monkeypatch.setattr(Packed, "copy_to", lambda *given: done.append(given[0]) or pack(*given))
    return done


@pytest.mark.parametrize("name", FORMATS)
def test_tied_layers_share_their_weights(name, packings):
    graph, expected = tied(name, (301, 64))
    assert_close(run(ours(graph), graph.feeds), expected)
    assert len(packings) == 1


@pytest.mark.parametrize("name", ["int8", "int4 in blocks"])
def test_a_matrix_too_large_for_one_texture_is_split(name, packings):
    (graph, expected), delegate = tied(name, (301, 128)), GLDelegate(strict=True)
    target = target_of(delegate)
    aiming_at(delegate, replace(target, limits=replace(target.limits, tensor_texels=500)))
    assert_close(run(ours(graph, delegate), graph.feeds), expected)
    assert len(packings) == {"int8": 6, "int4 in blocks": 3}[name]


def test_signatures_and_resizes_pack_nothing_again(packings):
    first, second = Graph(), Graph()
    weights, floats = stored_weights(first, "int8", (24, 64))
    for graph, rows in ((first, 1), (second, 16)):
        graph.op("FULLY_CONNECTED", tensor((rows, 64)), weights, None)
    interpreter = ours(build([first, second], {"decode": 0, "prefill": 1}))
    for signature, rows in (("decode", 1), ("prefill", 16), ("prefill", 40)):
        x = values((rows, 64))
        assert_close([interpreter.get_signature_runner(signature)(x0=x)["y0"]], [x @ floats.T])
    assert len(packings) == 1


@pytest.mark.parametrize("name", FORMATS)
def test_no_weights_are_read_to_claim_and_none_become_floats(name, monkeypatch):
    graph, _ = dense(name, 1, (512, 512))
    read, values_of = [], Stored.values
    monkeypatch.setattr(Stored, "values", lambda self: read.append(self.size) or values_of(self))
    interpreter = ours(graph)
    assert max(read, default=0) <= 512 * 512 // 32
    uploads = spy(monkeypatch, "TexStorage2D", "BufferData")
    monkeypatch.setattr("tflite_gl.kernels.logical.constants.Decoded.values", _only_scales)
    interpreter.allocate_tensors()
    assert uploads


def _only_scales(decoded):
    values = decoded.stored.values()
    assert values.size <= 512
    return np.float32(values)


def _resident_bytes_of(path):
    smaps = Path("/proc/self/smaps").read_text()
    mappings = re.findall(rf"{re.escape(path)}\n(?:.*\n)*?Rss: +(\d+)", smaps)
    assert mappings
    return 1024 * sum(map(int, mappings))


def test_the_file_leaves_memory_once_the_gpu_has_its_weights(tmp_path):
    graph, floats = dense("int8", 1, (4096, 4096))
    path = saved(graph, str(tmp_path / "model.tflite"))
    interpreter = Interpreter(path, experimental_delegates=[GLDelegate(strict=True)])
    assert_close(run(interpreter, graph.feeds), [graph.feeds[0] @ floats.T])
    assert _resident_bytes_of(path) < floats.size / 4


@pytest.mark.parametrize("source", ["model_path", "model_content"])
def test_nodes_on_the_cpu_keep_their_weights(source, tmp_path):
    graph = with_cpu_node()
    convolution(graph, graph.ops[-1].outputs[0], 4, 512, size=1)
    graph.op("FULLY_CONNECTED", graph.ops[-1].outputs[0], const(values((64, 512))), None)
    path = saved(graph, str(tmp_path / "model.tflite"))
    model = {source: path if source == "model_path" else graph.build()}
    delegate = GLDelegate(exclude=["FULLY_CONNECTED"])
    interpreter = Interpreter(**model, experimental_delegates=[delegate])
    assert_close(run(interpreter, graph.feeds), run(reference(graph), graph.feeds))


def test_uint8_weights_that_are_too_many_to_fold_at_once():
    graph = Graph()
    convolution(graph, tensor((1, 2, 2, 320), "uint8"), 320, 256, size=1)
    check(graph)
