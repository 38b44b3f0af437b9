"""Measures what tflite-gl adds around its shaders: start-up, Python's time, memory and batching."""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from contenders import sample_inputs
from tflite_gl import GLDelegate
from tflite_gl.compiler import scheduling
from tflite_gl.internal import dispatches_of, summarize
from tflite_gl.measuring.timing import time_interleaved
from tflite_gl.runtime.recorder import Recorder
from tflite_gl.stock.signatures import primary_signature

FIRST_RESULT = """
import sys, time
from ai_edge_litert.interpreter import Interpreter
began = time.perf_counter()
from tflite_gl import GLDelegate
interpreter = Interpreter(sys.argv[1], experimental_delegates=[GLDelegate()])
interpreter.allocate_tensors()
interpreter.invoke()
print(time.perf_counter() - began)
"""
TRIALS = 3


def cold_and_warm_start(model: Path) -> tuple[float, float]:
    """Returns the seconds from `import tflite_gl` to a result, with empty and with full caches."""

    def first_result(cache: str) -> float:
        command = [sys.executable, "-W", "ignore", "-c", FIRST_RESULT, model]
        return float(subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": cache}))

    pairs = []
    for _ in range(TRIALS):
        with tempfile.TemporaryDirectory() as cache:
            pairs.append((first_result(cache), first_result(cache)))
    return tuple(map(statistics.median, zip(*pairs, strict=True)))


def load(model: Path, inputs: list[np.ndarray]) -> tuple[Callable, GLDelegate]:
    delegate = GLDelegate(cache_dir=None)
    interpreter = Interpreter(str(model), experimental_delegates=[delegate])
    signature = primary_signature(interpreter)
    runner = signature.bound(interpreter, dict(zip(signature.inputs, inputs, strict=True)))
    runner()
    return runner, delegate


def activation_bytes(delegate: GLDelegate) -> int:
    return sum(each["activation_bytes"] for each in summarize(delegate)["partitions"])


def seconds_in_python(model: Path, inputs: list[np.ndarray]) -> tuple[float, int]:
    """Returns the seconds of an invoke without the driver's share, and its number of dispatches.

    The dispatches call an idle C function instead of the driver. Transfers are included.
    """
    idle = ctypes.cast(ctypes.CDLL(None).abs, ctypes.c_void_p).value
    record = Recorder.dispatch

    def without_driver(*arguments):
        return [(type(function)(idle), given) for function, given in record(*arguments)]

    with mock.patch.object(Recorder, "dispatch", without_driver):
        runner, delegate = load(model, inputs)
    (samples,) = time_interleaved({0: runner}, 1, lambda _: None).values()
    return statistics.median(samples.seconds), len(dispatches_of(delegate))


def peak_and_textures(model: Path, inputs: list[np.ndarray]) -> tuple[int, int]:
    """Returns the peak bytes of live tensors, without padding, and the bytes of their textures."""
    alive = Counter()

    def counting(lifetimes, assign=scheduling.assign_slots):
        for storage, lifetime in lifetimes.items():
            for moment in lifetime:
                alive[moment] += storage.owner.size * storage.dtype.itemsize
        return assign(lifetimes)

    with mock.patch.object(scheduling, "assign_slots", counting):
        _, delegate = loaded = load(model, inputs)
    textures = activation_bytes(delegate)
    del loaded
    return max(alive.values()), textures


def tenfold_batch(model: Path, inputs: list[np.ndarray]) -> str:
    try:
        one, ten = (load(model, [values.repeat(n, axis=0) for values in inputs]) for n in (1, 10))
    except RuntimeError:
        return "the model fixes its batch"
    samples = time_interleaved({1: one[0], 10: ten[0]}, 4, lambda _: None)
    cost = statistics.median(samples[10].seconds) / statistics.median(samples[1].seconds)
    memory = activation_bytes(ten[1]) / activation_bytes(one[1])
    return f"{cost:.1f}x the time, {memory:.1f}x the memory"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    warnings.filterwarnings("ignore", "tflite-gl is running on")
    for model in parser.parse_args().models:
        inputs = sample_inputs(model)
        print(f"{model.stem} on {summarize(GLDelegate())['device']}")
        cold, warm = cold_and_warm_start(model)
        print(f"  first result: {cold:.2f} s cold, {warm:.2f} s warm ({warm / cold:.2f})")
        seconds, count = seconds_in_python(model, inputs)
        print(
            f"  Python and transfers: {1e6 * seconds / count:.1f} us for each of {count} dispatches"
        )
        peak, textures = peak_and_textures(model, inputs)
        print(f"  textures: {textures / 2**20:.1f} MiB, {textures / peak:.2f}x the live peak")
        print(f"  ten times the batch: {tenfold_batch(model, inputs)}")


if __name__ == "__main__":
    main()
