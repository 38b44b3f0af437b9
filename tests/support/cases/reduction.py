"""Test cases for ops that sum, search or sort along axes."""

import numpy as np

from kit.data import QUANTIZED, tensor, values, wider
from kit.models import result, single
from support.cases.registry import SHAPE, Case, case, small_bounds


@case("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL")
def _reduction(op, dtype):
    bounds = (
        (-9, 9)
        if op == "REDUCE_PROD"
        else (-(2**50), 2**50)
        if dtype == "int64"
        else small_bounds(dtype)
    )
    x = tensor(SHAPE, dtype, *(() if dtype in QUANTIZED else bounds))
    factor = {"MEAN": 0.6, "SUM": 9, "REDUCE_PROD": 20}.get(op)
    out = factor and wider(x, factor)
    axes = [0, 1] if op == "REDUCE_PROD" else [1, -1]
    return Case(single(op, x, axes, out=out))


@case("ARG_MAX ARG_MIN")
def _arg(op, dtype):
    x = tensor(SHAPE, dtype)
    expected = (np.argmax if op == "ARG_MAX" else np.argmin)(x.data, 2)
    return Case(single(op, x, [2], out=result("int64"), outputType=4), expected)


@case("CUMSUM")
def _cumsum(op, dtype):
    x = values(SHAPE, dtype, *((-(2**50), 2**50) if dtype == "int64" else small_bounds(dtype)))
    return Case(single(op, x, 2, exclusive=True, reverse=True))


@case("TOPK_V2")
def _top_k(op, dtype):
    x = tensor((3, 77), dtype)
    x.data[:, 40:50] = x.data[:, :10]
    return Case(single(op, x, 21, out=[x.like(), result("int32")]))
