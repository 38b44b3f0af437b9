"""Measures the host's work for a camera frame, and what runs in flight gain.

Run it on a driver whose GPU takes no time: `kit/drivers/drivers.sh run xe python frames.py`.
"""

import argparse
import statistics
import time
from collections import deque

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from kit.data import convolution, tensor, values
from kit.models import Graph
from tflite_gl import GLDelegate

SIDE, FRAME = 640, (1920, 1080)
ROUNDS, FRAMES_IN_ROUND = 7, 30
FENCE_SECONDS, IN_FLIGHT = 0.01, 4


def detector() -> bytes:
    """Sixty layers, with the input of a YOLO and an output of that size."""
    graph, depth = Graph(), 3
    x = tensor((1, SIDE, SIDE, depth), name="image")
    for number, width in enumerate([16, 32, *[64] * 57]):
        x, depth = convolution(graph, x, depth, width, 1, 1 + (number < 3), seed=number), width
    convolution(graph, x, depth, 112, size=1)
    return graph.build()


def load(model: bytes):
    delegate = GLDelegate()
    interpreter = Interpreter(model_content=model, experimental_delegates=[delegate])
    interpreter.allocate_tensors()
    return delegate, interpreter


def with_opencv(model: bytes):
    _, interpreter = load(model)
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    height = SIDE * FRAME[1] // FRAME[0]
    bars = (SIDE - height) // 2

    def infer(pixels):
        small = cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_YUV2RGB_NV12), (SIDE, height))
        square = cv2.copyMakeBorder(small, bars, bars, 0, 0, cv2.BORDER_CONSTANT)
        interpreter.set_tensor(source["index"], square[None] * np.float32(1 / 255))
        interpreter.invoke()
        return interpreter.get_tensor(result["index"])

    return infer


def with_frames(model: bytes):
    delegate, interpreter = load(model)
    runner = delegate.runner(interpreter)
    return lambda pixels: runner.run(
        image=delegate.frame(pixels, "nv12").to_tensor((SIDE, SIDE), fit="letterbox", std=255)
    )


def cpu_milliseconds(ways: dict) -> dict[str, float]:
    pixels, samples = values((FRAME[1] * 3 // 2, FRAME[0]), "uint8"), {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, infer in ways.items():
            start = time.process_time()
            for _ in range(FRAMES_IN_ROUND):
                infer(pixels)
            samples[name].append(1e3 * (time.process_time() - start) / FRAMES_IN_ROUND)
    return {name: statistics.median(times) for name, times in samples.items()}


def slow_down_fences() -> None:
    """As on a GPU that takes so long for each run, and does one run after another."""
    from tflite_gl.gl import enums
    from tflite_gl.gl.discovery import open_device

    gl, ends = open_device("auto", None).gl, {0: 0.0}
    make, wait = gl.FenceSync, gl.ClientWaitSync

    def fence(*given):
        sync = make(*given)
        ends[sync] = max(time.perf_counter(), *ends.values()) + FENCE_SECONDS
        return sync

    def waiting(sync, flags, nanoseconds):
        time.sleep(max(min(ends[sync] - time.perf_counter(), nanoseconds / 1e9), 0))
        return enums.TIMEOUT_EXPIRED if time.perf_counter() < ends[sync] else wait(sync, flags, 0)

    gl.FenceSync, gl.ClientWaitSync = fence, waiting


def frames_a_second(runner, in_flight: int) -> float:
    """The host spends as long on each frame as the GPU does, as a decoder would."""
    pending, x, start = deque(), values((1, 8, 8, 4)), time.perf_counter()
    for _ in range(ROUNDS * FRAMES_IN_ROUND):
        time.sleep(FENCE_SECONDS)
        if in_flight == 1:
            runner.run(image=x)
            continue
        pending.append(runner.submit(image=x))
        if len(pending) == in_flight:
            pending.popleft().result()
    for future in pending:
        future.result()
    return ROUNDS * FRAMES_IN_ROUND / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only-opencv", action="store_true", help="for a version without frames")
    is_whole, model = not parser.parse_args().only_opencv, detector()
    ways = {"OpenCV": with_opencv(model)} | ({"frames": with_frames(model)} if is_whole else {})
    for name, milliseconds in cpu_milliseconds(ways).items():
        print(f"1080p NV12 to a result, with {name}: {milliseconds:.2f} ms of CPU time")
    if is_whole:
        convolution(graph := Graph(), tensor((1, 8, 8, 4), name="image"), 4, 4)
        delegate, interpreter = load(graph.build())
        slow_down_fences()
        one, many = (frames_a_second(delegate.runner(interpreter), n) for n in (1, IN_FLIGHT))
        print(f"Frames a second: {one:.1f} by run, {many:.1f} with {IN_FLIGHT} in flight")


if __name__ == "__main__":
    main()
