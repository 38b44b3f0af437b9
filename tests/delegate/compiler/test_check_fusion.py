"""On a GPU, a run-time check takes no dispatch of its own, and fails exactly the runs it should."""

import numpy as np
import pytest

from kit.data import tensor, values
from kit.models import Graph, T, const
from support.families import forced_family
from support.races import race_faults
from support.running import assert_close, delegated, invoke, plans, reference, run
from tflite_gl import GLDelegate

ROWS = 6


def gather(count, dtype="int32"):
    graph = Graph()
    graph.op("GATHER", const(values((ROWS, 8))), T(values((count,), dtype, 0, ROWS - 1)))
    return graph, ROWS


def shifted_gather(count):
    """Spare lanes hold 0, which this model's arithmetic would take out of range."""
    graph = Graph()
    indices = graph.op("SUB", T(values((count,), "int32", 1, ROWS)), 1)
    graph.op("GATHER", const(values((ROWS, 8))), indices)
    return graph, 0


def gather_of_numbers(count):
    graph = Graph()
    graph.op("GATHER_ND", const(values((ROWS, ROWS))), T(values((count, 2), "int32", 0, ROWS - 1)))
    return graph, ROWS


def division(count):
    graph = Graph()
    graph.op("DIV", const(values((count,), "int32")), T(values((count,), "int32", 1, 9)))
    return graph, 0


MODELS = {
    "gather": gather,
    "int64 gather": lambda count: (gather(count, "int64")[0], 2**32),
    "shifted gather": shifted_gather,
    "gather of numbers": gather_of_numbers,
    "division": division,
}


def loaded(graph, family, **options):
    with forced_family(family):
        delegate = GLDelegate(strict=True, **options)
    interpreter = delegated(graph, delegate)
    interpreter.allocate_tensors()
    return interpreter, [each.shader.kernel for each in plans(delegate)[0].dispatches]


@pytest.mark.parametrize("count", [1, 7, 301])
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("family", ["AMD", "Mali"])
def test_a_fused_check_fails_only_the_runs_with_a_bad_element(family, name, count):
    graph, bad = MODELS[name](count)
    (interpreter, kernels), (good,) = loaded(graph, family), graph.feeds
    assert len(kernels) == 1
    expected = run(reference(graph), [good])
    for place in {0, good.size // 2, good.size - 1}:
        assert_close(invoke(interpreter, [good]), expected)
        spoiled = good.copy()
        spoiled.flat[place] = bad
        with pytest.raises(RuntimeError, match=r"out of bounds|division by zero"):
            invoke(interpreter, [spoiled])
    assert_close(invoke(interpreter, [good]), expected)


def test_each_check_keeps_its_own_message():
    graph, indices, divisors = Graph(), T(np.int32([1, 2])), T(np.int32([3, 4]))
    picked = graph.op("GATHER", const(values((ROWS, 8))), indices)
    graph.outputs = [picked, graph.op("DIV", const(np.int32([8, 9])), divisors)]
    interpreter, _ = loaded(graph, "AMD")
    with pytest.raises(RuntimeError, match=r"GATHER.*out of bounds"):
        invoke(interpreter, [np.int32([1, 9]), np.int32([3, 4])])
    with pytest.raises(RuntimeError, match=r"DIV.*division by zero"):
        invoke(interpreter, [np.int32([1, 2]), np.int32([3, 0])])


def test_a_check_waits_for_the_dispatch_that_computes_its_indices():
    graph, x = Graph(), tensor((5, 3), "int32", 0, 1)
    table = graph.op("TANH", tensor((ROWS, 8)))
    graph.op("GATHER", table, graph.op("SUM", x, [1]))

    def compute():
        interpreter, kernels = loaded(graph, "AMD")
        assert kernels.count("reduce") == 1
        return invoke(interpreter, graph.feeds)

    assert race_faults(compute) == set()


def test_a_device_without_spare_resources_checks_in_a_dispatch_of_its_own():
    graph, _ = gather(7)
    interpreter, kernels = loaded(graph, "Mali", limits="minimum")
    assert kernels == ["gather", "reduce"]
    assert_close(invoke(interpreter, graph.feeds), run(reference(graph), graph.feeds))
