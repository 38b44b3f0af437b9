"""A runner describes its tensors, dequantizes them, and follows the model's metadata."""

import numpy as np
import pytest

from kit.data import values
from kit.models import single
from support.decoders import summing_decoder
from support.metadata import AXIS_LABELS, described, with_metadata
from support.runners import chain, passing, runner_of
from support.running import Interpreter, delegated
from tflite_gl import GLDelegate

PHOTO = values((5, 7, 3), "uint8")


def test_inputs_and_outputs_are_described_as_they_are_taken_and_returned(delegate):
    runner = runner_of(passing((2, 3, 4), "int8", 0.5, -3), delegate)
    quantized = ((2, 3, 4), np.int8, (0.5, -3))
    assert (runner.inputs, runner.outputs) == ({"x": quantized}, {"y": quantized})
    assert runner.returning(dequantize=True).outputs["y"] == ((2, 3, 4), np.float32, (0, 0))
    assert runner.returning(argmax={"y": 1}).outputs["y"] == ((2, 4), np.int32, (0, 0))
    assert runner.signatures[None].inputs["x"].shape == (2, 3, 4)
    assert (runner.labels, runner.normalizations) == (None, {})


def test_state_is_neither_an_input_nor_an_output(delegate):
    decode = delegate.stateful_runner(delegated(summing_decoder(), delegate)).signatures["decode"]
    assert (set(decode.inputs), set(decode.outputs)) == ({"tokens", "input_pos"}, {"logits"})


@pytest.mark.parametrize("keep", [(), ("y",)])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_dequantize(delegate, dtype, keep):
    runner = runner_of(passing((3, 9), dtype, 0.25, 7), delegate, keep=keep, dequantize=True)
    actual = np.asarray(runner.submit(x=(x := values((3, 9), dtype))).result()["y"])
    assert actual.dtype == np.float32
    np.testing.assert_array_equal(actual, (x - 7.0) * 0.25)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_argmax_along_any_axis(delegate, axis):
    runner, x = runner_of(chain((2, 5, 7), "NEG"), delegate, argmax={"y": axis}), values((2, 5, 7))
    np.testing.assert_array_equal(runner.run(x=x)["y"], x.argmin(axis))
    with pytest.raises(ValueError, match=r"\[2, 5, 7\] has no axis 3"):
        runner.returning(argmax={"y": 3})


@pytest.mark.parametrize("exclude", ["", "NEG"])
def test_argmax_treats_a_nan_as_arg_max_does(new_delegate, exclude):
    x = -np.float32([[1, np.nan, 3, 2], [np.nan, 1, 3, 2], [np.nan] * 4, [5, 1, 9, np.nan]])
    runner = runner_of(chain(x.shape, "NEG"), new_delegate(exclude=exclude), argmax=["y"])
    assert runner.run(x=x)["y"].tolist() == [2, 0, 0, 2]
    assert runner.returning(argmax={"y": 0}).run(x=x)["y"].tolist() == [3, 1, 3, 0]


def test_a_list_is_converted_for_an_unsigned_input(delegate):
    runner = runner_of(passing((2,), "uint8", 1.0), delegate)
    assert runner.run(x=[1, 255])["y"].tolist() == [1, 255]
    for wrong in ([1, 256], [-1, 2]):
        with pytest.raises(ValueError, match="uint8, not int64"):
            runner.run(x=wrong)


def described_model(dtype="float32", scale=None, zero=0):
    image = described("image", mean=[10, 20, 30], std=[2, 4, 8])
    classes = described(files={"labels.txt": AXIS_LABELS})
    graph = passing((1, 5, 7, 3), dtype, scale, zero)
    return with_metadata(graph, [image], [classes], {"labels.txt": "red\ngreen\nblue\n"})


def test_the_metadata_gives_the_labels_and_the_default_normalization(delegate):
    runner, frame = runner_of(described_model(), delegate), delegate.frame(PHOTO, "rgb")
    assert runner.labels == ["red", "green", "blue"]
    assert runner.normalizations == {"x": ((10, 20, 30), (2, 4, 8))}
    for given, expected in (({}, (PHOTO - [10, 20, 30]) / [2, 4, 8]), ({"std": 1}, PHOTO)):
        actual = runner.run(x=frame.to_tensor((7, 5), **given))["y"]
        np.testing.assert_allclose(actual[0], expected, atol=1e-3)


def test_a_quantized_input_is_normalized_and_then_quantized(delegate):
    runner = runner_of(described_model("int8", 0.5, -100), delegate, dequantize=True)
    actual = runner.run(x=delegate.frame(PHOTO, "rgb").to_tensor((7, 5)))["y"]
    expected = ((PHOTO - [10, 20, 30]) / [2, 4, 8]).clip(-14, 113.5)
    np.testing.assert_allclose(actual[0], expected, atol=0.251)


def test_the_metadata_is_that_of_the_file_that_was_loaded(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(described_model())
    interpreter = Interpreter(str(path), experimental_delegates=[delegate := GLDelegate()])
    (tmp_path / "new.tflite").write_bytes(single("NEG", values((2,))).build())
    (tmp_path / "new.tflite").replace(path)
    assert delegate.runner(interpreter).labels == ["red", "green", "blue"]
