"""Runs what record.py wrote in a runtime that cannot share an environment with the oracle.

python replay.py MODULE FILE
"""

import importlib
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np

import tflite_gl
import tflite_gl.cli


def replay(interpreter, feeds, expected, steps):
    inputs = list(zip(interpreter.get_input_details(), feeds, strict=True))
    for detail, feed in inputs:
        if tuple(detail["shape"]) != np.shape(feed[0]):
            interpreter.resize_tensor_input(detail["index"], np.shape(feed[0]))
    interpreter.allocate_tensors()
    for detail, feed in inputs:
        interpreter.set_tensor(detail["index"], np.array(*feed))
    interpreter.invoke()
    for detail, wanted in zip(interpreter.get_output_details(), expected, strict=True):
        actual = interpreter.get_tensor(detail["index"])
        if actual.dtype.kind in "fc":
            np.testing.assert_allclose(actual, np.array(*wanted), atol=1e-4, rtol=1e-6)
        else:  # compare as Python's integers, which neither round nor wrap
            errors = np.abs(actual.astype(object) - np.array(wanted[0], object))
            assert np.all(errors <= steps), f"it is off by {np.max(errors)}"


def verify_on_the_command_line(content):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        path.write_bytes(content)
        assert tflite_gl.cli.main(["verify", str(path)]) == 0


def main(module, path):
    cases = pickle.loads(Path(path).read_bytes())
    verify_on_the_command_line(content=cases[0][1])
    delegate, runtime = tflite_gl.enable(), importlib.import_module(module)
    interpreter_class = runtime.lite.Interpreter if module == "tensorflow" else runtime.Interpreter
    failures = []
    for name, content, *comparison in cases:
        try:
            interpreter = interpreter_class(model_content=content)
            replay(interpreter, *comparison)
            report = delegate.report()
            assert "Partition 0" in report, report
            assert report.count("On the CPU") == (name == "a CPU node"), report
        except (AssertionError, RuntimeError, ValueError) as error:
            failures.append(f"{name}: {error}")
        interpreter = None
    if failures:
        sys.exit("\n".join(failures))
    print(f"{module}: {len(cases)} models agree with the reference")


if __name__ == "__main__":
    main(*sys.argv[1:])
