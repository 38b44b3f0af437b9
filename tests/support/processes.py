"""Runs code in a separate process, for tests of behaviour that needs a whole process."""

import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

TESTS = Path(__file__).parents[1]
ROOT = TESTS.parent
PYTHONPATH = os.pathsep.join(map(str, (TESTS, ROOT / "benchmarks")))
_PRELUDE = """
import warnings
warnings.filterwarnings("ignore", "tflite-gl is running on")
import numpy as np
from kit.data import *
from kit.models import *
from support.running import *
"""


NO_DRIVER = {"__EGL_VENDOR_LIBRARY_FILENAMES": "/nonexistent.json", "DISPLAY": None}


def saved(model, name="le modèle.tflite"):
    """Writes a graph, or a model's bytes, into the working folder."""
    Path(name).write_bytes(model if isinstance(model, bytes) else model.build())
    return name


def execute(arguments, environment=None, timeout=120, **keywords):
    variables = {**os.environ, "PYTHONPATH": PYTHONPATH, **(environment or {})}
    return subprocess.run(
        [str(argument) for argument in arguments],
        env={name: value for name, value in variables.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=timeout,
        **keywords,
    )


def python(code, environment=None, prelude=_PRELUDE):
    """Runs a script that must succeed with no error output, and returns what it printed."""
    done = execute([sys.executable, "-c", prelude + textwrap.dedent(code)], environment)
    complaints = [line for line in done.stderr.splitlines() if not line.startswith("INFO:")]
    assert (done.returncode, complaints) == (0, []), done.stderr
    return done.stdout


def example(name, *arguments, environment=None):
    """Runs one of the examples, which must succeed, and returns what it printed."""
    done = execute([sys.executable, ROOT / "examples" / f"{name}.py", *arguments], environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextlib.contextmanager
def xvfb():
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "800x600x24", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            yield f":{server.stdout.readline().decode().strip()}"
        finally:
            server.terminate()
