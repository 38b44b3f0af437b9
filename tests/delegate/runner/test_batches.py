"""Tests lists of images as inputs: as a batch, as a video clip, and one by one."""

import numpy as np
import pytest

from kit.data import values
from support.families import forced_family
from support.gl import spy
from support.runners import chain, passing, runner_of
from support.running import delegated
from tflite_gl import GLDelegate
from tflite_gl.runtime.session import Session

PHOTOS = values((6, 5, 7, 3), "uint8")


def images(delegate, count=6):
    return [delegate.frame(photo, "rgb").to_tensor((7, 5)) for photo in PHOTOS[:count]]


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1, 6, 5, 7, 3), (0, 1, 2, 3, 4)),
        ((2, 3, 5, 7, 3), (0, 1, 2, 3, 4)),
        ((1, 6, 3, 5, 7), (0, 1, 3, 4, 2)),
        ((1, 3, 6, 5, 7), (0, 2, 3, 4, 1)),
    ],
)
def test_a_list_fills_a_video_models_time_axis(delegate, shape, axes):
    actual = runner_of(passing(shape), delegate).run(x=images(delegate))["y"]
    np.testing.assert_allclose(actual.transpose(axes).reshape(PHOTOS.shape), PHOTOS, atol=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int32", "int64"])
def test_a_batch_from_several_frames_in_any_type(delegate, dtype):
    model = passing((6, 5, 7, 3), dtype, 1.0 if dtype == "uint8" else None)
    if dtype == "float16":
        model.ops[0].name, model.ops[0].inputs[1:] = "CAST", []
        model.ops[0].outputs[0].dtype = "float32"
    actual = runner_of(model, delegate).run(x=images(delegate))["y"]
    np.testing.assert_allclose(actual, PHOTOS, atol=1e-3)


@pytest.mark.parametrize("keep", [(), ("y",)])
@pytest.mark.parametrize("shape", [(1, 5, 7, 3), (5, 7, 3)])
def test_a_model_with_a_batch_of_one_runs_each_image_in_turn(delegate, shape, keep):
    runner = runner_of(chain(shape, "NEG"), delegate, keep=keep)
    for outputs in (runner.run(x=images(delegate)), runner.submit(x=images(delegate)).result()):
        np.testing.assert_allclose(np.asarray(outputs["y"]), -np.float32(PHOTOS), atol=1e-3)


def test_a_list_that_fits_no_way_is_refused(delegate):
    with pytest.raises(ValueError, match=r"\[4, 5, 7, 3\], which is not 6 image"):
        runner_of(passing((4, 5, 7, 3)), delegate).run(x=images(delegate))


@pytest.mark.parametrize("is_resized_first", [True, False])
def test_an_input_that_the_program_has_resized(delegate, is_resized_first):
    interpreter = delegated(chain((1, 2, 2, 3), "NEG"), delegate)
    runner = None if is_resized_first else delegate.runner(interpreter)
    interpreter.resize_tensor_input(0, (2, 5, 7, 3))
    actual = (runner or delegate.runner(interpreter)).run(x=images(delegate, 2))["y"]
    np.testing.assert_allclose(actual, -np.float32(PHOTOS[:2]), atol=1e-3)


@pytest.mark.parametrize("filter", ["bilinear", "area"])
def test_crops_from_four_cameras_build_no_plan_after_the_first_tick(filter, monkeypatch):
    delegate, generator = GLDelegate(strict=True), np.random.default_rng(0)
    runner, plans, plan = runner_of(passing((8, 8, 8, 3)), delegate), [], Session.plan
    monkeypatch.setattr(Session, "plan", lambda *given, **k: plans.append(1) or plan(*given, **k))
    cameras = [((60, 80, 3), "bgr"), ((90, 80), "nv12"), ((62, 78, 2), "yuyv"), ((96, 76), "i420")]
    for _ in range(20):
        frames = [delegate.frame(values(shape, "uint8"), format) for shape, format in cameras]
        rois = generator.uniform(5, 40, (8, 5))
        chosen = (frames[number] for number in generator.integers(4, size=8))
        runner.run(
            x=[f.to_tensor((8, 8), roi=r, filter=filter) for f, r in zip(chosen, rois, strict=True)]
        )
    assert len(plans) == 2  # the conversion's, and the model's


@pytest.mark.parametrize("family", ["software", "NVIDIA", "Mali"])
@pytest.mark.parametrize(("shape", "dtype"), [((2, 5, 7, 3), "int8"), ((2, 3, 5, 7), "float32")])
def test_a_conversion_with_every_option_is_one_dispatch(family, shape, dtype, monkeypatch):
    with forced_family(family):
        delegate = GLDelegate(strict=True)
    calls = spy(monkeypatch, "DispatchCompute")
    runner = runner_of(passing(shape, dtype, 0.1 if dtype == "int8" else None), delegate)
    runner.run(x=(kept := runner.returning(keep="y").run(x=values(shape, dtype))["y"]))
    calls.clear()
    runner.run(x=kept)
    of_model = len(calls)
    frame = delegate.frame(values((30, 40), "uint8"), "nv21", "bt709", "full")
    image = frame.to_tensor((7, 5), "letterbox", mean=1, std=9, filter="area", mirror=True)
    runner.run(x=[image, image])
    assert len(calls) == 2 * of_model + 1
