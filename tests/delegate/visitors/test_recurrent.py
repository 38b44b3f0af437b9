"""Tests each form of the recurrent ops, and their state from run to run."""

import numpy as np
import pytest

from kit.models import NONE, RELU6, RELU_N1_TO_1
from support import recurrent
from support.running import assert_close, check, delegated, reference, refusal, run

SIGN_BIT = 5
# The CPU rounds the activations to 8 bits, and we do not.
TOLERANCES = {"float32": 2e-5, "int8": 0, "hybrid": 4e-2}


@pytest.mark.parametrize("activation", [NONE, RELU_N1_TO_1, RELU6, SIGN_BIT])
def test_rnn_activations(activation):
    check(recurrent.rnn("RNN", "float32", activation=activation), runs=3)


@pytest.mark.parametrize(("dtype", "time_major"), [("float32", True), ("hybrid", False)])
def test_sequence_rnn(dtype, time_major):
    graph = recurrent.rnn("UNIDIRECTIONAL_SEQUENCE_RNN", dtype, time_major=time_major)
    check(graph, tolerance=TOLERANCES[dtype], runs=2)


@pytest.mark.parametrize(
    ("dtype", "form"),
    [
        ("float32", {"merged": True, "side": "weighted"}),
        ("float32", {"time_major": True, "side": "weighted"}),
        ("float32", {"time_major": True, "merged": True, "side": "backward"}),
        ("hybrid", {"merged": True}),
    ],
)
def test_bidirectional_rnn(dtype, form):
    check(recurrent.bidirectional_rnn(dtype, **form), tolerance=TOLERANCES[dtype], runs=2)


@pytest.mark.parametrize(
    ("dtype", "form", "reason"),
    [
        ("hybrid", {"time_major": True}, "would repeat the sequence"),
        ("float32", {"side": "backward"}, "would ignore its second input"),
    ],
)
def test_a_bidirectional_rnn_with_two_answers_keeps_the_cpus(dtype, form, reason):
    assert reason in refusal(recurrent.bidirectional_rnn(dtype, **form))


@pytest.mark.parametrize(
    ("dtype", "form"),
    [
        ("float32", {"time_major": True, "merged": True, "peephole": True, "project": True}),
        ("float32", {"side": "weighted", "cifg": True}),
        ("float32", {"time_major": True, "side": "backward"}),
        ("hybrid", {"time_major": True, "side": "weighted"}),
    ],
)
def test_bidirectional_lstm(dtype, form):
    check(recurrent.bidirectional_lstm(dtype, **form), tolerance=TOLERANCES[dtype], runs=2)


def test_a_merged_lstm_with_the_batch_first_is_its_two_halves():
    """For this form, TFLite's kernel reads and writes past the end of its state."""
    merged, apart = (recurrent.bidirectional_lstm("float32", merged=m) for m in (True, False))
    halves = run(reference(apart), apart.feeds)
    assert_close(run(delegated(merged), merged.feeds), [np.concatenate(halves, -1)])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("form", [{}, {"rank": 1, "memory": 1, "bias": False}])
def test_svdf_until_its_memory_is_full(dtype, form):
    check(recurrent.svdf(dtype, **form), tolerance=TOLERANCES[dtype], runs=4)
