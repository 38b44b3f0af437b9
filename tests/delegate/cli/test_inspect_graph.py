"""`inspect --graph` prints the compiler's graph, even where the cache has the model's schedule."""

from pathlib import Path

import pytest

from kit.data import tensor
from kit.models import single


@pytest.fixture
def model():
    (path := Path("softmax.tflite")).write_bytes(single("SOFTMAX", tensor((3, 8)), beta=1).build())
    return path


@pytest.mark.cached_schedules
def test_the_graph_at_the_end_and_after_a_pass_or_a_phase(command, model):
    command("inspect", model)
    assert "= Normalization(" in command("inspect", model, "--graph")
    assert "= Normalization(" in command("inspect", "--graph", "fuse_rows", model)
    assert command("inspect", model, "--graph", "expressions").count("= Reduce(") == 2
    (lines,) = command("inspect", model, "--graph", "translate", "--json")["graphs"]
    assert lines[0] == "t0: float32[3, 8] = input"
    assert all(line.endswith("# SOFTMAX (node 0)") for line in lines[1:-1])


def test_an_unknown_pass_lists_the_known_ones(command, model):
    assert "fuse_rows" in command("inspect", model, "--graph", "fuse_everything", code=2)
