"""Check the GPU, its driver and the runtime, and say how to fix what is wrong."""

import argparse
import dataclasses
import platform
from typing import Any

import numpy as np

from tflite_gl import GLDelegate, GLUnavailableError, __version__, internal
from tflite_gl.cli import diagnosis
from tflite_gl.cli.common import Exit, make_delegate, print_json, print_table, say
from tflite_gl.errors import DelegateError
from tflite_gl.gl.discovery import usable_devices
from tflite_gl.stock.runtimes import clashes_with_numpy, installed_runtimes, package_of, version_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds no flags, since `doctor` takes only the delegate's options."""


def execute(arguments: argparse.Namespace) -> Exit:
    failures: list[str] = []
    devices = list(usable_devices(arguments.context or "auto", failures))
    runtimes = installed_runtimes()
    result: dict[str, Any] = {
        "version": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "runtimes": {package_of(module): version_of(module) for module in runtimes},
        "devices": [
            {"renderer": d.renderer, "driver": d.version, "kind": d.kind, "context": d.context.kind}
            for d in devices
        ],
        "failures": failures,
        "advice": [line for d in devices[:1] for line in diagnosis.adapter_advice(d.renderer)],
        "limits": None,
        "self_test": "not run",
        "problems": [
            *diagnosis.driver_problems([device.kind for device in devices]),
            *diagnosis.runtime_problems(runtimes),
        ],
    }
    try:
        delegate = make_delegate(arguments)
    except GLUnavailableError:
        code = Exit.UNAVAILABLE
    else:
        result["limits"] = dataclasses.asdict(internal.device_of(delegate).limits)
        result["self_test"] = _self_test(delegate)
        code = Exit.OK if result["self_test"] == "passed" else Exit.FAILED
    if arguments.json:
        print_json(result)
    else:
        _show(result)
    return Exit.UNAVAILABLE if all(map(clashes_with_numpy, runtimes)) else code


def _self_test(delegate: GLDelegate) -> str:
    try:
        is_right = internal.passes_self_test(delegate)
    except DelegateError as error:
        return f"failed: {error}"
    return "passed" if is_right else "failed: the GPU computed a wrong answer"


def _show(result: dict[str, Any]) -> None:
    say(f"tflite-gl {result['version']}, Python {result['python']}, NumPy {result['numpy']}")
    runtimes = ", ".join(f"{name} {version}" for name, version in result["runtimes"].items())
    say(f"Runtime: {runtimes or 'none'}")
    if result["devices"]:
        rows = ([index, *device.values()] for index, device in enumerate(result["devices"]))
        print_table((">Device", "Renderer", "Driver", "Kind", "Context"), rows)
    for failure in result["failures"]:
        say(f"Did not open: {failure}")
    for line in result["advice"]:
        say(line)
    if result["limits"]:
        limits = ((name.replace("_", " "), value) for name, value in result["limits"].items())
        print_table(("Limit in force", ">Value"), limits)
    say(f"Self-test: {result['self_test']}")
    for problem in result["problems"]:
        say(f"\nProblem: {problem['problem']}\n    Fix: {problem['fix']}")
