"""Test cases for scatters. Each also runs at a size for which the indices are sorted."""

import numpy as np

from kit.data import tensor, values
from kit.models import single
from support.cases.registry import Case, case


@case("SCATTER_ND")
def _scatter(op, dtype, count=7, rows=3):
    updates = tensor((count, 5), dtype, 0, 60, scale=None)
    indices = np.stack([values((count,), "int32", 0, n - 1, seed=n) for n in (rows, 2)], 1)
    return Case(single(op, indices, updates, [rows, 2, 5], out=updates.like()))


@case("SPARSE_TO_DENSE")
def _sparse_to_dense(op, dtype, count=7, rows=3):
    x, default = tensor((count,), dtype), tensor((), dtype)
    indices = np.stack([values((count,), "int64", 0, n - 1, seed=n) for n in (rows, 2)], 1)
    return Case(single(op, indices, [rows, 2], x, default, out=x.like()))


@case("UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN")
def _segments(op, dtype, count=7, rows=5):
    """Builds a segment reduction whose last segment is empty."""
    segments = values((2, count), "int32", -1, rows - 2)
    return Case(single(op, tensor((2, count, 3, 5), dtype), segments, rows))
