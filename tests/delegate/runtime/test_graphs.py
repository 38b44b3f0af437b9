"""Tests whole models: their shape arithmetic, resizing and state."""

import numpy as np
import pytest

from kit.data import convolution, small_network, tensor, values, weights_for, with_cpu_node
from kit.models import VALID, Graph, build, const, result, single
from support.recurrent import lstm
from support.running import assert_close, delegated, invoke, reference, run
from tflite_gl import GLDelegate
from tflite_gl.abi.subgraph import Subgraph
from tflite_gl.compiler import translation


def assert_right_at(graph, shapes, delegate=None):
    ours, theirs = delegated(graph, delegate), reference(graph)
    for shape in shapes:
        feeds = [values(shape)]
        assert_close(run(ours, feeds), run(theirs, feeds))


def flattening(graph, x, measured):
    """Reshapes to [batch, -1], with the batch taken from another tensor's shape."""
    shape = graph.op("SHAPE", measured, out=result("int32"), outType=2)
    batch = graph.op("STRIDED_SLICE", shape, [0], [1], [1], shrinkAxisMask=1)
    return graph.op("RESHAPE", x, graph.op("PACK", batch, -1, valuesCount=2))


def test_shape_arithmetic_folds_again_after_a_resize():
    graph, x = Graph(), tensor((2, 3, 4))
    flattening(graph, graph.op("TANH", x), x)
    assert_right_at(graph, [(2, 3, 4), (5, 1, 4), (2, 3, 4)])


def test_a_shape_crosses_from_one_partition_to_a_later_one():
    graph, x = Graph(), tensor((2, 3, 4))
    y = graph.op("TANH", x)
    flattening(graph, graph.op("NEG", y, out=y.like(shape=(2, 3, 4))), x)
    delegate = GLDelegate(exclude="NEG")
    assert_right_at(graph, [(2, 3, 4), (6, 1, 4)], delegate)
    assert delegate.report().count("On the CPU") == 1


def test_a_model_stored_with_open_sizes_of_one():
    graph, x = Graph(), tensor((1, 1, 1, 3), signature=(1, -1, -1, 3))
    graph.op("CONV_2D", x, *weights_for(x, (4, 5, 5, 3)), padding=VALID, strideW=1, strideH=1)
    assert_right_at(graph, [(1, 9, 7, 3)])


@pytest.mark.parametrize("make", [small_network, with_cpu_node])
def test_a_shape_that_comes_back_builds_nothing(make, monkeypatch):
    graph, built, real = make(), [], translation.build_graph
    monkeypatch.setattr(translation, "build_graph", lambda *given: built.append(1) or real(*given))
    channels, delegate = graph.feeds[0].shape[3], GLDelegate()
    interpreter = delegated(graph, delegate)
    for turn in range(8):
        feeds = [values((1, 5 + turn % 2, 7, channels), seed=turn)]
        assert_close(run(interpreter, feeds), run(reference(graph), feeds))
        if turn == 1:
            built.clear()
    assert not built


def test_the_plans_that_are_kept_are_bounded(monkeypatch):
    graph, built, real = Graph(), [], translation.build_graph
    graph.op("TANH", tensor((1,)))
    monkeypatch.setattr(translation, "build_graph", lambda *given: built.append(1) or real(*given))
    interpreter = delegated(graph)
    for size in [*range(2, 40), 2]:
        run(interpreter, [values((size,))])
    assert len(built) == 39


def test_a_resize_that_makes_no_sense_is_an_error_and_the_next_works():
    graph = small_network()
    interpreter = delegated(graph)
    with pytest.raises(
        RuntimeError, match=r"CONV_2D \(node 0\) cannot run with the present shapes"
    ):
        run(interpreter, [values((1, 8, 8, 5))])
    assert_close(run(interpreter, graph.feeds), run(reference(graph), graph.feeds))


def accumulator(between="TANH"):
    """Builds a model that adds `between(x)` to a variable, and returns its old and new value."""

    def handle(graph):
        return graph.op("VAR_HANDLE", out=result("resource"), sharedName="total")

    main, start, x = Graph(), Graph(outputs=[]), tensor((2, 3))
    main.op("CALL_ONCE", out=[], initSubgraphIndex=1)
    variable = handle(main)
    old = main.op("READ_VARIABLE", variable, out=x.like(shape=(2, 3)))
    mixed = main.op(between, main.op("SUB", x, old), out=x.like(shape=(2, 3)))
    main.op(
        "ASSIGN_VARIABLE", variable, main.op("ADD", old, mixed, out=x.like(shape=(2, 3))), out=[]
    )
    main.outputs = [old, main.op("READ_VARIABLE", variable, out=x.like(shape=(2, 3)))]
    start.op("ASSIGN_VARIABLE", handle(start), const(values((2, 3), seed=5)), out=[])
    return build([main, start]), main.feeds


@pytest.mark.parametrize(
    "options", [{"strict": True}, {"exclude": "TANH"}, {"exclude": "READ_VARIABLE"}]
)
def test_variables_keep_their_values_and_interpreters_keep_their_own(options):
    (content, feeds), delegate = accumulator(), GLDelegate(**options)
    first, second, theirs = (
        delegated(content, delegate),
        delegated(content, delegate),
        reference(content),
    )
    history = [run(theirs, feeds) for _ in range(3)]
    for expected in history:
        assert_close(run(first, feeds), expected)
    assert_close(run(second, feeds), history[0])


def test_a_variables_ops_are_claimed_all_or_none():
    delegate = GLDelegate(exclude="READ_VARIABLE")
    interpreter = delegated(accumulator()[0], delegate)
    assert delegate.report().count("On the CPU: ASSIGN_VARIABLE") == 2
    interpreter.allocate_tensors()


def test_a_failed_invoke_leaves_the_variables_as_they_were():
    writer, reader = Graph(), Graph()
    handles = [g.op("VAR_HANDLE", out=result("resource"), sharedName="v") for g in (writer, reader)]
    picked = writer.op("GATHER", const(np.float32([10, 20])), np.int32([0]), out=result(shape=(1,)))
    writer.op("ASSIGN_VARIABLE", handles[0], picked, out=[])
    writer.outputs = [picked]
    reader.op("READ_VARIABLE", handles[1], out=result(shape=(1,)))
    interpreter = delegated(build([writer, reader], {"write": 0, "read": 1}))
    write, read = map(interpreter.get_signature_runner, ("write", "read"))
    write(x0=np.int32([0]))
    with pytest.raises(RuntimeError, match="out of bounds"):
        write(x0=np.int32([7]))
    assert read()["y0"] == [10]


def test_reading_a_variable_that_was_never_assigned_is_an_error():
    graph = Graph()
    handle = graph.op("VAR_HANDLE", out=result("resource"), sharedName="v")
    graph.op("READ_VARIABLE", handle, out=result(shape=(2,)))
    with pytest.raises(RuntimeError, match="has not been assigned"):
        run(delegated(graph), [])


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_reset_all_variables_restarts_an_lstm(dtype):
    graph = lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", dtype)
    interpreter = delegated(graph)
    first = run(interpreter, graph.feeds)
    assert not np.array_equal(invoke(interpreter, graph.feeds)[0], first[0])
    interpreter.reset_all_variables()
    np.testing.assert_array_equal(invoke(interpreter, graph.feeds)[0], first[0])


def test_outputs_that_are_constant_or_an_input_too():
    graph, x = Graph(), tensor((1, 4, 4, 3))
    shape = graph.op("SHAPE", x, out=result("int32"), outType=2)
    graph.outputs = [shape, x, convolution(graph, x, 3, 2)]
    assert_right_at(graph, [(1, 4, 4, 3), (2, 5, 3, 3)])


def test_an_interpreter_at_a_dead_ones_address_runs_its_own_model(monkeypatch):
    monkeypatch.setattr(Subgraph, "interpreter_key", 1)
    delegate, x, uncollected = GLDelegate(strict=True), values((3, 5)), []
    for op in ("TANH", "NEG"):
        graph = single(op, x)
        ours = delegated(graph, delegate)
        uncollected += delegate._sessions.live()
        assert_close(run(ours, [x]), run(reference(graph), [x]))
        del ours
