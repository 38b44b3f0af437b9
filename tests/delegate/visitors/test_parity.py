"""Every operator in every type that docs/operators.md lists."""

import contextlib

import pytest

from support.cases import CASES
from support.running import RUNTIME, assert_close, litert, reference, run, runtime
from tflite_gl import GLDelegate
from tflite_gl.abi import subgraph
from tflite_gl.visitors import VISITORS

PAIRS = [(op, name) for op, visitor in VISITORS.items() for name in visitor.types or ["float32"]]
# tflite-runtime 2.14 cannot load this op or take this type, so ai-edge-litert always runs those.
NEWER_THAN_2_14 = {"STABLEHLO_SHIFT_LEFT", "uint16"}


def oracle(case):
    """The first CPU kernels that run the case, or else NumPy's answer."""
    for resolver in case.resolvers:
        with contextlib.suppress(RuntimeError, ValueError):
            return run(reference(case.graph, resolver), case.graph.feeds)
    assert case.numpy is not None, run(reference(case.graph), case.graph.feeds)
    return case.numpy if isinstance(case.numpy, list) else [case.numpy]


@pytest.mark.parametrize(("op", "dtype"), PAIRS)
def test_parity(op, dtype, monkeypatch):
    case = CASES[op](op, dtype)
    if case.graph.ops[0].custom is not None:
        # Lets a custom op stand in for a builtin that no runtime loads.
        names = tuple("" if name == op else name for name in subgraph.BUILTIN_NAMES)
        monkeypatch.setattr(subgraph, "BUILTIN_NAMES", names)
    module = litert if {op, dtype} & NEWER_THAN_2_14 and RUNTIME == "tflite_runtime" else runtime
    delegates = [GLDelegate(strict=True)]
    ours = module.Interpreter(model_content=case.graph.build(), experimental_delegates=delegates)
    assert_close(run(ours, case.graph.feeds), oracle(case), case.steps)
