"""Tests the forms of `gated_delta_update` and `moe` that the parity test leaves out."""

import numpy as np
import pytest

from support.cases.language import gated_delta_update, moe
from support.families import forced_family
from support.running import assert_close, check, delegated, reference, run


@pytest.mark.parametrize("family", ["software", "NVIDIA"])
@pytest.mark.parametrize(("count", "decay"), [(1, 1), (2, 1), (64, 0.01), (131, 0.1), (40, 300)])
def test_the_delta_rule_for_one_token_and_in_chunks(count, decay, family):
    case = gated_delta_update("gated_delta_update", "float32", count, decay)
    with forced_family(family):
        check(case.graph, expected=case.numpy)


@pytest.mark.parametrize(("count", "resets"), [(1, [0]), (2, [1]), (70, [0, 9, 10, 35, 69])])
def test_a_log_decay_of_minus_infinity_clears_the_state(count, resets):
    case = gated_delta_update("gated_delta_update", "float32", count, resets=resets)
    check(case.graph, expected=case.numpy)


FORMATS = [("fp32", 1), ("int8", 1), ("int4", 1), ("int4", 2)]


@pytest.mark.parametrize("family", ["software", "NVIDIA"])
@pytest.mark.parametrize("tokens", [1, 9])
@pytest.mark.parametrize(("kind", "blocks"), FORMATS)
def test_experts_in_each_format(kind, blocks, tokens, family):
    case = moe("moe", "float32", kind, blocks, tokens, "gelu_tanh")
    with forced_family(family):
        check(case.graph, expected=[case.numpy])


@pytest.mark.parametrize(("kind", "blocks"), FORMATS)
def test_xnnpack_reads_the_experts_as_we_do(kind, blocks):
    graph = moe("moe", "float32", kind, blocks).graph
    assert_close(run(delegated(graph), graph.feeds), run(reference(graph, "AUTO"), graph.feeds))


def test_an_expert_that_is_not_there():
    graph = moe("moe", "float32", tokens=1, chosen=np.int32([[[1, 5]]])).graph
    with pytest.raises(RuntimeError, match="out of range"):
        run(delegated(graph), graph.feeds)
