"""Tests that composites, loops and branches are inlined where possible, or stay on the CPU."""

import numpy as np
import pytest

from kit.data import tensor, values
from kit.models import Graph, T, build, const, result
from support.running import assert_close, delegated, litert, plans, reference, run
from tflite_gl import GLDelegate
from tflite_gl.visitors import control_flow

SHAPE = (2, 5)


def checked(content, feeds, **options):
    """Checks two runs of a model against the reference kernels, and returns the delegate.

    A model with composites runs in ai-edge-litert, since tflite-runtime 2.14 has none.
    """
    delegate = GLDelegate(**options)
    if b"test." in content or b"odml." in content:
        interpreter = litert.Interpreter(model_content=content, experimental_delegates=[delegate])
    else:
        interpreter = delegated(content, delegate)
    for _ in range(2):
        assert_close(run(interpreter, feeds), run(reference(content), feeds))
    return delegate


def in_one_partition(delegate):
    return len(plans(delegate)) == 1 and "On the CPU" not in delegate.report()


def shaped(shape=SHAPE):
    return result(shape=shape)


def unary(op):
    graph = Graph()
    graph.op(op, tensor(SHAPE), out=shaped())
    return graph


def composite(graph, body, *inputs, name="test.any", out=None):
    options = {"name": name, "decompositionSubgraphIndex": body, "compositeAttributes": [0, 0, 1]}
    return graph.op("STABLEHLO_COMPOSITE", *inputs, out=out or shaped(), **options)


def test_a_composite_keeps_the_order_of_its_inputs_and_outputs():
    a, b, unused = tensor(SHAPE), tensor(SHAPE), tensor((3,))
    body = Graph(given_inputs=[b, unused, a])
    difference = body.op("SUB", a, b, out=shaped())
    body.outputs = [body.op("TANH", b, out=shaped()), difference]
    main, inputs = (
        Graph(),
        [T(values(shape, seed=n)) for n, shape in enumerate([SHAPE, (3,), SHAPE])],
    )
    composite(main, 1, *inputs, out=[shaped(), shaped()])
    assert in_one_partition(checked(build([main, body]), main.feeds, strict=True))


def test_complex_numbers_pass_into_a_body():
    x, main, body = np.complex64(values(SHAPE) + 1j * values(SHAPE, seed=1)), Graph(), Graph()
    body.op("COMPLEX_ABS", x, out=shaped())
    composite(main, 1, x)
    assert in_one_partition(checked(build([main, body]), main.feeds, strict=True))


def test_nested_composites_are_inlined_whatever_the_order_of_their_subgraphs():
    main, outer = Graph(), Graph()
    main.op("NEG", composite(main, 2, composite(main, 1, tensor(SHAPE))))
    outer.op("ABS", composite(outer, 1, tensor(SHAPE)), out=shaped())
    delegate = checked(build([main, unary("TANH"), outer]), main.feeds, strict=True)
    assert in_one_partition(delegate)


def test_an_inlined_body_still_runs_as_a_signature():
    main, x = Graph(), values(SHAPE)
    composite(main, 1, T(x))
    content = build([main, unary("TANH")], {"main": 0, "body": 1})
    interpreter = litert.Interpreter(model_content=content, experimental_delegates=[GLDelegate()])
    for given in (x, values((3, 7)), x):
        assert_close([interpreter.get_signature_runner("body")(x0=given)["y0"]], [np.tanh(given)])


@pytest.mark.parametrize(("name", "on_gpu"), [("test.any", "1 of 2"), ("odml.any", "0 of 2")])
def test_a_body_that_cannot_be_taken_leaves_its_composite(name, on_gpu):
    main, body = Graph(), unary("TANH")
    body.op("NEG", body.ops[0].outputs[0], out=shaped())
    composite(main, 1, tensor(SHAPE), name=name)
    report = checked(build([main, body]), main.feeds, exclude="NEG").report()
    assert "STABLEHLO_COMPOSITE (node 0): NEG (node 1) of subgraph 1: it is excluded" in report
    assert f"Subgraph 1: {on_gpu} nodes on the GPU" in report


@pytest.mark.parametrize("body", [0, 7])
def test_a_composite_that_calls_itself_or_nothing_is_refused(body):
    main, delegate = Graph(), GLDelegate()
    composite(main, body, tensor(SHAPE))
    litert.Interpreter(model_content=main.build(), experimental_delegates=[delegate])
    assert "its body is missing, or calls itself" in delegate.report()


def loop(iterations, grow=False):
    """Builds a loop of `x = tanh(1.5 * x)`. With `grow`, `x` gains a row in each iteration."""

    def carried():
        return [T(np.int32(0)), T(np.int32(5)), tensor(SHAPE)]

    main, condition, body = Graph(), Graph(given_inputs=carried()), Graph(given_inputs=carried())
    x, outputs = tensor(SHAPE), [result("int32"), result("int32"), result()]
    last = main.op("WHILE", 0, iterations, x, out=outputs, condSubgraphIndex=1, bodySubgraphIndex=2)
    main.op("NEG", last[2])
    condition.op("LESS", *condition.inputs[:2], out=result("bool"))
    count, limit, x = body.inputs
    x = body.op("TANH", body.op("MUL", x, const(1.5, np.float32)), out=shaped(SHAPE))
    if grow:
        x = body.op("CONCATENATION", x, const(values((1, 5))), axis=0)
    body.outputs = [body.op("ADD", count, 1), limit, x]
    return build([main, condition, body]), main.feeds


@pytest.mark.parametrize(("iterations", "grow"), [(0, False), (5, False), (5, True)])
def test_a_loop_of_known_length_runs_in_one_plan(iterations, grow):
    assert in_one_partition(checked(*loop(iterations, grow), strict=True))


@pytest.mark.parametrize("grow", [False, True])
def test_the_bodies_of_a_loop_on_the_host_are_delegated(grow):
    delegate = checked(*loop(np.int32(5), grow), strict=True)
    assert "WHILE (node 0): its trip count depends on the data" in delegate.report()
    assert len(plans(delegate)) == 3


def test_a_long_loop_of_small_steps_stays_on_the_cpu_whole(monkeypatch):
    visited, visit = [], control_flow.visit_node
    monkeypatch.setattr(control_flow, "visit_node", lambda *given: visited.append(visit(*given)))
    delegate = GLDelegate()
    delegated(loop(2**30)[0], delegate)
    assert "WHILE (node 0): its trip count is over 10,000, the limit" in delegate.report()
    assert "too small to pay for a wait" in delegate.report()
    assert len(visited) < 10, "it is refused at once"
    assert len(plans(delegate)) == 1


def test_a_large_body_of_a_loop_on_the_host_is_delegated(monkeypatch):
    monkeypatch.setitem(globals(), "SHAPE", (1024, 1024))
    assert len(plans(checked(*loop(np.int32(2))))) == 2


def test_a_loop_that_would_unroll_to_too_many_nodes_is_refused_after_one_iteration(monkeypatch):
    monkeypatch.setattr(control_flow, "_MIN_COST_OF_CALL", 100)
    delegate = GLDelegate()
    delegated(loop(9000)[0], delegate)
    assert "it unrolls to over 524,288 nodes" in delegate.report()


def test_a_body_that_cpu_nodes_would_cut_stays_on_the_cpu():
    delegate = checked(*loop(5), exclude="TANH")
    assert "would wait for TANH (node 1) in every iteration" in delegate.report()
    assert len(plans(delegate)) == 1


def branching(main, flag, x):
    main.op("IF", flag, x, out=x.like(), thenSubgraphIndex=1, elseSubgraphIndex=2)
    return build([main, unary("TANH"), unary("NEG")])


def test_the_branches_of_if_are_delegated():
    x, delegate = tensor(SHAPE), GLDelegate(strict=True)
    interpreter = delegated(branching(Graph(), np.array([True]), x), delegate)
    for flag, expected in ((True, np.tanh(x.data)), (False, -x.data), (True, np.tanh(x.data))):
        assert_close(run(interpreter, [np.array([flag]), x.data]), [expected])
    assert len(plans(delegate)) == 2


@pytest.mark.parametrize(("flag", "never_run"), [(True, "NEG"), (False, "TANH")])
def test_if_on_a_constant_is_inlined(flag, never_run):
    x = tensor(SHAPE)
    assert in_one_partition(
        checked(branching(Graph(), const([flag]), x), [x.data], exclude=never_run)
    )


@pytest.mark.parametrize("exclude", ["", "NEG"])
def test_if_on_a_shape_follows_a_resize(exclude):
    main, x, delegate = Graph(), tensor(SHAPE), GLDelegate(exclude=exclude)
    sizes = main.op("SHAPE", x, out=result("int32", shape=(2,)), outType=2)
    rows = main.op("SLICE", sizes, [0], [1], out=result("int32", shape=(1,)))
    is_short = main.op("LESS", rows, 3, out=result("bool", shape=(1,)))
    interpreter, long = delegated(branching(main, is_short, x), delegate), values((4, 5))
    assert_close(run(interpreter, [x.data]), [np.tanh(x.data)])
    assert_close(run(interpreter, [long]), [-long])
    assert in_one_partition(delegate) == (not exclude)
