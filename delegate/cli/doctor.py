"""Check the GPU, its driver and the runtime, and say how to fix what is wrong."""

import argparse
import dataclasses
import importlib.metadata
import platform
from typing import Any

import numpy as np

from tflite_gl import GLDelegate, GLUnavailableError, __version__
from tflite_gl.cli import diagnosis
from tflite_gl.cli.common import Exit, make_delegate, print_json, print_table, say
from tflite_gl.cli.models import clashes_with_numpy, installed_runtimes
from tflite_gl.compiler.schedule import make_schedule
from tflite_gl.compiler.translation import Transfer, Translation
from tflite_gl.errors import DelegateError
from tflite_gl.gl.discovery import usable_devices
from tflite_gl.graph.algebra import matmul, reduce
from tflite_gl.graph.value import GraphBuilder
from tflite_gl.kernels.logical.tensor import INT32
from tflite_gl.runtime.plan import Plan
from tflite_gl.runtime.variables import Variables


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes only the delegate's options."""


def execute(arguments: argparse.Namespace) -> Exit:
    failures: list[str] = []
    devices = list(usable_devices(arguments.context or "auto", failures))
    runtimes = installed_runtimes()
    result: dict[str, Any] = {
        "version": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "runtimes": {name: _version_of(name) for name in (m.partition(".")[0] for m in runtimes)},
        "devices": [
            {"renderer": d.renderer, "driver": d.version, "kind": d.kind, "context": d.context.kind}
            for d in devices
        ],
        "failures": failures,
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
        result["limits"] = dataclasses.asdict(delegate._backend.settings.target.limits)
        result["self_test"] = _self_test(delegate)
        code = Exit.OK if result["self_test"] == "passed" else Exit.FAILED
    if arguments.json:
        print_json(result)
    else:
        _show(result)
    return Exit.UNAVAILABLE if all(map(clashes_with_numpy, runtimes)) else code


def _version_of(package: str) -> str:
    distributions = importlib.metadata.packages_distributions().get(package)
    return importlib.metadata.version(distributions[0]) if distributions else "unknown"


def _self_test(delegate: GLDelegate) -> str:
    """A float product and an integer sum from upload to read-back, which needs no runtime."""
    settings, generator = delegate._backend.settings, np.random.default_rng(0)
    # Small whole numbers, so that every precision gives the exact answer.
    x, weights = (generator.integers(-4, 5, n).astype(np.float32) for n in ((600, 7), (7, 9)))
    builder = GraphBuilder(settings.target)
    flat = builder.placeholder((x.size,), x.dtype)
    product = matmul(flat.reshape(*x.shape), builder.constant(weights))
    sums = reduce(product.astype(INT32), "add", [0]).reshape(9).tensor
    builder.graph.outputs = [sums]
    ends = [Transfer(0, x.dtype, flat.tensor)], [Transfer(1, INT32, sums)]
    translation, answer = Translation(builder.graph, *ends), np.zeros(9, INT32)

    def job() -> None:
        plan = Plan(translation, make_schedule(translation, settings.target), settings, Variables())
        plan.run([x.reshape(-1)], [answer], {})

    try:
        settings.device.context.run(job)
    except DelegateError as error:
        return f"failed: {error}"
    right = np.array_equal(answer, (x @ weights).sum(axis=0))
    return "passed" if right else "failed: the GPU computed a wrong answer"


def _show(result: dict[str, Any]) -> None:
    say(f"tflite-gl {result['version']}, Python {result['python']}, NumPy {result['numpy']}")
    runtimes = ", ".join(f"{name} {version}" for name, version in result["runtimes"].items())
    say(f"Runtime: {runtimes or 'none'}")
    if result["devices"]:
        rows = ([index, *device.values()] for index, device in enumerate(result["devices"]))
        print_table((">Device", "Renderer", "Driver", "Kind", "Context"), rows)
    for failure in result["failures"]:
        say(f"Did not open: {failure}")
    if result["limits"]:
        limits = ((name.replace("_", " "), value) for name, value in result["limits"].items())
        print_table(("Limit in force", ">Value"), limits)
    say(f"Self-test: {result['self_test']}")
    for problem in result["problems"]:
        say(f"\nProblem: {problem['problem']}\n    Fix: {problem['fix']}")
