"""The attention composite follows its name, as it does in XNNPACK, whatever its body computes."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from kit.data import tensor
from kit.models import Graph, T, result
from support.attention import causal
from support.families import forced_family
from support.running import assert_close, litert, plans, reference, run
from tflite_gl import GLDelegate

ATTENTION = "odml.scaled_dot_product_attention"


def with_a_wrong_body(name, tokens=3, key_heads=1, depth=8, mask=None, **attributes):
    """Builds an attention composite whose body only negates the queries."""
    shapes = [(1, tokens, 4, depth), (1, 10, key_heads, depth), (1, 10, key_heads, depth)]
    inputs = [tensor(shape, seed=seed) for seed, shape in enumerate(shapes)]
    inputs += [] if mask is None else [T(mask)]
    body = Graph(given_inputs=[T(each.data) for each in inputs])
    body.op("NEG", body.inputs[0], out=result(shape=shapes[0]))
    graph = Graph(bodies=[body])
    graph.op(
        "STABLEHLO_COMPOSITE",
        *inputs,
        out=result(shape=shapes[0]),
        name=name,
        decompositionSubgraphIndex=1,
        compositeAttributes=list(flexbuffers.Dumps(attributes)),
    )
    return graph


def compare_with_the_stock_interpreter(graph):
    """Returns our output and our kernels. tflite-runtime 2.14 has no composites."""
    delegate = GLDelegate(strict=True)
    ours = litert.Interpreter(model_content=graph.build(), experimental_delegates=[delegate])
    outputs = run(ours, graph.feeds)
    assert_close(outputs, run(reference(graph, "AUTO"), graph.feeds))
    return outputs[0], [dispatch.shader.kernel for dispatch in plans(delegate)[0].dispatches]


@pytest.mark.parametrize("family", ["software", "NVIDIA"])
@pytest.mark.parametrize(
    "form",
    [
        {"tokens": 1, "scale": 0.25, "mask": causal(1, 10)[None, None]},
        {"key_heads": 2, "scale": 0.5, "logit_cap": 1.5, "mask": causal(3, 10)[None, None]},
        {"key_heads": 4},
    ],
    ids=["one KV head", "grouped, with a cap", "no mask and no scale"],
)
def test_attention_follows_its_name(form, family):
    with forced_family(family):
        _, kernels = compare_with_the_stock_interpreter(with_a_wrong_body(ATTENTION, **form))
    assert sum(kernel.startswith("attention") for kernel in kernels) == 1


def test_attention_of_a_depth_that_does_not_fuse():
    compare_with_the_stock_interpreter(with_a_wrong_body(ATTENTION, key_heads=2, depth=6))


@pytest.mark.parametrize(
    ("name", "mask"), [("odml.rms_norm", None), (ATTENTION, causal(3, 10) == 0)]
)
def test_a_composite_that_xnnpack_does_not_take_follows_its_body(name, mask):
    graph = with_a_wrong_body(name, mask=mask)
    output, _ = compare_with_the_stock_interpreter(graph)
    np.testing.assert_array_equal(output, -graph.feeds[0])
