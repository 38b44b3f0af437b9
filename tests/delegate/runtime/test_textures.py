"""Tests context="current", and the caller's textures as inputs and outputs."""

import gc
import threading

import numpy as np
import pytest
from OpenGL import GLES3 as GL

from kit.data import convolution, small_network, tensor, values
from kit.models import Graph, const, single
from support.families import forced_family
from support.gl import host_context, host_texture, read_texture, spy
from support.running import assert_close, check, delegated, reference, run
from tflite_gl import GLDelegate, GLUnavailableError
from tflite_gl.gl.api import _SIGNATURES


@pytest.fixture
def delegate():
    with host_context():
        yield GLDelegate(context="current", strict=True)


def filtering(dtype="float32", outputs=3):
    graph = Graph()
    convolution(graph, tensor((1, 6, 9, 3), dtype), 3, outputs)
    return graph


def loaded(graph, delegate):
    interpreter = delegated(graph, delegate)
    interpreter.allocate_tensors()
    return interpreter, interpreter.get_input_details()[0], interpreter.get_output_details()[0]


@pytest.mark.parametrize("outputs", [1, 3, 4])
def test_float_textures_give_the_result_of_the_numpy_path(delegate, outputs):
    graph, pixels = filtering(outputs=outputs), values((6, 9, 4))
    interpreter, source, result = loaded(graph, delegate)
    (expected,) = run(interpreter, [pixels[None, ..., :3] * 2 - 1])
    target = host_texture(np.zeros_like(pixels))
    delegate.bind_input(source, host_texture(pixels), scale=2, offset=-1)
    delegate.bind_output(result, target, scale=0.5, offset=3)
    interpreter.invoke()
    written = read_texture(target, pixels)
    assert_close([written[..., :outputs]], [expected[0] * 0.5 + 3])
    assert (written[..., outputs:] == [0, 0, 0, 1][outputs:]).all()


def small_texture(pixels, internal, layout):
    name, (height, width, _) = int(GL.glGenTextures(1)), pixels.shape
    GL.glBindTexture(GL.GL_TEXTURE_2D, name)
    GL.glPixelStorei(GL.GL_UNPACK_ALIGNMENT, 1)
    source = layout, GL.GL_UNSIGNED_BYTE, pixels
    GL.glTexImage2D(GL.GL_TEXTURE_2D, 0, internal, width, height, 0, *source)
    return name


def test_rgb8_in_with_a_scale_for_each_channel_and_a_mask_out(delegate):
    graph, pixels = filtering(outputs=1), values((6, 9, 3), "uint8")
    interpreter, source, result = loaded(graph, delegate)
    scale, offset = np.float32([1, 2, 3]), np.float32([0, -1, -2])
    (expected,) = run(interpreter, [pixels[None] / np.float32(255) * scale + offset])
    mask = small_texture(np.zeros((6, 9, 1), np.uint8), GL.GL_R8, GL.GL_RED)
    delegate.bind_input(
        source, small_texture(pixels, GL.GL_RGB8, GL.GL_RGB), scale=scale, offset=offset
    )
    delegate.bind_output(result, mask, scale=0.2, offset=0.5)
    interpreter.invoke()
    written = read_texture(mask, np.zeros((6, 9, 4), np.uint8))[..., :1]
    np.testing.assert_allclose(written, np.clip(expected[0] * 0.2 + 0.5, 0, 1) * 255, atol=0.51)


def test_an_r8_input_is_prepared_as_it_is_bound(delegate, monkeypatch):
    pixels = values((6, 9, 1), "uint8")
    interpreter, source, result = loaded(single("NEG", tensor((1, 6, 9, 1))), delegate)
    delegate.bind_input(source, small_texture(pixels, GL.GL_R8, GL.GL_RED), scale=255)
    monkeypatch.delattr("tflite_gl.compiler.scheduling.make_schedule")
    interpreter.invoke()
    assert_close([interpreter.get_tensor(result["index"])[0]], [-np.float32(pixels)])


@pytest.mark.parametrize(("dtype", "offset"), [("uint8", 0), ("int8", -128)])
def test_rgba8_textures_carry_quantized_values_exactly(delegate, dtype, offset):
    graph, frames = filtering(dtype), [values((6, 9, 4), "uint8", seed=seed) for seed in range(2)]
    interpreter, source, result = loaded(graph, delegate)
    target = host_texture(np.zeros_like(frames[0]))
    delegate.bind_output(result, target, scale=1 / 255, offset=-offset / 255)
    for pixels in frames:
        delegate.bind_input(source, host_texture(pixels), scale=255, offset=offset)
        interpreter.invoke()
        feeds = [(pixels[None, ..., :3].astype(int) + offset).astype(dtype)]
        expected = run(reference(graph), feeds)[0][0].astype(int) - offset
        np.testing.assert_array_equal(read_texture(target, pixels)[..., :3], expected)


def test_with_textures_at_both_ends_nothing_crosses_to_the_cpu(delegate, monkeypatch):
    monkeypatch.setattr("support.gl.device", lambda: delegate._engine.device)
    calls, pixels = (
        spy(monkeypatch, "ReadPixels", "TexSubImage2D", "DispatchCompute"),
        values((6, 9, 4)),
    )
    interpreter, source, result = loaded(filtering(), delegate)
    delegate.bind_input(source, host_texture(pixels))
    delegate.bind_output(result, host_texture(pixels))
    interpreter.invoke()
    calls.clear()
    interpreter.invoke()
    assert {name for name, _ in calls} == {"DispatchCompute"}


def test_unbinding_returns_to_the_numpy_path(delegate):
    graph = filtering()
    interpreter, source, _ = loaded(graph, delegate)
    delegate.bind_input(source, host_texture(values((6, 9, 4))))
    interpreter.invoke()
    delegate.bind_input(source, None)
    assert_close(run(interpreter, graph.feeds), run(reference(graph), graph.feeds))


STATE = (
    "ACTIVE_TEXTURE TEXTURE_BINDING_2D CURRENT_PROGRAM SAMPLER_BINDING READ_FRAMEBUFFER_BINDING "
    "DRAW_FRAMEBUFFER_BINDING PIXEL_PACK_BUFFER_BINDING PIXEL_UNPACK_BUFFER_BINDING "
    "UNIFORM_BUFFER_BINDING UNPACK_ROW_LENGTH UNPACK_SKIP_PIXELS PACK_ROW_LENGTH PACK_ALIGNMENT"
)
INDEXED_STATE = (
    "UNIFORM_BUFFER_BINDING SHADER_STORAGE_BUFFER_BINDING IMAGE_BINDING_NAME IMAGE_BINDING_ACCESS"
)


def snapshot():
    plain = [int(GL.glGetIntegerv(getattr(GL, f"GL_{name}"))) for name in STATE.split()]
    indexed = np.zeros((4, 3), np.int32)
    for row, name in zip(indexed, INDEXED_STATE.split(), strict=True):
        for index in range(3):
            GL.glGetIntegeri_v(getattr(GL, f"GL_{name}"), index, row[index:])
    for unit in range(4):
        GL.glActiveTexture(GL.GL_TEXTURE0 + unit)
        plain.append(int(GL.glGetIntegerv(GL.GL_TEXTURE_BINDING_2D)))
    GL.glActiveTexture(plain[0])
    return plain, indexed.tolist()


@pytest.mark.parametrize("weights", ["texture", "buffer", "uniform_block"])
def test_the_callers_state_neither_matters_nor_changes(delegate, weights):
    with forced_family("unknown", weight_storage=weights):
        delegate = GLDelegate(context="current", strict=True)
    host_texture(values((2, 2, 4)))
    GL.glActiveTexture(GL.GL_TEXTURE2)
    image = GL.glGenTextures(1)
    GL.glBindTexture(GL.GL_TEXTURE_2D, image)
    GL.glTexStorage2D(GL.GL_TEXTURE_2D, 1, GL.GL_RGBA8, 2, 2)
    GL.glBindImageTexture(1, image, 0, False, 0, GL.GL_WRITE_ONLY, GL.GL_RGBA8)
    for target in (GL.GL_PIXEL_PACK_BUFFER, GL.GL_PIXEL_UNPACK_BUFFER, GL.GL_UNIFORM_BUFFER):
        buffer = GL.glGenBuffers(1)
        GL.glBindBuffer(target, buffer)
        GL.glBufferData(target, 512, None, GL.GL_STATIC_DRAW)
    GL.glBindBufferRange(GL.GL_UNIFORM_BUFFER, 0, buffer, 256, 64)
    GL.glBindBufferBase(GL.GL_SHADER_STORAGE_BUFFER, 0, buffer)
    GL.glBindFramebuffer(GL.GL_FRAMEBUFFER, GL.glGenFramebuffers(1))
    GL.glBindSampler(2, GL.glGenSamplers(1))
    for name in ("UNPACK_ROW_LENGTH", "UNPACK_SKIP_PIXELS", "PACK_ROW_LENGTH", "PACK_ALIGNMENT"):
        GL.glPixelStorei(getattr(GL, f"GL_{name}"), 8)
    before, graph = snapshot(), small_network()
    assert_close(run(delegated(graph, delegate), graph.feeds), run(reference(graph), graph.feeds))
    assert snapshot() == before


def test_textures_are_freed_in_the_callers_context(delegate):
    interpreter, *_ = loaded(small_network(), delegate)
    assert any(map(GL.glIsTexture, range(1, 50)))
    del interpreter
    gc.collect()
    assert not any(map(GL.glIsTexture, range(1, 50)))


def test_a_later_context_is_not_taken_for_the_one_that_is_gone():
    with host_context():
        interpreter, *_ = loaded(filtering(), GLDelegate(context="current"))
    with host_context():
        own = host_texture(values((2, 2, 4)))
        with pytest.raises(RuntimeError, match="must be current"):
            interpreter.invoke()
        del interpreter
        gc.collect()
        assert GL.glIsTexture(own)


def test_another_thread_gets_an_error(delegate):
    interpreter, errors = loaded(filtering(), delegate)[0], []

    def invoke():
        with pytest.raises(RuntimeError, match="must be current") as caught:
            interpreter.invoke()
        errors.append(caught)

    thread = threading.Thread(target=invoke)
    thread.start()
    thread.join()
    assert errors


def test_textures_that_do_not_fit_are_refused(delegate):
    interpreter, source, _ = loaded(filtering(), delegate)
    with pytest.raises(ValueError, match="not one image of 9 rows and 6 columns"):
        delegate.bind_input(source, host_texture(values((9, 6, 4))))
    with pytest.raises(ValueError, match="999 is not a texture"):
        delegate.bind_input(source, 999)
    with pytest.raises(ValueError, match="internal format"):
        delegate.bind_input(source, host_texture(values((6, 9, 4), "uint8"), GL.GL_RGBA4))
    texture = host_texture(values((6, 9, 4)))
    delegate.bind_input(source, texture)
    GL.glDeleteTextures(1, [texture])
    with pytest.raises(RuntimeError, match="is not a texture"):
        interpreter.invoke()


def test_a_binding_that_a_cpu_node_would_miss_is_an_error():
    with host_context():
        delegate = GLDelegate(context="current", exclude="CONV_2D")
        graph = filtering()
        graph.op("TANH", graph.ops[0].outputs[0])
        interpreter, source, _ = loaded(graph, delegate)
        with pytest.warns(RuntimeWarning, match="no effect yet"):
            delegate.bind_input(source, host_texture(values((6, 9, 4))))
        with pytest.raises(RuntimeError, match="bound to a texture, but a CPU node"):
            interpreter.invoke()


def test_a_binding_with_no_node_on_the_gpu_warns():
    with host_context():
        delegate = GLDelegate(context="current", exclude="CONV_2D")
        _interpreter, _, result = loaded(filtering(), delegate)
        with pytest.warns(RuntimeWarning, match="no effect yet"):
            delegate.bind_output(result, host_texture(values((6, 9, 4))))


def test_a_binding_that_cannot_take_effect_raises(delegate):
    graph, texture = filtering(), host_texture(values((6, 9, 4)))
    through, fixed = tensor((1, 6, 9, 3)), const(values((1, 6, 9, 3)))
    graph.outputs = [graph.ops[0].outputs[0], through, fixed, graph.op("NEG", through)]
    interpreter, source, result = loaded(graph, delegate)
    _, through, fixed, _ = interpreter.get_output_details()
    for bind, detail, words in (
        (delegate.bind_input, result, "not an input"),
        (delegate.bind_output, source, "not an output"),
        (delegate.bind_input, source | {"name": "another model's"}, "no interpreter"),
        (delegate.bind_input, through, "both an input and an output"),
        (delegate.bind_output, fixed, "a constant"),
    ):
        with pytest.raises(ValueError, match=words):
            bind(detail, texture)


def test_an_output_that_folds_to_a_constant_reaches_its_texture(delegate):
    pixels = values((6, 9, 4))
    interpreter = delegated(single("NEG", const(pixels[None])), delegate)
    interpreter.allocate_tensors()
    delegate.bind_output(interpreter.get_output_details()[0], target := host_texture(pixels))
    interpreter.invoke()
    assert_close([read_texture(target, pixels)], [-pixels])


def test_tensors_with_their_channels_first(delegate):
    pixels, gains = values((6, 9, 4)), np.float32([1, 2, 3])
    graph = single("MUL", tensor((1, 3, 6, 9)), const(gains.reshape(3, 1, 1)))
    interpreter, source, result = loaded(graph, delegate)
    delegate.bind_input(source, host_texture(pixels))
    delegate.bind_output(result, target := host_texture(np.zeros_like(pixels)))
    interpreter.invoke()
    assert_close([read_texture(target, pixels)[..., :3]], [pixels[..., :3] * gains])


def test_a_shape_whose_channels_could_be_at_either_end_warns(delegate):
    _interpreter, source, _ = loaded(single("NEG", tensor((1, 3, 3, 3))), delegate)
    with pytest.warns(RuntimeWarning, match="taken as last"):
        delegate.bind_input(source, host_texture(values((3, 3, 4))))


def test_a_texture_may_be_resized_with_its_tensor(delegate):
    interpreter, source, result = loaded(single("NEG", tensor((1, 6, 9, 4))), delegate)
    delegate.bind_input(source, texture := host_texture(values((6, 9, 4))))
    interpreter.invoke()
    pixels = values((5, 7, 4))
    GL.glBindTexture(GL.GL_TEXTURE_2D, texture)
    GL.glTexImage2D(GL.GL_TEXTURE_2D, 0, GL.GL_RGBA32F, 7, 5, 0, GL.GL_RGBA, GL.GL_FLOAT, pixels)
    interpreter.resize_tensor_input(source["index"], (1, 5, 7, 4))
    interpreter.allocate_tensors()
    interpreter.invoke()
    assert_close([interpreter.get_tensor(result["index"])], [-pixels[None]])


def test_a_frame_does_not_look_at_its_textures_again(delegate, monkeypatch):
    monkeypatch.setattr("support.gl.device", lambda: delegate._engine.device)
    interpreter, source, result = loaded(filtering(), delegate)
    delegate.bind_input(source, host_texture(values((6, 9, 4))))
    delegate.bind_output(result, host_texture(values((6, 9, 4))))
    calls = spy(monkeypatch, *(name for name in _SIGNATURES if "ResetStatus" not in name))
    interpreter.invoke()
    calls.clear()
    interpreter.invoke()
    assert "GetTexLevelParameteriv" not in dict(calls)
    assert 0 < len(calls) < 120


def test_binding_needs_the_callers_context():
    interpreter = delegated(single("TANH", values((1, 2, 2, 4))))
    with pytest.raises(ValueError, match="context='current'"):
        GLDelegate().bind_input(interpreter.get_input_details()[0], 1)


def test_with_no_context_current():
    with pytest.raises(GLUnavailableError, match="no OpenGL context is current"):
        GLDelegate(context="current")


def test_a_context_of_the_host_is_still_current_after_a_run_in_ours():
    with host_context():
        own = host_texture(values((2, 2, 4)))
        check(small_network())
        assert GL.glGetIntegerv(GL.GL_TEXTURE_BINDING_2D) == own
