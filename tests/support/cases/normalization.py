"""Test cases for softmax and the other normalizations."""

import numpy as np

from kit.data import tensor, values
from kit.models import single
from support.cases.registry import SHAPE, Case, case, fractions


@case("SOFTMAX LOG_SOFTMAX L2_NORMALIZATION")
def _normalization(op, dtype):
    x = tensor((4, 9, 21), dtype)
    if op == "L2_NORMALIZATION":
        return Case(single(op, x, out=fractions(x, 2)))
    if op == "LOG_SOFTMAX":
        out = x.like(scale=1 / 16, zero=np.iinfo(dtype).max) if x.scale else None
        return Case(single(op, x, out=out), steps=1)
    weights = np.exp(x.data.astype(float) * 0.7) if dtype == "float16" else None
    numpy = None if weights is None else (weights / weights.sum(-1, keepdims=True)).astype(dtype)
    return Case(single(op, x, out=fractions(x), beta=0.7), numpy)


@case("LOCAL_RESPONSE_NORMALIZATION")
def _local_response(op, dtype):
    # The reference kernel's window lacks its last channel, against the op's definition.
    graph = single(op, values(SHAPE), radius=2, bias=1.5, alpha=0.3, beta=0.75)
    return Case(graph, resolver="BUILTIN_WITHOUT_DEFAULT_DELEGATES")
