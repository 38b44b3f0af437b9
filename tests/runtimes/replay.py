"""Runs what record.py wrote in a runtime that cannot share an environment with the oracle.

python replay.py MODULE FILE
"""

import importlib
import pickle
import sys
from pathlib import Path

import numpy as np

import tflite_gl


def main(module, path):
    delegate = tflite_gl.enable()
    runtime, cases = importlib.import_module(module), pickle.loads(Path(path).read_bytes())
    interpreter_class = runtime.lite.Interpreter if module == "tensorflow" else runtime.Interpreter
    for name, content, feeds, expected in cases:
        interpreter = interpreter_class(model_content=content)
        inputs = list(zip(interpreter.get_input_details(), feeds, strict=True))
        for detail, feed in inputs:
            if tuple(detail["shape"]) != np.shape(feed[0]):
                interpreter.resize_tensor_input(detail["index"], np.shape(feed[0]))
        interpreter.allocate_tensors()
        for detail, feed in inputs:
            interpreter.set_tensor(detail["index"], np.array(*feed))
        interpreter.invoke()
        assert "Partition 0" in delegate.report(), name
        assert delegate.report().count("On the CPU") == (name == "a CPU node"), delegate.report()
        for detail, wanted in zip(interpreter.get_output_details(), expected, strict=True):
            actual = interpreter.get_tensor(detail["index"])
            np.testing.assert_allclose(actual, np.array(*wanted), atol=1e-4, err_msg=name)
        del interpreter
    print(f"{module}: {len(cases)} models agree with the reference")


if __name__ == "__main__":
    main(*sys.argv[1:])
