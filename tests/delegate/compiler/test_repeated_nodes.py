"""Identical nodes are judged once, and the verdict is the same as if each had been."""

from unittest import mock

import numpy as np
import pytest
from flatbuffers import flexbuffers

from kit.data import tensor
from kit.models import Graph, T, const, result
from support.repeats import judging_every_node
from support.running import litert
from tflite_gl import GLDelegate
from tflite_gl.compiler.claiming import repeated_nodes, verdicts

SIGN_BIT = 5


def judge(graph):
    """Returns the numbers of the refused nodes, and how many nodes were visited."""
    found, real = [], verdicts.judge_model

    def both_ways(*arguments):
        with judging_every_node():
            found.append(real(*arguments))
        found.append(real(*arguments))
        raise RuntimeError("judged")

    spy = mock.patch.object(repeated_nodes, "visit_node", wraps=repeated_nodes.visit_node)
    stop = mock.patch.object(verdicts, "judge_model", both_ways)
    delegates = [GLDelegate(cache_dir=None)]
    with spy as visits, stop, pytest.raises(RuntimeError, match="judged"):
        litert.Interpreter(model_content=graph.build(), experimental_delegates=delegates)
    assert found[0] == found[1]
    visited = {call.args[0] for call in visits.call_args_list}
    return [node.index for node in found[1][0].refusals], len(visited)


def activated(graph, x, is_odd):
    return graph.op("ADD", x, x, out=x.like(), fusedActivationFunction=SIGN_BIT * is_odd)


def composite(graph, x, is_odd):
    body = Graph(given_inputs=[T(np.zeros((4, 4), np.float32))])
    activated(body, body.inputs[0], is_odd)
    graph.bodies = [*graph.bodies, body]
    options = {"name": "layer", "decompositionSubgraphIndex": len(graph.bodies)}
    options["compositeAttributes"] = list(flexbuffers.Dumps({}))
    return graph.op("STABLEHLO_COMPOSITE", x, out=result(shape=(4, 4)), **options)


def padded(graph, x, is_odd):
    """Over eight numbers count as weights, so the key leaves these widths out."""
    widths = np.int32([[0, 0]] * 4 + [[1, -1 if is_odd else 1]])
    return graph.op("PAD", x, const(widths))


# Each has an input, and a builder of a node that is refused only in its odd form.
DIFFERENCES = {
    "an option": ((4, 4), activated),
    "a type": ((4, 4), lambda g, x, odd: g.op("NEG", x, out=result("int32" if odd else "float32"))),
    "an index": ((4, 4), lambda g, x, odd: g.op("TRANSPOSE", x, [1, int(odd)])),
    "a shape": ((4, 4), lambda g, x, odd: g.op("ADD", x, const(np.ones(4 + odd, np.float32)))),
    "a scale": ((4, 4), lambda g, x, odd: g.op("QUANTIZE", x, out=result("int8", 1.0 - 2 * odd))),
    "the body": ((4, 4), composite),
    "weights that are read": ((1, 1, 1, 4, 4), padded),
}


@pytest.mark.parametrize("difference", DIFFERENCES)
def test_a_node_that_differs_in_one_thing_is_judged_itself(difference):
    (shape, add_node), graph = DIFFERENCES[difference], Graph()
    x = graph.op("ABS", tensor(shape))
    graph.outputs = [add_node(graph, x, is_odd) for is_odd in (False, False, True, False)]
    refused, visits = judge(graph)
    assert refused == [3]
    # A refused composite's body is judged too.
    assert visits == {padded: 5, composite: 4}.get(add_node, 3)


def test_a_constant_piece_of_a_repeated_concatenation_stays_known():
    graph = Graph(outputs=[])
    unknown = graph.op("ABS", tensor((2,), "int32"))
    for _ in range(3):
        joined = graph.op("CONCATENATION", const([1, 0], np.int32), unknown, axis=0)
        order = graph.op("SLICE", joined, [0], [2])
        graph.outputs.append(graph.op("TRANSPOSE", tensor((4, 4)), order))
    assert judge(graph)[0] == []
