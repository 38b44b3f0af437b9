"""Measures how the cost of preparing a recurrent layer grows with its number of iterations."""

import statistics
import time
import warnings

from ai_edge_litert.interpreter import Interpreter

from kit.loops import recurrent
from tflite_gl import GLDelegate
from tflite_gl.internal import device_of, dispatches_of

ITERATIONS, TRIALS = (100, 1000), 3


def prepare(content: bytes) -> tuple[float, int, int]:
    """Returns the seconds to claim and allocate, and the numbers of dispatches and programs."""
    delegate, start = GLDelegate(strict=True, cache_dir=None), time.perf_counter()
    interpreter = Interpreter(model_content=content, experimental_delegates=[delegate])
    interpreter.allocate_tensors()
    seconds, dispatches = time.perf_counter() - start, dispatches_of(delegate)
    return seconds, len(dispatches), len({dispatch.shader for dispatch in dispatches})


def main() -> None:
    warnings.filterwarnings("ignore", "tflite-gl is running on")
    print(device_of(GLDelegate()).renderer)
    medians = []
    for iterations in ITERATIONS:
        content, _ = recurrent(iterations, batch=1, units=64)
        # The first trial also compiles the programs, which would flatter the ratio.
        _, dispatches, programs = prepare(content)
        medians.append(statistics.median(prepare(content)[0] for _ in range(TRIALS)))
        counts = f"{dispatches} dispatches, {programs} programs"
        print(f"{iterations} iterations: {medians[-1]:.2f} s, {counts}")
    print(f"Ratio: {medians[1] / medians[0]:.1f}")


if __name__ == "__main__":
    main()
