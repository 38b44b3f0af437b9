from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from kit.data import convolution, small_network, tensor, values
from kit.models import Graph, T, assemble, build, const, pack, single
from support.processes import saved
from support.running import reference, run
from tflite_gl.checking import checker as checking
from tflite_gl.checking.comparison import Expectation
from tflite_gl.checking.disagreement import differs_clearly
from tflite_gl.checking.editing import Editor
from tflite_gl.files import models
from tflite_gl.kernels.logical.functions import Function
from tflite_gl.visitors import unary

pytestmark = pytest.mark.usefixtures("newest_runtime")


@pytest.fixture
def wrong_sine(monkeypatch):
    monkeypatch.setitem(unary._FUNCTIONS, "SIN", Function.COSINE)


def chain(*ops, shape=(4, 5)):
    graph, x = Graph(), tensor(shape)
    for op in ops:
        x = graph.op(op, x)
    return graph


def two_signatures():
    graphs = [chain("NEG", "ABS"), chain("TANH", "SIN", "NEG", shape=(3, 2))]
    return saved(build(graphs, {"prefill": 0, "decode": 1}))


def test_the_first_node_that_diverges_is_named(command, wrong_sine):
    model = saved(chain("TANH", "NEG", "SIN", "RELU", "NEG"))
    assert "diverges is SIN (node 2)" in command("verify", model, code=1)


def test_every_signature_is_checked(command, wrong_sine):
    result = command("verify", two_signatures(), "--json", code=1)
    assert [(s["name"], s["verdict"]) for s in result["signatures"]] == [
        ("prefill", "match"),
        ("decode", "mismatch"),
    ]
    assert (result["matches"], result["first_divergence"]) == (False, {"node": 1, "op": "SIN"})
    assert "Mismatch in 'decode'" in command("verify", two_signatures(), code=1)
    assert "match the CPU's" in command("verify", two_signatures(), "--signature", "prefill")


def test_a_chosen_signature_takes_inputs_by_its_own_names(command):
    second = single("SUB", tensor((3, 2)), tensor((2,)))
    model = saved(build([chain("NEG"), second], {"first": 0, "second": 1}))
    np.savez("in.npz", x1=values((2,)), x0=values((3, 2)))
    flags = ["--signature", "second", "--input", "in.npz", "--json"]
    assert [o["signature"] for o in command("verify", model, *flags)["outputs"]] == ["second"]
    result = command("bench", model, *flags, "--seconds", 0, "--profile")
    assert {node[:3] for d in result["dispatches"] for node in d["nodes"]} & {"NEG", "SUB"} == {
        "SUB"
    }


def test_a_further_signature_that_cannot_run_on_noise_is_in_doubt(command):
    failing = single("DIV", tensor((64,), "int32"), tensor((64,), "int32", seed=1))
    result = command(
        "verify", saved(build([chain("NEG"), failing], {"a": 0, "b": 1})), "--json", code=4
    )
    assert result["verdict"] == "cannot tell"
    assert "the CPU cannot run it" in result["signatures"][1]["reason"]


def chaotic():
    """Saves a model whose final cosine amplifies the last bits, in which the back ends differ."""
    graph = Graph()
    x = convolution(graph, graph.op("SIN", tensor((1, 6, 6, 16))), 16, 8)
    graph.op("COS", graph.op("MUL", x, const(1e8, np.float32)))
    return saved(graph)


def test_where_any_answer_would_pass_it_cannot_tell_and_checks_earlier_nodes(command):
    result = command("verify", chaotic(), "--json", code=4)
    assert result["matches"] is False
    assert (result["verdict"], result["outputs"][0]["verdict"]) == ("cannot tell", "cannot tell")
    (node,) = result["signatures"][0]["last_checked"]
    assert (node["op"], node["node"], node["verdict"]) == ("MUL", 2, "match")
    printed = command("verify", chaotic(), code=4)
    assert "Cannot tell" in printed
    assert "MUL (node 2)" in printed
    assert "match the CPU's" not in printed


@pytest.mark.parametrize("flags", [[], ["--tolerance", 0.001]])
@pytest.mark.parametrize("factor", [-1, 1.02])
def test_a_default_back_end_that_disagrees_is_named(command, monkeypatch, factor, flags):
    bound = models.Model.bound

    def with_another_xnnpack(self, inputs, delegate=None, resolver="AUTO"):
        run = bound(self, inputs, delegate, resolver)
        return run if delegate or resolver != "AUTO" else lambda: [y * factor for y in run()]

    monkeypatch.setattr(models.Model, "bound", with_another_xnnpack)
    model = saved(chain("NEG"))
    (output,) = command("verify", model, *flags, "--json", code=4)["outputs"]
    assert [name for name, error in output["differences"].items() if error] == ["XNNPACK"]
    printed = command("verify", model, *flags, code=4)
    assert "XNNPACK, the stock interpreter's default, gives a clearly different answer" in printed
    assert "from reference kernels by 0, from optimized kernels by 0 and from XNNPACK by" in printed


def test_the_default_back_end_is_also_run_with_the_quantized_weights(command):
    """XNNPACK rounds the activations to 8 bits, so one outlier wipes out the others."""
    x = np.float32([[1e4, *[1] * 31]])
    weights = T(np.int8([[0, *[100] * 31]] * 8), np.float32(0.01), constant=True)
    model = saved(single("FULLY_CONNECTED", T(x), weights, None, version=3))
    np.save("x.npy", x)
    printed = command("verify", model, "--input", "x.npy", code=4)
    assert "from XNNPACK with the quantized weights by 31" in printed


@pytest.mark.parametrize(
    ("actual", "default", "quantization", "is_clear"),
    [
        (np.int8([-128, -105]), np.int8([-105, -128]), (1 / 256, -128), False),
        (np.int8([-128, 100]), np.int8([-128, 60]), (1 / 256, -128), False),
        (np.int8([-128, 100]), np.int8([100, -128]), (1 / 256, -128), True),
        (np.float32([0, 23 / 256]), np.float32([23 / 256, 0]), (1 / 256, -128), False),
        (np.float32([0, 0.9]), np.float32([0.9, 0]), (1 / 256, -128), True),
        (np.int32([900]), np.int32([901]), (0, 0), True),
        (np.int32([0] * 9 + [20]), np.int32([0] * 10), (0, 0), False),
    ],
)
def test_rounding_in_a_quantized_model_is_no_disagreement(actual, default, quantization, is_clear):
    assert differs_clearly(actual, default, quantization, 1e-4, is_model_quantized=True) == is_clear


def test_boxes_that_swap_places_do_not_excuse_any_score():
    boxes = np.float32([[3000, 0.9], [2880, 0.2]])
    expected = Expectation([boxes, boxes[::-1]], (0, 0), 1e-4, None)
    assert expected.compare(boxes * np.float32([1, 0])).doubt
    assert not expected.compare(boxes).doubt


def test_a_fault_behind_outputs_that_show_nothing_is_found(command, wrong_sine):
    result = command("verify", chaotic(), "--json", code=1)
    assert result["outputs"][0]["verdict"] == "cannot tell"
    assert result["first_divergence"] == {"node": 0, "op": "SIN"}


@pytest.mark.parametrize(
    ("ops", "flags", "reason"),
    [(["NEG"], ["--exclude", "NEG"], "on the GPU"), (["EXP", "NEG", "SQRT"], [], "all NaN")],
)
def test_an_empty_agreement_is_no_match(command, ops, flags, reason):
    (signature,) = command("verify", saved(chain(*ops)), *flags, "--json", code=4)["signatures"]
    assert signature["verdict"] == "cannot tell"
    assert reason in signature["reason"]


def hybrid_layers():
    """Saves a model of hybrid layers, in which a SIN has only a small effect on the result."""
    graph, x = Graph(), tensor((3, 32))
    for seed in range(3):
        weights = T(values((32, 32), "int8", -127, seed=seed), np.float32(0.002), constant=True)
        x = graph.op("FULLY_CONNECTED", x, weights, None, version=3)
        if seed == 1:
            x = graph.op("ADD", x, graph.op("MUL", graph.op("SIN", x), const(0.01, np.float32)))
    return saved(graph)


def test_quantized_weights_are_made_float(command):
    result = command("verify", hybrid_layers(), "--json")
    assert (result["verdict"], result["float_weights"]) == ("match", True)
    assert result["outputs"][0]["allowed"] < 1e-3


def test_a_small_error_shows_among_quantized_weights(command, wrong_sine):
    result = command("verify", hybrid_layers(), "--json", code=1)
    assert result["outputs"][0]["error"] < 0.05
    assert result["first_divergence"] == {"node": 2, "op": "SIN"}


def test_with_no_schema_quantized_weights_widen_what_is_allowed(command, monkeypatch):
    monkeypatch.setattr(checking, "find_schema", lambda: None)
    result = command("verify", hybrid_layers(), "--json")
    assert (result["verdict"], result["float_weights"]) == ("match", False)
    assert result["outputs"][0]["allowed"] > 0.05


@pytest.mark.parametrize("by_block", [False, True])
def test_int4_weights_are_decoded(by_block):
    stored = values((4, 64), "int8", -8, 7)
    nibbles = stored.view(np.uint8).reshape(-1, 2) & 15
    scales = values((4, 2 if by_block else 1), "float16", 0.01, 0.1)
    packed = const(nibbles[:, 0] | nibbles[:, 1] << 4, shape=stored.shape)
    packed.dtype, packed.scale = "int4", scales[:, 0]
    graph = single("FULLY_CONNECTED", tensor((2, 64)), packed, None)
    model = assemble([graph])
    if by_block:
        tensors = model.subgraphs[0].tensors
        tensors[1].quantization = schema.QuantizationParametersT(
            detailsType=schema.QuantizationDetails.BlockwiseQuantization,
            details=schema.BlockwiseQuantizationT(len(tensors), -1, 32),
        )
        tensors.append(schema.TensorT([4, 2], schema.TensorType.FLOAT16, len(model.buffers), "s"))
        model.buffers.append(schema.BufferT(scales.reshape(-1).view(np.uint8)))
    editor = Editor(pack(model), schema)
    (actual,) = run(reference(editor.with_float_weights(editor.hybrid_nodes())), graph.feeds)
    weights = stored * scales.astype(float).repeat(64 // scales.shape[1], axis=1)
    np.testing.assert_allclose(actual, graph.feeds[0] @ weights.T, atol=1e-5)


def test_the_runtime_is_asked_about_each_tensor_a_bounded_number_of_times(command, monkeypatch):
    graph, x, calls = Graph(), tensor((1, 4)), []
    for _ in range(50):
        x = graph.op("FULLY_CONNECTED", x, const(np.eye(4), np.float32), None)
    kind = type(models.Model(Path(saved(graph))).interpreter())
    ask = kind._get_tensor_details
    monkeypatch.setattr(
        kind, "_get_tensor_details", lambda *a, **k: calls.append(1) or ask(*a, **k)
    )
    monkeypatch.setattr(checking, "find_schema", lambda: None)
    assert command("verify", saved(graph), "--json")["matches"]
    assert 50 <= len(calls) < 200


def test_fast_precision_is_allowed_the_error_of_half_floats(command):
    result = command("verify", saved(small_network()), "--precision", "fast", "--json")
    assert result["verdict"] == "match"
    assert result["outputs"][0]["allowed"] > 1e-3


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min])
def test_a_masked_entry_does_not_excuse_the_others(command, wrong_sine, mask):
    graph = chain("SIN")
    graph.op("ADD", graph.ops[0].outputs[0], const([0, 0, 0, 0, mask], np.float32))
    result = command("verify", saved(graph), "--json", code=1)
    assert result["outputs"][0]["allowed"] < 1e-3


def test_a_masked_entry_is_judged_on_its_own_scale():
    expected = Expectation([np.float32([1, -1e9])], (0, 0), 1e-4, None)
    assert not expected.compare(np.float32([1, -1.00001e9])).fails
    assert expected.compare(np.float32([1, -1e8])).fails


def test_a_float16_output_is_allowed_its_own_rounding():
    expected = Expectation([np.float16([1, 2])], (0, 0), 1e-4, None)
    assert not expected.compare(np.float16([1, 2.002])).fails
    assert expected.compare(np.float16([1, 2.02])).fails


def test_the_kernels_that_it_compared_with_are_named(command):
    assert "Compared with the CPU's reference kernels" in command("verify", saved(chain("NEG")))


def test_the_exclusion_that_it_suggests_is_of_one_node(command, wrong_sine):
    model = saved(chain("NEG", "SIN", "NEG"))
    assert "`--exclude SIN:1`" in command("verify", model, code=1)
    assert command("verify", model, "--exclude", "SIN:1,NEG:2", "--json")["nodes_on_gpu"] == 1


@pytest.mark.usefixtures("newest_runtime")
def test_a_model_that_only_the_gpu_runs_is_in_doubt_and_is_still_timed(command):
    path = saved(single("CUMSUM", T(np.ones((3, 8), np.float16)), 1))
    assert "the CPU has no kernel" in command("verify", path, code=4)
    assert "the CPU has no kernel" in command("bench", path, "--seconds", "0.05")
    result = command("bench", path, "--seconds", "0.05", "--json")
    assert (result["xnnpack"], result["gpu"]["runs"] > 0) == (None, True)
