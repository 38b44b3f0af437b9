"""An unrolled loop fills its lists in place, and multiplies all of its inputs in one matmul."""

import pytest

from kit.data import values
from kit.loops import recurrent, spliced, updated
from kit.models import Graph
from support.running import assert_close, delegated, plans, reference, run
from tflite_gl import GLDelegate


def plan_of(content, feeds):
    delegate = GLDelegate(strict=True)
    interpreter = delegated(content, delegate)
    assert_close(run(interpreter, feeds), run(reference(content), feeds))
    (plan,) = plans(delegate)
    return plan


@pytest.mark.parametrize("write", [spliced, updated])
@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(("batch", "units"), [(1, 8), (3, 5)])
def test_a_small_loop_is_one_dispatch(write, backwards, batch, units):
    short, long = (
        plan_of(*recurrent(iterations, batch, units, write, backwards)) for iterations in (9, 60)
    )
    assert len(long.dispatches) == len(short.dispatches) < 8


def test_a_long_loop_is_cut_within_the_drivers_limit():
    plan = plan_of(*recurrent(3000, 3, 5))
    assert 1 < [each.shader.kernel for each in plan.dispatches].count("recurrence") < 100


@pytest.mark.parametrize("write", [spliced, updated])
@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(("batch", "units"), [(1, 8), (3, 5)])
def test_a_large_layers_iteration_is_one_dispatch_and_needs_no_new_program(
    write, backwards, batch, units, monkeypatch
):
    monkeypatch.setattr("tflite_gl.compiler.passes.recurrence.rolling._MAX_MULTIPLY_ADDS", 16)
    short, long = (
        plan_of(*recurrent(iterations, batch, units, write, backwards)) for iterations in (9, 12)
    )
    assert len(long.dispatches) - len(short.dispatches) == 3
    assert len({d.shader for d in long.dispatches}) <= len({d.shader for d in short.dispatches})
    assert long.weight_bytes == short.weight_bytes
    assert long.waits == 1


@pytest.mark.parametrize("iterations", [1, 2, 8])
def test_a_loop_that_fills_only_a_part_of_its_list(iterations):
    plan_of(*recurrent(iterations, length=10))


@pytest.mark.parametrize("size", [2, 3, 5, 6, 9])
@pytest.mark.parametrize("start", [0, 1, 2])
def test_slices_of_a_concatenation(start, size):
    graph = Graph()
    pieces = [graph.op("TANH", values((2, n, 3), seed=n)) for n in (2, 3, 6)]
    graph.op("SLICE", graph.op("CONCATENATION", *pieces, axis=1), [0, start, 0], [-1, size, -1])
    plan_of(graph.build(), graph.feeds)


@pytest.mark.parametrize("indices", [3, [4, 2, 0], [[0, 1], [2, 3]], [1, 1], [0, 1, 3]])
@pytest.mark.parametrize("axis", [0, 1])
def test_gathering_at_constant_indices(indices, axis):
    graph = Graph()
    graph.op("GATHER", values((5, 6)), indices, axis=axis)
    plan_of(graph.build(), graph.feeds)
