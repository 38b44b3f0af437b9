import sys
import textwrap
from pathlib import Path

import pytest

from kit.data import tensor
from kit.models import single
from support.processes import execute, saved
from support.running import RUNTIME

# A module for the scripts, and for their subprocesses.
_HELPERS = f"""
import os, sys
import numpy as np
from {RUNTIME}.interpreter import Interpreter, load_delegate

def where(interpreter):
    return "GPU" if "GLDelegate" in str(interpreter._delegates) else "CPU"

def infer(interpreter, values):
    index = interpreter.get_input_details()[0]["index"]
    interpreter.resize_tensor_input(index, np.shape(values))
    interpreter.allocate_tensors()
    interpreter.set_tensor(index, np.float32(values))
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])

def negate(**keywords):
    interpreter = Interpreter("neg.tflite", **keywords)
    assert infer(interpreter, [[1, -2]]).tolist() == [[-1, 2]]
    print(where(interpreter), flush=True)
"""


@pytest.fixture
def app(tmp_path, monkeypatch):
    """Runs a script under `tflite-gl run` with some flags, or with None under plain Python."""
    monkeypatch.chdir(tmp_path)
    Path("helpers.py").write_text(_HELPERS)
    saved(single("NEG", tensor((1, 2))), "neg.tflite")

    def app(source, flags="", environment=None, code=0):
        Path("app.py").write_text(textwrap.dedent(source))
        launcher = [] if flags is None else ["-m", "tflite_gl", "run", *flags.split()]
        done = execute([sys.executable, *launcher, "app.py"], environment)
        assert done.returncode == code, done.stderr
        return done

    return app
