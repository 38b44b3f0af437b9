"""Tests the runner's options `keep` and `argmax`."""

import numpy as np
import pytest

from kit.data import values
from support.families import forced_family
from support.gl import spy
from support.runners import chain, passing, runner_of
from support.running import plans
from tflite_gl import GLDelegate

SHAPE = (1, 33, 35, 21)


@pytest.mark.parametrize("family", ["software", "NVIDIA"])
@pytest.mark.parametrize("exclude", ["", "NEG", "ABS"])
def test_a_kept_output_is_the_next_models_input(new_delegate, exclude, family):
    with forced_family(family):
        delegate = new_delegate(exclude=exclude)
    first = runner_of(chain(SHAPE, "NEG"), delegate, keep=["y"])
    second = runner_of(chain(SHAPE, "ABS"), delegate)
    inputs = [values(SHAPE, seed=seed) for seed in range(3)]
    kept = [first.submit(x=x).result()["y"] for x in inputs]
    for x, tensor in zip(inputs, kept, strict=True):
        np.testing.assert_array_equal(second.run(x=tensor)["y"], abs(x))
        np.testing.assert_array_equal(np.asarray(tensor), -x)


def test_nothing_crosses_between_the_two(monkeypatch):
    delegate = GLDelegate(strict=True)
    first, second = (runner_of(chain(SHAPE, "NEG"), delegate, keep=["y"]) for _ in range(2))
    kept = first.run(x=values(SHAPE))["y"]
    calls = spy(monkeypatch, "TexSubImage2D", "ReadPixels")
    second.run(x=kept)
    assert not calls
    assert [(plan.bytes_up > 0, plan.bytes_down) for plan in plans(delegate)] == [(1, 0), (0, 0)]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_any_type_is_kept(delegate, dtype):
    scale = 0.5 if "8" in dtype else None
    runner, x = runner_of(passing(SHAPE, dtype, scale), delegate, keep="y"), values(SHAPE, dtype)
    np.testing.assert_array_equal(np.asarray(runner.run(x=runner.run(x=x)["y"])["y"]), x)


@pytest.mark.parametrize("keep", [(), ("y",)])
@pytest.mark.parametrize("exclude", ["", "FLOOR"])
def test_argmax_gives_the_first_of_equal_values(new_delegate, exclude, keep):
    delegate, x = new_delegate(exclude=exclude), values(SHAPE)
    runner = runner_of(chain(SHAPE, "NEG", "FLOOR"), delegate, argmax=["y"], keep=keep)
    np.testing.assert_array_equal(runner.submit(x=x).result()["y"], np.floor(-x).argmax(-1))
    if not exclude and new_delegate is GLDelegate:
        assert plans(delegate)[0].bytes_down < x.nbytes / 20


@pytest.mark.parametrize("family", ["software", "NVIDIA"])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_kept_input_may_reach_an_output_unchanged(dtype, family):
    graph = passing(shape := (1, 5, 7, 4), dtype)
    graph.ops[0].name, graph.ops[0].inputs[1:] = "CAST", []
    with forced_family(family):
        runner, x = runner_of(graph), values(shape, dtype)
    np.testing.assert_array_equal(runner.run(x=runner.returning(keep="y").run(x=x)["y"])["y"], x)


def test_changing_what_numpy_read_leaves_a_kept_tensor_alone(delegate):
    kept = runner_of(chain((2,), "NEG"), delegate, keep=["y"]).run(x=[1, 2])["y"]
    np.asarray(kept)[:] = 0
    assert np.asarray(kept).tolist() == [-1, -2]


def test_errors():
    delegate = GLDelegate()
    kept = runner_of(chain((2,), "NEG"), delegate, keep=["y"]).run(x=[1, 2])["y"]
    with pytest.raises(ValueError, match="another delegate"):
        runner_of(chain((2,), "NEG")).run(x=kept)
    with pytest.raises(ValueError, match=r"shape \[3\], not \[2\]"):
        runner_of(chain((3,), "NEG"), delegate).run(x=kept)
    with pytest.raises(ValueError, match="no output 'z'"):
        runner_of(chain((2,), "NEG"), argmax=["z"])


def test_many_outputs_along_one_chain_do_not_each_recompute_it():
    graph = chain((2, 8), *["TANH"] * 60)
    graph.outputs = [op.outputs[0] for op in graph.ops]
    delegate, x = GLDelegate(strict=True), values((2, 8))
    runner = runner_of(graph, delegate)
    for kept in runner.returning(keep=runner.outputs).run(x=x).values():
        np.testing.assert_allclose(np.asarray(kept), x := np.tanh(x), rtol=1e-4)
    assert max(len(dispatch.nodes) for dispatch in plans(delegate)[0].dispatches) < 12
