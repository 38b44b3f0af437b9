"""The table of cases, and what the op families share."""

from dataclasses import dataclass

import numpy as np

from support.models import Graph

CASES = {}
SHAPE = (2, 3, 5, 6)


@dataclass
class Case:
    graph: Graph
    numpy: object = None
    steps: int = 0
    resolvers: tuple = ("BUILTIN_REF", "BUILTIN_WITHOUT_DEFAULT_DELEGATES")


def case(ops):
    def register(function):
        for op in ops.split():
            CASES[op] = function
        return function

    return register


def small_bounds(dtype):
    """Bounds within which wide integers do not overflow."""
    return (-30000, 30000) if dtype == "int32" else (0, 60000) if dtype == "uint32" else ()


def fractions(x, span=1):
    """The quantization that TFLite demands of results between -1 or 0 and 1."""
    if x.scale is None or x.dtype == np.int16:
        return x.like(scale=x.scale and 2**-15)
    return x.like(scale=span / 256, zero=np.iinfo(x.dtype).min + 128 * (span - 1))
