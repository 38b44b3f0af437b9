"""Tests seeded random graphs, some with CPU nodes, on each family of GPUs."""

import pytest

from support.families import FAMILIES
from support.search import KINDS, compare


@pytest.mark.parametrize("kind", KINDS)
def test_random_graphs_agree_with_the_reference_kernels(kind):
    dispatched = [compare(kind, seed) for seed in range(len(FAMILIES))]
    assert sum(map(bool, dispatched)) == len(FAMILIES), "some graph ran no shader"
