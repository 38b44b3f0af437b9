"""The table of test cases, and the helpers that their modules share."""

import contextlib
from dataclasses import dataclass

import numpy as np
import pytest

from kit.models import Graph
from tflite_gl.abi import subgraph
from tflite_gl.visitors import VISITORS

CASES = {}
SHAPE = (2, 3, 5, 6)
# tflite-runtime 2.14 cannot load these ops or take this type, so ai-edge-litert always runs those.
NEWER_THAN_2_14 = {op for op in VISITORS if op.startswith("STABLEHLO")}
NEWER_THAN_2_14 |= {"DILATE", "REDUCE_WINDOW", "uint16"}


@dataclass
class Case:
    graph: Graph
    numpy: object = None
    steps: int = 0
    resolver: str | None = "BUILTIN_REF"
    """The resolver whose kernels give the right answer, or None if `numpy` gives it."""

    def __post_init__(self):
        if self.graph.ops[0].custom is not None and self.numpy is not None:
            self.resolver = None


def case(ops):
    def register(function):
        for op in ops.split():
            CASES[op] = function
        return function

    return register


def small_bounds(dtype):
    """Returns bounds for random values that keep 32-bit integers from overflowing."""
    return (-30000, 30000) if dtype == "int32" else (0, 60000) if dtype == "uint32" else ()


def fractions(x, span=1):
    """Returns an output quantized as TFLite requires for results in [0, 1] or [-1, 1]."""
    if x.scale is None or x.dtype == np.int16:
        return x.like(scale=x.scale and 2**-15)
    return x.like(scale=span / 256, zero=np.iinfo(x.dtype).min + 128 * (span - 1))


@contextlib.contextmanager
def stand_in(op):
    """Lets a custom op stand in for a builtin that no runtime loads."""
    with pytest.MonkeyPatch.context() as patch:
        names = tuple("" if name == op else name for name in subgraph.BUILTIN_NAMES)
        patch.setattr(subgraph, "BUILTIN_NAMES", names)
        yield
