"""Tests the runtimes' Arm wheels under QEMU, where structs, calls and NumPy's integers differ."""

import pytest

from kit.drivers.compilers import run_on
from runtimes.record import record
from support.processes import PYTHONPATH, TESTS

MACHINES = {"armhf": "armv7l", "arm64": "aarch64"}


@pytest.mark.parametrize(
    ("processor", "runtime"),
    [("armhf", "tflite_runtime"), ("arm64", "tflite_runtime"), ("arm64", "ai_edge_litert")],
)
def test_models_agree_with_the_reference(processor, runtime, tmp_path):
    machine = run_on(processor, ["-c", "import platform; print(platform.machine())"])
    assert machine.stdout.strip() == MACHINES[processor]
    count = record(tmp_path / "cases")
    replay = [TESTS / "runtimes/replay.py", f"{runtime}.interpreter", tmp_path / "cases"]
    assert f"{count} models agree" in run_on(processor, replay, {"PYTHONPATH": PYTHONPATH}).stdout
