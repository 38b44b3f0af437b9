"""Tests features in pairs. Each pair must work, or raise a clear error and lose nothing."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kit.data import values
from kit.models import Graph, T, result, single
from support.decoders import signed
from support.gl import host_context, host_texture
from support.processes import python
from support.running import assert_close, delegated
from tflite_gl import GLDelegate


def running_sum():
    x, total = T(values((1, 4)), signature=(-1, 4)), T(values((1, 1)))
    graph = Graph(given_inputs=[x, total])
    new = graph.op(
        "ADD", total, graph.op("SUM", x, [0, 1], keepDims=True), out=result(shape=(1, 1))
    )
    graph.outputs = [new, graph.op("NEG", new)]
    return signed([graph], {"main": (["x", "total"], ["total", "negated"])})


PRELUDE = """
import os, tflite_gl
from test_feature_pairs import running_sum
warnings.simplefilter("ignore")
def add(runner, number, rows=1):
    return -runner.run(x=np.full((rows, 4), number / rows, "f"))["negated"].item()
def failure(call):
    try:
        call()
    except (RuntimeError, ValueError) as error:
        return str(error)
"""


def script(code):
    return python(PRELUDE + "if True:" + code)


def test_fallback_keeps_a_runners_state_through_a_resize_that_fails():
    script("""
        delegate = tflite_gl.enable(fallback=True, limits="minimum")
        runner = delegate.stateful_runner(Interpreter(model_content=running_sum()))
        assert [add(runner, 1), add(runner, 10)] == [4, 44]
        assert "too large" in failure(lambda: add(runner, 100, rows=2**23 + 1))
        assert [add(runner, 100, rows=2), add(runner, 1000)] == [444, 4444]
        runner.reset()
        assert add(runner, 1) == 4
    """)


def test_a_runner_of_an_interpreter_that_fell_back_runs_on_the_cpu():
    script("""
        delegate = tflite_gl.enable(fallback=True, limits="minimum")
        interpreter = Interpreter(model_content=running_sum())
        interpreter.resize_tensor_input(0, (2**23 + 1, 4))
        interpreter.allocate_tensors()
        runner = delegate.stateful_runner(interpreter)
        assert [add(runner, 1), add(runner, 10, rows=2)] == [4, 44]
    """)


def test_only_if_faster_leaves_a_runner_of_the_programs_own_delegate_alone():
    script("""
        tflite_gl.enable(only_if_faster=True, cache_dir=None)
        delegate = GLDelegate()
        runner = delegate.stateful_runner(delegated(running_sum(), delegate))
        assert [add(runner, 1, rows) for rows in (1, 2, 4)] == [4, 8, 12]
    """)


def test_fallback_never_drops_a_binding():
    script("""
        from support.gl import host_context, host_texture
        with host_context():
            delegate = tflite_gl.enable(fallback=True, context="current")
            interpreter = Interpreter(model_content=single("NEG", values((1, 2, 3, 4))).build())
            interpreter.allocate_tensors()
            delegate.bind_input(interpreter.get_input_details()[0], host_texture(values((2, 3, 4))))
            interpreter.resize_tensor_input(0, (1, 5, 5, 4))
            assert "as its texture is" in failure(interpreter.allocate_tensors)
            interpreter.resize_tensor_input(0, (1, 2, 3, 4))
            interpreter.allocate_tensors()
            interpreter.invoke()
            assert_close([interpreter.get_tensor(1)[0]], [-values((2, 3, 4))])
    """)


def test_a_runner_in_a_forked_child_raises_and_its_parents_state_lives_on():
    script("""
        delegate = GLDelegate()
        runner = delegate.stateful_runner(delegated(running_sum(), delegate))
        add(runner, 1)
        if os.fork() == 0:
            os._exit("fork" not in failure(lambda: add(runner, 1)))
        assert os.wait()[1] == 0
        assert add(runner, 1) == 8
    """)


def test_runners_on_several_threads_keep_their_own_state():
    delegate = GLDelegate(strict=True)
    shared = delegated(running_sum(), delegate)
    interpreters = [shared, shared, delegated(running_sum(), delegate)]
    runners = list(map(delegate.stateful_runner, interpreters))

    def total(number):
        for step in range(30):
            rows = 2 ** ((step + number) % 3)
            runners[number].run(x=np.full((rows, 4), (number + 1) / rows, np.float32))
        return runners[number].read("total").item()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(total, range(3))) == [120, 240, 360]


@pytest.fixture
def delegate():
    with host_context():
        yield GLDelegate(context="current", strict=True)


def negating(delegate, pixels, name="image"):
    interpreter = delegated(single("NEG", T(pixels[None], name=name)), delegate)
    interpreter.allocate_tensors()
    return interpreter


@pytest.mark.parametrize(("size", "name"), [(2, "other"), (5, "image")])
def test_two_models_bindings_of_one_index_both_hold(delegate, size, name):
    images = values((2, 3, 4)), values((size, 3, 4), seed=1)
    interpreters = negating(delegate, images[0]), negating(delegate, images[1], name)
    for interpreter, pixels in zip(interpreters, images, strict=True):
        delegate.bind_input(interpreter.get_input_details()[0], host_texture(pixels))
    for interpreter, pixels in zip(interpreters, images, strict=True):
        interpreter.invoke()
        assert_close([interpreter.get_tensor(1)[0]], [-pixels])


def test_two_interpreters_of_one_model_must_be_told_apart(delegate):
    images = values((2, 3, 4)), values((2, 3, 4), seed=1)
    interpreters = [negating(delegate, pixels) for pixels in images]
    detail = interpreters[0].get_input_details()[0]
    with pytest.raises(ValueError, match="pass interpreter="):
        delegate.bind_input(detail, host_texture(images[0]))
    for interpreter, pixels in zip(interpreters, images, strict=True):
        delegate.bind_input(detail, host_texture(pixels), interpreter=interpreter)
    for interpreter, pixels in zip(interpreters, images, strict=True):
        interpreter.invoke()
        assert_close([interpreter.get_tensor(1)[0]], [-pixels])


def test_a_runner_reads_a_bound_texture(delegate):
    x, total = T(values((1, 2, 3, 4)), name="x"), T(values((1, 2, 3, 4)), name="total")
    graph = single("ADD", x, total, out=result(name="new"))
    interpreter = delegated(graph, delegate)
    runner = delegate.stateful_runner(interpreter, {"total": "new"})
    delegate.bind_input(interpreter.get_input_details()[0], host_texture(x.data[0]))
    for _ in range(2):
        runner.run()
    assert_close([runner.read("total")], [2 * x.data])
    with pytest.raises(ValueError, match="bound to a texture"):
        runner.run(x=x.data)
