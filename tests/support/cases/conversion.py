"""Test cases for ops that change how values are stored."""

import numpy as np

from kit.data import sparse, tensor, values
from kit.models import T, result, single
from support.cases.registry import SHAPE, Case, case


@case("CAST")
def _cast(op, dtype):
    x = values(SHAPE, dtype, 0, 100)
    target = "int32" if x.dtype.kind == "f" else "float32"
    return Case(single(op, x, out=result(target)), x.astype(target))


@case("BITCAST")
def _bitcast(op, dtype):
    x = values((3, 4), dtype)
    expected = x.view(np.int32)[..., 0] if x.itemsize == 1 else x.view(np.uint8).reshape(3, 4, -1)
    return Case(single(op, x, out=result(expected.dtype)), expected)


@case("QUANTIZE")
def _quantize(op, dtype):
    x = T(values(SHAPE, dtype, -9000, 9000), 1e-3) if dtype == "int32" else tensor(SHAPE, dtype)
    return Case(single(op, x, out=result("int8", 0.037, 11)))


@case("DEQUANTIZE")
def _dequantize(op, dtype):
    return Case(single(op, tensor(SHAPE, dtype), out=result()))


@case("DENSIFY")
def _densify(op, dtype):
    dense = values((6, 8), dtype, 1, 9) * values((6, 2), "bool").repeat(4, axis=1)
    return Case(single(op, sparse(dense, 4), out=result(dtype)), dense)


@case("FAKE_QUANT")
def _fake_quant(op, dtype):
    return Case(single(op, tensor(SHAPE), min=-1.3, max=1.7, numBits=6))


@case("BUCKETIZE")
def _bucketize(op, dtype):
    x, boundaries = values(SHAPE, dtype, -4, 9), [-3, -0.5, 0, 2, 2, 7.5]
    return Case(single(op, x, out=result("int32"), boundaries=boundaries))
