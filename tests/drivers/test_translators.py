"""Runs the parity tests on two implementations of OpenGL ES that translate it to Vulkan.

ANGLE has a GLSL compiler of its own, and under Zink the Vulkan validation layer checks each call.
"""

import pytest

from kit.drivers.compilers import run_on
from support.processes import TESTS

RENDERERS = {"zink": "zink", "angle": "ANGLE"}


@pytest.mark.parametrize("driver", RENDERERS)
def test_parity(driver):
    report = run_on(driver, ["-c", "import tflite_gl; print(tflite_gl.GLDelegate().report())"])
    assert RENDERERS[driver] in report.stdout
    done = run_on(driver, ["-m", "pytest", "-q", "--capture=no", TESTS / "drivers/parity.py"])
    assert "Validation Error" not in done.stdout + done.stderr
