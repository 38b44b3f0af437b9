"""Checks that our option records and version limits keep up with the installed runtime."""

import re
import typing

import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import make_tables
from kit.data import values
from kit.models import Graph, T, assemble, option_class, pack, single
from support.running import litert, reference, run
from tflite_gl import GLDelegate
from tflite_gl.abi.builtins import BUILTIN_NAMES
from tflite_gl.abi.options import RECORDS
from tflite_gl.visitors import VISITORS

BUILTINS = [op for op in VISITORS if hasattr(schema.BuiltinOperator, op)]
OUR_NAMES = {
    "fused_activation_function": "activation",
    **{f"stride_{side[0]}": f"stride_{side}" for side in ("width", "height", "depth")},
    **{f"dilation_{side[0]}_factor": f"dilation_{side}" for side in ("width", "height", "depth")},
    **dict.fromkeys(["num", "num_splits", "values_count"], "count"),
    "out_type": "output_type",
    "update_computation_subgraph_index": "body_subgraph_index",
    "decomposition_subgraph_index": "subgraph_index",
    "composite_attributes": "attributes",
}
NOT_NEEDED = {
    "asymmetric_quantize_inputs": "we never round float activations",
    "quantized_bias_type": "the bias has that type",
    "diagonal_recurrent_tensors": "their rank tells",
    "in_data_type": "the input has that type",
    "out_data_type": "the output has that type",
    "indices_are_sorted": "it is a hint",
    "validate_indices": "we always check them",
    "broadcast_dimensions": "no runtime passes it on",
    "composite_attributes_format": "a composite's body alone defines it",
}


def loads(op, version):
    code = getattr(schema.BuiltinOperator, op)
    model = assemble([Graph(outputs=[])])
    model.operatorCodes = [schema.OperatorCodeT(min(code, 127), None, version, code)]
    try:
        reference(pack(model), "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    except ValueError:
        return False
    return True


def test_the_names_of_the_builtins():
    codes = {name: code for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    assert codes == {name: code for code, name in enumerate(BUILTIN_NAMES)}


@pytest.mark.parametrize("op", [op for op in BUILTINS if option_class(op)])
def test_each_option_is_read_or_known_not_to_matter(op):
    declared = vars(getattr(schema, f"{option_class(op)}T")())
    names = {re.sub("[A-Z]", lambda c: f"_{c[0].lower()}", name) for name in declared}
    read = set(typing.get_type_hints(RECORDS[op])) if op in RECORDS else set()
    assert {OUR_NAMES.get(name, name) for name in names} <= read | set(NOT_NEEDED)


def test_each_builtin_that_loads_has_a_visitor_or_a_reason():
    on_the_host = " ".join(make_tables.ON_THE_HOST.values()).split()
    assert set(on_the_host) <= set(BUILTIN_NAMES) - set(VISITORS)
    assert [op for op in make_tables.never_loaded() if loads(op, 1) or loads(op, 2)] == []


def test_the_runtime_has_no_version_that_is_newer_than_ours():
    assert loads("CONV_2D", VISITORS["CONV_2D"].max_version)
    assert [op for op in BUILTINS if loads(op, VISITORS[op].max_version + 1)] == []


@pytest.mark.parametrize("version", [1, 14, 15])
def test_a_product_with_a_quant_spec_stays_on_the_cpu(version):
    scales = values((4,), low=0.1)
    weights = T(values((32,), "uint8"), scales, constant=True, dtype="int2", shape=(4, 32))
    spec = flexbuffers.Dumps({"spec": "cint2_fp32_int4_e8m0_drq", "act_dilation": 0.0})

    def on_the_cpu(**options):
        graph = single(
            "FULLY_CONNECTED", values((2, 32)), weights, None, version=version, **options
        )
        delegate = GLDelegate()
        ours = litert.Interpreter(model_content=graph.build(), experimental_delegates=[delegate])
        run(ours, graph.feeds)
        return "it has a quant_spec" in delegate.report()

    assert on_the_cpu(quantSpec=list(spec))
    assert not on_the_cpu()
