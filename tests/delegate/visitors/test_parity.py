"""Tests every operator in every type that docs/operators.md lists."""

import contextlib
import os

import numpy as np
import pytest

from support.cases import CASES
from support.cases.registry import NEWER_THAN_2_14, stand_in
from support.rough import rough_gpu
from support.running import assert_close, assert_each_close, litert, reference, run, runtime
from tflite_gl import GLDelegate
from tflite_gl.visitors import HOST_OPS, VISITORS

# Calls of subgraphs have no types of their own, and are in test_control_flow.py.
COMPUTING = {op: visitor for op, visitor in VISITORS.items() if op not in HOST_OPS}
PAIRS = [(op, name) for op, visitor in COMPUTING.items() for name in visitor.types or ["float32"]]
FLOAT_OPS = [op for op, dtype in PAIRS if dtype == "float32"]
_BLOCKS_AND_SPLITS = "DEPTH_TO_SPACE SPACE_TO_DEPTH SPLIT SPLIT_V"
_OTHER_MOVES = "GATHER GATHER_ND PAD PADV2 REVERSE_V2 UNPACK"
# NumPy is the oracle for these pairs, for custom ops, and for no others.
WITHOUT_A_CPU_KERNEL = {
    "float16": f"{_BLOCKS_AND_SPLITS} PACK SUB CEIL",
    "int16": "DEPTH_TO_SPACE SPACE_TO_DEPTH ARG_MAX ARG_MIN",
    "uint16": f"{_BLOCKS_AND_SPLITS} {_OTHER_MOVES} PACK CONCATENATION",
    "uint32": f"{_BLOCKS_AND_SPLITS} {_OTHER_MOVES}",
    "int64": "FLOOR_DIV ARG_MAX ARG_MIN RESIZE_NEAREST_NEIGHBOR UNPACK",
    "complex64": f"{_BLOCKS_AND_SPLITS} {_OTHER_MOVES} PACK CONCATENATION RESIZE_NEAREST_NEIGHBOR",
    "bool": f"{_BLOCKS_AND_SPLITS} PACK",
}
AWKWARD = {
    "nan": [np.nan],
    "infinities": [np.inf, -np.inf],
    "zeros": [-0.0, 0.0],
    "huge": [1e30, -1e20],
    "tiny": [1e-30, -1e-15],
}
# docs/operators.md states each of these.
DIFFERENCES = {("QUANTIZE", "infinities"), ("QUANTIZE", "huge"), ("TOPK_V2", "nan")}
DIFFERENCES |= {("LOCAL_RESPONSE_NORMALIZATION", kind) for kind in ("nan", "infinities", "huge")}
DIFFERENCES |= {("RFFT2D", "infinities"), ("AudioSpectrogram", "infinities")}
# In these ops huge terms cancel, so the result depends on the order of the sum.
DIFFERENCES |= {(op, "huge") for op in ("aeq.hadamard_rotation", "RFFT2D", "AudioSpectrogram")}


def ours(op, dtype, case, **options):
    module = litert if {op, dtype} & NEWER_THAN_2_14 else runtime
    delegates = [GLDelegate(strict=True, **options)]
    with stand_in(op) if case.graph.ops[0].custom is not None else contextlib.nullcontext():
        return module.Interpreter(
            model_content=case.graph.build(), experimental_delegates=delegates
        )


def oracle(op, dtype, case):
    if case.resolver and op not in WITHOUT_A_CPU_KERNEL.get(dtype, "").split():
        return run(reference(case.graph, case.resolver), case.graph.feeds)
    return case.numpy if isinstance(case.numpy, list) else [case.numpy]


def compare(op, dtype):
    case = CASES[op](op, dtype)
    actual = run(ours(op, dtype, case), case.graph.feeds)
    assert_each_close(actual, oracle(op, dtype, case), case.steps)


@pytest.mark.parametrize(("op", "dtype"), PAIRS)
def test_parity(op, dtype):
    compare(op, dtype)


@pytest.mark.parametrize(("op", "dtype"), [p for p in PAIRS if p[1] in ("float32", "int8")])
def test_on_a_rough_gpu(op, dtype):
    with contextlib.nullcontext() if os.environ.get("TEST_ROUGH") else rough_gpu():
        compare(op, dtype)


@pytest.mark.parametrize("op", FLOAT_OPS)
def test_in_half_precision(op):
    case = CASES[op](op, "float32")
    actual = run(ours(op, "float32", case, precision="fp16"), case.graph.feeds)
    assert_close(actual, oracle(op, "float32", case), case.steps, tolerance=3e-3)


@pytest.mark.parametrize("op", [op for op in FLOAT_OPS if CASES[op](op, "float32").resolver])
def test_awkward_floats_reach_the_same_outputs_as_on_the_cpu(op):
    case, rng = CASES[op](op, "float32"), np.random.default_rng(0)
    for kind in (kind for kind in AWKWARD if (op, kind) not in DIFFERENCES):
        feeds = [feed.copy() for feed in case.graph.feeds]
        for flat in (feed.reshape(-1) for feed in feeds if feed.dtype == np.float32):
            places = [0, *rng.integers(0, flat.size, flat.size // 25)]
            flat[places] = np.resize(AWKWARD[kind], len(places))
        interpreter = ours(op, "float32", case)
        if (op, kind) == ("FLOOR_DIV", "zeros"):
            with pytest.raises(RuntimeError, match="division by zero"):
                run(interpreter, feeds)
            continue
        expected = run(reference(case.graph, case.resolver), feeds)
        for got, want in zip(run(interpreter, feeds), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, err_msg=kind)
