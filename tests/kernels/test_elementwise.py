"""An expression that would spill is evaluated one lane at a time, with the same answers."""

import functools

import pytest

from drivers.networks import grid_sample
from kit.data import tensor
from kit.models import Graph
from support.families import forced_family
from support.running import check, dispatches, plan_of
from tflite_gl.kernels.ops import elementwise


@pytest.mark.parametrize("family", ["software", "NVIDIA", "Mali", "Raspberry Pi"])
def test_grid_sample_goes_by_lane_where_registers_are_few(family):
    with forced_family(family):
        *copies, dispatch = dispatches(grid_sample(width=15))
    assert len(copies) <= 3
    has_room = family in ("software", "NVIDIA")
    assert dict(dispatch.shader.variant)["by_lane"] != has_room


@pytest.mark.parametrize("dtype", ["float32", "int8", "int32", "int64", "bool"])
def test_every_type_and_way_of_reading_works_by_lane(dtype, monkeypatch):
    monkeypatch.setattr(elementwise, "_would_spill", lambda *_: True)
    graph = Graph()
    x = graph.op("TRANSPOSE", tensor((7, 5), dtype), [1, 0])
    x = graph.op("SELECT_V2", tensor((5, 1), "bool"), x, tensor((7,), dtype), out=x.like())
    graph.op("SELECT_V2", tensor((5, 7), "bool"), x, tensor((5, 7), dtype), out=x.like())
    check(graph, cache_dir=None)


@pytest.mark.parametrize(("count", "is_fused"), [(30, True), (50, False)])
def test_a_region_is_bounded_by_its_live_values(count, is_fused):
    """Each value of the chain is live until the maximum, which starts from its end, takes it."""
    graph, chain = Graph(), [tensor((3, 8))]
    for _ in range(count):
        chain.append(graph.op("ABS", graph.op("NEG", chain[-1])))
    functools.reduce(functools.partial(graph.op, "MAXIMUM"), reversed(chain))
    assert (len(plan_of(graph).dispatches) == 1) == is_fused
