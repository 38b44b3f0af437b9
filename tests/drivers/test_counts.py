"""The counts of benchmarks/compilers.py agree with what a layer's sizes say that they must be."""

import math

import pytest

import trip_counts
from disassembly import READERS, Instruction, serial_waits
from executed import bytes_per_multiply_add, counts_of
from kit.data import convolution, tensor
from kit.drivers.compilers import compile_on
from kit.models import Graph


@pytest.mark.parametrize("driver", ["navi21", "xe", "turing"])
def test_a_gemm_executes_its_own_multiply_adds(driver, tmp_path):
    graph, (pixels, depth, outputs) = Graph(), (128 * 128, 192, 128)
    convolution(graph, tensor((1, 128, 128, depth)), depth, outputs, size=1)
    (tmp_path / "layer.tflite").write_bytes(graph.build())
    environment = READERS[driver][1] | trip_counts.ENVIRONMENT
    dispatches = compile_on(driver, [tmp_path / "layer.tflite"], environment).runs["layer"]
    (gemm,) = (each for each in dispatches if each.program.is_convolution)
    counts = counts_of(driver, gemm)
    assert counts.multiply_adds == pixels * depth * outputs
    assert counts.multiply_adds < counts.instructions < 2.5 * counts.multiply_adds
    assert depth % counts.steps == 0
    assert counts.waits >= 1
    group_pixels, group_outputs = pixels / gemm.groups[0], outputs / gemm.groups[1]
    assert math.isclose(bytes_per_multiply_add(gemm), 4 / group_pixels + 4 / group_outputs)


def test_fetches_that_are_in_flight_together_cost_one_wait():
    fetches = [Instruction(signals=entry) for entry in range(2)]
    uses = [Instruction(awaits=[entry]) for entry in range(2)]
    assert serial_waits([*fetches, *uses]) == 1
    assert serial_waits([fetches[0], uses[0], fetches[1], uses[1]]) == 2
