"""Tests scatters that are large enough to sort their indices, and indices that name no row."""

import numpy as np
import pytest

from kit.data import values
from kit.models import result, single
from support.cases import CASES
from support.running import check, delegated, run
from tflite_gl.kernels.codegen.launch import Launch

SEGMENT_OPS = [op for op in CASES if op.startswith("UNSORTED_SEGMENT")]


@pytest.mark.parametrize("op", ["SCATTER_ND", "SPARSE_TO_DENSE", *SEGMENT_OPS])
def test_many_updates(op):
    check(CASES[op](op, "float32", count=1001, rows=301).graph)


@pytest.mark.parametrize("op", ["UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN"])
def test_sorted_extrema_pass_over_nans(op):
    graph = CASES[op](op, "float32", count=1001, rows=301).graph
    graph.feeds[0].reshape(-1)[::3] = np.nan
    check(graph)


def test_the_work_grows_with_updates_plus_rows_and_not_their_product(monkeypatch):
    over, work = Launch.over, []

    def counted(*arguments, **keywords):
        dispatches = over(*arguments, **keywords)
        work[-1] += sum(dispatch.work for dispatch in dispatches)
        return dispatches

    monkeypatch.setattr(Launch, "over", counted)
    for size in (2_000, 20_000):
        work.append(0)
        check(CASES["SCATTER_ND"]("SCATTER_ND", "int32", count=size, rows=size).graph)
    assert 5 * work[0] < work[1] < 20 * work[0]


@pytest.mark.parametrize("indices", [np.int32(3), np.int32([4, 0, 4])])
def test_one_value_for_all_places_of_a_vector(indices):
    check(single("SPARSE_TO_DENSE", indices, [5], np.float32(2), np.float32(-1), out=result()))


@pytest.mark.parametrize(
    "graph",
    [
        single("UNSORTED_SEGMENT_SUM", values((2, 3)), np.int32([0, 4]), 4),
        single("SPARSE_TO_DENSE", np.int32([5]), [5], np.float32(2), np.float32(0), out=result()),
        single("REVERSE_SEQUENCE", values((2, 3)), np.int32([1, 4]), seqDim=1),
    ],
)
def test_an_index_past_the_end_fails_the_run(graph):
    with pytest.raises(RuntimeError, match="index out of bounds"):
        run(delegated(graph), graph.feeds)
